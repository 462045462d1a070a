"""Faithful TensorFlow 2 ports of classic TF1 reinforcement-learning programs."""

import os
import sys

# `python -m` puts the working directory first on the path, where a file in a run folder could replace a library.
if (
    sys.argv[:1] == ["-m"]
    and __name__ in sys.orig_argv
    and sys.path[0] == os.getcwd()
    and not sys.flags.safe_path
):
    del sys.path[0]

import importlib
from typing import TYPE_CHECKING, Any

from tf2rl_ports.errors import BadInput, Interrupted, RunFailure

if TYPE_CHECKING:
    from tf2rl_ports.config import CommonSettings
    from tf2rl_ports.envs.make import make_env
    from tf2rl_ports.envs.player import Player
    from tf2rl_ports.experiments.reproduction import reproduce
    from tf2rl_ports.loops.off_policy import OffPolicyLoop
    from tf2rl_ports.loops.on_policy import OnPolicyLoop
    from tf2rl_ports.loops.settings import OffPolicySettings, OnPolicySettings
    from tf2rl_ports.policy.evaluation import Evaluation
    from tf2rl_ports.policy.policy import EpsilonGreedy, Policy
    from tf2rl_ports.report.document import Report
    from tf2rl_ports.rl.seeds import stream
    from tf2rl_ports.rl.transitions import Transitions
    from tf2rl_ports.run.folder import status
    from tf2rl_ports.run.run import Episode, Run
    from tf2rl_ports.tensor_envs.base import TensorEnv
    from tf2rl_ports.trained.export import export
    from tf2rl_ports.trained.load import evaluate, load
    from tf2rl_ports.training.attempt import make_agent
    from tf2rl_ports.training.callbacks import Callback
    from tf2rl_ports.training.contract import Plan, Port
    from tf2rl_ports.training.gym_port import OffPolicyPort, OnPolicyPort
    from tf2rl_ports.training.launch import import_checkpoint, train
    from tf2rl_ports.training.trainer import Trainer

__version__ = "0.3.0"

# Imported on first use, so that `--help` and environment workers never wait for TensorFlow.
_HOMES = {
    "train": "training.launch",
    "load": "trained.load",
    "evaluate": "trained.load",
    "export": "trained.export",
    "import_checkpoint": "training.launch",
    "reproduce": "experiments.reproduction",
    "Report": "report.document",
    "status": "run.folder",
    "Callback": "training.callbacks",
    "Run": "run.run",
    "Episode": "run.run",
    "Evaluation": "policy.evaluation",
    "Transitions": "rl.transitions",
    "CommonSettings": "config",
    "make_env": "envs.make",
    "Player": "envs.player",
    "stream": "rl.seeds",
}
_NEED_TENSORFLOW = {
    "make_agent": "training.attempt",
    "Policy": "policy.policy",
    "EpsilonGreedy": "policy.policy",
    "TensorEnv": "tensor_envs.base",
    "Plan": "training.contract",
    "Port": "training.contract",
    "Trainer": "training.trainer",
    "OffPolicySettings": "loops.settings",
    "OffPolicyPort": "training.gym_port",
    "OffPolicyLoop": "loops.off_policy",
    "OnPolicySettings": "loops.settings",
    "OnPolicyPort": "training.gym_port",
    "OnPolicyLoop": "loops.on_policy",
}
__all__ = ["BadInput", "Interrupted", "RunFailure", *_HOMES, *_NEED_TENSORFLOW]


def __getattr__(name: str) -> Any:
    if name in _NEED_TENSORFLOW:
        importlib.import_module(f"{__name__}.agents")  # Which starts it quietly.
    if not (home := _HOMES.get(name) or _NEED_TENSORFLOW.get(name)):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{home}"), name)
