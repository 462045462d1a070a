"""Runs the command with one speed trick left out, or with a subclass for the agent.

Usage: variants.py VARIANT train ...
"""

import os
import sys
from collections.abc import Callable
from contextlib import nullcontext
from unittest.mock import patch

from tf2rl_ports.compute import runtime


def _replace(name: str, value: object) -> Callable[[], object]:
    return lambda: patch(f"tf2rl_ports.{name}", value).start()


def _without_xla() -> None:
    from tf2rl_ports.compute.devices import Devices

    with_xla = Devices.compile
    patch.object(Devices, "compile", lambda *arguments, xla=False: with_xla(*arguments, xla=False)).start()


def _with_a_subclass() -> None:
    import gin

    from tf2rl_ports.agents import DQN

    @gin.configurable
    class OwnLoss(DQN):
        def loss(self, batch: object) -> object:
            losses, metrics = super().loss(batch)
            return 0.5 * losses, metrics

    sys.argv.append("-p=dqn.agent = @OwnLoss")


def _without_tensor_collector() -> None:
    from tf2rl_ports.loops.collector import Collector

    _replace("training.gym_port.TensorCollector", Collector)()


VARIANTS: dict[str, Callable[[], object]] = {
    "no_xla": _without_xla,
    "no_learning_ahead": _replace("loops.ahead.LearningAhead.if_it_pays", lambda loop: None),
    "no_bursts": lambda: [
        _replace(f"loops.{loop}.can_burst", lambda *_: False)() for loop in ("off_policy", "on_policy")
    ],
    "no_numpy_acting": _replace("compute.numpy_network.NumpyNetwork.of", lambda model: None),
    "no_tensor_collector": _without_tensor_collector,
    "no_distinct_patches": _replace("agents.base.through_patches", nullcontext),
    "no_direct_calls": _replace("compute.compiled._direct_call_works", lambda: False),
    "no_factors": _replace("ports.navigation.port.Factored", lambda agent: agent),
    "no_turns": _replace("ports.actor_critic.loop.core_count", lambda: sys.maxsize),
    "no_kept_memory": lambda: None,
    "subclass": _with_a_subclass,
}

if __name__ == "__main__":
    from tf2rl_ports.cli.main import program

    variant = sys.argv.pop(1)
    if variant == "no_kept_memory":
        os.environ["MALLOC_CHECK_"] = "0"  # Any such variable leaves glibc as it is.
    runtime.own_the_process()
    runtime.start_tensorflow()
    VARIANTS[variant]()
    program()
