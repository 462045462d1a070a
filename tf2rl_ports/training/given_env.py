"""An environment that is given as a Python object: the name by which a run records it, and finding it again."""

import ast
import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym

from tf2rl_ports.config.resolved import Config
from tf2rl_ports.envs.names import registered_name
from tf2rl_ports.errors import BadInput
from tf2rl_ports.user_code import objects

_given_for: dict[Path, Mapping[str, Any]] = {}
"""What this process has trained on, so that `evaluate` need not be given it again."""


def env_flags(env: Any, env_kwargs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The flags and the objects for `Target.config`."""
    if env_kwargs is not None and not (isinstance(env_kwargs, Mapping) and _is_literal(dict(env_kwargs))):
        raise BadInput(
            "env_kwargs is recorded with the run, so it must be a dict of numbers, strings, lists and the like; "
            f"not {env_kwargs!r}. For other arguments, pass a factory: env=lambda: MyEnv(...)"
        )
    kwargs = None if env_kwargs is None else dict(env_kwargs)
    if isinstance(env, functools.partial) and not env.args and _is_literal(env.keywords):
        env, kwargs = env.func, {**env.keywords, **(kwargs or {})}
    if isinstance(env, gym.envs.registration.EnvSpec):
        env = functools.partial(gym.make, env)
    if env is None or isinstance(env, str | list | tuple):
        return {"env": env, "env_kwargs": kwargs}, {}
    if not (callable(env) or isinstance(env, gym.Env)):
        raise BadInput(f"env takes an id, a class, a factory or one gymnasium.Env; not {type(env).__name__}.")
    module, _, name = objects.name_of(env.unwrapped if isinstance(env, gym.Env) else env).partition(":")
    # `module:Maze` would mean the id Maze-v0, whose registration may add arguments and a time limit.
    name = f"{module}:{'.' * (registered_name(name) in gym.registry)}{name}"
    return {"env": name, "env_kwargs": kwargs}, {name: env}


def remember_env(folder: Path, given: Mapping[str, Any]) -> None:
    if given:
        _given_for[folder.resolve()] = given


def with_env(config: Config, folder: Path, env: Any) -> Config:
    """For `evaluate`. `env` takes the place of the run's own; without it, one that `train` was given serves."""
    given = _given_for.get(folder.expanduser().resolve(), {})
    if env is not None:
        if "env" not in config.settings.flags:
            raise BadInput(f"{config.owner} takes no env.")
        flags, given = env_flags(env, None)
        setting = config.settings.flags["env"]
        several = isinstance(getattr(config.settings, setting), tuple)
        kwargs = {} if isinstance(env, gym.Env) else flags["env_kwargs"] or config.settings.env_kwargs
        config = config.with_settings(
            **{setting: (flags["env"],) if several else flags["env"]}, env_kwargs=kwargs
        )
    users_gin = dataclasses.replace(config.users_gin, objects={**config.users_gin.objects, **given})
    return dataclasses.replace(config, users_gin=users_gin)


def _is_literal(value: Any) -> bool:
    try:
        return bool(ast.literal_eval(repr(value)) == value)
    except (SyntaxError, ValueError):
        return False
