"""What actors and the learner tell each other, and its encoding: JSON and numbers, never a pickle."""

import json
import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf2rl_ports.agents.base import Agent
from tf2rl_ports.ports.apex.transitions import Rows
from tf2rl_ports.rl import weights
from tf2rl_ports.rl.packing import from_plain, to_plain
from tf2rl_ports.rl.prioritised_replay import ColumnTypes

Message = dict[str, Any]

_LENGTH = struct.Struct("<I")


def encode(message: Message) -> bytes:
    buffers: list[memoryview] = []

    def describe(array: np.ndarray) -> Message:
        start = sum(map(len, buffers))
        buffers.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return {"$array": [array.dtype.str, array.shape, start]}

    header = json.dumps(message, default=describe).encode()
    return b"".join([_LENGTH.pack(len(header)), header, *buffers])


def decode(data: bytes) -> Message:
    """The arrays are read-only views of `data`. NumPy refuses to make Python objects of it."""
    header_end = _LENGTH.size + _LENGTH.unpack_from(data)[0]

    def rebuild(value: Message) -> Any:
        if "$array" not in value:
            return value
        dtype, shape, start = value["$array"]
        return np.frombuffer(data, dtype, math.prod(shape), header_end + start).reshape(shape)

    return json.loads(data[_LENGTH.size : header_end], object_hook=rebuild)


class Welcome(NamedTuple):
    """How the run stands when an actor joins it."""

    num_actors: int
    agent_steps: int
    games: int
    """Those that this actor's index has finished so far."""


class Report(NamedTuple):
    """A finished game. `ended_at` counts steps since the actor's previous delivery. The rest are tags."""

    ended_at: int
    score: float
    episode_step: int
    epsilon: float
    total_max_prob: float
    mean_greedy_q: float

    def tags(self) -> dict[str, float]:
        return {f"data/{name}": value for name, value in self._asdict().items() if name != "ended_at"}


class Delivery(NamedTuple):
    """A batch, with the steps taken and the games finished since the previous one."""

    transitions: Rows
    errors: np.ndarray | None
    steps: int
    reports: list[Report]
    returns: Sequence[float] = ()
    """The discounted return so far at each of those steps, if the learner normalises rewards."""

    def to_message(self) -> Message:
        return {**self._asdict(), "transitions": to_plain(self.transitions._asdict())}

    @classmethod
    def from_message(cls, message: Message, types: ColumnTypes, size: int) -> "Delivery":
        """Refuses a batch that does not fit the replay, as from an actor with another version of the environment."""
        columns = from_plain(message["transitions"])
        for name, (shape, dtype) in types.items():
            if (columns[name].shape, columns[name].dtype) != ((size, *shape), dtype):
                raise ValueError(f"{name} is {columns[name].dtype} {columns[name].shape}")
        reports = [Report(*values) for values in message["reports"]]
        return cls(**{**message, "transitions": Rows(**columns), "reports": reports})


class WeightVector:
    """All that an agent acts with, end to end as float32. Counters and random states stay behind."""

    def __init__(self, agent: Agent) -> None:
        variables = map(weights.backing, agent.holdings.acting_variables())
        self._variables = [each for each in variables if each.dtype.is_floating]
        self._agent = agent

    def read(self) -> np.ndarray:
        """As in the origin, an update may land between the reads of two layers."""
        return np.concatenate([each.numpy().ravel() for each in self._variables], dtype=np.float32)

    def load(self, vector: np.ndarray) -> None:
        self._agent.execute(self._assign, vector, xla=False)
        self._agent.holdings.finalize()

    def _assign(self, vector: tf.Tensor) -> None:
        weights.assign_joined(self._variables, vector)
