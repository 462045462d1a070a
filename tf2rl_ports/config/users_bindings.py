"""Hands gin the statements that are its to bind: macros, and the parameters of a user's configurables."""

import contextlib
import copy
import dataclasses
import functools
import inspect
import math
import operator
import re
import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn

import gin

from tf2rl_ports import user_code
from tf2rl_ports.config import users_gin
from tf2rl_ports.config.parts import Part, leaves, mapped
from tf2rl_ports.config.statements import Binding, Import, Macro, Reference, is_literal
from tf2rl_ports.config.users_gin import MACRO, Key, UsersGin, UsersPart
from tf2rl_ports.errors import BadInput, did_you_mean, logger

_MAX_VALUES = 200_000
_MAX_NESTING = 50


class UsersBindings:
    """Works while its `UsersGin` is active, and fills that in."""

    def __init__(self, built_in: Callable[[str], Part | None], taken: Sequence[str], stored: bool) -> None:
        """`taken` are the names of the port and of its built-in parts."""
        self.gin, self._built_in, self._stored = UsersGin(), built_in, stored
        self._taken = {name.lower() for name in taken}
        self.unknown: dict[str, Binding] = {}
        """A stored run's bindings for code that is not here, such as a notebook's agent."""
        self.macros: dict[str, Binding] = {}
        self.macros_used: set[str] = set()
        self.evaluated_values: list[Any] = []
        self._named: set[str] = set()
        """The selectors of the parts that were given as `module:Qualname`."""
        self._values_seen = 0

    def import_modules(self, imports: Sequence[Import]) -> None:
        for statement in {each.module: each for each in imports}.values():
            try:
                user_code.import_module(statement.module)
                self.gin.imports.append(statement.module)
            except BadInput as error:
                if not self._stored:
                    raise BadInput(f"{statement.place}: {error}") from error
                logger.warning("%s Going on without it, since the policy may not need it.", error)

    def adopt_referenced(self, bindings: Sequence[Binding]) -> None:
        """A function or class that some binding refers to needs no `@gin.configurable`."""
        values = leaves([each.value for each in bindings])
        for name in dict.fromkeys(each.name.rpartition("/")[2] for each in values if type(each) is Reference):
            matches = self._matches(name)
            if name.lower() in self._taken or any(map(self._is_own, matches)):
                continue
            # What an earlier call imported must not hide what this configuration does.
            found = self._attribute(name, in_main=not matches)
            is_new = callable(found) and users_gin.selector_of(found) not in matches
            if is_new and getattr(found, "__name__", "").isidentifier():
                self.gin.adopt(found, name)

    def name_of(self, selector: str) -> str:
        """The shortest that will mean the same when the configuration is read again."""
        by_attribute = users_gin.is_adopted(selector) and selector not in self._named
        for name in users_gin.names_for(selector):
            is_found = not by_attribute or self._attribute(name) is self.gin.configurables.get(selector)
            if is_found and name.lower() not in self._taken and self._matches(name) == [selector]:
                return name
        return selector

    def accept(self, binding: Binding) -> bool:
        """False if nothing takes it."""
        scope, _, name = binding.owner.rpartition("/")
        selector = _only_match(name, self._matches(name), binding)
        if selector == MACRO and binding.parameter == "value":
            self.macros[scope] = binding
        elif selector and users_gin.takes(selector, binding.parameter):
            self.gin.written[Key(scope, self.gin.keep(selector), binding.parameter)] = binding
        elif binding.by_user or (selector and not self._stored):
            return False
        elif self._stored:
            self.unknown[binding.name] = binding
        else:
            dataclasses.replace(binding, by_user=True).warn_of_no_effect(f"nothing here defines {name}")
        return True

    def bind_all(self) -> None:
        for key, binding in self.gin.written.items():
            self.gin.bind(key, self._resolve_references(binding.value, binding))
        for key, binding in self.gin.written.items():
            self._check_no_cycles(self.gin.bindings[key], key.scope, binding)

    def part(self, reference: Reference, binding: Binding) -> Part | None:
        scope, _, name = reference.name.rpartition("/")
        if selector := _only_match(name, self._matches(name), binding):
            return self._part(scope, self.gin.keep(selector), reference.called)
        if binding.by_user:
            return None
        cause = "which is not defined here. Import its module, or continue from its notebook or script."
        return self._missing(reference, f"{binding.name} needs @{name}, {cause}", binding)

    def named_part(self, name: str, binding: Binding, importing: bool) -> Part:
        """For `module:Qualname`."""
        try:
            found = user_code.find(name, importing=importing)
        except user_code.Missing as error:
            return self._missing(Reference(name), f"{binding.name}: {error}", binding)
        is_object = name.endswith(")")
        is_partial = isinstance(found, functools.partial) or inspect.ismethod(found)
        if not callable(found) or (binding.parameter == "agent" and is_object and not is_partial):
            raise binding.refusal(f"{binding.name} takes a class or a function, and {name} is neither.")
        if is_object or not getattr(found, "__name__", "").isidentifier():
            return Part(name, found)
        self._named.add(selector := self.gin.adopt(found))
        return dataclasses.replace(self._part("", selector, False), name=name)

    def evaluated(self, binding: Binding) -> Any:
        """The value of a setting, for which gin calls each `@name()` now."""
        value = self._resolve_references(binding.value, binding)
        self.evaluated_values.append(value)

        def result(item: Any) -> Any:
            if isinstance(item, Macro) or (isinstance(item, Part) and item.called):
                self._check_no_cycles(item, "", binding)
                return copy.deepcopy(users_gin.as_gin_value(item))
            return item

        return mapped(value, result)

    def expanded(self, value: Any, binding: Binding, depth: int = 0, for_gin: bool = False) -> Any:
        """With macros and constants filled in, and references as they are written.

        `for_gin` leaves those that only gin can fill in.
        """
        self._count(binding, depth)
        inner = functools.partial(self.expanded, binding=binding, depth=depth + 1, for_gin=for_gin)
        if isinstance(value, dict):
            return dict(map(inner, value.items()))
        if isinstance(value, list | tuple):
            return type(value)(map(inner, value))
        if isinstance(value, float) and not math.isfinite(value):
            raise binding.refusal(f"{binding.name} must be finite.")
        if isinstance(value, Reference) and value.called and value.name.endswith(("/macro", f"/{MACRO}")):
            value = Macro(value.name.rpartition("/")[0])
        if not isinstance(value, Macro):
            return value
        constants = users_gin.matching_constants(value.name)
        looks_in_tensorflow = not constants and value.name.startswith("tf.")
        if looks_in_tensorflow and (found := self._attribute(value.name)) is not None:
            gin.constant(value.name, found)
            constants = {value.name: found}
        if name := _only_match(f"%{value.name}", constants, binding):
            if constants[name] is gin.REQUIRED:
                raise binding.refusal(f"{binding.name} is %gin.REQUIRED, and no later binding gives it.")
            if is_literal(constants[name]) or not for_gin:
                return constants[name]
            self.gin.constants[name] = constants[name]
            return Macro(name)
        if value.name not in self.macros:
            raise binding.refusal(f"%{value.name} is never defined.{did_you_mean(value.name, self.macros)}")
        self.macros_used.add(value.name)
        content = inner(self.macros[value.name].value)
        # Gin makes the calls in a macro within a scope of the macro's name, so such a macro must stay one.
        if for_gin and any(isinstance(item, Reference) and item.called for item in leaves(content)):
            self.gin.bind(Key.of_macro(value), self._resolve_references(content, binding, depth + 1))
            return value
        return content

    def _part(self, scope: str, selector: str, called: bool) -> UsersPart:
        name = f"{scope}/{self.name_of(selector)}".lstrip("/")
        return UsersPart(name, self.gin.configurables[selector], {}, called, scope, selector, name, self.gin)

    def _missing(self, reference: Reference, cause: str, binding: Binding) -> Part:
        """A stored run's part fails only when it is used."""
        if binding.by_user or not self._stored:
            raise user_code.Missing(f"{binding.place}: {cause}")
        return Part(reference.name, functools.partial(_refuse, cause), called=reference.called)

    def _matches(self, name: str) -> list[str]:
        """Gin's registry outlives a call, so this configuration's own modules come before the others."""
        matches = users_gin.matching_selectors(name)
        return list(filter(self._is_own, matches)) or matches

    def _is_own(self, selector: str) -> bool:
        is_imported = any(selector.startswith(f"{module}.") for module in self.gin.imports)
        return is_imported or selector in self._named or users_gin.is_adopted(selector)

    def _attribute(self, path: str, in_main: bool = True) -> Any:
        """What a name stands for in the imported modules, the last first, or in the notebook or script."""
        if path.startswith("tf.") and "tensorflow" in sys.modules:
            starts = [("tensorflow", path[3:]), ("tensorflow", f"compat.v1.{path[3:]}")]
        else:
            starts = []
            for module in [*reversed(self.gin.imports), *(["__main__"] if in_main else [])]:
                words = module.split(".")
                ends = "|".join(r"\.".join(words[index:]) for index in range(len(words)))
                starts.append((module, re.sub(rf"^({ends})\.", "", path)))
        for module, inside in starts:
            with contextlib.suppress(AttributeError):
                return operator.attrgetter(inside)(sys.modules[module])
        return None

    def _count(self, binding: Binding, depth: int) -> None:
        self._values_seen += 1
        if depth > _MAX_NESTING or self._values_seen > _MAX_VALUES:
            raise binding.refusal("this value refers to itself, or grows beyond the limits.")

    def _resolve_references(self, value: Any, binding: Binding, depth: int = 0) -> Any:
        def convert(item: Any) -> Any:
            if not isinstance(item, Reference):
                return item
            if part := self._built_in(item.name) or self.part(item, binding):
                return dataclasses.replace(part, called=item.called)
            raise binding.refusal(f"{binding.name} cannot be @{item.name}: no imported module defines that.")

        return mapped(self.expanded(value, binding, depth, for_gin=True), convert)

    def _check_no_cycles(self, value: Any, scope: str, binding: Binding, depth: int = 0) -> None:
        """Follows the calls that gin would make for this value."""
        bindings = self.gin.bindings
        for item in leaves(value):
            self._count(binding, depth)
            if isinstance(item, Macro):
                self._check_no_cycles(bindings.get(Key.of_macro(item)), item.name, binding, depth + 1)
            elif isinstance(item, UsersPart) and item.called:
                inner = item.scope or scope
                keys = [key for key in bindings if key.selector == item.selector and key.applies_in(inner)]
                # Each scope begins with the one before, so the narrowest is sorted last, and wins.
                arguments = {key.parameter: bindings[key] for key in sorted(keys)}
                self._check_no_cycles(list(arguments.values()), inner, binding, depth + 1)


def _only_match(name: str, matches: Collection[str], binding: Binding) -> str | None:
    if len(matches) > 1:
        raise binding.refusal(f"{name} could be {' or '.join(sorted(matches))}. Write it in full.")
    return next(iter(matches), None)


def _refuse(cause: str, *args: Any, **kwargs: Any) -> NoReturn:
    raise user_code.Missing(cause)
