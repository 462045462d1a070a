"""What a run would need, for `show`."""

import dataclasses

from tf2rl_ports.config.resolved import Config
from tf2rl_ports.run import memory
from tf2rl_ports.run.console import size
from tf2rl_ports.training.registry import port_of

_TENSORFLOW_BYTES = 900e6
_CHECKPOINTS_DURING_A_SAVE = 3


def describe_footprint(config: Config) -> list[str]:
    port = port_of(config)
    with config.in_gin():
        plan = port.plan(config.settings)
        from tf2rl_ports.training.unused import warn_of_unused

        warn_of_unused(config, plan)
        from tf2rl_ports.training import sizes

        sizes.require_room(port, config.settings, dataclasses.replace(plan, replay_bytes=0, batch=None))
        parameters = port.policy(config.settings, plan.spaces).model.count_params()
    weight_bytes = 4 * parameters * plan.weight_copies
    return [
        f"Environment: {plan.protocol['id']}. The policy has {parameters:,} parameters.",
        f"Memory: about {size(_TENSORFLOW_BYTES + weight_bytes + plan.replay_bytes)} in the main process, of which "
        f"stored transitions take {size(plan.replay_bytes)}. Available here: {size(memory.available_bytes())}.",
        f"Disk: {size(_CHECKPOINTS_DURING_A_SAVE * weight_bytes)} for checkpoints, and up to "
        f"{size(plan.replay_bytes)} for a replay before compression (Atari frames shrink over tenfold).",
    ]
