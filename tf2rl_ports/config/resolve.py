"""Checks statements against a port's settings class, and builds the settings."""

import contextlib
import dataclasses
import enum
import typing
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pydantic

from tf2rl_ports import user_code
from tf2rl_ports.config import users_gin
from tf2rl_ports.config.parts import Options, Part, bindable_parameters, default_part, leaves, mapped
from tf2rl_ports.config.resolved import PORT_BINDING, Config
from tf2rl_ports.config.settings import CommonSettings
from tf2rl_ports.config.statements import Binding, Import, Macro, Reference, Statement, gin_text
from tf2rl_ports.config.trust import NO_TRUST, Trust
from tf2rl_ports.config.usage import usage_of
from tf2rl_ports.config.users_bindings import UsersBindings
from tf2rl_ports.errors import BadInput, did_you_mean, logger

_FOR_TRAINING_ONLY = ("agent", "callbacks")
_WRITABLE = (Part, str, bytes, int, float, type(None), enum.Enum, Path)


def resolve(
    port: str,
    settings_type: type[CommonSettings],
    statements: Sequence[Statement],
    owners: Sequence[str] = (),
    given: Mapping[str, Any] | None = None,
    *,
    stored: bool = False,
    trust: Trust = NO_TRUST,
) -> Config:
    """Later bindings win. Every binding must name something, whether or not a later one replaces it.

    The settings bind under any of `owners`, or else under `port`. `given` has objects from Python, by name.
    In a `stored` run's configuration, a part that cannot be found fails only when it is used.
    """
    resolver = _Resolver(port, owners or [port], settings_type, stored)
    resolver.users.gin.objects.update(given or {})
    with resolver.users.gin.active():
        return resolver.config(statements, trust)


