"""A uniform replay that keeps each frame once."""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import cv2
import numpy as np
from numpy.typing import DTypeLike

from tf2rl_ports.rl.pieces import RowPieces
from tf2rl_ports.rl.returns import n_step_returns
from tf2rl_ports.rl.transitions import AgentActions, Transitions
from tf2rl_ports.state import State


class Layout(NamedTuple):
    """With a `stack_depth`, an observation is that many frames on its last axis, padded with an episode's first."""

    observation_shape: tuple[int, ...]
    observation_dtype: DTypeLike
    stack_depth: int = 0
    action_shape: tuple[int, ...] = ()
    action_dtype: DTypeLike = np.int32

    @property
    def columns(self) -> dict[str, tuple[tuple[int, ...], DTypeLike]]:
        frame_shape = self.observation_shape[:-1] if self.stack_depth else self.observation_shape
        return {
            "frame": (frame_shape, self.observation_dtype),
            "age": ((), np.int32),
            "action": (self.action_shape, self.action_dtype),
            "reward": ((), np.float32),
            "terminated": ((), np.bool_),
        }

    def blank_batch(self, rows: int) -> Transitions:
        observations = np.zeros((rows, *self.observation_shape), self.observation_dtype)
        actions, numbers = np.zeros((rows, *self.action_shape), self.action_dtype), np.zeros(rows, np.float32)
        return Transitions(observations, actions.view(AgentActions), numbers, observations, numbers)

    @property
    def row_bytes(self) -> int:
        return sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in self.columns.values())


