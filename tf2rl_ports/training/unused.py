"""Notices of the bindings that the environment leaves without effect, and of those that are faults."""

import logging

from gymnasium.spaces import Box

from tf2rl_ports.config.resolved import Config
from tf2rl_ports.rl.layers import holds_images
from tf2rl_ports.training.contract import Plan

logger = logging.getLogger(__name__)


def warn_of_unused(config: Config, plan: Plan) -> None:
    # Ape-X's observation may be a Dict: the environment's own, and the previous action.
    space = plan.spaces.observation
    parts = space.spaces.values() if isinstance(getattr(space, "spaces", None), dict) else [space]
    images = any(isinstance(part, Box) and holds_images(part) for part in parts)
    config.warn_of_unused(images)
    if faults := config.faults(images):
        logger.info("These settings reproduce faults of the origin: %s.", ", ".join(faults))
