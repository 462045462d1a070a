"""Tries an environment before training, and says what is wrong with it."""

import contextlib
import copy
import inspect
from typing import Any

import gymnasium as gym

from tf2rl_ports.envs.reading import checked_copy
from tf2rl_ports.envs.score import as_number
from tf2rl_ports.envs.sharing import all_layers_of
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import BadInput, RunFailure
from tf2rl_ports.user_code.tracebacks import users_error


def check_api(env: gym.Env) -> list[Any]:
    """Plays one step, as the outermost wrapper presents the environment. Returns the two observations."""
    try:
        start = env.reset(seed=0)
        if not _is_tuple(start, 2):
            raise _old_api(env)
        actions = copy.deepcopy(env.action_space)
        actions.seed(0)
        observation, reward, _, _, _ = env.step(actions.sample())
        as_number(reward)
        space, seen = Spaces.of(env).observation, [start[0], observation]
        return [checked_copy(each, space, space.dtype) for each in seen if isinstance(space, gym.spaces.Box)]
    except (BadInput, RunFailure) as error:
        raise BadInput(str(error)) from error
    except Exception as error:
        if _has_old_api(all_layers_of(env)[-1], error):
            raise _old_api(env) from error
        raise BadInput(f"The environment failed when it was tried: {users_error(error)}") from error


def _old_api(env: gym.Env) -> BadInput:
    return BadInput(
        f"{type(all_layers_of(env)[-1]).__name__} uses the old gym API. Its reset(seed=None, options=None) must return "
        "(observation, info), and its step(action) must return (observation, reward, terminated, truncated, info)."
    )


def _is_tuple(value: Any, length: int) -> bool:
    return isinstance(value, tuple | list) and len(value) == length


def _has_old_api(base: gym.Env, error: Exception) -> bool:
    try:
        inspect.signature(base.reset).bind(seed=0, options=None)
    except TypeError:
        return isinstance(error, TypeError) and "unexpected keyword" in str(error)
    with contextlib.suppress(Exception):
        return not (_is_tuple(base.reset(seed=0), 2) and _is_tuple(base.step(base.action_space.sample()), 5))
    return False
