"""A preset's agent, for a loop of your own."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from tf2rl_ports.rl.seeds import derived_seed
from tf2rl_ports.training.configure import StrPath, listed, read_target
from tf2rl_ports.training.environment import with_source_rules
from tf2rl_ports.training.registry import port_of

if TYPE_CHECKING:
    from tf2rl_ports.agents.base import Agent


def make_agent(
    target: StrPath | type,
    env: gym.Env | None = None,
    *,
    seed: int | None = None,
    bindings: str | Sequence[str] = (),
    agent: "type[Agent] | None" = None,
    devices: int | str = 1,
    trust: bool = False,
) -> Any:
    """The untrained agent that `train` would start with, for the spaces of `env`, or else of the preset's own.

    `agent` is a subclass to build in place of the stock one. Nothing is written, and `env` is not stepped.
    """
    config = read_target(target, bindings=listed(bindings), trust=trust).config(
        {"seed": seed, "agent": agent}
    )
    config = with_source_rules(config)
    port, settings = port_of(config), config.settings
    import keras

    from tf2rl_ports.compute.devices import Devices
    from tf2rl_ports.training import sizes
    from tf2rl_ports.training.contract import Plan
    from tf2rl_ports.training.warm_start import WarmStart

    where = Devices(devices, first_gpu=settings.gpu_id or 0)
    with config.in_gin(), where.as_default():
        spaces = port.plan(settings).spaces if env is None else port.spaces_for(settings, env)
        sizes.require_room(port, settings, Plan(spaces, {}, None))
        start = WarmStart.read(settings, config.trust)
        keras.utils.set_random_seed(derived_seed(settings.seed, "weights"))
        built = port.make_agent(settings, spaces, where)
        if start:
            start.give_to(built.holdings.trained_networks(), spaces)
            built.reset_targets()
        return built
