"""A complete configuration: as settings, as the text of `config.gin`, and compared with another."""

import contextlib
import dataclasses
import typing
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tf2rl_ports.compute.global_generators import generators_restored
from tf2rl_ports.config import identity, packing, upgrade
from tf2rl_ports.config.parts import Part, bindable_parameters, leaves, mapped
from tf2rl_ports.config.statements import Binding, Macro, Reference, gin_text, signed, warn_of_no_effect
from tf2rl_ports.config.trust import NO_TRUST, Trust
from tf2rl_ports.config.users_gin import UsersGin, UsersPart
from tf2rl_ports.quantities import Fault

PORT_BINDING = "tf2rl_ports.port"
"""Names a port from outside the package."""


@dataclass(frozen=True)
class UsersCode:
    """What a run's identity needs to know of the user's own code."""

    sources: Mapping[str, str] = field(default_factory=dict)
    """A fingerprint for each module."""
    modules: frozenset[str] = frozenset()
    """Those that define the chosen parts, which need no `import` if the parts are given from Python."""
    defaults: frozenset[str] = frozenset()
    """The bindings that have their parameter's default value."""
    free: frozenset[str] = frozenset()
    """The bindings that serve only a free setting, such as a callback's."""


@dataclass(frozen=True)
class Config:
    port: str
    """A stock port's name, or `module:Class`."""
    settings: Any
    imports: tuple[str, ...]
    users_bindings: Mapping[str, Any]
    """Bindings of the user's own configurables."""
    owner: str = ""
    """The name under which the settings bind. A subclass of a stock port keeps that port's."""
    users_gin: UsersGin = field(default_factory=UsersGin, compare=False, repr=False)
    users_code: UsersCode = field(default_factory=UsersCode, compare=False, repr=False)
    written: Mapping[str, Binding] = field(default_factory=dict, compare=False, repr=False)
    """The binding that gave each setting its value."""
    trust: Trust = field(default=NO_TRUST, compare=False, repr=False)
    is_older: bool = field(default=False, compare=False)
    """Whether it continues a run that began with the origin's defaults, in an older release."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "owner", self.owner or self.port)

    @property
    def objects(self) -> Mapping[str, Any]:
        """What was given from Python, by the names that the settings hold."""
        return self.users_gin.objects

    def with_settings(self, **changes: Any) -> "Config":
        return dataclasses.replace(self, settings=dataclasses.replace(self.settings, **changes))

    def bindings(self) -> dict[str, str]:
        """Every setting, then every parameter of the chosen parts, each as gin text."""
        # Any other setting is checked when it is read, and gets its tuples back.
        exact = {self._name(each) for each in dataclasses.fields(self.settings) if _holds_any(each.type)}
        exact |= self.users_bindings.keys()
        return {name: gin_text(value, tuples=name in exact) for name, value in self._values().items()}

    def fixed_bindings(self) -> dict[str, str]:
        """Those that one run cannot change, and its imports. Two ways to write one thing give one text."""
        values = self._values()
        macros = {name: value for name, value in values.items() if "." not in name}

        def plain(item: Any) -> Any:
            if isinstance(item, Macro) and item.name in macros:
                return mapped(macros[item.name], plain)
            return Reference(item.short_name, item.called) if isinstance(item, UsersPart) else item

        may_differ = self._marked("free") | self.users_code.free | macros.keys()
        fixed = {
            name: gin_text(mapped(value, plain)) for name, value in values.items() if name not in may_differ
        }
        if modules := {*self.imports, *self.users_code.modules} - {"__main__"}:
            fixed["import"] = ", ".join(sorted(modules))
        return fixed

    def text(self) -> str:
        lines = [f"import {module}" for module in self.imports]
        lines += [f"{name} = {value}" for name, value in self.bindings().items()]
        circumstances = self._marked("free") - self._marked("shapes_results")
        circumstances |= {f"{self.owner}.seed", *self.users_code.free}
        lines += identity.comments(sorted(circumstances), self._at_default(), self.users_code.sources)
        if not self.is_older:
            lines.append(upgrade.MARK)
        text = "\n".join(lines) + "\n"
        return signed(text) if self.trust.named else text

    @contextlib.contextmanager
    def in_gin(self) -> Iterator[None]:
        """Makes this gin's only configuration, and lets `objects.find` see what was given.

        Afterwards, the calling program has its own bindings and global random generators back.
        """
        with generators_restored(), self.users_gin.active():
            yield

    def edited_since(self, stored_text: str) -> list[str]:
        """The user's code that differs from its fingerprint in a stored run. Code that is not in use does not count."""
        then = identity.Record.parse(stored_text).sources
        edited = [name for name, now in self.users_code.sources.items() if then.get(name, now) != now]
        return [name for name in edited if upgrade.is_comparable(name, stored_text)]

    def warn_of_unused(self, images: bool) -> None:
        """For the bindings whose effect depends on the environment."""
        for name, why in self.settings.unused_for(images).items():
            if name in self.written and name not in self.settings.unused():
                warn_of_no_effect(self.written[name], why)

    def faults(self, images: bool) -> list[str]:
        """The bindings that reproduce a fault of the origin, and have an effect."""
        unused = self.settings.unused() | self.settings.unused_for(images)
        values, found = self._values(), []
        for setting, hint in typing.get_type_hints(type(self.settings), include_extras=True).items():
            if setting in unused:
                continue
            hints = {f"{self.owner}.{setting}": hint}
            for part in leaves(getattr(self.settings, setting)):
                if isinstance(part, Part) and part.arguments:
                    parameters = bindable_parameters(part.function).items()
                    hints |= {f"{part.name}.{name}": each.annotation for name, each in parameters}
            found += [
                f"{name} = {gin_text(values[name])}"
                for name, annotation in hints.items()
                for mark in getattr(annotation, "__metadata__", ())
                if isinstance(mark, Fault)
                and mark.value == getattr(values[name], "name", values[name])
                and mark.only_if(self.settings)
            ]
        return found

    def pack(self) -> str:
        """For a child process, together with the objects that it names."""
        return packing.pack(self, "An object of the configuration")

    @staticmethod
    def unpack(text: str) -> "Config":
        return packing.unpack(text)

    def _name(self, setting: dataclasses.Field) -> str:
        return f"{self.owner}.{setting.name}"

    def _marked(self, mark: str) -> set[str]:
        return {self._name(each) for each in dataclasses.fields(self.settings) if each.metadata.get(mark)}

    def _values(self) -> dict[str, Any]:
        values = {
            self._name(each): getattr(self.settings, each.name) for each in dataclasses.fields(self.settings)
        }
        for part in self.parts():
            values |= {f"{part.name}.{key}": value for key, value in part.arguments.items()}
        return {**values, **self.users_bindings, **({PORT_BINDING: self.port} if ":" in self.port else {})}

    def parts(self) -> list[Part]:
        """Every part that is chosen, or is given to another."""
        values = [getattr(self.settings, each.name) for each in dataclasses.fields(self.settings)]
        return [
            item for item in leaves([values, list(self.users_bindings.values())]) if isinstance(item, Part)
        ]

    def _at_default(self) -> list[str]:
        defaults = {self._name(each): each.default for each in dataclasses.fields(self.settings)}
        for each in dataclasses.fields(self.settings):
            if each.default_factory is not dataclasses.MISSING:
                defaults[self._name(each)] = each.default_factory()
        for part in self.parts():
            if part.arguments:
                parameters = bindable_parameters(part.function)
                defaults |= {f"{part.name}.{name}": each.default for name, each in parameters.items()}
        return [
            name
            for name, value in self._values().items()
            if name in self.users_code.defaults
            or (name in defaults and gin_text(defaults[name]) == gin_text(value))
        ]


def differences(ours: Mapping[str, str], theirs: Mapping[str, str], where: str, there: str) -> str:
    """An indented line for each binding that differs, such as "dqn.gamma: 0.9 <where>, 0.5 <there>"."""
    return "".join(
        f"\n  {name}: {ours.get(name, '(not set)')} {where}, {theirs.get(name, '(not set)')} {there}"
        for name in {**ours, **theirs}
        if ours.get(name) != theirs.get(name)
    )


def _holds_any(annotation: Any) -> bool:
    return annotation in (Any, dict, object) or any(map(_holds_any, typing.get_args(annotation)))