class _Resolver:
    def __init__(self, port: str, owners: Sequence[str], settings_type: Any, stored: bool) -> None:
        self._port, self._owner, self._type, self._stored = port, owners[0], settings_type, stored
        self._owners = {*owners, *settings_type.other_owners}
        self._fields = {field.name: field for field in dataclasses.fields(settings_type)}
        self._choices = {name: each for name, each in self._fields.items() if "options" in each.metadata}
        tables = [each.metadata["options"] for each in self._choices.values()]
        self._options = {name: part for table in tables for name, part in table.items()}
        self._settings: dict[str, Binding] = {}
        self._arguments: dict[tuple[str, Any, str], Binding] = {}
        """By scope, built-in part and parameter. The part is its function, which may have several names."""
        self._idle: dict[Any, tuple[Binding, str]] = {}
        self.users = UsersBindings(self._built_in, [*self._options, *self._owners], stored)

    def config(self, statements: Sequence[Statement], trust: Trust) -> Config:
        users, hints = self.users, typing.get_type_hints(self._type, include_extras=True)
        imports = [each for each in statements if isinstance(each, Import)]
        bindings = [each for each in statements if isinstance(each, Binding)]
        # Only training imports and calls the callbacks.
        in_use = [each for each in bindings if not (self._stored and each.name == f"{self._owner}.callbacks")]
        trust = trust.extended_to([*imports, *in_use], self._options)
        users.import_modules(imports)
        for_gin = [binding for binding in bindings if not self._file_away(binding)]
        users.macros |= {binding.owner: binding for binding in for_gin if not binding.parameter}
        if for_gin or not self._stored:
            self._import_environments()
        users.adopt_referenced(bindings)
        # Parts are looked up first, so that their bindings are known; a called reference needs those.
        chosen = {name: self._chosen(field) for name, field in self._choices.items()}
        for binding in for_gin:
            if binding.parameter and not users.accept(binding):
                raise self._no_such_setting(binding, binding.owner, binding.parameter)
        users.bind_all()
        values = mapped(chosen, self._with_arguments)
        for name, binding in self._settings.items():
            if name not in values:
                values[name] = _checked(users.evaluated(binding), hints[name], binding)
        settings = self._type(**values)
        usage = usage_of(users, settings, self._port)
        for binding, why in [*self._unused(settings), *self._idle.values()]:
            binding.warn_of_no_effect(why)
        return Config(self._port, self._owner, settings, usage, users.gin, self._settings, trust)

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
        for name in leaves(self.users.expanded(binding.value, binding)) if binding else ():
            if isinstance(name, str) and ":" in name and not user_code.is_given(name):
                with contextlib.suppress(BadInput):
                    user_code.import_module(name.partition(":")[0])

    def _file_away(self, binding: Binding) -> bool:
        """False for what is gin's to bind: a macro, or a parameter of a user's configurable."""
        owner, name = binding.owner, binding.parameter
        scope, _, selector = owner.rpartition("/")
        if binding.name == PORT_BINDING:
            return True
        if not name:
            if owner in self._fields:
                raise binding.refusal(f"write {self._owner}.{owner}, with the port's name first.")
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
        if whole or users_gin.matching_selectors(selector):
            return next(iter(whole), None)
        return next((option for option in options if option.endswith(f".{selector}")), None)

    def _no_such_setting(self, binding: Binding, owner: str, name: str) -> BadInput:
        known = [f"{self._owner}.{field}" for field in self._fields]
        for part, function in self._options.items():
            known += [f"{part}.{key}" for key in bindable_parameters(function)]
        for selector in users_gin.matching_selectors(owner.rpartition("/")[2]):
            known += [f"{owner}.{key}" for key in users_gin.parameters(selector)]
        hint = did_you_mean(f"{owner}.{name}", known) or f" `tf2rl-ports show {self._port}` lists them."
        return binding.refusal(f"there is no setting {binding.name}.{hint}")

    def _chosen(self, field: dataclasses.Field) -> Any:
        binding = self._settings.get(field.name)
        if binding is None:
            return field.default
        value = self.users.expanded(binding.value, binding)
        if isinstance(field.default, tuple):
            items = value if isinstance(value, list | tuple) else [value]
            return tuple(self._part_for(item, field, binding) for item in items)
        return None if value is None and field.default is None else self._part_for(value, field, binding)

    def _part_for(self, value: Any, field: dataclasses.Field, binding: Binding) -> Part:
        options = field.metadata["options"]
        name = value.name if isinstance(value, Reference) else str(value)
        if part := self._built_in(name, options):
            for own in users_gin.matching_selectors(name.rpartition("/")[2]) if binding.by_user else ():
                logger.warning(
                    "%s: @%s is the built-in part. For your own, write @%s.", binding.place, name, own
                )
            return part
        if user_code.is_name(value):
            importing = not (self._stored and field.name in _FOR_TRAINING_ONLY)
            return self.users.named_part(name, binding, importing)
        if isinstance(value, Reference) and (part := self.users.part(value, binding)):
            return part
        advice = f"Choose from @{', @'.join(options)}, or import" if options else "Import"
        raise binding.refusal(
            f"{binding.name} cannot be {name}.{did_you_mean(name, options)} {advice} the module that defines "
            "your own, and write @ before its name."
        )

    def _built_in(self, name: str, options: Options | None = None) -> Part | None:
        """Given no `options`, it is another part's argument, and comes with its own."""
        scope, _, selector = name.rpartition("/")
        option = self._option_named(selector, self._options if options is None else options)
        if option is None:
            return None
        part = default_part(options or self._options, option, scope)
        return self._with_arguments(part) if options is None else part

    def _with_arguments(self, part: Any) -> Any:
        if not (isinstance(part, Part) and part.arguments):
            return part
        scopes, checked = part.name.split("/")[:-1], {}
        for name, parameter in bindable_parameters(part.function).items():
            # As in gin, `a/b/adam` takes what is bound to `adam`, then to `a/adam`, then to itself.
            for depth in range(len(scopes) + 1):
                key = "/".join(scopes[:depth]), part.function, name
                if binding := self._arguments.get(key):
                    annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
                    checked[name] = _checked(self.users.evaluated(binding), annotation, binding)
                    self._idle.pop(key, None)
        return dataclasses.replace(part, arguments={**part.arguments, **checked})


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
    raise binding.refusal(f"{binding.name} cannot be {gin_text(value)[:200]}: {cause}.")
