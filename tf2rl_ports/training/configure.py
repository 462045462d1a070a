"""From a target, flags and bindings to a checked configuration."""

import contextlib
import dataclasses
import functools
import numbers
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym

from tf2rl_ports.config import CommonSettings, EnvSettings, statements, upgrade
from tf2rl_ports.config.resolve import resolve
from tf2rl_ports.config.resolved import PORT_BINDING, Config
from tf2rl_ports.config.statements import Binding, Import, Statement, is_literal, read_stored
from tf2rl_ports.config.text_files import read_config_text
from tf2rl_ports.config.trust import NO_TRUST, Trust
from tf2rl_ports.envs.names import registered_name
from tf2rl_ports.errors import BadInput, did_you_mean
from tf2rl_ports.run.checkpoints import Checkpoints
from tf2rl_ports.run.folder import read_record
from tf2rl_ports.training.presets import PRESET_FOLDER, Preset, all_presets, find_preset
from tf2rl_ports.training.registry import PORTS, get_port, owners_of, ports_in, stock_name
from tf2rl_ports.user_code import is_name, name_of

StrPath = str | os.PathLike[str]

objects_of_run: dict[Path, Mapping[str, Any]] = {}
"""What this process has trained with, by folder, so that `evaluate` need not be given its environment again."""


@dataclass(frozen=True)
class Target:
    """What to train: a port, and the gin text that was given for it."""

    port: str
    name: str
    preset: Preset | None
    own: Sequence[Statement]
    """The target's."""
    added: Sequence[Statement] = ()
    objects: Mapping[str, Any] = field(default_factory=dict)
    """The port's class, if that was given."""
    folder: Path | None = None
    """The run, if that is the target."""
    latest: Sequence[Statement] = ()
    """The bindings of that run's latest attempt. Those of free settings count."""
    trust: Trust = NO_TRUST
    is_older: bool = False

    @property
    def folder_name(self) -> str:
        return f"{re.split('[:.]', self.port)[-1]}-{self.name}"

    def get_port(self, **role: object) -> Any:
        if self.port not in PORTS:
            self.trust.extended_to([*self.own, *self.added])
        return get_port(self.port, self.objects, **role)

    def config(
        self, flags: Mapping[str, Any], origins_config: StrPath | None = None, *, to_train: bool = True
    ) -> Config:
        """`flags` that are not None override every binding; each is a flag or a common setting.

        The `agent` and the `env` may be Python objects, whose names then go into the settings.
        """
        port, (of_env, given) = self.get_port(), env_flags(flags.get("env"), flags.get("env_kwargs"))
        owners, settings_type = owners_of(port), port.settings_type
        fields = dataclasses.fields(settings_type)
        free = {f"{owners[0]}.{each.name}" for each in fields if "free" in each.metadata}
        written = [
            *self.own,
            *(each for each in _bindings(self.latest) if each.name in free),
            *([] if origins_config is None else port.read_origins_config(Path(origins_config).expanduser())),
            *self.added,
        ]
        names = {each.name: each.name for each in dataclasses.fields(CommonSettings)} | settings_type.flags
        if issubclass(settings_type, EnvSettings):
            names["env_kwargs"] = "env_kwargs"
        for flag, value in {**flags, **of_env}.items():
            if value is None:
                continue
            if flag not in names:
                raise BadInput(f"{self.port} takes no --{flag}.")
            if flag == "agent" and not isinstance(value, str):
                given[name_of(value)], value = value, name_of(value)
            plain = int(value) if isinstance(value, numbers.Integral) else value
            written.append(Binding(owners[0], names[flag], plain, f"--{flag}"))
        given, stored = {**self.objects, **given}, self.folder is not None and not to_train
        config = resolve(self.port, settings_type, written, owners, given, stored=stored, trust=self.trust)
        return dataclasses.replace(config, is_older=self.is_older)

    def seed(self, origins_config: StrPath | None) -> int:
        """It names the default folder, which must be known before the configuration can be resolved."""
        port = self.get_port()
        names = [f"{owner}.seed" for owner in (*owners_of(port), *port.settings_type.other_owners)]
        bound = [each.value for each in _bindings([*self.own, *self.added]) if each.name in names]
        seed = bound[-1] if bound else port.settings_type.seed
        if type(seed) is int and not origins_config:
            return seed
        return self.config({}, origins_config).settings.seed

    def continuing(self, *folders: Path | None) -> "Target | None":
        """This target with the defaults that the run in the first of these folders began with, if there is one."""
        text = next(filter(None, (stored_text(folder) for folder in folders if folder)), None)
        if text is None:
            return None
        owner = owners_of(self.get_port())[0]
        origin = find_preset(f"{owner}/origin") if upgrade.is_older(text) else None
        defaults = {each.name: each.value for each in _bindings(read_gin_file(origin.path) if origin else [])}
        kept = [
            each
            for each in _bindings(read_stored(text, "the run's configuration"))
            if each.name == f"{owner}.observation_rules" or defaults.get(each.name, ...) == each.value
        ]
        return dataclasses.replace(self, own=[*kept, *self.own], is_older=upgrade.is_older(text))


