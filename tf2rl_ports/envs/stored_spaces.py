"""Gymnasium's spaces as a checkpoint holds them, and the parts of nested ones."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

from tf2rl_ports.state import State

Path = tuple[str | int, ...]
"""The keys and positions that lead to a part."""

NUMERIC = (Box, Discrete, MultiDiscrete, MultiBinary)


def leaves(space: gym.Space, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(space, Dict | Tuple):
        for key, part in space.items() if isinstance(space, Dict) else enumerate(space.spaces):
            yield from leaves(part, (*path, key))
    else:
        yield path, space


def is_flattenable(space: gym.Space) -> bool:
    try:
        return bool(space.is_np_flattenable)
    except NotImplementedError:
        return False


def part_at(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def name_of(path: Path) -> str:
    return ".".join(map(str, path)) or "observation"


def describe(space: gym.Space) -> State:
    """A part that holds no numbers comes back from `rebuild` as text."""
    if isinstance(space, Dict):
        return {"items": [[key, describe(part)] for key, part in space.items()]}
    if isinstance(space, Tuple):
        return {"tuple": [describe(part) for part in space.spaces]}
    if isinstance(space, Discrete):
        return {"n": int(space.n), "start": int(space.start), "dtype": str(space.dtype)}
    if isinstance(space, MultiDiscrete):
        return {"nvec": space.nvec, "start": space.start}
    if isinstance(space, MultiBinary):
        return {"bits": space.n}
    return {"low": space.low, "high": space.high} if isinstance(space, Box) else {}


def rebuild(state: State) -> gym.Space:
    if "items" in state:
        return Dict([(key, rebuild(part)) for key, part in state["items"]])
    if "tuple" in state:
        return Tuple(map(rebuild, state["tuple"]))
    if "n" in state:
        return Discrete(state["n"], start=state["start"], dtype=state.get("dtype", "int64"))
    if "nvec" in state:
        return MultiDiscrete(state["nvec"], state["nvec"].dtype, start=state["start"])
    if "bits" in state:
        return MultiBinary(state["bits"])
    return Box(state["low"], state["high"], dtype=state["low"].dtype) if state else Text(1)
