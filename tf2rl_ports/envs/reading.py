"""How an observation is read: its parts, what each one is, and the one array that carries them to the network.

With one array, replays, rollouts and transports need not know of structure. `rl.encoders` unpacks it.
"""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

from tf2rl_ports.errors import BadInput, RunFailure, did_you_mean
from tf2rl_ports.state import State

Layout = Literal["auto", "flat", "channels_first", "channels_last"]
Path = tuple[str | int, ...]
"""The keys and positions that lead to a part."""

NUMERIC = (Box, Discrete, MultiDiscrete, MultiBinary)
_LARGE_SIDE = 32
_BRIGHTEST = 65_535
"""A bound beyond this stands for no bound, and says nothing of an image's range."""


@dataclass(frozen=True)
class Handling:
    """The fields of `EnvSettings`, in a form that a worker process can be handed."""

    kwargs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    keys: tuple[str, ...] | None = None
    layout: Layout = "auto"
    scale: float | None = None
    normalize_observations: bool = False
    normalize_rewards: bool = False
    rules: int = 3


def checked_copy(value: Any, space: Any, dtype: Any) -> np.ndarray:
    """A copy, since an environment may reuse its buffer, in a type that loses nothing."""
    array = np.array(value, order="C")
    if array.shape != space.shape:
        raise RunFailure(f"The environment gave an observation of shape {array.shape} for {space}.")
    if array.dtype != dtype:
        with np.errstate(invalid="ignore"):
            given, array = array, array.astype(dtype)
        if dtype == np.uint8 and (array != given).any():
            raise RunFailure(
                f"The environment gave {given.dtype} values from {given.min():g} to {given.max():g}, which do not "
                f"fit its space, {space}. Declare the type and the range that it really gives."
            )
    if dtype == np.float32 and np.count_nonzero(np.isfinite(array)) < array.size:
        raise RunFailure("The environment gave an observation with NaN or infinity in it.")
    return array


@dataclass(frozen=True)
class Field:
    """One part of an observation: an image if it has `axes`, one-hot if it has `choices`, else a vector."""

    path: Path
    space: Any
    dtype: str = "float32"
    """As it is stored: this or "uint8"."""
    scale: float = 1.0
    axes: tuple[int, int] | None = None
    """Those of height and width. All others become channels."""
    normalize: bool = False

    @property
    def name(self) -> str:
        return name_of(self.path)

    @property
    def size(self) -> int:
        return math.prod(self.space.shape or ())

    @cached_property
    def choices(self) -> list[int]:
        if isinstance(self.space, Discrete | MultiDiscrete):
            return np.ravel(self.space.n if isinstance(self.space, Discrete) else self.space.nvec).tolist()
        return []

    def stored(self, value: Any) -> np.ndarray:
        """Choices are counted from 0."""
        if not self.choices:
            return checked_copy(value, self.space, np.dtype(self.dtype))
        numbers = checked_copy(np.subtract(value, self.space.start), self.space, np.float32)
        if ((numbers < 0) | (numbers.ravel() >= self.choices).reshape(numbers.shape)).any():
            raise RunFailure(f"The environment gave {value} for {self.space}.")
        return numbers

    def __str__(self) -> str:
        if self.choices:
            return f"{self.space}, one-hot"
        shape = "x".join(map(str, self.space.shape or ())) or "1"
        kind = "vector"
        if self.axes:
            height, width = (self.space.shape[axis] for axis in self.axes)
            channels = self.size // (height * width)
            kind = f"{height}x{width} image of {channels} channel{'' if channels == 1 else 's'}"
        scaling = "" if self.scale == 1 else f", divided by {1 / self.scale:g}"
        return f"{shape} {self.space.dtype} as a {kind}{scaling}{', normalised' if self.normalize else ''}"