class Replay:
    """The last `capacity` transitions.

    Row i holds the newest frame of state i, that state's age in its episode, and the step taken from it. The next
    state's frame is in row i + 1, unless a new episode began there: the frame that it displaced is kept apart, so
    that an episode cut by a time limit bootstraps from its real last observation.
    """

    def __init__(self, capacity: int, layout: Layout, gamma: float, n_step: int = 1) -> None:
        self.layout = layout
        self._capacity, self._depth, self._gamma, self._n_step = capacity, layout.stack_depth, gamma, n_step
        self._rows = capacity + max(self._depth, 1)
        types = layout.columns.items()
        self._columns = {name: np.zeros((self._rows, *shape), dtype) for name, (shape, dtype) in types}
        self._frame, self._age, self._action, self._reward, self._terminated = self._columns.values()
        self._displaced: dict[int, np.ndarray] = {}
        self._pieces = RowPieces("replay", layout.row_bytes)
        self.added = 0

    def __len__(self) -> int:
        return min(self.added, self._capacity)

    def begin_episode(self, observation: np.ndarray) -> None:
        head = self.added % self._rows
        if self._age[head]:
            self._displaced[self.added] = self._frame[head].copy()
        self._frame[head], self._age[head] = self._newest_frame(observation), 0

    def add(
        self, action: np.ndarray | int, reward: float, next_observation: np.ndarray, terminated: bool
    ) -> None:
        """Adds the step taken from the latest observation."""
        row = self.added % self._rows
        self._action[row], self._reward[row], self._terminated[row] = action, reward, terminated
        self.added += 1
        head = self.added % self._rows
        self._frame[head], self._age[head] = self._newest_frame(next_observation), self._age[row] + 1
        self._displaced.pop(self.added - self._capacity, None)

    def sample(self, batch_size: int, rng: np.random.Generator) -> Transitions:
        """Uniform, with replacement."""
        return self.gather(self.added - len(self) + (rng.random(batch_size) * len(self)).astype(np.int64))

    def sample_ahead(
        self, batch_size: int, steps_later: Sequence[int], rng: np.random.Generator
    ) -> Transitions | None:
        """What `sample` would return after each of these numbers of further steps, joined.

        It stops before the first batch that needs a step not yet played, and `rng` is then as if `sample` had
        been called for the others.
        """
        added = self.added + np.array(steps_later)[:, None]
        held = np.minimum(added, self._capacity)
        indices = added - held + (rng.random((len(added), batch_size)) * held).astype(np.int64)
        unknown = (added[:, 0] > self.added) & (indices.max(axis=1) + self._n_step > self.added)
        count = unknown.argmax() if unknown.any() else len(indices)
        cast(np.random.PCG64, rng.bit_generator).advance(-indices[count:].size)
        return self.gather(indices[:count].ravel()) if count else None

    def gather(self, indices: np.ndarray) -> Transitions:
        """The transitions with these numbers, counted from the first ever added, folded over n steps."""
        rows = indices % self._rows
        if self._n_step == 1:
            last, reward = indices, self._reward.take(rows)
            discount = np.where(self._terminated.take(rows), np.float32(0), np.float32(self._gamma))
        else:
            window = indices[:, None] + np.arange(self._n_step)
            ends = (self._age.take((window + 1) % self._rows) == 0) | (window + 1 == self.added)
            window %= self._rows
            rewards, terminated = self._reward.take(window), self._terminated.take(window)
            reward, discount, steps = n_step_returns(rewards, terminated, ends, self._gamma)
            last = indices + steps - 1
        states = self._stacked(indices) if self._depth else self._frame.take(rows, axis=0)
        actions = self._action.take(rows, axis=0).view(AgentActions)
        return Transitions(states, actions, reward, self._following(last), discount)

    def state(self) -> State:
        head = self.added % self._rows
        return {
            "added": self.added,
            "pieces": self._pieces.state(self._oldest_row(), self.added, self._read_rows),
            "head_frame": self._frame[head].copy(),
            "head_age": self._age[head],
            "head_displaced": self._displaced.get(self.added),
        }

    def restore(self, state: State) -> bool:
        """Returns False, and stays empty, if the checkpoint has lost its pieces."""
        if RowPieces.lost(state["pieces"]):
            return False
        self.added = state["added"]
        for first, end, arrays in self._pieces.restore(state["pieces"]):
            start = max(first, self._oldest_row())
            for name, column in self._columns.items():
                column[np.arange(start, end) % self._rows] = arrays[name][start - first :]
            for index, frame in zip(arrays["displaced_at"].tolist(), arrays["displaced"], strict=True):
                if index > self.added - self._capacity:
                    self._displaced[index] = frame.copy()
        head = self.added % self._rows
        self._frame[head], self._age[head] = state["head_frame"], state["head_age"]
        if state["head_displaced"] is not None:
            self._displaced[self.added] = state["head_displaced"]
        return True

    def _newest_frame(self, observation: np.ndarray) -> np.ndarray:
        return observation[..., -1] if self._depth else observation

    def _following(self, indices: np.ndarray) -> np.ndarray:
        """The observation that came after each of these steps."""
        rows = (indices + 1) % self._rows
        frames = self._frame.take(rows, axis=0)
        for position in (self._age.take(rows) == 0).nonzero()[0].tolist():
            frames[position] = self._displaced[int(indices[position]) + 1]
        return self._stacked(indices, then=frames) if self._depth else frames

    def _stacked(self, indices: np.ndarray, then: np.ndarray | None = None) -> np.ndarray:
        """The states of these rows, or those that follow them if `then` gives the next frames."""
        back = np.minimum(np.arange(self._depth)[::-1], self._age.take(indices % self._rows)[:, None])
        stacks = np.empty((len(indices), *self._frame.shape[1:], self._depth), self._frame.dtype)
        for position, rows in enumerate(((indices[:, None] - back) % self._rows).tolist()):
            frames = [self._frame[row] for row in rows]
            # OpenCV interleaves channels several times faster than NumPy.
            cv2.merge(frames if then is None else [*frames[1:], then[position]], stacks[position])
        return stacks

    def _oldest_row(self) -> int:
        return max(self.added + 1 - self._rows, 0)

    def _read_rows(self, first: int, end: int) -> dict[str, np.ndarray]:
        rows = np.arange(first, end) % self._rows
        displaced_at = [index for index in self._displaced if first <= index < end]
        return {
            **{name: column[rows] for name, column in self._columns.items()},
            "displaced_at": np.array(displaced_at, np.int64),
            "displaced": np.array([self._displaced[index] for index in displaced_at], self._frame.dtype),
        }
