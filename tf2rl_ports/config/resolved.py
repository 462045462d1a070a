"""A complete configuration: as settings, as the text of `config.gin`, and compared with another."""

import contextlib
import dataclasses
import typing
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tf2rl_ports.compute.global_generators import generators_restored
from tf2rl_ports.config import identity, packing, upgrade
from tf2rl_ports.config.parts import Part, bindable_parameters, leaves, mapped, values_of
from tf2rl_ports.config.statements import Binding, Macro, Reference, gin_text, signed
from tf2rl_ports.config.trust import Trust
from tf2rl_ports.config.usage import Usage
from tf2rl_ports.config.users_gin import UsersGin, UsersPart
from tf2rl_ports.quantities import Fault

PORT_BINDING = "tf2rl_ports.port"
"""Names a port from outside the package."""


@dataclass(frozen=True)
class Config:
    port: str
    """A stock port's name, or `module:Class`."""
    owner: str
    """The name under which the settings bind. A subclass of a stock port keeps that port's."""
    settings: Any
    users_code: Usage
    users_gin: UsersGin = field(compare=False, repr=False)
    written: Mapping[str, Binding] = field(compare=False, repr=False)
    """The binding that gave each setting its value."""
    trust: Trust = field(compare=False, repr=False)
    is_older: bool = field(default=False, compare=False)
    """Whether it continues a run that began with the origin's defaults, in an older release."""

    @property
    def objects(self) -> Mapping[str, Any]:
        """What was given from Python, by the names that the settings hold."""
        return self.users_gin.objects

    def with_settings(self, **changes: Any) -> "Config":
        return dataclasses.replace(self, settings=dataclasses.replace(self.settings, **changes))

    def bindings(self) -> dict[str, str]:
        """Every setting, then every parameter of the chosen parts, each as gin text."""
        # Any other setting is checked when it is read, and gets its tuples back.
        exact = {*self._names(lambda each: _holds_any(each.type)), *self.users_code.bindings}
        return {name: gin_text(value, tuples=name in exact) for name, value in self._values().items()}

    def fixed_bindings(self) -> dict[str, str]:
        """Those that one run cannot change, and its imports. Two ways to write one thing give one text."""
        values = self._values()
        macros = {name: value for name, value in values.items() if "." not in name}

        def plain(item: Any) -> Any:
            if isinstance(item, Macro) and item.name in macros:
                return mapped(macros[item.name], plain)
            return Reference(item.short_name, item.called) if isinstance(item, UsersPart) else item

        may_differ = self._names(lambda each: "free" in each.metadata) | self.users_code.free | macros.keys()
        fixed = {name: gin_text(mapped(values[name], plain)) for name in values if name not in may_differ}
        if modules := {*self.users_code.imports, *self.users_code.modules} - {"__main__"}:
            fixed["import"] = ", ".join(sorted(modules))
        return fixed

    def text(self) -> str:
        lines = [f"import {module}" for module in self.users_code.imports]
        lines += [f"{name} = {value}" for name, value in self.bindings().items()]
        free = self._names(lambda each: each.metadata.get("free") and not each.metadata.get("shapes_results"))
        circumstances = sorted({*free, f"{self.owner}.seed", *self.users_code.free})
        lines += identity.comments(circumstances, self._at_default(), self.users_code.sources)
        if not self.is_older:
            lines.append(upgrade.MARK)
        text = "\n".join(lines) + "\n"
        return signed(text) if self.trust.named else text

    @contextlib.contextmanager
    def in_gin(self) -> Iterator[None]:
        """Makes this gin's only configuration, and lets `user_code.find` see what was given.

        Afterwards, the calling program has its own bindings and global random generators back.
        """
        with generators_restored(), self.users_gin.active():
            yield

    def edited_since(self, stored_text: str) -> list[str]:
        """The user's code that differs from its fingerprint in a stored run. Code that is not in use does not count."""
        then = identity.Record.parse(stored_text).sources
        edited = [name for name, now in self.users_code.sources.items() if then.get(name, now) != now]
        return [name for name in edited if upgrade.is_comparable(name, stored_text)]

    def faults(self, images: bool) -> list[str]:
        """The bindings that reproduce a fault of the origin, and have an effect."""
        unused = self.settings.unused() | self.settings.unused_for(images)
        values = self._values()
        return [
            f"{name} = {gin_text(values[name])}"
            for name, setting, _, annotation in self._declarations()
            for mark in getattr(annotation, "__metadata__", ())
            if isinstance(mark, Fault) and setting not in unused
            if mark.value == getattr(values[name], "name", values[name]) and mark.only_if(self.settings)
        ]

    def pack(self) -> str:
        """For a child process, together with the objects that it names."""
        return packing.pack(self, "An object of the configuration")

    @staticmethod
    def unpack(text: str) -> "Config":
        return packing.unpack(text)

    def parts(self) -> list[Part]:
        """Every part that is chosen, or is given to another."""
        values = [values_of(self.settings), self.users_code.bindings]
        return [item for item in leaves(values) if isinstance(item, Part)]

    def _names(self, wanted: Callable[[dataclasses.Field], object]) -> set[str]:
        return {f"{self.owner}.{each.name}" for each in dataclasses.fields(self.settings) if wanted(each)}

    def _values(self) -> dict[str, Any]:
        values = {f"{self.owner}.{name}": value for name, value in values_of(self.settings).items()}
        for part in self.parts():
            values |= {f"{part.name}.{key}": value for key, value in part.arguments.items()}
        port = {PORT_BINDING: self.port} if ":" in self.port else {}
        return {**values, **self.users_code.bindings, **port}

    def _declarations(self) -> Iterator[tuple[str, str, Any, Any]]:
        """Name, setting, default and annotation: of each setting, and of the parameters of its built-in parts."""
        hints = typing.get_type_hints(type(self.settings), include_extras=True)
        for each in dataclasses.fields(self.settings):
            yield f"{self.owner}.{each.name}", each.name, default_of(each), hints[each.name]
            for part in leaves(getattr(self.settings, each.name)):
                if isinstance(part, Part) and part.arguments:
                    for name, parameter in bindable_parameters(part.function).items():
                        yield f"{part.name}.{name}", each.name, parameter.default, parameter.annotation

    def _at_default(self) -> list[str]:
        values = {name: gin_text(value) for name, value in self._values().items()}
        same = {name for name, _, default, _ in self._declarations() if gin_text(default) == values[name]}
        return [name for name in values if name in same or name in self.users_code.defaults]


def default_of(setting: dataclasses.Field) -> Any:
    return setting.default if setting.default_factory is dataclasses.MISSING else setting.default_factory()


def differences(ours: Mapping[str, str], theirs: Mapping[str, str], where: str, there: str) -> str:
    """An indented line for each binding that differs, such as "dqn.gamma: 0.9 <where>, 0.5 <there>"."""
    return "".join(
        f"\n  {name}: {ours.get(name, '(not set)')} {where}, {theirs.get(name, '(not set)')} {there}"
        for name in {**ours, **theirs}
        if ours.get(name) != theirs.get(name)
    )


def _holds_any(annotation: Any) -> bool:
    return annotation in (Any, dict, object) or any(map(_holds_any, typing.get_args(annotation)))
