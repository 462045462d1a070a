"""From a target, flags and bindings to a checked configuration."""

import dataclasses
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
from tf2rl_ports.config.statements import (
    Binding,
    Statement,
    read_binding,
    read_file,
    read_stored,
)
from tf2rl_ports.errors import BadInput, did_you_mean
from tf2rl_ports.run.folder import read_record
from tf2rl_ports.training.presets import PRESET_FOLDER, Preset, all_presets, find_preset
from tf2rl_ports.training.registry import PORTS, get_port, owners_of, stock_name
from tf2rl_ports.training.stored_target import holds_run, stored_statements, stored_text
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
    latest: Sequence[Binding] = ()
    """The bindings of that run's latest attempt. Those of free settings count."""
    is_older: bool = False

    @property
    def statements(self) -> list[Statement]:
        return [*self.own, *self.added]

    def get_port(self, **role: object) -> Any:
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
            *(binding for binding in self.latest if binding.name in free),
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
            self.port, port.settings_type, statements, owners=owners, given=objects, stored=stored
        )
        return dataclasses.replace(config, is_older=self.is_older)

    def seed(self, origins_config: StrPath | None) -> int:
        """It names the default folder, which must be known before the configuration can be resolved."""
        port = self.get_port()
        names = [f"{owner}.seed" for owner in (*owners_of(port), *port.settings_type.other_owners)]
        values = [
            port.settings_type.seed,
            *(value for name, value in _values(self.statements) if name in names),
        ]
        if type(values[-1]) is int and origins_config is None:
            return values[-1]
        return self.config({}, origins_config).settings.seed

    def continuing(self, *folders: Path | None) -> "Target | None":
        """This target with the defaults that the run in the first of these folders began with, if there is one."""
        text = next(filter(None, (stored_text(folder) for folder in folders if folder)), None)
        if text is None:
            return None
        owner = owners_of(self.get_port())[0]
        origin = find_preset(f"{owner}/origin") if upgrade.is_older(text) else None
        defaults = _values(read_file(origin.path, [PRESET_FOLDER]) if origin else [])
        kept = [
            each
            for each in read_stored(text, "the run's configuration")
            if isinstance(each, Binding)
            and (each.name == f"{owner}.observation_rules" or (each.name, each.value) in defaults)
        ]
        return dataclasses.replace(self, own=[*kept, *self.own], is_older=upgrade.is_older(text))


def read_target(
    target: StrPath | type | Target, gin_files: Sequence[StrPath] = (), bindings: Sequence[str] = ()
) -> Target:
    """`target` is a preset, a gin file, a run folder, or a port: its name, its class or `module:Class`.

    Imports no TensorFlow.
    """
    if isinstance(target, Target):  # From `reproduce`, which reads the files once for all its runs.
        return target
    added = [statement for file in gin_files for statement in read_file(_gin_file(file), [PRESET_FOLDER])]
    added += read_bindings(bindings)
    name = Path(gin_files[-1]).stem if gin_files else "default"
    if isinstance(target, type):
        port = stock_name(target) or name_of(target)
        return Target(port, name, None, [], added, {} if port in PORTS else {port: target})
    if not isinstance(target, str | os.PathLike):
        raise BadInput(f"The target is a preset, a gin file, a run folder or a port's class; not {target!r}.")
    text = os.fspath(target)
    if text.lower() in PORTS and isinstance(target, str):
        return Target(text.lower(), name, None, [], added)
    if not os.path.isfile(text) and isinstance(target, str) and (preset := find_preset(text)):
        return Target(preset.port, preset.path.stem, preset, read_file(preset.path, [PRESET_FOLDER]), added)
    if holds_run(folder := Path(text).expanduser()):
        record, (statements, latest) = read_record(folder), stored_statements(folder)
        preset = find_preset(record.get("preset") or "")
        return Target(record["port"], folder.name, preset, statements, added, folder=folder, latest=latest)
    if not os.path.isfile(text) and not text.lower().endswith(".gin"):
        if is_name(text):
            return Target(text, name, None, [], added)
        if text.lower() in PORTS or find_preset(text):
            return read_target(text, gin_files, bindings)
        hint = did_you_mean(text, [*all_presets(), *PORTS])
        raise BadInput(
            f"{text!r} is no preset, port or gin file, and no run folder.{hint} `tf2rl-ports list` shows the presets."
        )
    statements = read_file(Path(text), [PRESET_FOLDER])
    return Target(_port_of(statements, text), Path(text).stem, None, statements, added)


def listed(value: Any) -> list[Any]:
    """For what may be given as one value or as a list."""
    return list(value) if isinstance(value, list | tuple) else [value]


def read_bindings(bindings: Sequence[str]) -> list[Statement]:
    return [statement for binding in bindings for statement in read_binding(binding, [PRESET_FOLDER])]


def config_from_text(
    port: str, text: str, bindings: Sequence[str] = (), objects: Mapping[str, Any] | None = None
) -> Config:
    """The inverse of `Config.text()`, for a stored run. It imports neither the agent nor the callbacks."""
    with given(objects or {}):
        found = get_port(port)
    statements = read_stored(text, "the run's configuration") + read_bindings(bindings)
    return resolve(port, found.settings_type, statements, owners=owners_of(found), given=objects, stored=True)


def _values(statements: Sequence[Statement]) -> list[tuple[str, Any]]:
    return [(each.name, each.value) for each in statements if isinstance(each, Binding)]


def _gin_file(name: StrPath) -> Path:
    """A preset will do, which gives a subclass of its port a place to start."""
    preset = None if os.path.exists(name) else find_preset(os.fspath(name))
    return preset.path if preset else Path(name)


def _port_of(statements: Sequence[Statement], source: str) -> str:
    if named := [each for each in statements if isinstance(each, Binding) and each.name == PORT_BINDING]:
        return str(named[-1].value)
    ports = sorted(
        {found.owner for found in statements if isinstance(found, Binding) and found.owner in PORTS}
    )
    if len(ports) != 1:
        binds = f"settings of {' and '.join(ports)}" if ports else "no port's settings by that port's name"
        raise BadInput(
            f"{source} binds {binds}. Name the port: tf2rl-ports train PORT --gin_file {source}\n"
            "For a file of an origin's own, name PORT/origin."
        )
    return ports[0]
