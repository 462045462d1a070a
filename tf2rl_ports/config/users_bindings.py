"""Hands gin the statements that are its to bind: macros, and the parameters of a user's configurables."""

import copy
import dataclasses
import functools
import inspect
import logging
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import gin

from tf2rl_ports.config import users_gin
from tf2rl_ports.config.parts import Part, leaves, mapped
from tf2rl_ports.config.statements import Binding, Import, Macro, Reference, is_literal
from tf2rl_ports.config.users_gin import MACRO, Key, UsersGin, UsersPart
from tf2rl_ports.errors import BadInput, did_you_mean
from tf2rl_ports.user_code import objects
from tf2rl_ports.user_code.modules import import_user_module

logger = logging.getLogger(__name__)

_MAX_VALUES = 200_000
_MAX_NESTING = 50


class UsersBindings:
    """Works while its `UsersGin` is active, and fills that in."""

    def __init__(
        self, users: UsersGin, built_in: Callable[[str], Part | None], ours: Sequence[str], stored: bool
    ) -> None:
        """`ours` are the names that the port has taken."""
        self._ours = {name.lower() for name in ours}
        self.gin, self._built_in, self._stored = users, built_in, stored
        self.accepted: dict[Key, Binding] = {}
        self.unknown: dict[str, Binding] = {}
        """A stored run's bindings for code that is not here, such as a notebook's agent."""
        self.macros: dict[str, Binding] = {}
        self.macros_used: set[str] = set()
        self.evaluated_values: list[Any] = []
        self._named: list[Any] = []
        self._values_seen = 0

    def import_modules(self, imports: Sequence[Import]) -> None:
        for statement in {each.module: each for each in imports}.values():
            try:
                import_user_module(statement.module)
            except BadInput as error:
                if not self._stored:
                    raise BadInput(f"{statement.place}: {error}") from error
                logger.warning("%s Going on without it, since the policy may not need it.", error)
            else:
                self.gin.imports.append(statement.module)

    def learn_names(self, bindings: Sequence[Binding]) -> None:
        """A function or class that some binding refers to needs no `@gin.configurable`."""
        references = [
            item for item in leaves([each.value for each in bindings]) if isinstance(item, Reference)
        ]
        for name in dict.fromkeys(reference.name.rpartition("/")[2] for reference in references):
            matches = self._matches(name)
            if name.lower() in self._ours or any(map(self._is_own, matches)):
                continue
            # What an earlier call imported must not hide what this configuration does.
            found = self._attribute(name, in_main=not matches)
            is_new = callable(found) and users_gin.selector_of(found) not in matches
            if is_new and getattr(found, "__name__", "").isidentifier():
                self.gin.adopt(found, name)

    def registered(self, selector: str) -> bool:
        return bool(users_gin.matching_selectors(selector))

    def name_of(self, selector: str) -> str:
        """The shortest that will mean the same when the configuration is read again."""
        function = self.gin.configurables.get(selector)
        for name in users_gin.names_for(selector):
            found = self._attribute(name) if users_gin.is_adopted(selector) else function
            is_given = any(function is each for each in self._named)
            if (
                name.lower() not in self._ours
                and (found is function or is_given)
                and self._matches(name) == [selector]
            ):
                return name
        return selector

    def warn_of_hidden(self, name: str, binding: Binding) -> None:
        for selector in users_gin.matching_selectors(name.rpartition("/")[2]) if binding.by_user else ():
            logger.warning(
                "%s: @%s is the built-in part. For your own, write @%s.", binding.place, name, selector
            )

    def parameters_of(self, owner: str) -> list[str]:
        matches = users_gin.matching_selectors(owner.rpartition("/")[2])
        names = [name for each in matches for name in users_gin.parameters(each)]
        return [name for name in names if name != "self"]

    def accept(self, binding: Binding) -> bool:
        """False if nothing takes it."""
        scope, _, name = binding.owner.rpartition("/")
        selector = self._selector(name, binding)
        if selector == MACRO and binding.parameter == "value":
            self.macros[scope] = binding
        elif selector and users_gin.takes(selector, binding.parameter):
            self.accepted[Key(scope, self.gin.keep(selector), binding.parameter)] = binding
        elif binding.by_user or (selector and not self._stored):
            return False
        elif self._stored:
            self.unknown[binding.name] = binding
        else:
            logger.warning(
                "%s: %s has no effect: nothing here defines %s.", binding.place, binding.name, name
            )
        return True

    def bind_all(self) -> None:
        self.gin.written = dict(self.accepted)
        for key, binding in self.accepted.items():
            self.gin.bind(key, self._resolve_references(binding.value, binding, 0))
        for key, binding in self.accepted.items():
            self._check_no_cycles(self.gin.bindings[key], key.scope, binding, 0)

    def part(self, reference: Reference, binding: Binding) -> Part | None:
        scope, _, name = reference.name.rpartition("/")
        if selector := self._selector(name, binding):
            return self._part(scope, self.gin.keep(selector), reference.called)
        if binding.by_user:
            return None
        cause = (
            f"{binding.name} needs @{name}, which is not defined here. Import its module, or continue from the "
            "notebook or script that defines it."
        )
        if not self._stored:
            raise objects.Missing(f"{binding.place}: {cause}")
        return Part(reference.name, functools.partial(_refuse, cause), called=reference.called)

    def named_part(self, name: str, binding: Binding, importing: bool) -> Part:
        """For `module:Qualname`."""
        try:
            found = objects.find(name, importing=importing)
        except objects.Missing as error:
            if self._stored and not binding.by_user:
                return Part(name, functools.partial(_refuse, str(error)))
            raise objects.Missing(f"{binding.place}: {binding.name}: {error}") from error
        if not callable(found) or (
            binding.parameter == "agent" and name.endswith(")") and not _is_partial(found)
        ):
            raise BadInput(
                f"{binding.place}: {binding.name} takes a class or a function, and {name} is neither."
            )
        if not getattr(found, "__name__", "").isidentifier() or name.endswith(")"):
            return Part(name, found)
        self._named.append(found)
        return dataclasses.replace(self._part("", self.gin.adopt(found), False), name=name)

    def expanded(self, binding: Binding) -> Any:
        """With macros and constants filled in, and references as they are written."""
        return self._expanded(binding.value, binding, 0, keep_calls=False)

    def evaluated(self, binding: Binding) -> Any:
        """The value of a setting, for which gin calls each `@name()` now."""
        value = self._resolve_references(binding.value, binding, 0)
        self.evaluated_values.append(value)

        def result(item: Any) -> Any:
            if isinstance(item, Macro) or (isinstance(item, Part) and item.called):
                self._check_no_cycles(item, "", binding, 0)
                return copy.deepcopy(users_gin.as_gin_value(item))
            return item

        return mapped(value, result)

    def _part(self, scope: str, selector: str, called: bool) -> UsersPart:
        name = f"{scope}/{self.name_of(selector)}".lstrip("/")
        return UsersPart(name, self.gin.configurables[selector], {}, called, scope, selector, name, self.gin)

    def _matches(self, name: str) -> list[str]:
        """Gin's registry outlives a call, so this configuration's own modules come before the others."""
        matches = users_gin.matching_selectors(name)
        return list(filter(self._is_own, matches)) or matches

    def _is_own(self, selector: str) -> bool:
        named = any(self.gin.configurables.get(selector) is each for each in self._named)
        return (
            named
            or users_gin.is_adopted(selector)
            or selector.startswith(tuple(f"{each}." for each in self.gin.imports))
        )

    def _selector(self, name: str, binding: Binding) -> str | None:
        matches = self._matches(name)
        if len(matches) > 1:
            raise BadInput(
                f"{binding.place}: {name} could be {' or '.join(sorted(matches))}. Write it in full."
            )
        return next(iter(matches), None)

    def _attribute(self, path: str, in_main: bool = True) -> Any:
        """What a name stands for in the imported modules, the last first, or in the notebook or script."""
        first, *rest = path.split(".")
        if first == "tf" and "tensorflow" in sys.modules:
            starts = [(sys.modules["tensorflow"], rest), (sys.modules["tensorflow"].compat.v1, rest)]
        else:
            starts = []
            for module in [*reversed(self.gin.imports), *(["__main__"] if in_main else [])]:
                words = module.split(".")
                ends = [".".join(words[index:]) + "." for index in range(len(words))]
                inside = next((path.removeprefix(end) for end in ends if path.startswith(end)), path)
                starts.append((sys.modules[module], inside.split(".")))
        for start, names in starts:
            if (
                found := functools.reduce(lambda each, name: getattr(each, name, None), names, start)
            ) is not None:
                return found
        return None

    def _count(self, binding: Binding, depth: int) -> None:
        self._values_seen += 1
        if depth > _MAX_NESTING or self._values_seen > _MAX_VALUES:
            raise BadInput(f"{binding.place}: this value refers to itself, or grows beyond the limits.")

    def _expanded(self, value: Any, binding: Binding, depth: int, keep_calls: bool) -> Any:
        self._count(binding, depth)
        inner = functools.partial(self._expanded, binding=binding, depth=depth + 1, keep_calls=keep_calls)
        if isinstance(value, dict):
            return {inner(key): inner(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(inner, value))
        if isinstance(value, float) and not math.isfinite(value):
            raise BadInput(f"{binding.place}: {binding.name} must be finite.")
        if isinstance(value, Reference) and value.called and value.name.endswith(("/macro", f"/{MACRO}")):
            value = Macro(value.name.rpartition("/")[0])
        if not isinstance(value, Macro):
            return value
        if constant := self._constant(value.name, binding):
            name, held = constant
            if is_literal(held) or not keep_calls:
                return held
            self.gin.constants[name] = held
            return Macro(name)
        if value.name not in self.macros:
            hint = did_you_mean(value.name, self.macros)
            raise BadInput(f"{binding.place}: the macro %{value.name} is never defined.{hint}")
        self.macros_used.add(value.name)
        content = inner(self.macros[value.name].value)
        # Gin makes the calls in a macro within a scope of the macro's name, so such a macro must stay one.
        if keep_calls and any(isinstance(item, Reference) and item.called for item in leaves(content)):
            self.gin.bind(
                Key(value.name, MACRO, "value"), self._resolve_references(content, binding, depth + 1)
            )
            return value
        return content

    def _constant(self, name: str, binding: Binding) -> tuple[str, Any] | None:
        matches = users_gin.matching_constants(name)
        if not matches and name.startswith("tf.") and (found := self._attribute(name)) is not None:
            gin.constant(name, found)
            matches = {name: found}
        if len(matches) > 1:
            raise BadInput(
                f"{binding.place}: %{name} could be {' or '.join(sorted(matches))}. Write it in full."
            )
        if any(value is gin.REQUIRED for value in matches.values()):
            raise BadInput(
                f"{binding.place}: {binding.name} is %gin.REQUIRED, and no later binding gives it."
            )
        return next(iter(matches.items()), None)

    def _resolve_references(self, value: Any, binding: Binding, depth: int) -> Any:
        def convert(item: Any) -> Any:
            if not isinstance(item, Reference):
                return item
            if built_in := self._built_in(item.name):
                return dataclasses.replace(built_in, called=item.called)
            if part := self.part(item, binding):
                return part
            raise BadInput(
                f"{binding.place}: {binding.name} cannot be @{item.name}: no imported module defines that."
            )

        return mapped(self._expanded(value, binding, depth, keep_calls=True), convert)

    def _check_no_cycles(self, value: Any, scope: str, binding: Binding, depth: int) -> None:
        """Follows the calls that gin would make for this value."""
        for item in leaves(value):
            self._count(binding, depth)
            if isinstance(item, Macro):
                self._check_no_cycles(
                    self.gin.bindings.get(Key(item.name, MACRO, "value")), item.name, binding, depth + 1
                )
            elif isinstance(item, UsersPart) and item.called:
                inner = item.scope or scope
                keys = [
                    key
                    for key in self.gin.bindings
                    if key.selector == item.selector and key.applies_in(inner)
                ]
                latest = {key.parameter: key for key in sorted(keys, key=lambda key: len(key.scope))}
                self._check_no_cycles(
                    [self.gin.bindings[key] for key in latest.values()], inner, binding, depth + 1
                )


def _is_partial(thing: Any) -> bool:
    return isinstance(thing, functools.partial) or inspect.ismethod(thing)


def _refuse(cause: str, *args: Any, **kwargs: Any) -> NoReturn:
    raise objects.Missing(cause)
