"""Finds the Python values that a trace bakes in, so that a compiled loss never goes on with an old one."""

import collections
import contextlib
import functools
import numbers
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

_LIBRARIES = {"tf2rl_ports", "tensorflow", "keras", "gymnasium", "numpy", "builtins"}
_DEEPEST = 4


class PythonValues:
    """What one trace read from its agent, and what the user's methods name in their module or closure."""

    def __init__(self) -> None:
        self._readers: dict[str, Callable[[Any], Any]] = {}
        self._traced: dict[str, Any] = {}
        self._lists: dict[str, tuple[list[Any], int]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._traced

    @contextlib.contextmanager
    def watching(self, agent: Any, substitutes: Mapping[str, Any]) -> Iterator[Any]:
        """Yields the agent to trace on. It has the same attributes, but gives `substitutes` for those names."""
        kind: Any = type(agent)

        def read(view: Any, name: str) -> Any:
            if name in substitutes:
                return substitutes[name]
            value = object.__getattribute__(view, name)
            if isinstance(value, types.MethodType):
                # `super()` reaches the parents' methods unseen.
                for function in (value.__func__, *(vars(parent).get(name) for parent in kind.__mro__)):
                    self._watch_function(function)
            elif isinstance(value, keras.Layer):
                self._watch_layers(name, value)
            elif not name.startswith("__") and not isinstance(value, kind):
                self._readers[name] = lambda agent: _snapshot(getattr(agent, name, None))
            return value

        view = object.__new__(type(kind)(kind.__name__, (kind,), {"__getattribute__": read}))
        view.__dict__ = vars(agent)
        yield view
        for name, (items, length) in self._lists.items():
            if len(items) != length:  # A log, which the traced code appends to.
                del self._readers[name]
        snapshots = {name: reader(agent) for name, reader in self._readers.items()}
        self._traced = {name: value for name, value in snapshots.items() if value is not NotImplemented}

    def changed(self, agent: Any) -> list[str]:
        return [name for name, value in self._traced.items() if self._readers[name](agent) != value]

    def _watch_function(self, function: Any) -> None:
        if not isinstance(function, types.FunctionType) or _is_from_library(function):
            return
        self._watch_names(_names_in(function.__code__), function.__globals__)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            self._watch_outer(
                f"{name} of {function.__qualname__}", functools.partial(getattr, cell, "cell_contents")
            )

    def _watch_layers(self, held_as: str, network: keras.Layer) -> None:
        """The numbers on a user's own layers."""
        for layer in network._flatten_layers():
            for name, value in () if _is_from_library(type(layer)) else vars(layer).items():
                if is_number(value) and not name.startswith("_"):
                    self._watch_outer(
                        f"{held_as}/{layer.name}.{name}", functools.partial(getattr, layer, name)
                    )

    def _watch_names(self, names: set[str], module: dict[str, Any]) -> None:
        """Also those that follow a dot, as in `config.RATE`."""
        for name in names & module.keys():
            if not isinstance(value := module[name], types.ModuleType):
                self._watch_outer(f"{module.get('__name__')}.{name}", functools.partial(module.get, name))
            elif value.__name__.partition(".")[0] not in _LIBRARIES:
                self._watch_names(names - {name}, vars(value))

    def _watch_outer(self, name: str, get: Callable[[], Any]) -> None:
        if name in self._readers:
            return
        with contextlib.suppress(ValueError):  # The cell is still empty.
            if isinstance(value := get(), list):
                self._lists[name] = value, len(value)
            self._readers[name] = lambda agent: _snapshot(get())
            self._watch_function(value)


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _snapshot(value: Any, depth: int = 0) -> Any:
    """Something that compares equal while `value` stays the same; `NotImplemented` for a network and the like."""
    if value is None or isinstance(value, int | float | str | np.generic | types.FunctionType):
        return value if value == value else "nan"
    if isinstance(value, np.ndarray | tf.Tensor) and not tf.is_symbolic_tensor(value):
        return value.shape, np.asarray(value).tobytes()
    if depth == _DEEPEST:
        return NotImplemented
    if isinstance(value, list | tuple | collections.deque):
        return [_snapshot(item, depth + 1) for item in value]
    if isinstance(value, dict):
        return {key: _snapshot(item, depth + 1) for key, item in value.items()}
    holds_settings = hasattr(value, "__dict__") and not isinstance(value, keras.Layer)
    if holds_settings and not _is_from_library(value if isinstance(value, type) else type(value)):
        return _snapshot({name: item for name, item in vars(value).items() if name[:2] != "__"}, depth)
    return NotImplemented


def _is_from_library(definition: Any) -> bool:
    return str(definition.__module__).partition(".")[0] in _LIBRARIES


def _names_in(code: types.CodeType) -> set[str]:
    inner = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return set(code.co_names).union(*map(_names_in, inner))
