"""What an agent sees and does, apart from any environment, so that a policy loads without building one."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from gymnasium.wrappers import FlattenObservation, TransformAction

from tf2rl_ports.envs.reading import NUMERIC, Field, Observed, describe, fields_of, leaves, name_of, rebuild
from tf2rl_ports.envs.sharing import all_layers_of
from tf2rl_ports.errors import BadInput
from tf2rl_ports.state import State

MOST_JOINT_ACTIONS = 4096
_MOST_INTEGERS = 256
"""A Box of integers is a choice in each dimension, if none has more values than this."""


@dataclass
class Spaces:
    """An observation is one uint8 or float32 array (see `Reading`), unless a port makes a Dict of its own.

    An agent's action is a number from 0 (`discrete`), a flat vector of such
    numbers (`multi_discrete`) or of 0 and 1 (`multi_binary`), or a flat vector in [-1, 1] (`continuous`).
    `to_env` is the one place where it becomes the environment's action."""

    observation: Any
    action: Any
    flattened: dict[str, list[str]] = field(default_factory=dict, compare=False)
    """For "observation" and "action": the names of the parts that a wrapper makes one vector of, in its order."""

    def __post_init__(self) -> None:
        action = self.action
        self.discrete = isinstance(action, Discrete)
        self.multi_binary = isinstance(action, MultiBinary)
        self.multi_discrete = isinstance(action, MultiDiscrete)
        self.continuous = isinstance(action, Box) and np.issubdtype(action.dtype, np.floating)
        if isinstance(action, Box) and not self.continuous:
            self.multi_discrete = bool(np.all(action.high.astype(np.float64) - action.low < _MOST_INTEGERS))
        self.all_choices = self.discrete or self.multi_discrete or self.multi_binary
        self.action_dtype: type[np.number] = np.float32 if self.continuous else np.int32
        """Of an agent's action."""

    @classmethod
    def of(cls, env: gym.Env) -> "Spaces":
        space, flattened = env.observation_space, {}
        if isinstance(space, Box) and space.dtype not in (np.uint8, np.float32):
            with np.errstate(over="ignore"):
                space = Box(space.low.astype(np.float32), space.high.astype(np.float32), dtype=np.float32)
        for layer in all_layers_of(env):
            for side, kind in (("observation", FlattenObservation), ("action", TransformAction)):
                if isinstance(layer, kind) and isinstance(inner := getattr(layer.env, f"{side}_space"), Dict):
                    flattened[side] = [name_of(path) for path, _ in leaves(inner)]
        return cls(space, env.action_space, flattened)

    @cached_property
    def choices(self) -> tuple[int, ...]:
        """How many values each number of an action can take; empty unless `all_choices`."""
        if not self.all_choices:
            return ()
        low, high = self.action_bounds
        return tuple((high.astype(np.int64) - low + 1).tolist())

    @cached_property
    def action_size(self) -> int:
        """How many outputs a network needs: one for each choice of each number, each bit or each dimension."""
        return sum(self.choices) if self.discrete or self.multi_discrete else math.prod(self.action.shape)

    @cached_property
    def action_shape(self) -> tuple[int, ...]:
        """Of an agent's action."""
        return () if self.discrete else (math.prod(self.action.shape),)

    @cached_property
    def action_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest of the environment's actions, flat."""
        action = self.action
        if isinstance(action, Box):
            return action.low.ravel(), action.high.ravel()
        if self.multi_binary:
            return np.zeros(self.action_shape, action.dtype), np.ones(self.action_shape, action.dtype)
        start = np.ravel(action.start)
        return start, start + np.ravel(action.n if self.discrete else action.nvec) - 1

    @cached_property
    def action_scaling(self) -> tuple[Any, Any]:
        """Offset and scale, per dimension. A dimension without two bounds is left as it is."""
        if not self.continuous:
            return int(self.action.start) if self.discrete else self.action_bounds[0].astype(np.int64), 1
        low = np.where(self._scaled, self.action.low.ravel(), -1.0).astype(np.float64)
        high = np.where(self._scaled, self.action.high.ravel(), 1.0).astype(np.float64)
        return (high / 2 + low / 2).astype(np.float32), (high / 2 - low / 2).astype(np.float32)

    def to_env(self, action: Any) -> Any:
        """Inside the space, unless a continuous action lies beyond [-1, 1], as the original DDPG's do."""
        offset, scale = self.action_scaling
        if self.discrete:
            return int(action) + offset
        sent = (offset + scale * np.asarray(action)).astype(self.action.dtype)
        if self.continuous:
            # Scaling rounds, and can land just outside.
            low, high = self.action_bounds
            beyond = self._scaled & (np.abs(action) > 1)
            sent = np.where(beyond, sent, np.minimum(np.maximum(sent, low), high))
        return sent.reshape(self.action.shape)

    def from_env(self, action: Any) -> np.ndarray:
        """The inverse of `to_env`, for one action or a batch of them."""
        action, shape = np.asarray(action), self.action.shape
        batch = action.shape[: max(action.ndim - len(shape), 0)]
        if action.shape != (*batch, *shape):
            raise BadInput(f"Actions of shape {action.shape} do not belong to {self.action}.")
        offset, scale = self.action_scaling
        own = action.reshape((*batch, *self.action_shape)) - offset
        if self.continuous:
            return (own / np.where(scale == 0, 1, scale)).astype(np.float32)
        if np.any((own < 0) | (own >= np.reshape(self.choices, self.action_shape)) | (own % 1 != 0)):
            raise BadInput(f"An action lies outside {self.action}.")
        return np.asarray(own, np.int32)

    def require(
        self, port: str, *, discrete: bool = False, continuous: bool = False, multiple: bool = False
    ) -> None:
        """Refuses spaces that the port cannot learn in. `multiple` allows MultiDiscrete and MultiBinary."""
        if not isinstance(self.observation, Box) or not self.observation.shape:
            advice = "Wrap it so that it shows numbers, with gymnasium's TransformObservation for one."
            if any(is_flattenable(part) for _, part in leaves(self.observation)):
                advice = f'To make one vector of it, add: -p "{port}.wrappers = [@flatten_observation]"'
            raise BadInput(f"{port} can read no part of the observation, {self.observation}. {advice}")
        kinds = {"Discrete": discrete, "MultiDiscrete or MultiBinary": multiple, "continuous Box": continuous}
        several = self.multi_discrete or self.multi_binary
        if not ((discrete and self.discrete) or (continuous and self.continuous) or (multiple and several)):
            wanted = " or ".join(kind for kind, taken in kinds.items() if taken)
            advice = self._way_out(port, discrete, continuous, multiple)
            raise BadInput(f"{port} needs {wanted} actions, and this environment has {self.action}. {advice}")

    def with_previous_action(self) -> "Spaces":
        """Those of a policy that also takes the previous action, as Ape-X's origin does."""
        both = Dict(observation=self.observation, previous_action=Discrete(self.action_size))
        return Spaces(both, self.action)

    def carry(self, observation: Any) -> Any:
        """One of the environment's observations, as an agent sees it."""
        space = self.observation
        if isinstance(space, Dict) and isinstance(observation, dict) and observation.keys() == space.keys():
            return {key: Spaces(part, None).carry(observation[key]) for key, part in space.items()}
        return space.carry(observation) if isinstance(space, Observed) else observation

    def carry_batch(self, batch: Any) -> Any:
        """`carry` for the observations of a named tuple, such as `Transitions`."""
        if not isinstance(self.observation, Observed):
            return batch
        names = [name for name in getattr(batch, "_fields", ()) if name.endswith("observation")]
        carried = {name: self.observation.carry_batch(getattr(batch, name)) for name in names}
        return batch._replace(**carried) if carried else batch

    def _way_out(self, port: str, discrete: bool, continuous: bool, multiple: bool) -> str:
        if self.discrete or self.continuous:
            return "Try dqn." if self.discrete else "Try ddpg."
        parts = [Spaces(None, part) for _, part in leaves(self.action)]
        if not parts or not all(isinstance(part.action, NUMERIC) for part in parts):
            return "Wrap it in gymnasium's TransformAction, with such a space."
        all_choices = all(part.all_choices for part in parts)
        if multiple if all_choices else continuous:
            return f'Add: -p "{port}.wrappers = [@flatten_action]"'
        counts = [count for part in parts for count in part.choices]
        if discrete and all_choices and math.prod(counts) <= MOST_JOINT_ACTIONS:
            return f'To choose among all combinations, add: -p "{port}.wrappers = [@enumerate_actions]"'
        if self.multi_discrete or self.multi_binary:
            return "Try paac."
        return 'Try paac, with: -p "paac.wrappers = [@flatten_action]"'

    @cached_property
    def _scaled(self) -> np.ndarray:
        return (self.action.bounded_below & self.action.bounded_above).ravel()

    def state(self) -> State:
        spaces = {"observation": describe(self.observation), "action": describe(self.action)}
        return {**spaces, "flattened": self.flattened} if self.flattened else spaces

    @classmethod
    def from_state(cls, state: State) -> "Spaces":
        return cls(rebuild(state["observation"]), rebuild(state["action"]), state.get("flattened", {}))