def read_target(target: Any, gin_files: Any = (), bindings: Any = (), trust: bool = False) -> Target:
    """`target` is a preset, a gin file, a run folder, or a port: its name, its class or `module:Class`.

    `gin_files` and `bindings` are one or several. Imports no TensorFlow, unless a gin file's imports must be
    searched for its port.
    """
    if isinstance(target, Target):  # From `reproduce`, which reads the files once for all its runs.
        return target
    files = listed(gin_files)
    added = [statement for file in files for statement in read_gin_file(file)] + read_bindings(bindings)
    name = Path(files[-1]).stem if files else "default"
    make = functools.partial(Target, added=added, trust=Trust(trust))
    if isinstance(target, type):
        port = stock_name(target) or name_of(target)
        return make(port, name, None, _naming(port), objects={} if port in PORTS else {port: target})
    if not isinstance(target, str | os.PathLike):
        raise BadInput(f"The target is a preset, a gin file, a run folder or a port's class; not {target!r}.")
    text = os.path.expanduser(target)
    is_run = ((folder := Path(text)) / "run.json").is_file()
    # A string means a port or a preset before it means a folder.
    is_word = isinstance(target, str) or not (is_run or folder.is_file())
    if is_word and text.lower() in PORTS:
        return make(text.lower(), name, None, [])
    if is_word and not os.path.isfile(text) and (preset := find_preset(text)):
        # An origin's own gin file goes on top of its defaults, and names the run.
        name = name if files and preset.path.stem == "origin" else preset.path.stem
        return make(preset.port, name, preset, read_gin_file(preset.path))
    if is_run:
        record, file, latest = read_record(folder), folder / "config.gin", []
        own = read_stored(stored_text(folder) or read_config_text(file), f"the configuration of {folder}")
        with contextlib.suppress(BadInput):
            latest = read_stored(read_config_text(file), str(file))
        own += _naming(record["port"], foreign=True)
        preset = find_preset(record.get("preset") or "")
        return make(record["port"], folder.name, preset, own, folder=folder, latest=latest)
    if os.path.isfile(text) or text.lower().endswith(".gin"):
        own = read_gin_file(Path(text))
        return make(_port_of(own, text, Trust(trust)), Path(text).stem, None, own)
    if is_name(text):
        return make(text, name, None, _naming(text))
    hint = did_you_mean(text, [*all_presets(), *PORTS])
    raise BadInput(
        f"{text!r} is no preset, port or gin file, and no run folder.{hint} `tf2rl-ports list` shows the presets."
    )


def config_from_text(
    port: str, text: str, bindings: Any = (), flags: Mapping[str, Any] | None = None, **known: Any
) -> Config:
    """The inverse of `Config.text()`. It imports neither agent nor callbacks. `known` has `objects` and `trust`."""
    own = read_stored(text, "the run's configuration") + _naming(port, foreign=True)
    target = Target(port, "", None, own, read_bindings(bindings), folder=Path(), **known)
    return target.config(flags or {}, to_train=False)


