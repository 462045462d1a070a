"""Normalises rewards for learning."""

import itertools
import threading
from collections.abc import Iterable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from tf2rl_ports.state import State

_NORMALIZED_LIMIT = 10.0
_LEAST_VARIANCE = 1e-8


class RewardsToNormalize(gym.Wrapper):
    """Changes nothing. It shows in `protocol_of` as "normalize_rewards", which asks for a `RewardNormalizer`."""


class RewardNormalizer:
    """Divides rewards by the deviation of the discounted return so far, over all workers."""

    def __init__(self, gamma: float) -> None:
        self._gamma, self._moments = gamma, RunningMeanStd()
        self._returns: dict[str, Any] = {}
        self._lock = threading.Lock()

    @classmethod
    def if_asked(cls, protocol: dict[str, Any], gamma: float) -> "RewardNormalizer | None":
        """By the setting, or by gymnasium's wrapper."""
        return cls(gamma) if protocol.get("normalize_rewards") else None

    def __call__(self, rewards: Any, ended: Any, worker: int = 0) -> Any:
        """For a worker's environments: one step of one, one step of each [E], or several steps of each [T, E]."""
        steps, ended = np.atleast_2d(rewards), np.atleast_2d(ended)
        returns, variances = np.empty(steps.shape), []
        with self._lock:
            so_far = self._returns.get(str(worker), 0.0)
            for step, goes_on in enumerate(~ended):
                returns[step] = self._gamma * so_far + steps[step]
                so_far = goes_on * returns[step]
            self._returns[str(worker)] = so_far
            for mean, variance in zip(
                returns.mean(axis=1).tolist(), returns.var(axis=1).tolist(), strict=True
            ):
                self._moments.update_from_moments(mean, variance, steps.shape[1])
                variances.append([self._moments.var])
        return _scaled(steps, np.array(variances)).reshape(np.shape(rewards))

    def include(self, returns: np.ndarray) -> None:
        self._moments.update(returns)

    def include_episode(self, rewards: Iterable[float]) -> None:
        returns = itertools.accumulate(rewards, lambda so_far, reward: self._gamma * so_far + reward)
        self.include(np.fromiter(returns, float))

    def scaled(self, rewards: Any) -> Any:
        return _scaled(rewards, self._moments.var)

    def state(self) -> State:
        moments = self._moments
        return {
            "moments": np.array([moments.count, moments.mean, moments.var]),
            "returns": dict(self._returns),
        }

    def restore(self, state: State) -> None:
        self._moments.count, self._moments.mean, self._moments.var = state["moments"]
        self._returns = dict(state["returns"])


def _scaled(rewards: Any, variance: Any) -> Any:
    return np.clip(rewards / np.sqrt(variance + _LEAST_VARIANCE), -_NORMALIZED_LIMIT, _NORMALIZED_LIMIT)
