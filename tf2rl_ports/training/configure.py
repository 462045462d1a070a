"""From a target, flags and bindings to a checked configuration."""

import contextlib
import dataclasses
import functools
import numbers
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tf2rl_ports.config import CommonSettings, upgrade
from tf2rl_ports.config.env_settings import EnvSettings
from tf2rl_ports.config.resolve import resolve
from tf2rl_ports.config.resolved import PORT_BINDING, Config
from tf2rl_ports.config.statements import Binding, Import, Statement, read_binding, read_file, read_stored
from tf2rl_ports.config.text_files import read_config_text
from tf2rl_ports.config.trust import NO_TRUST, Trust
from tf2rl_ports.errors import BadInput, did_you_mean
from tf2rl_ports.run.checkpoints import Checkpoints, Damaged, verified_manifest
from tf2rl_ports.run.folder import read_record
from tf2rl_ports.training.presets import PRESET_FOLDER, Preset, all_presets, find_preset
from tf2rl_ports.training.registry import PORTS, get_port, owners_of, ports_in, stock_name
from tf2rl_ports.user_code.objects import given, is_name, name_of

StrPath = str | os.PathLike[str]

_TAKE_OBJECTS = ("agent", "env")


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
    def statements(self) -> list[Statement]:
        return [*self.own, *self.added]

    def get_port(self, **role: object) -> Any:
        if self.port not in PORTS:
            self.trust.extended_to(self.statements, lambda name: True)
        with given(self.objects):
            return get_port(self.port, **role)

    def config(
        self,
        flags: Mapping[str, Any],
        origins_config: StrPath | None = None,
        objects: Mapping[str, Any] | None = None,
        *,
        to_train: bool = True,
    ) -> Config:
        """`flags` that are not None override every binding; each is a flag or a common setting.

        The `agent` and the `env` may be Python objects, whose names then go into the settings.
        """
        port, objects = self.get_port(), {**self.objects, **(objects or {})}
        owners, fields = owners_of(port), dataclasses.fields(port.settings_type)
        free = {f"{owners[0]}.{each.name}" for each in fields if each.metadata.get("free")}
        statements = [
            *self.own,
            *(each for each in _bindings(self.latest) if each.name in free),
            *([] if origins_config is None else port.read_origins_config(Path(origins_config))),
            *self.added,
        ]
        names = {each.name: each.name for each in dataclasses.fields(CommonSettings)}
        names |= port.settings_type.flags
        names |= {"env_kwargs": "env_kwargs"} if issubclass(port.settings_type, EnvSettings) else {}
        for flag, value in flags.items():
            if value is None:
                continue
            if flag not in names:
                raise BadInput(f"{self.port} takes no --{flag}.")
            if flag in _TAKE_OBJECTS and not isinstance(value, str | list | tuple | numbers.Number):
                objects[name_of(value)], value = value, name_of(value)
            plain = int(value) if isinstance(value, numbers.Integral) else value
            statements.append(Binding(owners[0], names[flag], plain, f"--{flag}"))
        stored = self.folder is not None and not to_train
        config = resolve(
            self.port,
            port.settings_type,
            statements,
            owners=owners,
            given=objects,
            stored=stored,
            trust=self.trust,
        )
        return dataclasses.replace(config, is_older=self.is_older)

    def seed(self, origins_config: StrPath | None) -> int:
        """It names the default folder, which must be known before the configuration can be resolved."""
        port = self.get_port()
        names = [f"{owner}.seed" for owner in (*owners_of(port), *port.settings_type.other_owners)]
        bound = [each.value for each in _bindings(self.statements) if each.name in names]
        seed = bound[-1] if bound else port.settings_type.seed
        return (
            seed
            if type(seed) is int and not origins_config
            else self.config({}, origins_config).settings.seed
        )

    def continuing(self, *folders: Path | None) -> "Target | None":
        """This target with the defaults that the run in the first of these folders began with, if there is one."""
        text = next(filter(None, (stored_text(folder) for folder in folders if folder)), None)
        if text is None:
            return None
        owner = owners_of(self.get_port())[0]
        origin = find_preset(f"{owner}/origin") if upgrade.is_older(text) else None
        defaults = {each.name: each.value for each in _bindings(_read(origin.path) if origin else [])}
        kept = [
            each
            for each in _bindings(read_stored(text, "the run's configuration"))
            if each.name == f"{owner}.observation_rules" or defaults.get(each.name, ...) == each.value
        ]
        return dataclasses.replace(self, own=[*kept, *self.own], is_older=upgrade.is_older(text))


