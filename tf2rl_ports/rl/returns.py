"""Discounted sums of rewards. Time is the last axis throughout."""

import numpy as np
from numpy.typing import ArrayLike


def discounted_returns(rewards: ArrayLike, discounts: ArrayLike, bootstrap: ArrayLike = 0.0) -> np.ndarray:
    """`G[t] = rewards[t] + discounts[t] * G[t + 1]`, with `G[T] = bootstrap`.

    rewards: [..., T]. discounts: a number or [..., T], zero where an episode terminated. bootstrap: [...].
    """
    returns = np.array(rewards, np.float64)
    discounts = np.broadcast_to(discounts, returns.shape)
    following = np.asarray(bootstrap, np.float64)
    for t in reversed(range(returns.shape[-1])):
        returns[..., t] += discounts[..., t] * following
        following = returns[..., t]
    return returns


def n_step_returns(
    rewards: np.ndarray, terminated: np.ndarray, last: np.ndarray, gamma: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Folds windows of n steps into single transitions. All inputs are [B, n].

    A window is cut after the first step marked `last`: an episode's end of either kind, or the newest step.
    Returns the discounted reward, the discount of the bootstrap value (zero after termination), and the
    number of steps used, each [B].
    """
    count, n = rewards.shape
    used = np.cumsum(last, axis=1) - last == 0
    steps = used.sum(axis=1)
    reward = np.where(used, rewards * gamma ** np.arange(n), 0.0).sum(axis=1)
    discount = gamma**steps * ~terminated[np.arange(count), steps - 1]
    return reward.astype(np.float32), discount.astype(np.float32), steps


def lambda_returns(
    rewards: ArrayLike, discounts: ArrayLike, values: ArrayLike, bootstrap: ArrayLike, gae_lambda: float
) -> np.ndarray:
    """`R[t] = r[t] + discounts[t] * ((1 - lambda) * V[t + 1] + lambda * R[t + 1])`, from `R[T] = V[T] = bootstrap`.

    `R - V` is GAE's advantage (Schulman et al. 2015). With lambda 1 these are n-step returns.
    """
    following = np.concatenate([np.asarray(values)[..., 1:], np.asarray(bootstrap)[..., None]], axis=-1)
    rewards = np.add(rewards, np.multiply(discounts, 1 - gae_lambda) * following, dtype=np.float64)
    return discounted_returns(rewards, np.multiply(discounts, gae_lambda), bootstrap)
