"""Builds an environment from its name and tries it, and says what to change when that fails."""

import copy
import dataclasses
import importlib.metadata
import inspect
import logging
import re
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.spaces import Box
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit

from tf2rl_ports import user_code
from tf2rl_ports.envs.atari import Atari
from tf2rl_ports.envs.names import atari_roms, canonical_name, registered_name, usable_specs
from tf2rl_ports.envs.normalizers import RewardsToNormalize, without_normalizers
from tf2rl_ports.envs.reading import Handling, ReadObservation, checked_copy, reading_of
from tf2rl_ports.envs.score import Scored, as_number, layers_of
from tf2rl_ports.envs.sharing import Lease, all_layers_of, borrow, drawing, open_env
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.envs.stages import deepmind_atari
from tf2rl_ports.errors import BadInput, RunFailure, did_you_mean, import_extra, logger
from tf2rl_ports.user_code import import_module, users_error

DEFAULT_EPISODE_LIMIT = 100_000
"""For environments with no limit of their own: loops that finish their last episode must end."""


def make_env(
    name: str | Callable[..., Any],
    *,
    atari: Callable[[str], gym.Env] = deepmind_atari,
    wrappers: Sequence[Callable[[gym.Env], gym.Env]] = (),
    max_episode_steps: int | None = None,
    render: bool = False,
    options: Mapping[str, Any] | None = None,
    handling: Handling | None = None,
) -> gym.Env:
    """`name` may be `module:Id`, `module:Class` or a factory. `atari` builds an Atari game's pipeline; any other
    environment gets `options`. With `handling`, observations come as the one array that an agent sees."""
    found = _find(name) if isinstance(name, str) else name
    kwargs = {**(options or {}), **(handling.kwargs if handling else {})}
    rules = handling.rules if handling else 1
    taken: list[Any] = []
    if isinstance(found, str):
        if handling and handling.kwargs:
            raise BadInput("env_kwargs does not apply to Atari games, which the setting `atari` sets up.")
        env = TimeLimit(atari(found), max_episode_steps) if max_episode_steps else atari(found)
    else:
        env, taken = _own_env(found, max_episode_steps, render, kwargs, rules)
    try:
        # Normalisers go back on top for now, since `wrappers` were written for their output.
        for wrap in [*taken, *wrappers] if rules > 2 else wrappers:
            label = getattr(wrap, "name", getattr(wrap, "__name__", ""))
            env = _checked_call(f"The wrapper {label}", wrap, env)
        env, more = without_normalizers(env, rules)
        if handling and NormalizeObservation in taken + more:
            handling = dataclasses.replace(handling, normalize_observations=True)
        if handling and NormalizeReward in taken + more:
            handling = dataclasses.replace(handling, normalize_rewards=True)
        return with_reading(env, handling) if handling else env
    except BaseException:
        env.close()
        raise


def with_reading(env: gym.Env, handling: Handling) -> gym.Env:
    if reading := reading_of(env.observation_space, handling):
        env = ReadObservation(env, reading)
    return RewardsToNormalize(env) if handling.normalize_rewards else env


def protocol_of(env: gym.Env) -> dict[str, Any]:
    """What `run.json` records, so that reports compare like with like."""
    base = env.unwrapped
    simulated = getattr(base, "simulated", base).unwrapped
    name = base.spec.id if base.spec else type(getattr(simulated, "tensor_env", simulated)).__name__
    own = base.protocol() if isinstance(base, Atari) else {"id": name, "name": name, "frames_per_step": 1}
    if isinstance(base, Lease) and base.borrowed:
        own["options"] = _options_of(base.simulated)
    if hasattr(simulated, "tensor_env"):
        own["tensor"] = True
    if any(isinstance(layer, RewardsToNormalize) for layer in layers_of(env)):
        own["normalize_rewards"] = True
    return {**own, "max_episode_steps": _time_limit(env)}


def _options_of(instance: gym.Env) -> str:
    """What can be told of how the user built it, without addresses in memory."""
    spec, added = instance.unwrapped.spec, [type(layer).__name__ for layer in layers_of(instance)][:-1]
    # A class usually keeps each argument under its own name.
    parameters = inspect.signature(type(instance.unwrapped)).parameters
    kept = {name: value for name, value in vars(instance.unwrapped).items() if name in parameters}
    plain = {name: value for name, value in kept.items() if isinstance(value, int | float | str)}
    given = spec.kwargs if spec else plain
    kwargs = {name: value for name, value in given.items() if name != "render_mode"}
    return re.sub(r" at 0x\w+", "", f"{kwargs} in {added}")


def _find(given: str) -> Any:
    """An Atari game's name, a registration, or an object of the module. What a named module has comes first."""
    module, _, name = given.rpartition(":")
    if user_code.is_given(given) or re.search(r"[<(]|^\.", name):
        return _object(given)
    if module:
        import_module(module)
        _register_plugins(module)
        own: Any = sys.modules[module]
        for part in name.split("."):
            own = getattr(own, part, None)
        spec = gym.registry.get(registered_name(name))
        entry = spec.entry_point if spec else None
        home = entry if isinstance(entry, str) else getattr(entry, "__module__", None) or ""
        if spec and "ale_py" not in str(entry) and (own is None or home.startswith(module.partition(".")[0])):
            return spec
        if callable(own) or isinstance(own, gym.Env):
            return own
        if module == "__main__":
            return _object(given)
    name = canonical_name(name)
    if name in atari_roms() and name not in gym.registry:
        return name
    if name not in gym.registry:
        _register_plugins(name.partition("/")[0])
        name = registered_name(name)
    if name not in gym.registry:
        raise BadInput(
            f"Unknown environment {name!r}.{did_you_mean(name, [*usable_specs(), *atari_roms()])} Give an Atari "
            "game, a gymnasium id, or module:Id for an environment that your module registers."
        )
    return gym.registry[name]


