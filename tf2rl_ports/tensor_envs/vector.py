"""Many copies of a tensor environment as one `Vector`, with the time limit, the resets and the scores."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import tensorflow as tf
from gymnasium.wrappers import OrderEnforcing, TimeLimit

from tf2rl_ports.envs.make import protocol_of
from tf2rl_ports.envs.normalizers import RewardsToNormalize
from tf2rl_ports.envs.player import Game, Steps
from tf2rl_ports.envs.reading import Observed, ReadObservation
from tf2rl_ports.envs.score import Scored, layers_of
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import RunFailure
from tf2rl_ports.policy.policy import env_actions
from tf2rl_ports.rl.encoders import pack_batch
from tf2rl_ports.state import State
from tf2rl_ports.tensor_envs.base import OneTensorEnv, TensorEnv, checked_step, compiled, state_spec

_DONE_HERE = (Scored, ReadObservation, RewardsToNormalize, TimeLimit, OrderEnforcing)


class Outcome(NamedTuple):
    """Of one step of each environment, before any reset."""

    observation: Any
    reward: Any
    ended: Any
    cut_short: Any
    score: Any
    length: Any


def tensor_env_in(env: gym.Env) -> TensorEnv | None:
    """The one beneath it, unless some wrapper in between does its work in Python."""
    *wrappers, base = layers_of(env)
    if hasattr(base, "simulated"):
        *more, base = layers_of(base.simulated)
        wrappers += more
    is_bare = isinstance(base, OneTensorEnv) and all(type(each) in _DONE_HERE for each in wrappers)
    return base.tensor_env if is_bare else None  # type: ignore[attr-defined]


class TensorVector:
    """`parts` is all of its state, flat: a count of steps, which seeds each; the scores; the lengths; the user's."""

    def __init__(self, tensor_env: TensorEnv, env: gym.Env, count: int, seed: int) -> None:
        """`env` is the same environment as a run makes it, which gives the spaces and the time limit."""
        self._env, self._count, self._seed = tensor_env, count, seed
        self._spaces, self._limit = Spaces.of(env), protocol_of(env)["max_episode_steps"]
        self._structure = state_spec(tensor_env, count)
        first = compiled(
            tensor_env, lambda: tf.nest.flatten(tensor_env.reset(count, tf.constant([seed, 0]))), []
        )
        self.parts = [np.int32(0), np.zeros(count, np.float32), np.zeros(count, np.int32), *first()]
        self._compiled: dict[str, Any] = {}

    def observe(self, parts: Sequence[tf.Tensor]) -> tf.Tensor:
        """As an agent sees it."""
        observation, space = self._env.observe(self._state_in(parts)), self._spaces.observation
        packed = pack_batch(observation, space.reading) if isinstance(space, Observed) else observation
        return tf.ensure_shape(tf.cast(packed, space.dtype), (self._count, *space.shape))

    def advance(self, parts: Sequence[tf.Tensor], actions: tf.Tensor) -> tuple[list[tf.Tensor], Outcome]:
        """One step of all, on an agent's actions, as TensorFlow code."""
        time, action = parts[0] + 1, env_actions(self._spaces, actions)
        seed = tf.stack([self._seed, 2 * time - 1])
        state, reward, terminated = checked_step(self._env, self._state_in(parts), action, seed)
        stepped = [parts[1] + reward, parts[2] + 1, *tf.nest.flatten(state)]
        ended = terminated | (stepped[1] >= self._limit)
        outcome = Outcome(self.observe([time, *stepped]), reward, ended, ended & ~terminated, *stepped[:2])
        fresh = [0.0, 0, *tf.nest.flatten(self._env.reset(self._count, tf.stack([self._seed, 2 * time])))]
        by_row = [tf.reshape(ended, [-1] + [1] * (old.shape.rank - 1)) for old in stepped]
        return [time, *map(tf.where, by_row, fresh, stepped)], outcome

    def observations(self) -> np.ndarray:
        return self._call("observe", lambda *parts: self.observe(parts), *self.parts)

    def step(self, actions: np.ndarray, on_progress: Callable[[], object] = lambda: None) -> Steps:
        def step(actions: tf.Tensor, *parts: tf.Tensor) -> Any:
            following, outcome = self.advance(parts, actions)
            return following, self.observe(following), tuple(outcome)

        actions = np.asarray(actions, self._spaces.action_dtype)
        self.parts, observations, outcome = self._call("step", step, actions, *self.parts)
        outcome = Outcome(*outcome)
        on_progress()
        cut = np.flatnonzero(outcome.cut_short).tolist()
        cut_short = {index: outcome.observation[index] for index in cut}
        episodes = {index: episode for (index,), episode in episodes_in(outcome)}
        return Steps(observations, outcome.reward.astype(np.float64), outcome.ended, cut_short, episodes)

    def state(self) -> list[State]:
        return [{"parts": list(map(np.asarray, self.parts))}]

    def restore(self, states: Sequence[State]) -> list[bool]:
        self.parts = list(states[0]["parts"])
        return [True] * self._count

    def close(self) -> None:
        """Nothing is open."""

    def _state_in(self, parts: Sequence[tf.Tensor]) -> Any:
        return tf.nest.pack_sequence_as(self._structure, list(parts[3:]))

    def _call(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        if name not in self._compiled:
            signature = [tf.TensorSpec(np.shape(each), each.dtype) for each in arguments]
            self._compiled[name] = compiled(self._env, function, signature)
        return self._compiled[name](*arguments)


def episodes_in(outcome: Outcome) -> list[tuple[list[int], Game]]:
    """Those that ended, each with its place in the arrays, in order."""
    if not np.isfinite(outcome.reward).all():
        raise RunFailure("The environment gave a reward of nan or infinity, which cannot be learnt.")
    ended = outcome.ended
    episodes = map(Game, outcome.score[ended].tolist(), outcome.length[ended].tolist())
    return list(zip(np.argwhere(ended).tolist(), episodes, strict=True))
