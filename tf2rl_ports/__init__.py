"""Faithful TensorFlow 2 ports of classic TF1 reinforcement-learning programs."""

import importlib
from typing import TYPE_CHECKING, Any

from tf2rl_ports.errors import BadInput, Interrupted, RunFailure

if TYPE_CHECKING:
    from tf2rl_ports.policy.evaluate import evaluate
    from tf2rl_ports.policy.export import export
    from tf2rl_ports.policy.load import load
    from tf2rl_ports.ports.launch import train

__version__ = "0.1.0"
__all__ = ["BadInput", "Interrupted", "RunFailure", "evaluate", "export", "load", "train"]

# Imported on first use, so that `--help` and environment workers never wait for TensorFlow.
_HOMES = {
    "train": "ports.launch",
    "load": "policy.load",
    "evaluate": "policy.evaluate",
    "export": "policy.export",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