def stored_text(folder: Path) -> str | None:
    """A run's configuration. The newest checkpoint's copy counts, since `config.gin` may have been edited."""
    if checkpoints := Checkpoints(folder).readable():
        return checkpoints[0].progress["config"]
    is_run = (folder / "run.json").is_file() and (folder / "config.gin").is_file()
    return read_config_text(folder / "config.gin") if is_run else None


def listed(value: Any) -> list[Any]:
    """For what may be given as one value or as a list."""
    return list(value) if isinstance(value, list | tuple) else [value]


def read_bindings(bindings: str | Sequence[str]) -> list[Statement]:
    return [each for text in listed(bindings) for each in statements.read_binding(text, PRESET_FOLDER)]


def read_gin_file(name: StrPath) -> list[Statement]:
    """A preset will do, which gives a subclass of its port a place to start."""
    path = Path(os.path.expanduser(name))
    preset = None if os.path.exists(path) else find_preset(os.fspath(name))
    return statements.read_file(preset.path if preset else path, PRESET_FOLDER)


def env_flags(env: Any, kwargs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The name and the arguments by which a run records an environment, and the object that the name stands for."""
    kwargs = dict(kwargs) if isinstance(kwargs, Mapping) else kwargs
    if kwargs is not None and not (isinstance(kwargs, dict) and is_literal(kwargs)):
        raise BadInput(
            "env_kwargs is recorded with the run, so it must be a dict of numbers, strings, lists and the like; "
            f"not {kwargs!r}. For other arguments, pass a factory: env=lambda: MyEnv(...)"
        )
    if isinstance(env, functools.partial) and not env.args and is_literal(env.keywords):
        env, kwargs = env.func, {**env.keywords, **(kwargs or {})}
    if isinstance(env, gym.envs.registration.EnvSpec):
        env = functools.partial(gym.make, env)
    if env is None or isinstance(env, str | list | tuple):
        return {"env": env, "env_kwargs": kwargs}, {}
    if not (callable(env) or isinstance(env, gym.Env)):
        raise BadInput(f"env takes an id, a class, a factory or one gymnasium.Env; not {type(env).__name__}.")
    module, _, path = name_of(env.unwrapped if isinstance(env, gym.Env) else env).partition(":")
    # `module:Maze` would mean the id Maze-v0, whose registration may add arguments and a time limit.
    name = f"{module}:.{path}" if registered_name(path) in gym.registry else f"{module}:{path}"
    return {"env": name, "env_kwargs": kwargs}, {name: env}


def _bindings(written: Sequence[Statement]) -> list[Binding]:
    return [each for each in written if isinstance(each, Binding)]


def _naming(port: str, foreign: bool = False) -> list[Statement]:
    """A port from outside the package is code too."""
    owner, _, parameter = PORT_BINDING.partition(".")
    return [] if port in PORTS else [Binding(owner, parameter, port, "its port", foreign=foreign)]


def _port_of(written: Sequence[Statement], source: str, trust: Trust) -> str:
    """The port that a gin file names, or whose settings it binds, or else the one that its imports define."""
    if named := [each for each in _bindings(written) if each.name == PORT_BINDING]:
        return str(named[-1].value)
    owners = {each.owner for each in _bindings(written)}
    ports = sorted(owners & PORTS.keys())
    if not ports:
        trust.extended_to(written)
        found = ports_in([each.module for each in written if isinstance(each, Import)])
        ports = [port for port in found if owners.intersection(owners_of(get_port(port)))] or found
    if len(ports) != 1:
        binds = f"settings of {' and '.join(ports)}" if ports else "no port's settings by that port's name"
        raise BadInput(
            f"{source} binds {binds}. Name the port: tf2rl-ports train PORT --gin_file {source}\n"
            "For a file of an origin's own, name PORT/origin."
        )
    return ports[0]
