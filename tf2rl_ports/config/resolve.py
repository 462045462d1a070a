"""Checks statements against a port's settings class, and builds the settings."""

import contextlib
import dataclasses
import enum
import typing
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pydantic

from tf2rl_ports.config.parts import Options, Part, bindable_parameters, default_part, leaves
from tf2rl_ports.config.resolved import PORT_BINDING, Config
from tf2rl_ports.config.settings import CommonSettings
from tf2rl_ports.config.statements import (
    Binding,
    Import,
    Macro,
    Reference,
    Statement,
    gin_text,
    warn_of_no_effect,
)
from tf2rl_ports.config.trust import NO_TRUST, Trust
from tf2rl_ports.config.usage import Usage
from tf2rl_ports.config.users_bindings import UsersBindings
from tf2rl_ports.config.users_gin import UsersGin
from tf2rl_ports.errors import BadInput, did_you_mean
from tf2rl_ports.user_code import objects
from tf2rl_ports.user_code.modules import import_user_module

_FOR_TRAINING_ONLY = ("agent", "callbacks")
_WRITABLE = (Part, str, bytes, int, float, type(None), enum.Enum, Path)


def resolve(
    port: str,
    settings_type: type[CommonSettings],
    statements: Sequence[Statement],
    *,
    owners: Sequence[str] = (),
    given: Mapping[str, Any] | None = None,
    stored: bool = False,
    trust: Trust = NO_TRUST,
) -> Config:
    """Later bindings win. Every binding must name something, whether or not a later one replaces it.

    The settings bind under any of `owners`, or else under `port`. `given` has objects from Python, by name.
    In a `stored` run's configuration, a part that cannot be found fails only when it is used.
    """
    owners, users_gin = owners or [port], UsersGin(objects=dict(given or {}))
    options = {
        name: part
        for each in dataclasses.fields(settings_type)
        for name, part in each.metadata.get("options", {}).items()
    }
    # Only training imports and calls the callbacks.
    idle = f"{owners[0]}.callbacks" if stored else ""
    with users_gin.active():
        trust = trust.extended_to(
            [each for each in statements if getattr(each, "name", None) != idle], options.__contains__
        )
        config = _Resolver(port, owners, settings_type, options, statements, users_gin, stored).config()
    return dataclasses.replace(config, trust=trust)


