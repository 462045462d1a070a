"""The steps between two updates, their returns, and the learning rate that applies to them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tf2rl_ports.ports.actor_critic.settings import ActorCriticSettings
from tf2rl_ports.rl.returns import discounted_returns


class Forward(NamedTuple):
    """A forward pass over E observations."""

    policy: np.ndarray
    values: np.ndarray
    activations: Sequence[np.ndarray]
    """The outputs of the network's stages, which the update reuses."""


class Batch(NamedTuple):
    """One row per step of each environment."""

    observations: np.ndarray
    actions: np.ndarray
    returns: np.ndarray
    activations: Sequence[np.ndarray]


class Rollout:
    """Up to `t_max` steps of E environments. A batch is a view, which the next step overwrites."""

    def __init__(self, settings: ActorCriticSettings, environments: int) -> None:
        self._settings, self._length = settings, 0
        self._rewards = np.zeros((settings.t_max, environments))
        self._discounts = np.zeros_like(self._rewards)
        self._columns: list[np.ndarray] = []

    def add(
        self,
        observations: np.ndarray,
        forward: Forward,
        actions: np.ndarray,
        rewards: np.ndarray | float,
        ended: np.ndarray | bool,
    ) -> None:
        settings, parts = self._settings, (observations, actions, *forward.activations)
        self._columns = self._columns or [
            np.empty((settings.t_max, *part.shape), part.dtype) for part in parts
        ]
        for column, part in zip(self._columns, parts, strict=True):
            column[self._length] = part
        limit = settings.reward_clip or np.inf
        self._rewards[self._length] = settings.reward_scale * np.minimum(np.maximum(rewards, -limit), limit)
        self._discounts[self._length] = settings.gamma * (1 - ended)
        self._length += 1

    def bootstrap_last_step(self, environments: Sequence[int], values: np.ndarray) -> None:
        """For episodes that a time limit cut short: adds the value of where they stood."""
        self._rewards[self._length - 1, environments] += self._settings.gamma * values

    def finish(self, next_values: np.ndarray | float) -> Batch:
        """Rows go step by step. `next_values` counts only where the last step did not end an episode."""
        length, self._length = self._length, 0
        returns = discounted_returns(self._rewards[:length].T, self._discounts[:length].T, next_values)
        observations, actions, *activations = (
            column[:length].reshape(-1, *column.shape[2:]) for column in self._columns
        )
        return Batch(observations, actions, returns.T.ravel(), activations)


def learning_rate(settings: ActorCriticSettings, T: int) -> float:
    """Falls linearly to zero at `T_max`. The origin has no floor, so its last few updates go backwards."""
    rate = settings.lr * (1 - T / settings.T_max)
    return rate if settings.min_lr is None else max(rate, settings.min_lr)
