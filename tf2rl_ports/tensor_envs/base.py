"""The contract of a tensor environment, and its face as a gymnasium environment."""

import functools
import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from tf2rl_ports.compute.compiled import Compiled, spec_of
from tf2rl_ports.errors import BadInput
from tf2rl_ports.user_code import users_error

SEED = tf.TensorSpec([2], tf.int32)


class TensorEnv(ABC):
    """Pure TensorFlow functions on a batch of environments. The library adds the time limit and the resets.

    A `seed` suits `tf.random.stateless_*`. For several draws from one, take `tf.random.split(seed, n)`.
    """

    observation_space: gym.Space
    action_space: gym.Space
    max_episode_steps: int | None = None

    @abstractmethod
    def reset(self, count: int, seed: tf.Tensor) -> Any:
        """The first state: any nest of tensors, each with `count` rows."""

    @abstractmethod
    def observe(self, state: Any) -> Any:
        """[count, *observation shape], or for a Dict or Tuple space a nest of such."""

    @abstractmethod
    def step(self, state: Any, action: tf.Tensor, seed: tf.Tensor) -> tuple[Any, tf.Tensor, tf.Tensor]:
        """The next state, the rewards [count] and whether each episode terminated [count]."""

    def render(self, state: Any) -> Any:
        """For videos: an image of one environment, from its state as arrays without the batch axis."""
        return None

    def as_gymnasium(self, render_mode: str | None = None) -> gym.Env:
        env = OneTensorEnv(self, render_mode)
        return gym.wrappers.TimeLimit(env, self.max_episode_steps) if self.max_episode_steps else env

    __call__ = as_gymnasium
    """So an instance serves wherever a factory of environments does."""

    @functools.cached_property
    def compiled_for_one(self) -> tuple[Any, Compiled, Compiled]:
        """The state's structure, and `reset` and `step` on its flat parts."""
        structure = state_spec(self, 1)

        def reset(seed: tf.Tensor) -> Any:
            state = self.reset(1, seed)
            return tf.nest.flatten(state), self.observe(state)

        def step(seed: tf.Tensor, action: tf.Tensor, *parts: tf.Tensor) -> Any:
            state, *outcome = checked_step(self, tf.nest.pack_sequence_as(structure, parts), action, seed)
            return tf.nest.flatten(state), self.observe(state), *outcome

        inputs = [SEED, spec_of(self.action_space, 1), *tf.nest.flatten(structure)]
        return structure, compiled(self, reset, [SEED]), compiled(self, step, inputs)


class OneTensorEnv(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(self, tensor_env: TensorEnv, render_mode: str | None = None) -> None:
        self.tensor_env, self.render_mode = tensor_env, render_mode
        self.observation_space, self.action_space = tensor_env.observation_space, tensor_env.action_space
        self._structure, self._reset, self._step = tensor_env.compiled_for_one

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.state_parts, observation = self._reset(self._seed())
        return _first(observation), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        outcome = self._step(self._seed(), [action], *self.state_parts)
        self.state_parts, observation, reward, terminated = outcome
        return _first(observation), float(reward[0]), bool(terminated[0]), False, {}

    def render(self) -> Any:
        return self.tensor_env.render(_first(tf.nest.pack_sequence_as(self._structure, self.state_parts)))

    def _seed(self) -> np.ndarray:
        return self.np_random.integers(2**31, size=2)


def state_spec(env: TensorEnv, count: int) -> Any:
    function = tf.function(lambda seed: env.reset(count, seed), autograph=False)
    state = _traced(env, function.get_concrete_function, SEED).structured_outputs
    specs = tf.nest.map_structure(lambda part: tf.TensorSpec(part.shape, part.dtype), state)
    shapes = [spec.shape for spec in tf.nest.flatten(specs)]
    if not all(shape.is_fully_defined() and shape[:1] == [count] for shape in shapes):
        raise BadInput(
            f"{_place_of(env.reset)} must give tensors of fixed shapes with `count` rows, not {specs}."
        )
    return specs


def checked_step(env: TensorEnv, state: Any, action: tf.Tensor, seed: tf.Tensor) -> tuple[Any, Any, Any]:
    """`env.step`, with rewards as float32 and endings as booleans."""
    following, reward, terminated = env.step(state, action, seed)
    before, after = (_shapes(each) for each in (state, following))
    if before != after:
        raise BadInput(
            f"{_place_of(env.step)} must keep the state's shapes and types: {before} became {after}."
        )
    reward, terminated = tf.cast(reward, tf.float32), tf.cast(terminated, tf.bool)
    if not reward.shape == terminated.shape == action.shape[:1]:
        raise BadInput(
            f"{_place_of(env.step)} must give one reward and one ending for each environment, not "
            f"{reward.shape} and {terminated.shape}."
        )
    return following, reward, terminated


def compiled(env: TensorEnv, function: Callable[..., Any], signature: list[tf.TensorSpec]) -> Compiled:
    """Always under XLA, whose random numbers are not those of plain TensorFlow. One call shows that XLA takes it."""
    program = _traced(env, Compiled, function, signature, xla=True)
    try:
        program(*(np.zeros(spec.shape) for spec in signature))
    except tf.errors.OpError as error:
        nodes = re.findall(r"\{\{node ([^}]+)\}\}", error.message)
        operations = [each for each in program.concrete.graph.get_operations() if each.name in nodes]
        file = env.step.__code__.co_filename
        lines = [frame for each in operations for frame in each.traceback if frame.filename == file]
        where = f'"{file}", line {lines[-1].lineno}' if lines else _place_of(env.step)
        cause = f"the operation {operations[0].type}" if operations else error.message.splitlines()[0]
        raise BadInput(f"XLA cannot compile {type(env).__name__}, because of {cause}. See {where}") from error
    return program


def _traced(env: TensorEnv, trace: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    try:
        return trace(*arguments, **options)
    except BadInput:
        raise
    except Exception as error:
        raise BadInput(f"{type(env).__name__} cannot be traced: {users_error(error)}") from error


def _place_of(method: Any) -> str:
    return f'{method.__qualname__} ("{inspect.getfile(method)}", line {method.__code__.co_firstlineno})'


def _shapes(state: Any) -> Any:
    return tf.nest.map_structure(lambda part: f"{tf.as_dtype(part.dtype).name}{list(part.shape)}", state)


def _first(batch: Any) -> Any:
    return batch[0] if isinstance(batch, np.ndarray) else tf.nest.map_structure(lambda part: part[0], batch)
