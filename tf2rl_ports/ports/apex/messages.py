"""What actors and the learner tell each other, and its encoding: JSON and numbers, never a pickle."""

import json
import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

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
    """A finished game. `ended_at` counts steps since the actor's previous delivery."""

    ended_at: int
    score: float
    length: int
    epsilon: float
    total_max_prob: float
    mean_greedy_q: float

    def tags(self) -> dict[str, float]:
        return {
            "data/score": self.score,
            "data/episode_step": self.length,
            "data/epsilon": self.epsilon,
            "data/total_max_prob": self.total_max_prob,
            "data/mean_greedy_q": self.mean_greedy_q,
        }


class Delivery(NamedTuple):
    """A batch, with the steps taken and the games finished since the previous one."""

    transitions: Rows
    errors: np.ndarray | None
    steps: int
    reports: list[Report]
    largest_reward: float = 0.0
    """Of those steps, by size and before clipping."""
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


class Connection(Protocol):
    """The learner, as an actor sees it."""

    welcome: Welcome

    def weights(self) -> np.ndarray | None:
        """A `WeightVector`'s values, or None if they are unchanged."""

    def push(self, delivery: Delivery) -> None: ...


class Tally:
    """An actor's count of steps and games, from which it fills in its deliveries."""

    def __init__(self, games: int) -> None:
        self.games, self.steps = games, 0
        self.unsent_reports: list[Report] = []
        self._unsent_steps, self._return = 0, 0.0
        self._unsent_returns: list[float] = []
        self._chosen_q_ever = self._greedy_q_in_game = self._largest_reward = 0.0

    def count_step(self, q: np.ndarray, action: int, reward: float) -> None:
        self.steps += 1
        self._unsent_steps += 1
        self._chosen_q_ever += float(q[action])
        self._greedy_q_in_game += float(q.max())
        if abs(reward) > abs(self._largest_reward):
            self._largest_reward = reward

    def count_return(self, reward: float, gamma: float, ended: bool) -> None:
        self._unsent_returns.append(gamma * self._return + reward)
        self._return = 0.0 if ended else self._unsent_returns[-1]

    def count_game(self, score: float, length: int, epsilon: float) -> None:
        # The origin never resets the first of these sums.
        means = (self._chosen_q_ever / length, self._greedy_q_in_game / length)
        self.unsent_reports.append(Report(self._unsent_steps, score, length, epsilon, *means))
        self.games, self._greedy_q_in_game = self.games + 1, 0.0

    def delivery(self, transitions: Rows, errors: np.ndarray | None) -> Delivery:
        delivery = Delivery(
            transitions,
            errors,
            self._unsent_steps,
            self.unsent_reports,
            self._largest_reward,
            self._unsent_returns,
        )
        self._unsent_returns = []
        self._unsent_steps, self.unsent_reports, self._largest_reward = 0, [], 0.0
        return delivery


class WeightVector:
    """All that an agent acts with, end to end as float32. Counters and random states stay behind."""

    def __init__(self, agent: Agent) -> None:
        variables = map(weights.backing, agent.holdings.acting_variables())
        self._variables = [each for each in variables if each.dtype.is_floating]
        self._execute = agent.execute

    def read(self) -> np.ndarray:
        """As in the origin, an update may land between the reads of two layers."""
        return np.concatenate([each.numpy().ravel() for each in self._variables], dtype=np.float32)

    def load(self, vector: np.ndarray) -> None:
        self._execute(self._assign, vector, xla=False)

    def _assign(self, vector: tf.Tensor) -> None:
        parts = tf.split(vector, [math.prod(each.shape) for each in self._variables])
        for variable, part in zip(self._variables, parts, strict=True):
            variable.assign(tf.cast(tf.reshape(part, variable.shape), variable.dtype))
