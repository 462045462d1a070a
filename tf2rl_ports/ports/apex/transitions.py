"""From an actor's steps to the batches of transitions that it sends."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tf2rl_ports.errors import BadInput
from tf2rl_ports.quantities import Count, PositiveCount
from tf2rl_ports.rl.packing import Packer
from tf2rl_ports.rl.prioritised_replay import ColumnTypes
from tf2rl_ports.rl.returns import n_step_returns
from tf2rl_ports.rl.transitions import AgentActions, WeightedTransitions


class Step(NamedTuple):
    """States are packed, and the reward is not yet clipped. The two values are the actor's own."""

    state: np.ndarray
    previous_action: int
    action: int
    reward: float
    terminal: bool
    next_state: np.ndarray
    value: float = 0.0
    """Of the action taken."""
    next_value: float = 0.0
    """Of the best action in `next_state`."""


Window = tuple[Step, ...]
"""The up to n steps of one transition."""


class Rows(NamedTuple):
    """Transitions as they are sent and stored. The target is `reward + discount * Q(next_state, last_action)`."""

    state: np.ndarray
    previous_action: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    discount: np.ndarray
    next_state: np.ndarray
    last_action: np.ndarray
    """The action that led to `next_state`."""

    def batch(self, packer: Packer, importance: np.ndarray) -> WeightedTransitions:
        state, next_state = packer.unpack(self.state, self.next_state)
        return WeightedTransitions(
            {"observation": state, "previous_action": self.previous_action},
            self.action.view(AgentActions),
            self.reward,
            {"observation": next_state, "previous_action": self.last_action},
            self.discount,
            importance,
        )


def column_types(packer: Packer) -> ColumnTypes:
    action, number = ((), np.int32), ((), np.float32)
    types = [packer.column, action, action, number, number, packer.column, action]
    return dict(zip(Rows._fields, types, strict=True))


class NStepWindows:
    """Gives every step exactly one window that begins with it."""

    def __init__(self, n_step: int) -> None:
        self._n_step = n_step
        self._open: collections.deque[Step] = collections.deque()

    def add(self, step: Step, episode_ends: bool) -> list[Window]:
        """The windows that this step completes."""
        self._open.append(step)
        stay_open = 0 if episode_ends or step.terminal else self._n_step - 1
        complete = []
        while len(self._open) > stay_open:
            complete.append(tuple(self._open))
            self._open.popleft()
        return complete


def fold(windows: Sequence[Window], gamma: float, clips_rewards: bool) -> Rows:
    """Rewards are clipped one by one, before they are summed."""
    lengths = np.array([len(window) for window in windows])
    rewards = np.zeros((len(windows), lengths.max()))
    used = np.arange(lengths.max()) < lengths[:, None]
    rewards[used] = [step.reward for window in windows for step in window]
    if clips_rewards:
        rewards = rewards.clip(-1.0, 1.0)
    first = Step(*zip(*(window[0] for window in windows), strict=True))
    last = Step(*zip(*(window[-1] for window in windows), strict=True))
    at_last = np.arange(lengths.max()) == lengths[:, None] - 1
    reward, discount, _ = n_step_returns(rewards, at_last & np.array(last.terminal)[:, None], at_last, gamma)
    return Rows(
        np.array(first.state),
        np.array(first.previous_action, np.int32),
        np.array(first.action, np.int32),
        reward,
        discount,
        np.array(last.next_state),
        np.array(last.action, np.int32),
    )


def actors_errors(windows: Sequence[Window], transitions: Rows) -> np.ndarray:
    """Absolute TD errors from the values that the actor computed anyway in order to act, as in the paper."""
    value, next_value = np.array([(window[0].value, window[-1].next_value) for window in windows]).T
    next_value[transitions.discount == 0] = 0  # After the last step a network may mask every action.
    return np.abs(transitions.reward + transitions.discount * next_value - value)


class SendOnce:
    """The paper's way: each transition once, in order."""

    def __init__(self, batch_size: int, rng: np.random.Generator) -> None:
        self.steps_per_batch = self._batch_size = batch_size
        self._waiting: list[Window] = []

    def add(self, windows: Sequence[Window]) -> list[list[Window]]:
        """Takes the windows of one step, and returns the batches to send."""
        self._waiting += windows
        batches = []
        while len(self._waiting) >= self._batch_size:
            batches.append(self._waiting[: self._batch_size])
            del self._waiting[: self._batch_size]
        return batches


class Resample:
    """The origin's way: after every step, a whole batch of random transitions from a private ring.

    ring_size: The transitions that an actor's ring holds.
    warmup_batches: An actor sends nothing until its ring holds more than this many batches.
    """

    steps_per_batch = 1

    def __init__(
        self,
        batch_size: int,
        rng: np.random.Generator,
        *,
        ring_size: PositiveCount = 10_000,
        warmup_batches: Count = 3,
    ) -> None:
        self._batch_size, self._rng = batch_size, rng
        self._threshold = max(warmup_batches * batch_size, batch_size - 1)
        if ring_size <= self._threshold:
            raise BadInput(
                f"Actors send nothing until they hold over {self._threshold:,} transitions. Raise "
                "resample.ring_size, or lower apex.trajectory."
            )
        self.ring: collections.deque[Window] = collections.deque(maxlen=ring_size)

    def add(self, windows: Sequence[Window]) -> list[list[Window]]:
        self.ring.extend(windows)
        if len(self.ring) <= self._threshold:
            return []
        drawn = self._rng.choice(len(self.ring), self._batch_size, replace=False)
        return [[self.ring[index] for index in drawn.tolist()]]