def read_target(
    target: StrPath | type | Target,
    gin_files: Sequence[StrPath] = (),
    bindings: Sequence[str] = (),
    trust: bool = False,
) -> Target:
    """`target` is a preset, a gin file, a run folder, or a port: its name, its class or `module:Class`.

    Imports no TensorFlow, unless a gin file's imports must be searched for its port.
    """
    if isinstance(target, Target):  # From `reproduce`, which reads the files once for all its runs.
        return target
    added = [statement for file in gin_files for statement in _read(_gin_file(file))] + read_bindings(
        bindings
    )
    name = Path(gin_files[-1]).stem if gin_files else "default"
    make = functools.partial(Target, added=added, trust=Trust(trust))
    if isinstance(target, type):
        port = stock_name(target) or name_of(target)
        return make(port, name, None, _naming(port), objects={} if port in PORTS else {port: target})
    if not isinstance(target, str | os.PathLike):
        raise BadInput(f"The target is a preset, a gin file, a run folder or a port's class; not {target!r}.")
    text = os.fspath(target)
    is_run = ((folder := Path(text).expanduser()) / "run.json").is_file()
    # A string means a port or a preset before it means a folder.
    is_word = isinstance(target, str) or not (is_run or folder.is_file())
    if is_word and text.lower() in PORTS:
        return make(text.lower(), name, None, [])
    if is_word and not os.path.isfile(text) and (preset := find_preset(text)):
        # An origin's own gin file goes on top of its defaults, and names the run.
        name = name if gin_files and preset.path.stem == "origin" else preset.path.stem
        return make(preset.port, name, preset, _read(preset.path))
    if is_run:
        record, file, latest = read_record(folder), folder / "config.gin", []
        own = read_stored(stored_text(folder) or read_config_text(file), f"the configuration of {folder}")
        with contextlib.suppress(BadInput):
            latest = read_stored(read_config_text(file), str(file))
        port, preset = record["port"], find_preset(record.get("preset") or "")
        return make(
            port, folder.name, preset, own + _naming(port, foreign=True), folder=folder, latest=latest
        )
    if os.path.isfile(text) or text.lower().endswith(".gin"):
        own = _read(Path(text))
        return make(_port_of(own, text, Trust(trust)), Path(text).stem, None, own)
    if is_name(text):
        return make(text, name, None, _naming(text))
    hint = did_you_mean(text, [*all_presets(), *PORTS])
    raise BadInput(
        f"{text!r} is no preset, port or gin file, and no run folder.{hint} `tf2rl-ports list` shows the presets."
    )


def config_from_text(
    port: str,
    text: str,
    bindings: Sequence[str] = (),
    objects: Mapping[str, Any] | None = None,
    trust: Trust = NO_TRUST,
) -> Config:
    """The inverse of `Config.text()`, for a stored run. It imports neither the agent nor the callbacks."""
    own = read_stored(text, "the run's configuration") + _naming(port, foreign=True)
    target = Target(port, "", None, own, read_bindings(bindings), objects or {}, Path(), trust=trust)
    return target.config({}, to_train=False)


def stored_text(folder: Path) -> str | None:
    """A run's configuration. The newest checkpoint's copy counts, since `config.gin` may have been edited."""
    for path in Checkpoints(folder).listed():
        with contextlib.suppress(Damaged):
            return verified_manifest(path)["progress"]["config"]
    is_run = (folder / "run.json").is_file() and (folder / "config.gin").is_file()
    return read_config_text(folder / "config.gin") if is_run else None


def listed(value: Any) -> list[Any]:
    """For what may be given as one value or as a list."""
    return list(value) if isinstance(value, list | tuple) else [value]


def read_bindings(bindings: Sequence[str]) -> list[Statement]:
    return [statement for binding in bindings for statement in read_binding(binding, [PRESET_FOLDER])]


def _read(path: Path) -> list[Statement]:
    return read_file(path, [PRESET_FOLDER])


def _bindings(statements: Sequence[Statement]) -> list[Binding]:
    return [each for each in statements if isinstance(each, Binding)]


def _naming(port: str, foreign: bool = False) -> list[Statement]:
    """A port from outside the package is code too."""
    owner, _, parameter = PORT_BINDING.partition(".")
    return [] if port in PORTS else [Binding(owner, parameter, port, "its port", foreign=foreign)]


def _gin_file(name: StrPath) -> Path:
    """A preset will do, which gives a subclass of its port a place to start."""
    preset = None if os.path.exists(name) else find_preset(os.fspath(name))
    return preset.path if preset else Path(name)


def _port_of(statements: Sequence[Statement], source: str, trust: Trust) -> str:
    """The port that a gin file names, or whose settings it binds, or else the one that its imports define."""
    if named := [each for each in _bindings(statements) if each.name == PORT_BINDING]:
        return str(named[-1].value)
    owners = {each.owner for each in _bindings(statements)}
    ports = sorted(owners & PORTS.keys())
    if not ports:
        trust.extended_to(statements, lambda name: True)
        found = ports_in([each.module for each in statements if isinstance(each, Import)])
        ports = [port for port in found if owners.intersection(owners_of(get_port(port)))] or found
    if len(ports) != 1:
        binds = f"settings of {' and '.join(ports)}" if ports else "no port's settings by that port's name"
        raise BadInput(
            f"{source} binds {binds}. Name the port: tf2rl-ports train PORT --gin_file {source}\n"
            "For a file of an origin's own, name PORT/origin."
        )
    return ports[0]
