"""Saves the plain attributes of a user's object (an agent, a callback, a wrapper) with no pickle."""

import collections
import contextlib
import hashlib
import json
import random
from typing import Any

import numpy as np

from tf2rl_ports.state import State

_AS_THEY_ARE = (type(None), bool, int, float, str, bytes)
_SEQUENCES = (list, tuple, set, frozenset, collections.deque)
_MAPPINGS = (dict, collections.OrderedDict, collections.Counter, collections.defaultdict)
_TYPES: dict[str, Any] = {kind.__name__: kind for kind in (*_AS_THEY_ARE, *_SEQUENCES, *_MAPPINGS)}
_BIT_GENERATORS: dict[str, Any] = {kind.__name__: kind for kind in np.random.BitGenerator.__subclasses__()}


class Attributes:
    """Plain values are None, numbers, strings, bytes, arrays, random generators, and the standard containers
    of such. Attributes that hold anything else are neither saved nor touched."""

    def __init__(self, holder: object) -> None:
        self._attributes: dict[str, Any] = getattr(holder, "__dict__", {})
        self._built = self._encoded()

    def state(self) -> State:
        """Copies of those that have changed or appeared since `__init__`."""
        return {name: value for name, value in self._encoded().items() if not self._as_built(name, value)}

    def restore(self, state: State) -> None:
        """Puts the holder back where it was at `state()`: attributes that it omits are as they were built."""
        for name in self.state().keys() - state.keys():
            if name in self._built:
                self._set(name, self._built[name])
            else:
                del self._attributes[name]
        for name, value in state.items():
            self._set(name, value)
            # A holder that is used again already had this value. A new one will not, so keep saving it.
            if self._as_built(name, value):
                del self._built[name]

    def _encoded(self) -> State:
        found = {}
        for name, value in list(self._attributes.items()):
            with contextlib.suppress(_NotPlain, RecursionError):
                found[name] = _encode(value)
        return found

    def _as_built(self, name: str, encoded: Any) -> bool:
        return name in self._built and _text(encoded) == _text(self._built[name])

    def _set(self, name: str, encoded: Any) -> None:
        """Containers and generators are filled in place, since others may refer to them."""
        old, new = self._attributes.get(name), _decode(encoded)
        same_type = type(old) is type(new)
        if same_type and isinstance(old, list | collections.deque):
            old.clear()
            old.extend(new)
        elif same_type and isinstance(old, dict | set):
            old.clear()
            old.update(new)
        elif same_type and isinstance(old, np.random.Generator):
            old.bit_generator.state = new.bit_generator.state
        else:
            self._attributes[name] = new


class _NotPlain(Exception):
    pass


def _encode(value: Any) -> Any:
    kind = type(value)
    if kind in _AS_THEY_ARE:
        return value
    is_numeric = kind in (np.ndarray, complex) or isinstance(value, np.generic)
    if is_numeric and not np.asarray(value).dtype.hasobject:
        return {"array" if kind is np.ndarray else "scalar": np.array(value), "type": kind.__name__}
    if kind is np.random.Generator:
        return {"generator": _encode(value.bit_generator.state)}
    if kind is np.random.RandomState:
        return {"random_state": _encode(value.get_state())}
    if kind is random.Random:
        return {"random": _encode(value.getstate())}
    if kind in _SEQUENCES:
        items = [_encode(item) for item in value]
        if isinstance(value, set | frozenset):
            items.sort(key=_text)
        return {"type": kind.__name__, "items": items, "maxlen": getattr(value, "maxlen", None)}
    if kind in _MAPPINGS:
        factory = getattr(value, "default_factory", None)
        pairs = [[_encode(key), _encode(item)] for key, item in value.items()]
        return {"type": kind.__name__, "pairs": pairs, "factory": getattr(factory, "__name__", None)}
    raise _NotPlain


def _decode(encoded: Any) -> Any:
    rng: Any
    match encoded:
        case {"array": array}:
            return array.copy()
        case {"scalar": array, "type": kind}:
            return array.item() if kind == "complex" else array[()]
        case {"generator": state}:
            state = _decode(state)
            rng = np.random.Generator(_BIT_GENERATORS[state["bit_generator"]]())
            rng.bit_generator.state = state
            return rng
        case {"random_state": state}:
            rng = np.random.RandomState()
            rng.set_state(_decode(state))
            return rng
        case {"random": state}:
            rng = random.Random()
            rng.setstate(_decode(state))
            return rng
        case {"type": "deque", "items": items, "maxlen": maxlen}:
            return collections.deque(map(_decode, items), maxlen)
        case {"type": kind, "items": items}:
            return _TYPES[kind](map(_decode, items))
        case {"type": kind, "pairs": pairs, "factory": factory}:
            mapping = {_decode(key): _decode(item) for key, item in pairs}
            if kind == "defaultdict":
                return collections.defaultdict(_TYPES.get(factory), mapping)
            return _TYPES[kind](mapping)
    return encoded


def _text(encoded: Any) -> str:
    """Equal for equal values, NaN included."""

    def digest(data: Any) -> list[Any]:
        array = np.asarray(data)
        return [array.dtype.str, array.shape, hashlib.sha1(array.tobytes()).hexdigest()]

    return json.dumps(encoded, default=digest)
