"""What a run does about its environment at the start: keep a stored run's rules, and say how it is read."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tf2rl_ports.config.env_settings import EnvSettings, rules_in
from tf2rl_ports.config.resolved import Config
from tf2rl_ports.config.text_files import read_text
from tf2rl_ports.envs.checks import check_api
from tf2rl_ports.envs.names import registered_name
from tf2rl_ports.envs.reading import Observed
from tf2rl_ports.envs.reading_rules import plain_field, reads_as
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import BadInput
from tf2rl_ports.run.checkpoints import Checkpoint

if TYPE_CHECKING:
    from tf2rl_ports.training.contract import Plan

logger = logging.getLogger(__name__)


def with_stored_rules(config: Config, folders: Iterable[Path | None]) -> Config:
    """A run goes on reading observations as it began to, so that its network stays the same."""
    files = [folder / "config.gin" for folder in folders if folder and (folder / "config.gin").is_file()]
    if not (files and isinstance(config.settings, EnvSettings)):
        return config
    return config.with_settings(observation_rules=rules_in(read_text(files[0])))


def require_same_environment(plan: "Plan", checkpoint: Checkpoint, record: dict[str, Any]) -> None:
    """For what no setting shows: how an instance was built, and the observation's space."""
    built, built_now = record.get("environment", {}).get("options"), plan.protocol.get("options")
    if built and built_now and built != built_now:
        raise BadInput(
            f"The run's environment was built with {built}, and this one with {built_now}. Build it as it was, "
            "or start a new run in another folder."
        )
    stored = Spaces.from_state(checkpoint.read("policy")["spaces"])
    now, then = reads_as(plan.spaces.observation), reads_as(stored.observation)
    if now != then:
        raise BadInput(
            f"The run has read its observations as {then}; now they would be read as {now}. Put the "
            "environment back as it was, or start a new run in another folder."
        )


def warn_of_environment(config: Config, port: Any, protocol: dict[str, Any]) -> None:
    if not isinstance(config.settings, EnvSettings):
        return
    if "emulator" in protocol and (other := registered_name(protocol["name"])) != protocol["name"]:
        logger.warning(
            "Two environments match %s. This is the Atari game; for the other, give --env %s.",
            *(protocol["name"], other),
        )
    if "emulator" not in protocol or getattr(config.settings, "wrappers", None):
        with contextlib.closing(port.make_env(config.settings)) as env:
            for notice in check_api(env):
                logger.warning("%s", notice.replace("{port}", config.owner))


def introduction(settings: Any, spaces: Spaces, model: Any) -> str:
    """One line. The network is described from its layers, so that a user's own is too."""
    space = spaces.observation
    reading = space.reading if isinstance(space, Observed) else None
    if (
        reading
        and not reading.packs
        and (getattr(settings, "network", None) or getattr(settings, "actor_network", None))
    ):
        (field,), plain = reading.fields, plain_field(reading.source)
        scale = field.scale if reading.chosen_scale else plain.scale
        space = Observed(dataclasses.replace(reading, fields=(dataclasses.replace(field, scale=scale),)))
    seen = reads_as(space)
    for layer in () if reading else model.layers[1:2]:
        if type(layer).__name__ == "Rescaling" and (layer.scale, layer.offset) != (1 / 255, 0):
            white = layer.offset + 255 * layer.scale
            seen = seen.replace("divided by 255", f"scaled to [{layer.offset:g}, {white:.3g}]")
    ranks = [len(weight.shape) for weight in model.weights]
    kinds = {"convolution": sum(rank > 2 for rank in ranks), "dense layer": ranks.count(2)}
    layers = " and ".join(f"{count} {kind}{'s' * (count > 1)}" for kind, count in kinds.items() if count)
    size = sum(math.prod(weight.shape) for weight in model.weights)
    return f"Observations: {seen}. Network: {f'{layers}, ' * bool(layers)}{size:,} weights."
