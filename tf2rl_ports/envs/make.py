"""Builds an environment from its name, and says what to change when that cannot be done."""

import importlib
import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym

from tf2rl_ports.envs.atari import Atari
from tf2rl_ports.envs.names import atari_roms, canonical_name, known_names
from tf2rl_ports.envs.score import Scored, layers_of
from tf2rl_ports.envs.stages import deepmind_atari
from tf2rl_ports.errors import BadInput, did_you_mean, missing_extra
from tf2rl_ports.user_modules import import_user_module

logger = logging.getLogger(__name__)

DEFAULT_EPISODE_LIMIT = 100_000
"""For environments with no limit of their own: loops that finish their last episode must end."""


def make_env(
    name: str,
    *,
    atari: Callable[[str], gym.Env] = deepmind_atari,
    wrappers: Sequence[Callable[[gym.Env], gym.Env]] = (),
    max_episode_steps: int | None = None,
    render: bool = False,
    options: Mapping[str, Any] | None = None,
) -> gym.Env:
    """`name` may be `module:Id`. `atari` builds an Atari game's pipeline; any other gets `options`."""
    module, _, name = name.rpartition(":")
    if module:
        import_user_module(module)
    name = canonical_name(name)
    if name in atari_roms() and name not in gym.registry:
        env = atari(name)
        if max_episode_steps:
            env = gym.wrappers.TimeLimit(env, max_episode_steps)
    else:
        env = Scored(_registered_env(name, max_episode_steps, render, dict(options or {})))
    for wrap in wrappers:
        env = wrap(env)
    return env


def _registered_env(
    name: str, max_episode_steps: int | None, render: bool, options: dict[str, Any]
) -> gym.Env:
    if name not in gym.registry:
        raise BadInput(
            f"Unknown environment {name!r}.{did_you_mean(name, known_names())} Give an Atari game, a gymnasium "
            "id, or module:Id for an environment that your module registers."
        )
    spec = gym.registry[name]
    limit = max_episode_steps or spec.max_episode_steps or DEFAULT_EPISODE_LIMIT
    options |= {"render_mode": "rgb_array"} if render else {}
    try:
        if "mujoco" in str(spec.entry_point):
            # By default MuJoCo writes its warnings to a file in the working directory.
            importlib.import_module("mujoco").set_mju_user_warning(_log_mujoco_warning)
        with warnings.catch_warnings():
            # The originals' versions are out of date on purpose.
            warnings.filterwarnings("ignore", message=".*out of date")
            return gym.make(name, max_episode_steps=limit, disable_env_checker=True, **options)
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        if "mujoco" in str(spec.entry_point):
            raise missing_extra("mujoco", name) from error
        raise BadInput(f"{name} needs a package that is not installed: {error}") from error
    except Exception as error:
        raise BadInput(f"{name} cannot be built: {type(error).__name__}: {error}") from error


def _log_mujoco_warning(message: str) -> None:
    logger.log(logging.DEBUG if "deprecated" in message else logging.WARNING, "MuJoCo: %s", message)


def check_api(env: gym.Env) -> None:
    """Plays one step on an environment that is then thrown away."""
    advice = (
        "uses the old gym API. Its reset(seed=None, options=None) must return (observation, info), and its "
        "step(action) must return (observation, reward, terminated, truncated, info)."
    )
    base = env.unwrapped
    try:
        start = base.reset(seed=0, options=None)
    except TypeError as error:
        raise BadInput(f"{type(base).__name__} ({error}) {advice}") from error
    if not (isinstance(start, tuple) and len(start) == 2) or len(base.step(base.action_space.sample())) != 5:
        raise BadInput(f"{type(base).__name__} {advice}")


def protocol_of(env: gym.Env) -> dict[str, Any]:
    """What `run.json` records, so that reports compare like with like."""
    limits = [
        layer._max_episode_steps for layer in layers_of(env) if isinstance(layer, gym.wrappers.TimeLimit)
    ]
    base = env.unwrapped
    name = base.spec.id if base.spec else type(base).__name__
    own = base.protocol() if isinstance(base, Atari) else {"id": name, "name": name, "frames_per_step": 1}
    return {**own, "max_episode_steps": min(limits, default=None)}


def flatten_observation(env: gym.Env) -> gym.Env:
    """Makes one vector of Dict, Tuple and Discrete observations."""
    return gym.wrappers.FlattenObservation(env)
