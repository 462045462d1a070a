"""Takes gymnasium's two normalising wrappers out of an environment, and normalises rewards in their place.

Their statistics would be each worker's own, be lost with the process, and go on changing in evaluation.
"""

import copy
import itertools
import threading
from collections.abc import Iterable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers
from gymnasium.wrappers.utils import RunningMeanStd

from tf2rl_ports.envs.score import is_users, layers_of
from tf2rl_ports.errors import BadInput
from tf2rl_ports.state import State

_NORMALIZERS: Any = (wrappers.NormalizeObservation, wrappers.NormalizeReward)
"""In the order of their values in a step's result."""
_REARRANGING = (
    wrappers.FlattenObservation,
    wrappers.ReshapeObservation,
    wrappers.FrameStackObservation,
    wrappers.TimeAwareObservation,
    wrappers.DelayObservation,
    wrappers.DtypeObservation,
)
"""Wrappers that may as well come before normalising as after it."""
_CLIPPING = (wrappers.TransformObservation, wrappers.TransformReward, wrappers.ClipReward)
_PROBES = (-1e6, -1.0, -0.25, 0.0, 0.5, 1.0, 1e6)
_NORMALIZED_LIMIT = 10.0
_LEAST_VARIANCE = 1e-8


def without_normalizers(env: gym.Env, rules: int) -> tuple[gym.Env, list[Any]]:
    """Also returns the classes that were taken out. A wrapper above them that only clips goes with them.

    One that changes their output in another way is refused; under older `rules` they stay in place."""
    layers: list[Any] = list(layers_of(env))
    removed: set[int] = set()
    for kind in _NORMALIZERS if rules > 1 else ():
        of_kind = [index for index, each in enumerate(layers) if type(each) is kind]
        found = {index for index in of_kind if layers[index].update_running_mean}
        above = {index for index in range(max(found, default=0)) if _changes(layers[index], kind)} - found
        unknown = [layers[index] for index in above if not _only_clips(layers[index])]
        if not unknown:
            removed |= found | above
        elif rules > 2:
            raise _refusal(unknown[0], kind)
    lowest = max(removed, default=-1)
    env = layers[lowest + 1]
    taken: list[Any] = []
    for index in range(lowest, -1, -1):
        if index not in removed:
            # A copy, since the chain may be the user's own object.
            layer = copy.copy(layers[index])
            layer.env = env
            env = _Unchanging(layer, list(taken)) if rules > 2 and is_users(layer) else layer
        elif type(layers[index]) in _NORMALIZERS:
            taken.append(type(layers[index]))
    return env, taken


class _Unchanging(gym.Wrapper):
    """Around a user's wrapper that stood above normalisers. Only its steps show whether it changes their output."""

    def __init__(self, wrapper: gym.Wrapper, normalizers: list[Any]) -> None:
        super().__init__(wrapper)
        self._normalizers = normalizers
        wrapper.env = self._beneath = _Recording(wrapper.env)

    def step(self, action: Any) -> Any:
        result: Any = self.env.step(action)
        for kind, given, passed_on in zip(_NORMALIZERS, self._beneath.latest, result, strict=False):
            if kind in self._normalizers and not np.array_equal(given, passed_on, equal_nan=True):
                raise _refusal(self.env, kind)
        return result


class _Recording(gym.Wrapper):
    latest: tuple[Any, ...] = ()

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.latest = copy.deepcopy(result[:2])
        return result


def _refusal(layer: gym.Env, kind: type) -> BadInput:
    return BadInput(
        f"{type(layer).__name__} changes the output of {kind.__name__}. The run does that wrapper's work itself, to "
        f"save its statistics, and does it last. Put {kind.__name__} above {type(layer).__name__}, or leave it out."
    )


def _changes(layer: gym.Wrapper, kind: type) -> bool:
    if kind is wrappers.NormalizeReward:
        return isinstance(layer, gym.RewardWrapper)
    return changes_observations(layer) and not isinstance(layer, _REARRANGING)


def changes_observations(layer: gym.Wrapper) -> bool:
    return isinstance(layer, gym.ObservationWrapper) or layer.observation_space != layer.env.observation_space


def _only_clips(layer: Any) -> bool:
    """Whether it changes nothing but values beyond a limit of at least 1."""
    shape = () if isinstance(layer, gym.RewardWrapper) else layer.env.observation_space.shape
    if type(layer) not in _CLIPPING or shape is None:
        return False
    given = np.array([np.full(shape, value, np.float32) for value in _PROBES])
    results = [np.asarray(layer.func(each)) for each in given]
    low, high = results[0].min(), results[-1].max()
    return bool(low <= -1 and high >= 1 and np.array_equal(results, np.clip(given, low, high)))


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
            moments = returns.mean(axis=1).tolist(), returns.var(axis=1).tolist()
            for mean, variance in zip(*moments, strict=True):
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
        moments = [self._moments.count, self._moments.mean, self._moments.var]
        return {"moments": np.array(moments), "returns": dict(self._returns)}

    def restore(self, state: State) -> None:
        self._moments.count, self._moments.mean, self._moments.var = state["moments"]
        self._returns = dict(state["returns"])


def _scaled(rewards: Any, variance: Any) -> Any:
    return np.clip(rewards / np.sqrt(variance + _LEAST_VARIANCE), -_NORMALIZED_LIMIT, _NORMALIZED_LIMIT)
