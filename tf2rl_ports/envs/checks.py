"""Tries an environment before training, and says what is wrong with it or will be lost."""

import contextlib
import copy
import inspect
import pickle
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from tf2rl_ports.envs.reading import Observed, fitted
from tf2rl_ports.envs.reading_rules import plain_field
from tf2rl_ports.envs.score import as_number, layers_of
from tf2rl_ports.envs.sharing import Lease
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import BadInput, RunFailure
from tf2rl_ports.user_code.tracebacks import users_error

_DIM = 32
"""An image of bytes that stays below this holds codes, not brightness."""
_OLD_API = (
    "uses the old gym API. Its reset(seed=None, options=None) must return (observation, info), and its "
    "step(action) must return (observation, reward, terminated, truncated, info)."
)


def check_api(env: gym.Env) -> list[str]:
    """Plays one step, as the outermost wrapper presents the environment. Returns what the user should be told."""
    try:
        start = env.reset(seed=0)
        if not _is_tuple(start, 2):
            raise BadInput(f"{type(env.unwrapped).__name__} {_OLD_API}")
        before = _wrapper_states(env)
        actions = copy.deepcopy(env.action_space)
        actions.seed(0)
        observation, reward, _, _, _ = env.step(actions.sample())
        as_number(reward)
        space = Spaces.of(env).observation
        if not isinstance(space, gym.spaces.Box):
            return []
        seen = np.array([fitted(each, space, space.dtype) for each in (start[0], observation)])
        env.reset(seed=0)
        return [*_range_notices(space, seen), *_state_notices(before, _wrapper_states(env))]
    except BadInput:
        raise
    except RunFailure as error:
        raise BadInput(str(error)) from error
    except Exception as error:
        if _has_old_api(env, error):
            raise BadInput(f"{type(env.unwrapped).__name__} {_OLD_API}") from error
        raise BadInput(f"The environment failed when it was tried: {users_error(error)}") from error


def _is_tuple(value: Any, length: int) -> bool:
    return isinstance(value, tuple | list) and len(value) == length


def _all_layers(env: gym.Env) -> list[Any]:
    layers = list(layers_of(env))
    return [*layers[:-1], *layers_of(layers[-1].simulated)] if isinstance(layers[-1], Lease) else layers


def _has_old_api(env: gym.Env, error: Exception) -> bool:
    base = _all_layers(env)[-1]
    try:
        inspect.signature(base.reset).bind(seed=0, options=None)
    except TypeError:
        return isinstance(error, TypeError) and "unexpected keyword" in str(error)
    with contextlib.suppress(Exception):
        return not (_is_tuple(base.reset(seed=0), 2) and _is_tuple(base.step(base.action_space.sample()), 5))
    return False


def _range_notices(space: Any, seen: np.ndarray) -> Iterator[str]:
    """Of images whose values belie the range by which they are scaled."""
    reading = space.reading if isinstance(space, Observed) else None
    if reading and (reading.normalize or reading.chosen_scale):
        return
    rows, start = seen.reshape(len(seen), -1), 0
    for field in reading.fields if reading else [plain_field(space)]:
        width = reading.width_of(field) if reading else field.size
        values = np.ascontiguousarray(rows[:, start : start + width]).view(field.dtype)
        start, reach = start + width, float(np.abs(values).max())
        dim = field.scale <= 1 / 255 and 0 < reach < _DIM
        if dim or (field.axes and reach * field.scale > _DIM):
            scale = f"{1 / reach if dim else 1 / max(reach, 255):.3g}"
            yield (
                f"The first values of {field.name} reach {reach:g}, which the network gets as "
                f"{reach * field.scale:.2g}. If that is typical, it will learn slowly: add "
                f"-p {{port}}.normalize_observations=True, or -p {{port}}.observation_scale={scale}"
            )


def _wrapper_states(env: gym.Env) -> list[tuple[Any, dict[str, bytes]]]:
    return [(layer, _attributes(layer)) for layer in _all_layers(env)[:-1] if _may_hold_state(type(layer))]


def _may_hold_state(kind: type) -> bool:
    normalizes = issubclass(kind, gym.wrappers.NormalizeObservation | gym.wrappers.NormalizeReward)
    known = kind.__module__.startswith(("gymnasium.", "tf2rl_ports."))
    return not hasattr(kind, "carried_state") and (normalizes or not known)


def _attributes(layer: gym.Wrapper) -> dict[str, bytes]:
    found = {}
    for name, value in vars(layer).items():
        if not isinstance(value, gym.Env | gym.Space):
            with contextlib.suppress(Exception):
                found[name] = pickle.dumps(value)
    return found


def _state_notices(before: list[tuple[Any, dict]], after: list[tuple[Any, dict]]) -> Iterator[str]:
    """Of wrappers that two resets with one seed leave in different states."""
    for (layer, then), (_, now) in zip(before, after, strict=True):
        if not (changed := [name for name in now if now[name] != then.get(name)]):
            continue
        way_out = "To have it saved, give the wrapper carried_state() and restore_carried_state(state)."
        if isinstance(layer, gym.wrappers.NormalizeObservation | gym.wrappers.NormalizeReward):
            kind = "rewards" if isinstance(layer, gym.wrappers.NormalizeReward) else "observations"
            way_out = (
                f"To keep its statistics, remove it in a new run, and add -p {{port}}.normalize_{kind}=True"
            )
        yield (
            f"The wrapper {type(layer).__name__} keeps {', '.join(changed)} from one episode to the next. That "
            "is lost when the run resumes, starts afresh in each worker and in each evaluation, and is no part "
            f"of an export. {way_out}"
        )