def _object(name: str) -> Any:
    """`module:.Name` is the module's object, where `module:Name` would be a registered id."""
    try:
        return user_code.find(name if user_code.is_given(name) else name.replace(":.", ":"))
    except user_code.Missing as error:
        raise user_code.Missing(f"{error} Both train() and evaluate() take it as env=.") from error


def _register_plugins(name: str) -> None:
    """Some packages, MinAtar among them, leave their registering to a hook that gymnasium no longer calls."""
    for hook in importlib.metadata.entry_points(group="gymnasium.envs"):
        wanted = name.partition(".")[0] in (hook.name, hook.module.partition(".")[0])
        if wanted and all(spec.namespace != hook.name for spec in gym.registry.values()):
            with warnings.catch_warnings(action="ignore"):
                if callable(register := hook.load()):
                    register()


def _own_env(
    found: Any, limit: int | None, render: bool, kwargs: dict[str, Any], rules: int
) -> tuple[gym.Env, list[Any]]:
    """Any but an Atari game, and the normalisers that were taken out of it so that its score is the raw one."""
    spec = found if isinstance(found, EnvSpec) else None
    if spec:
        limit = limit or kwargs.pop("max_episode_steps", None) or spec.max_episode_steps
    if isinstance(found, gym.Env):
        if kwargs:
            raise BadInput("env_kwargs cannot apply to an environment that is built already. Pass its class.")
        env = borrow(found)
    elif spec and str(spec.entry_point).startswith(("gymnasium.", "tf2rl_ports.")):
        env = _build(found, render, kwargs)
    else:
        env = open_env((id(found), repr(kwargs)), lambda: _build(found, render, kwargs))
    simulated = env.simulated if isinstance(env, Lease) else env
    bare, taken = without_normalizers(simulated, rules)
    env = env.through(bare) if isinstance(env, Lease) else bare
    limit = limit or _time_limit(simulated) or DEFAULT_EPISODE_LIMIT
    return Scored(TimeLimit(drawing(env) if render else env, limit)), taken


def _time_limit(env: gym.Env) -> int | None:
    limits = [layer._max_episode_steps for layer in layers_of(env) if isinstance(layer, TimeLimit)]
    return min(limits, default=None)


def _build(found: Any, render: bool, kwargs: dict[str, Any]) -> gym.Env:
    spec = found if isinstance(found, EnvSpec) else None
    name = spec.id if spec else getattr(found, "__name__", "The environment")
    entry = spec.entry_point if spec else found
    if "mujoco" in str(entry):
        # By default MuJoCo writes its warnings to a file in the working directory.
        import_extra("mujoco", "mujoco", name).set_mju_user_warning(_log_mujoco_warning)

    def build() -> Any:
        creator: Any = load_env_creator(entry) if isinstance(entry, str) else entry
        parameters = inspect.signature(creator).parameters.values() if render else ()
        draws = any(each.name == "render_mode" or each.kind is each.VAR_KEYWORD for each in parameters)
        options = {**kwargs, "render_mode": "rgb_array"} if draws else kwargs
        with warnings.catch_warnings():
            # The originals' versions are out of date on purpose.
            warnings.filterwarnings("ignore", message=".*out of date")
            if spec:
                return gym.make(spec.id, **{**options, "max_episode_steps": -1, "disable_env_checker": True})
            env = found(**options)
        return env.as_gymnasium() if hasattr(env, "as_gymnasium") else env

    return _checked_call(name, build)


def _checked_call(name: str, make: Callable[..., Any], *arguments: Any) -> gym.Env:
    """Calls a user's factory or wrapper. Whatever goes wrong there is bad input."""
    try:
        env = make(*arguments)
    except BadInput:
        raise
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        raise BadInput(f"{name} needs a package that is not installed: {error}") from error
    except Exception as error:
        raise BadInput(f"{name} cannot be built: {users_error(error)}") from error
    if not isinstance(env, gym.Env):
        raise BadInput(f"{name} must give one gymnasium.Env, and gave {type(env).__name__}.")
    return env


def _log_mujoco_warning(message: str) -> None:
    logger.log(logging.DEBUG if "deprecated" in message else logging.WARNING, "MuJoCo: %s", message)


def check_api(env: gym.Env) -> list[Any]:
    """Plays one step, as the outermost wrapper presents the environment. Returns the two observations."""
    try:
        start = env.reset(seed=0)
        if not _is_tuple(start, 2):
            raise TypeError("reset must return (observation, info).")
        actions = copy.deepcopy(env.action_space)
        actions.seed(0)
        second, reward, _, _, _ = env.step(actions.sample())
        as_number(reward)
        space = Spaces.of(env).observation
        arrays = (start[0], second) if isinstance(space, Box) else ()
        return [checked_copy(each, space, space.dtype) for each in arrays]
    except (BadInput, RunFailure) as error:
        raise BadInput(str(error)) from error
    except Exception as error:
        if _has_old_api(base := all_layers_of(env)[-1]):
            raise BadInput(
                f"{type(base).__name__} uses the old gym API. Its reset(seed=None, options=None) must return "
                "(observation, info), and its step(action) (observation, reward, terminated, truncated, info)."
            ) from error
        raise BadInput(f"The environment failed when it was tried: {users_error(error)}") from error


def _has_old_api(base: gym.Env) -> bool:
    try:
        start = base.reset(seed=0, options=None)
        return not (_is_tuple(start, 2) and _is_tuple(base.step(base.action_space.sample()), 5))
    except Exception as error:
        return "reset() got an unexpected keyword" in str(error)


def _is_tuple(value: Any, length: int) -> bool:
    return isinstance(value, tuple | list) and len(value) == length