def is_flattenable(space: gym.Space) -> bool:
    try:
        return bool(space.is_np_flattenable)
    except NotImplementedError:
        return False


def differences(trained: Spaces, given: Spaces, *, any_image_size: bool = False) -> dict[str, str]:
    """Why trained weights would mean something else, under "observation" and "action". Types alone do not count.

    `any_image_size` is for single layers: convolutions suit any size, and the shapes of the others show a change.
    """
    found = {}
    then, now = (
        {name_of(path): field for path, field in fields_of(spaces.observation).items()}
        for spaces in (trained, given)
    )
    if list(then) != list(now):
        found["observation"] = f"the observation's parts were {', '.join(then)} and are now {', '.join(now)}"
    elif changed := [name for name in then if not _mean_the_same(then[name], now[name], any_image_size)]:
        found["observation"] = "; ".join(
            f"{name} was read as {then[name]}, and is now read as {now[name]}" for name in changed
        )
    if _action_meaning(trained) != _action_meaning(given):
        found["action"] = f"actions were {trained.action} and are now {given.action}"
    for side in trained.flattened.keys() & given.flattened.keys():
        old, new = (", ".join(spaces.flattened[side]) for spaces in (trained, given))
        if old != new:
            found[side] = f"the {side} was flattened in the order {old}, and now in the order {new}"
    return found


def _mean_the_same(one: Field, other: Field, any_image_size: bool) -> bool:
    def meaning(field: Field) -> tuple[Any, ...]:
        start = np.ravel(field.space.start).tolist() if field.choices else None
        return field.choices, start, field.dtype, field.scale, field.axes, field.normalize

    is_resized = any_image_size and one.axes is not None and one.size != other.size
    return meaning(one) == meaning(other) and (is_resized or one.space.shape == other.space.shape)


def _action_meaning(spaces: Spaces) -> Any:
    if not isinstance(spaces.action, NUMERIC):
        return spaces.action
    dtype = np.float32 if spaces.continuous else np.int64
    bounds = [bound.astype(dtype).tolist() for bound in spaces.action_bounds]
    return spaces.continuous, spaces.multi_binary, spaces.action.shape, bounds
