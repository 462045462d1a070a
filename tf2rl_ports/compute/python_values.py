"""Finds the Python values that a trace bakes in, so that a compiled loss never goes on with an old one."""

import contextlib
import functools
import numbers
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

_LIBRARIES = {"tf2rl_ports", "tensorflow", "keras", "gymnasium", "numpy", "builtins"}
_DEEPEST = 4


class PythonValues:
    """What one trace read from its agent, and what the user's methods name in their module or closure."""

    def __init__(self) -> None:
        self._readers: dict[str, Callable[[Any], Any]] = {}
        self._traced: dict[str, Any] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._traced

    @contextlib.contextmanager
    def watching(self, agent: Any, substitutes: Mapping[str, Any]) -> Iterator[Any]:
        """Yields the agent to trace on. It has the same attributes, but gives `substitutes` for those names."""

        def read(view: Any, name: str) -> Any:
            if name in substitutes:
                return substitutes[name]
            value = object.__getattribute__(view, name)
            if isinstance(value, types.MethodType):
                self._watch_function(value.__func__)
            elif not name.startswith("__"):
                self._readers[name] = lambda agent: _snapshot(getattr(agent, name, None))
            return value

        kind: Any = type(agent)
        view = object.__new__(type(kind)(kind.__name__, (kind,), {"__getattribute__": read}))
        view.__dict__ = vars(agent)
        yield view
        snapshots = {name: reader(agent) for name, reader in self._readers.items()}
        self._traced = {name: value for name, value in snapshots.items() if value is not NotImplemented}

    def changed(self, agent: Any) -> list[str]:
        return [name for name, value in self._traced.items() if self._readers[name](agent) != value]

    def _watch_function(self, function: Any) -> None:
        if not isinstance(function, types.FunctionType) or _is_from_library(function):
            return
        for name in _names_in(function.__code__) & function.__globals__.keys():
            self._watch_outer(name, functools.partial(function.__globals__.get, name))
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            self._watch_outer(name, functools.partial(getattr, cell, "cell_contents"))

    def _watch_outer(self, name: str, get: Callable[[], Any]) -> None:
        if (label := f"{name} (outside the agent)") in self._readers:
            return
        with contextlib.suppress(ValueError):  # The cell is still empty.
            # A list out there is nearly always a log that the method appends to.
            if not isinstance(get(), list):
                self._readers[label] = lambda agent: _snapshot(get())
                self._watch_function(get())


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _snapshot(value: Any, depth: int = 0) -> Any:
    """Something that compares equal while `value` stays the same; `NotImplemented` for a network and the like."""
    if value is None or isinstance(value, int | float | str | np.generic):
        return value if value == value else "nan"
    if isinstance(value, np.ndarray):
        return value.shape, value.tobytes()
    if depth == _DEEPEST:
        return NotImplemented
    if isinstance(value, list | tuple):
        return [_snapshot(item, depth + 1) for item in value]
    if isinstance(value, dict):
        return {key: _snapshot(item, depth + 1) for key, item in value.items()}
    holds_settings = isinstance(value, type) or (hasattr(value, "__dict__") and not callable(value))
    if holds_settings and not _is_from_library(value if isinstance(value, type) else type(value)):
        public = {name: item for name, item in vars(value).items() if not name.startswith("_")}
        return _snapshot(public, depth)
    return NotImplemented


def _is_from_library(definition: Any) -> bool:
    return str(definition.__module__).partition(".")[0] in _LIBRARIES


def _names_in(code: types.CodeType) -> set[str]:
    inner = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return set(code.co_names).union(*map(_names_in, inner))
