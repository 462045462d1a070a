"""Gin text in, checked settings out. Settings are plain values: nothing later depends on gin's global state."""

import importlib
from typing import TYPE_CHECKING, Any

from tf2rl_ports.config.parts import Part, choice, choices

if TYPE_CHECKING:
    from tf2rl_ports.config.settings import CommonSettings, EnvName, EnvSettings, free, used_only

__all__ = ["CommonSettings", "EnvName", "EnvSettings", "Part", "choice", "choices", "free", "used_only"]


def __getattr__(name: str) -> Any:
    """Settings import gymnasium, which a report that only reads a run's identity does without."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.settings"), name)