@dataclass(frozen=True)
class Reading:
    source: Any
    """The environment's own observation space."""
    fields: tuple[Field, ...]
    chosen_scale: bool = False
    """Whether the scale is the user's, and so applies to a network of their own as well."""

    @classmethod
    def of(cls, space: Any) -> "Reading":
        """For the space that an agent sees. In a plain Box, bytes are divided by 255, and only a large array with
        its channels last is an image."""
        if isinstance(space, Observed):
            return space.reading
        axes = (0, 1) if len(space.shape or ()) == 3 and min(space.shape[:2]) >= _LARGE_SIDE else None
        dtype, scale = ("uint8", 1 / 255) if space.dtype == np.uint8 else ("float32", 1.0)
        return cls(space, (Field((), space, dtype, scale, axes),))

    @property
    def packs(self) -> bool:
        """False if the array has the shape of the environment's own."""
        return not (isinstance(self.source, Box) and self.source.shape)

    @property
    def dtype(self) -> Any:
        """Of the packed array. With pixels in it, it is uint8, and each float takes four bytes."""
        return np.uint8 if any(field.dtype == "uint8" for field in self.fields) else np.float32

    def width_of(self, field: Field) -> int:
        """In the packed array."""
        return field.size * np.dtype(field.dtype).itemsize // np.dtype(self.dtype).itemsize

    def pack(self, observation: Any) -> np.ndarray:
        try:
            parts = [part_at(observation, field.path) for field in self.fields]
        except (LookupError, TypeError) as error:
            names = ", ".join(field.name for field in self.fields)
            raise RunFailure(f"The observation lacks one of its parts: {names}.") from error
        return self.pack_parts(parts)

    def pack_parts(self, parts: Sequence[Any]) -> np.ndarray:
        arrays = [field.stored(part) for field, part in zip(self.fields, parts, strict=True)]
        return np.concatenate([each.ravel().view(self.dtype) for each in arrays]) if self.packs else arrays[0]

    def __str__(self) -> str:
        parts = [f"{field.name}: {field}" if field.path else str(field) for field in self.fields]
        read = {field.path for field in self.fields}
        if left_out := [name_of(path) for path, _ in leaves(self.source) if path not in read]:
            parts.append(f"left out: {', '.join(left_out)}")
        return "; ".join(parts)

    def state(self) -> State:
        fields = [[each.path, each.dtype, each.scale, each.axes, each.normalize] for each in self.fields]
        return {"source": describe(self.source), "fields": fields, "chosen_scale": self.chosen_scale}

    @classmethod
    def from_state(cls, state: State) -> "Reading":
        source, fields = rebuild(state["source"]), []
        for path, dtype, scale, axes, *own in state["fields"]:
            field = Field(tuple(path), part_at(source, path), dtype, scale, axes and tuple(axes))
            # Release 0.2 stored one flag for all parts.
            normalize = own[0] if own else state["normalize"] and not field.choices
            fields.append(dataclasses.replace(field, normalize=normalize))
        return cls(source, tuple(fields), state["chosen_scale"])


class Observed(Box):
    """The space of the array that carries an observation, with the `reading` that a network needs for it."""

    def __init__(self, reading: Reading) -> None:
        self.reading, dtype, source = reading, reading.dtype, reading.source
        if reading.packs:
            low, high = (0, 255) if dtype == np.uint8 else (-np.inf, np.inf)
            super().__init__(low, high, (sum(map(reading.width_of, reading.fields)),), dtype)
        else:
            with np.errstate(over="ignore"):
                super().__init__(source.low.astype(dtype), source.high.astype(dtype), dtype=dtype)

    def carry(self, observation: Any) -> np.ndarray:
        """The array for one of the environment's observations. One that is packed already stays as it is."""
        fits = isinstance(observation, np.ndarray) and observation.shape == self.shape
        if fits and self.reading.packs and observation.dtype == self.dtype:
            return observation
        try:
            return self.reading.pack(observation)
        except (RunFailure, ValueError, TypeError) as error:
            raise BadInput(f"That is not one observation of {self.reading.source}. {error}") from error

    def carry_batch(self, batch: Any) -> np.ndarray:
        """From a list of observations, or from one dict or tuple whose parts are batches."""
        if not (self.reading.packs and isinstance(batch, dict | tuple)):
            return np.array([self.carry(each) for each in batch])
        columns = [np.asarray(part_at(batch, field.path)) for field in self.reading.fields]
        return np.array([self.reading.pack_parts(row) for row in zip(*columns, strict=True)])


class ReadObservation(gym.ObservationWrapper):
    def __init__(self, env: gym.Env, reading: Reading) -> None:
        super().__init__(env)
        self.observation_space, self.reading = Observed(reading), reading

    def observation(self, observation: Any) -> np.ndarray:
        return self.reading.pack(observation)


def reading_of(space: gym.Space, handling: Handling) -> Reading | None:
    """None for a Box that `Reading.of` reads rightly without being told, and for a space with no numbers in it."""
    parts = _chosen_parts(space, handling.keys)
    if handling.rules > 2:
        # By name, so that the order in which a Dict lists its parts means nothing.
        parts.sort(key=lambda part: [f"{key:020}" if type(key) is int else str(key) for key in part[0]])
    reading = Reading(space, tuple(_field(*part, handling) for part in parts), handling.scale is not None)
    return reading if parts and (reading.packs or reading != Reading.of(space)) else None


def _chosen_parts(space: gym.Space, keys: tuple[str, ...] | None) -> list[tuple[Path, Any]]:
    numeric = [(path, part) for path, part in leaves(space) if isinstance(part, NUMERIC)]
    parts = [(path, part) for path, part in numeric if all(part.shape or ())]
    names = [name_of(path) for path, _ in parts if path]
    for key in keys or ():
        if not any(f"{name}.".startswith(f"{key}.") for name in names):
            known = f"It has {', '.join(names)}." if names else f"It is {space}."
            raise BadInput(
                f"observation_keys: the observation has no array or choice {key!r}.{did_you_mean(key, names)} {known}"
            )
    prefixes = tuple(f"{key}." for key in keys or ())
    return [part for part in parts if not keys or f"{name_of(part[0])}.".startswith(prefixes)]


