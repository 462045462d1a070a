"""The wrappers that every port's `wrappers` setting offers: ways round a space that a port cannot take."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from gymnasium.wrappers import FlattenObservation, TransformAction, TransformObservation

from tf2rl_ports.envs.reading import NUMERIC, Path, leaves, part_at
from tf2rl_ports.envs.spaces import MOST_JOINT_ACTIONS, Spaces, is_flattenable
from tf2rl_ports.errors import BadInput


def flatten_observation(env: gym.Env) -> gym.Env:
    """Makes one vector of any observation, without the parts that gymnasium cannot flatten."""
    parts = dict(leaves(env.observation_space))
    kept = {path: part for path, part in parts.items() if is_flattenable(part)}
    if not kept:
        raise BadInput(f"flatten_observation can make no vector of {env.observation_space}.")
    if len(kept) < len(parts):
        space = Tuple(kept.values())
        env = TransformObservation(env, lambda whole: tuple(part_at(whole, path) for path in kept), space)
    return FlattenObservation(env)


def flatten_action(env: gym.Env) -> gym.Env:
    """Makes one MultiDiscrete of an action's parts if all are choices; else one Box, where a choice has a range."""
    space = env.action_space
    if not all(isinstance(part, NUMERIC) for _, part in leaves(space)):
        raise BadInput(f"flatten_action can make no vector of {space}.")
    parts = {path: Spaces(None, part) for path, part in leaves(space)}
    ends = np.cumsum([math.prod(part.action_shape) for part in parts.values()])[:-1]
    all_choices = all(part.all_choices for part in parts.values())

    def unflatten(action: np.ndarray) -> Any:
        shares = zip(parts.items(), np.split(action, ends), strict=True)
        convert = _choice if all_choices else _nearest
        return _assemble(space, {path: convert(part, share) for (path, part), share in shares})

    if all_choices:
        flat: gym.Space = MultiDiscrete([count for part in parts.values() for count in part.choices])
    else:
        low, high = (np.concatenate([_range(part)[end] for part in parts.values()]) for end in (0, 1))
        flat = Box(low.astype(np.float32), high.astype(np.float32))
    return TransformAction(env, unflatten, flat)


def enumerate_actions(env: gym.Env) -> gym.Env:
    """Makes one Discrete action of every combination of an action's choices."""
    env = flatten_action(env)
    space = env.action_space
    if not isinstance(space, MultiDiscrete) or math.prod(space.nvec.tolist()) > MOST_JOINT_ACTIONS:
        raise BadInput(f"enumerate_actions needs choices with at most {MOST_JOINT_ACTIONS:,} combinations.")
    joint = Discrete(int(space.nvec.prod()))
    return TransformAction(env, lambda index: np.array(np.unravel_index(index, space.nvec)), joint)


_OFFERED = (flatten_observation, flatten_action, enumerate_actions)
WRAPPERS: dict[str, Callable[..., gym.Env]] = {wrapper.__name__: wrapper for wrapper in _OFFERED}


def _range(part: Spaces) -> tuple[np.ndarray, np.ndarray]:
    """Each whole number gets an equal share."""
    low, high = part.action_bounds
    return (low, high) if part.continuous else (low - 0.5, high + 0.5)


def _choice(part: Spaces, numbers: np.ndarray) -> Any:
    return part.to_env(numbers.reshape(part.action_shape))


def _nearest(part: Spaces, values: np.ndarray) -> Any:
    values = values.astype(np.float64) if part.continuous else np.rint(values)
    action = np.clip(values, *part.action_bounds).astype(part.action.dtype).reshape(part.action.shape)
    return int(action) if part.discrete else action


def _assemble(space: gym.Space, values: dict[Path, Any], path: Path = ()) -> Any:
    if isinstance(space, Dict):
        return {key: _assemble(part, values, (*path, key)) for key, part in space.items()}
    if isinstance(space, Tuple):
        return tuple(_assemble(part, values, (*path, index)) for index, part in enumerate(space.spaces))
    return values[path]
