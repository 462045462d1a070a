"""What a configuration uses of the user's code: the defaults and sources to record, and the idle bindings."""

import copy
import dataclasses
import sys
from collections.abc import Iterator
from typing import Any

import gymnasium as gym

from tf2rl_ports.config import users_code, users_gin
from tf2rl_ports.config.parts import Part, leaves
from tf2rl_ports.config.resolved import UsersCode
from tf2rl_ports.config.statements import Binding, Macro, gin_text, is_literal
from tf2rl_ports.config.users_bindings import UsersBindings
from tf2rl_ports.config.users_gin import MACRO, Key, UsersPart
from tf2rl_ports.user_code import objects

_ENVIRONMENT_SETTINGS = ("atari", "wrappers", "env_kwargs")


@dataclasses.dataclass
class _Reach:
    code: list[Any] = dataclasses.field(default_factory=list)
    selectors: set[str] = dataclasses.field(default_factory=set)
    scopes: set[str] = dataclasses.field(default_factory=set)
    modules: set[str] = dataclasses.field(default_factory=set)
    """Of the parts that bindings name."""


class Usage:
    def __init__(self, users: UsersBindings, settings: Any, port: str) -> None:
        self._users, self._gin = users, users.gin
        values = {field.name: getattr(settings, field.name) for field in dataclasses.fields(settings)}
        free = [values[field.name] for field in dataclasses.fields(settings) if field.metadata.get("free")]
        fixed = [
            values[field.name] for field in dataclasses.fields(settings) if not field.metadata.get("free")
        ]
        env_names = [
            name for name in leaves(values.get(settings.flags.get("env", ""))) if isinstance(name, str)
        ]
        makers = [maker for name in env_names for maker in _environment_code(name)]
        ports = [objects.find(port)] if ":" in port else []

        essential = self._reach([fixed, users.evaluated_values], [*makers, *ports])
        everything = self._reach([fixed, free, users.evaluated_values], [*makers, *ports])
        environments = self._reach([values.get(name) for name in _ENVIRONMENT_SETTINGS], makers)
        self._gin.for_environments = frozenset({*env_names, *environments.selectors})
        for selector in everything.selectors:
            self._gin.keep(selector)

        defaults = dict(self._defaults(essential.selectors))
        self.bindings = dict(
            sorted((self._name(key), value) for key, value in (defaults | self._gin.bindings).items())
        )
        self.bindings |= {name: binding.value for name, binding in users.unknown.items()}
        only_free = everything.selectors - essential.selectors
        absent = {_last_word(part.name) for part in leaves(free) if type(part) is Part}
        named = [*self._gin.imports, *essential.modules, *map(users_code.module_of, ports + makers)]
        self.code = UsersCode(
            sources=users_code.fingerprints(essential.code, named),
            # Without what a setting's value was computed by, since the stored run has only the value.
            modules=frozenset(self._reach(fixed, []).modules),
            defaults=frozenset(
                self._name(key)
                for key, value in defaults.items()
                if gin_text(self.bindings[self._name(key)]) == gin_text(value)
            ),
            free=frozenset(
                [self._name(key) for key in self._gin.bindings if key.selector in only_free]
                + [name for name, each in users.unknown.items() if _last_word(each.owner) in absent]
            ),
        )
        self.idle = list(self._idle(everything))

    def _name(self, key: Key) -> str:
        if key.selector == MACRO:
            return key.scope
        return f"{key.scope}/{self._users.name_of(key.selector)}.{key.parameter}".lstrip("/")

    def _reach(self, values: list[Any], roots: list[Any]) -> _Reach:
        """From these values and this code, through the bindings of every configurable that is met."""
        reach, pending = _Reach(), list(leaves(values))
        while pending or roots:
            for item in pending:
                if isinstance(item, UsersPart):
                    reach.scopes.add(item.scope)
                if isinstance(item, Part) and not users_code.is_library_code(item.function):
                    reach.modules.add(users_code.module_of(item.function))
                if isinstance(item, Macro):
                    reach.scopes.add(item.name)
            macros = {Key(item.name, MACRO, "value") for item in pending if isinstance(item, Macro)}
            roots += [item.function for item in pending if isinstance(item, Part)]
            code = users_code.reached_from(roots, self._gin.imports)
            selectors = {item.selector for item in pending if isinstance(item, UsersPart)}
            selectors |= {selector for each in code if (selector := users_gin.selector_of(each))}
            new = selectors - reach.selectors
            reach.code += code
            reach.selectors |= new
            roots = []
            keys = [key for key in self._gin.bindings if key.selector in new or key in macros]
            pending = list(leaves([self._gin.bindings[key] for key in keys]))
        return reach

    def _defaults(self, selectors: set[str]) -> Iterator[tuple[Key, Any]]:
        """A subclass that inherits its `__init__` from a library has none of its own."""
        for selector in selectors:
            if not users_code.is_library_code(users_gin.constructor(selector)):
                for name, each in users_gin.parameters(selector).items():
                    if is_literal(each.default) and users_gin.takes(selector, name):
                        yield Key("", selector, name), copy.deepcopy(each.default)

    def _idle(self, reach: _Reach) -> Iterator[tuple[Binding, str]]:
        opens_scopes = any("config_scope" in users_code.names_in(each) for each in reach.code)
        for key, binding in self._users.accepted.items():
            if key.selector not in reach.selectors:
                yield binding, f"nothing that is chosen uses {self._users.name_of(key.selector)}"
            elif key.scope and not opens_scopes and not any(map(key.applies_in, reach.scopes)):
                yield binding, f"no reference has the scope {key.scope}"
        for name, binding in self._users.macros.items():
            if name not in self._users.macros_used:
                yield binding, f"no binding that counts uses %{name}"


def _last_word(name: str) -> str:
    return name.replace(":", ".").replace("/", ".").rpartition(".")[2]


def _environment_code(name: str) -> Iterator[Any]:
    """What builds the environment, if that is already imported: a saved policy loads without it."""
    module, _, env_id = name.rpartition(":")
    spec = gym.registry.get(env_id) if not module or module in sys.modules else None
    maker = name if objects.is_given(name) or not spec else spec.entry_point
    try:
        found = objects.find(maker, importing=False) if isinstance(maker, str) else maker
    except objects.Missing:
        return
    if found is not None and not users_code.is_library_code(found):
        yield found