def _field(path: Path, space: Any, handling: Handling) -> Field:
    if not isinstance(space, Box | MultiBinary):
        return Field(path, space)
    box = space if isinstance(space, Box) else Box(0, 1, space.shape, np.uint8)
    low, high = float(box.low.min()), float(box.high.max())
    integers = not np.issubdtype(box.dtype, np.floating)
    is_flags = handling.rules > 2 and integers and 0 <= low <= high <= 1
    axes, normalize = _axes(box, handling.layout), handling.normalize_observations and not is_flags
    if handling.rules == 1 and not path and isinstance(space, Box):
        (plain,) = Reading.of(box).fields
        axes = plain.axes if handling.layout == "auto" else axes
        return Field(path, space, plain.dtype, handling.scale or plain.scale, axes, normalize)
    in_bytes = space.dtype == np.uint8 or (axes is not None and integers and 0 <= low <= high <= 255)
    reach = max(-low, high)
    scale = 1 / reach if (axes or in_bytes) and 1 < reach <= _BRIGHTEST else 1.0
    # Where there are several parts, the user's scale is for the images among them.
    scale = handling.scale if handling.scale and (axes or not path) else scale
    return Field(path, space, "uint8" if in_bytes else "float32", scale, axes, normalize)


def _axes(box: Box, layout: Layout) -> tuple[int, int] | None:
    shape, rank = box.shape, len(box.shape)
    if layout == "flat" or rank < 2:
        return None
    first = layout == "channels_first" or (layout == "auto" and rank > 2 and _channels_first(*shape[-3:]))
    height = rank - 2 if first or rank == 2 else rank - 3
    if layout == "auto":
        # A table of numbers, such as a stack of vectors, is no image. Pixels all have one range.
        one_range = box.low.min() == box.low.max() and box.high.min() == box.high.max()
        pixels = one_range and max(-float(box.low.min()), float(box.high.max())) <= _BRIGHTEST
        smallest = (6 if pixels else _LARGE_SIDE) if rank == 2 else (3 if pixels else 8)
        if min(shape[height : height + 2]) < smallest:
            return None
    return height, height + 1


def _channels_first(one: int, two: int, three: int) -> bool:
    return one != two and (two == three or one < min(three, _LARGE_SIDE))


def fields_of(space: Any) -> dict[Path, Field]:
    """The parts that are read, in the order in which a network gets them. A Dict here is a port's own."""
    if isinstance(space, Dict):
        return {(key, *path): field for key in sorted(space) for path, field in fields_of(space[key]).items()}
    return {field.path: field for field in Reading.of(space).fields}


def leaves(space: gym.Space, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(space, Dict | Tuple):
        for key, part in space.items() if isinstance(space, Dict) else enumerate(space.spaces):
            yield from leaves(part, (*path, key))
    else:
        yield path, space


def part_at(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def name_of(path: Path) -> str:
    return ".".join(map(str, path)) or "observation"


def describe(space: gym.Space) -> State:
    """A space as a checkpoint holds it. A part that holds no numbers comes back from `rebuild` as text."""
    match space:
        case Observed():
            return {"reading": space.reading.state()}
        case Dict():
            return {"items": [[key, describe(part)] for key, part in space.items()]}
        case Tuple():
            return {"tuple": [describe(part) for part in space.spaces]}
        case Discrete():
            return {"n": int(space.n), "start": int(space.start), "dtype": str(space.dtype)}
        case MultiDiscrete():
            return {"nvec": space.nvec, "start": space.start}
        case MultiBinary():
            return {"bits": space.n}
    return {"low": space.low, "high": space.high} if isinstance(space, Box) else {}


def rebuild(state: State) -> gym.Space:
    match state:
        case {"reading": reading}:
            return Observed(Reading.from_state(reading))
        case {"items": parts} | {"dict": parts}:  # Older runs stored a policy's own Dict in the second way.
            return Dict([(key, rebuild(part)) for key, part in dict(parts).items()])
        case {"tuple": parts}:
            return Tuple(map(rebuild, parts))
        case {"n": n, "start": start}:
            return Discrete(n, start=start, dtype=state.get("dtype", "int64"))
        case {"nvec": nvec, "start": start}:
            return MultiDiscrete(nvec, nvec.dtype, start=start)
        case {"bits": n}:
            return MultiBinary(n)
    return Box(state["low"], state["high"], dtype=state["low"].dtype) if state else Text(1)