class _Resolver:
    def __init__(
        self,
        port: str,
        owners: Sequence[str],
        settings_type: type[CommonSettings],
        options: Options,
        statements: Sequence[Statement],
        users_gin: UsersGin,
        stored: bool,
    ) -> None:
        self._port, self._owner, self._type, self._stored = port, owners[0], settings_type, stored
        self._owners = {*owners, *settings_type.other_owners}
        self._fields = {field.name: field for field in dataclasses.fields(settings_type)}
        self._options = options
        self._settings: dict[str, Binding] = {}
        self._arguments: dict[tuple[str, Any, str], Binding] = {}
        """By scope, built-in part and parameter. The part is its function, which may have several names."""
        self._idle: dict[Any, tuple[Binding, str]] = {}
        self._users = UsersBindings(users_gin, self._built_in, [*self._options, *self._owners], stored)
        self._users.import_modules([each for each in statements if isinstance(each, Import)])
        bindings = [each for each in statements if isinstance(each, Binding)]
        self._users_own = [binding for binding in bindings if not self._file_away(binding)]
        self._users.macros |= {binding.owner: binding for binding in self._users_own if not binding.parameter}
        if self._users_own or not stored:
            self._import_environments()
        self._users.learn_names(bindings)

    def config(self) -> Config:
        hints = typing.get_type_hints(self._type, include_extras=True)
        chosen = {
            name: self._chosen(field) for name, field in self._fields.items() if "options" in field.metadata
        }
        for binding in self._users_own:
            if binding.parameter and not self._users.accept(binding):
                raise self._no_such_setting(binding, binding.owner, binding.parameter)
        self._users.bind_all()
        # Parts are looked up first, so that their bindings are known; a called reference needs those.
        values = {name: self._with_arguments(parts) for name, parts in chosen.items()}
        for name, binding in self._settings.items():
            if name not in values:
                values[name] = _checked(self._users.evaluated(binding), hints[name], binding)
        settings = self._type(**values)
        usage = Usage(self._users, settings, self._port)
        for binding, why in [*self._unused(settings), *self._idle.values(), *usage.idle]:
            warn_of_no_effect(binding, why)
        users_gin = self._users.gin
        known = (self._owner, users_gin, usage.code, self._settings)
        return Config(self._port, settings, tuple(users_gin.imports), usage.bindings, *known)

    def _unused(self, settings: CommonSettings) -> Iterator[tuple[Binding, str]]:
        for name, why in settings.unused().items():
            if name in self._settings:
                yield self._settings[name], why
            functions = [part.function for part in leaves(getattr(settings, name)) if isinstance(part, Part)]
            for key, binding in self._arguments.items():
                if key[1] in functions and key not in self._idle:
                    yield binding, why

    def _import_environments(self) -> None:
        """Their modules may hold configurables too. Whoever makes an environment reports what is wrong with it."""
        binding = self._settings.get(self._type.flags.get("env", ""))
        for name in leaves(self._users.expanded(binding)) if binding else ():
            if isinstance(name, str) and ":" in name and not objects.is_given(name):
                with contextlib.suppress(BadInput):
                    import_user_module(name.partition(":")[0])

    def _file_away(self, binding: Binding) -> bool:
        """False for what is gin's to bind: a macro, or a parameter of a user's configurable."""
        owner, name = binding.owner, binding.parameter
        scope, _, selector = owner.rpartition("/")
        if binding.name == PORT_BINDING:
            return True
        if not name:
            if owner in self._fields:
                raise BadInput(f"{binding.place}: write {self._owner}.{owner}, with the port's name first.")
            return False
        if owner in self._owners:
            target = self._type.aliases.get(binding.name, self._type.aliases.get(name, name))
            if target is None:
                self._idle[binding.name] = binding, "the origin accepted it and never used it"
            elif target in self._fields:
                self._settings[target] = binding
            else:
                raise self._no_such_setting(binding, self._owner, target)
        elif option := self._option_named(selector, self._options):
            if name not in bindable_parameters(self._options[option]):
                raise self._no_such_setting(binding, option, name)
            key = scope, self._options[option], name
            self._arguments[key] = binding
            self._idle[key] = binding, f"@{owner} is not chosen"
        else:
            return False
        return True

    def _option_named(self, selector: str, options: Options) -> str | None:
        """In any letter case. As in gin, a dotted name may lose its first words, unless it is a user's too."""
        whole = [option for option in options if option.lower() == selector.lower()]
        if whole or self._users.registered(selector):
            return next(iter(whole), None)
        return next((option for option in options if option.endswith(f".{selector}")), None)

    def _no_such_setting(self, binding: Binding, owner: str, name: str) -> BadInput:
        known = [f"{self._owner}.{field}" for field in self._fields]
        known += [
            f"{part}.{key}" for part, each in self._options.items() for key in bindable_parameters(each)
        ]
        known += [f"{owner}.{key}" for key in self._users.parameters_of(owner)]
        hint = (
            did_you_mean(f"{owner}.{name}", known) or f" `tf2rl-ports show {self._port}` lists the settings."
        )
        return BadInput(f"{binding.place}: there is no setting {binding.name}.{hint}")

    def _chosen(self, field: dataclasses.Field) -> Any:
        binding = self._settings.get(field.name)
        if binding is None:
            return field.default
        value = self._users.expanded(binding)
        if isinstance(field.default, tuple):
            items = value if isinstance(value, list | tuple) else [value]
            return tuple(self._part_for(item, field, binding) for item in items)
        return None if value is None and field.default is None else self._part_for(value, field, binding)

    def _part_for(self, value: Any, field: dataclasses.Field, binding: Binding) -> Part:
        options = field.metadata["options"]
        name = value.name if isinstance(value, Reference) else str(value)
        if part := self._built_in(name, options):
            self._users.warn_of_hidden(name, binding)
            return part
        if objects.is_name(value):
            importing = not (self._stored and field.name in _FOR_TRAINING_ONLY)
            return self._users.named_part(name, binding, importing)
        if isinstance(value, Reference) and (part := self._users.part(value, binding)):
            return part
        built_in = (
            f"Choose from {', '.join('@' + option for option in options)}, or import" if options else "Import"
        )
        raise BadInput(
            f"{binding.place}: {binding.name} cannot be {name}.{did_you_mean(name, options)} "
            f"{built_in} the module that defines your own, and write @ before its name."
        )

    def _built_in(self, name: str, options: Options | None = None) -> Part | None:
        """Given no `options`, it is another part's argument, and comes with its own."""
        scope, _, selector = name.rpartition("/")
        option = self._option_named(selector, self._options if options is None else options)
        if option is None:
            return None
        part = dataclasses.replace(
            default_part(options or self._options, option), name=f"{scope}/{option}".lstrip("/")
        )
        return self._with_arguments(part) if options is None else part

    def _with_arguments(self, part: Any) -> Any:
        if isinstance(part, tuple):
            return tuple(map(self._with_arguments, part))
        if part is None or not part.arguments:
            return part
        scopes, checked = part.name.split("/")[:-1], {}
        for name, parameter in bindable_parameters(part.function).items():
            # As in gin, `a/b/adam` takes what is bound to `adam`, then to `a/adam`, then to itself.
            for depth in range(len(scopes) + 1):
                key = "/".join(scopes[:depth]), part.function, name
                if binding := self._arguments.get(key):
                    annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
                    checked[name] = _checked(self._users.evaluated(binding), annotation, binding)
                    self._idle.pop(key, None)
        return part.with_arguments(**checked)


def _checked(value: Any, annotation: Any, binding: Binding) -> Any:
    """The value as its annotation wants it, so that `1e6` is a count and `1` a rate."""
    rules = pydantic.ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True)
    try:
        checked = pydantic.TypeAdapter(annotation, config=rules).validate_python(value)
    except pydantic.ValidationError as error:
        cause = error.errors()[0]["msg"].replace("Input", "it").replace("Value error, ", "")
    else:
        made_by_gin = any(isinstance(item, Reference | Macro) for item in leaves(binding.value))
        if isinstance(value, bool) and not isinstance(checked, bool):
            cause = "it should be a number"
        elif made_by_gin and not all(isinstance(item, _WRITABLE) for item in leaves(checked)):
            cause = "config.gin could not record it"
        else:
            return checked
    raise BadInput(f"{binding.place}: {binding.name} cannot be {gin_text(value)[:200]}: {cause}.")
