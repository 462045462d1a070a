"""What a configuration uses of the user's code. That code's source is read, and none of it is run."""

import ast
import collections
import contextlib
import copy
import dataclasses
import functools
import hashlib
import inspect
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from tf2rl_ports import user_code
from tf2rl_ports.config import users_gin
from tf2rl_ports.config.parts import Part, leaves, values_of
from tf2rl_ports.config.statements import Macro, gin_text, is_literal
from tf2rl_ports.config.users_bindings import UsersBindings
from tf2rl_ports.config.users_gin import MACRO, Key, UsersGin, UsersPart
from tf2rl_ports.user_code import is_library_code, module_of

_ENVIRONMENT_SETTINGS = ("atari", "wrappers", "env_kwargs")
_CODE = (type, FunctionType, functools.partial)


@dataclass(frozen=True)
class Usage:
    """What a run records of the user's code."""

    imports: tuple[str, ...]
    bindings: Mapping[str, Any]
    """Those of the user's own configurables, with their defaults."""
    sources: Mapping[str, str] = field(compare=False)
    """A fingerprint for each module."""
    modules: set[str] = field(compare=False)
    """Those that define the chosen parts, which need no `import` if the parts are given from Python."""
    defaults: set[str] = field(compare=False)
    """The bindings that have their parameter's default value."""
    free: set[str] = field(compare=False)
    """The bindings that serve only a free setting, such as a callback's."""


class _Reach:
    """From some values and code, through the bindings of every configurable that is met."""

    def __init__(self, gin: UsersGin, values: Any, roots: Iterable[Any] = ()) -> None:
        self.code: list[Any] = []
        self.selectors: set[str] = set()
        self.scopes: set[str] = set()
        self.modules: set[str] = set()
        """Of the parts that bindings name."""
        pending = list(leaves(values))
        while pending or roots:
            functions = [item.function for item in pending if isinstance(item, Part)]
            parts = [item for item in pending if isinstance(item, UsersPart)]
            macros = {Key.of_macro(item) for item in pending if isinstance(item, Macro)}
            code, roots = _reached_from([*roots, *functions], gin.imports), ()
            met = {part.selector for part in parts} | set(filter(None, map(users_gin.selector_of, code)))
            keys = [key for key in gin.bindings if key.selector in met - self.selectors or key in macros]
            pending = list(leaves([gin.bindings[key] for key in keys]))
            self.code += code
            self.selectors |= met
            self.scopes |= {part.scope for part in parts} | {key.scope for key in macros}
            self.modules |= {module_of(each) for each in functions if not is_library_code(each)}


def usage_of(users: UsersBindings, settings: Any, port: str) -> Usage:
    """Also tells gin what other processes will need, and the user which bindings are idle."""
    gin, values = users.gin, values_of(settings)
    free = {each.name: values[each.name] for each in dataclasses.fields(settings) if "free" in each.metadata}
    fixed = [value for name, value in values.items() if name not in free]
    env_names = [name for name in leaves(values.get(settings.flags.get("env"))) if isinstance(name, str)]
    makers = [maker for name in env_names for maker in _environment_code(name)]
    roots = [*makers, user_code.find(port)] if ":" in port else makers

    essential = _Reach(gin, [fixed, users.evaluated_values], roots)
    everything = _Reach(gin, [fixed, free, users.evaluated_values], roots)
    environments = _Reach(gin, [values.get(name) for name in _ENVIRONMENT_SETTINGS], makers)
    gin.for_environments = frozenset({*env_names, *environments.selectors})
    for selector in everything.selectors:
        gin.keep(selector)
    _warn_of_idle(users, everything)

    def name_of(key: Key) -> str:
        if key.selector == MACRO:
            return key.scope
        return f"{key.scope}/{users.name_of(key.selector)}.{key.parameter}".lstrip("/")

    defaults = {name_of(key): value for key, value in _defaults(essential.selectors)}
    bindings = dict(sorted((defaults | {name_of(key): value for key, value in gin.bindings.items()}).items()))
    only_free = everything.selectors - essential.selectors
    absent = {_last_word(part.name) for part in leaves(free) if type(part) is Part}
    return Usage(
        imports=tuple(gin.imports),
        bindings=bindings | {name: binding.value for name, binding in users.unknown.items()},
        sources=_fingerprints(essential.code, [*gin.imports, *essential.modules, *map(module_of, roots)]),
        # Without what a setting's value was computed by, since the stored run has only the value.
        modules=_Reach(gin, fixed).modules,
        defaults={name for name, value in defaults.items() if gin_text(bindings[name]) == gin_text(value)},
        free={name_of(key) for key in gin.bindings if key.selector in only_free}
        | {name for name, each in users.unknown.items() if _last_word(each.owner) in absent},
    )


def _defaults(selectors: set[str]) -> Iterator[tuple[Key, Any]]:
    """A subclass that inherits its `__init__` from a library has none of its own."""
    for selector in selectors:
        if not is_library_code(users_gin.constructor(selector)):
            for name, each in users_gin.parameters(selector).items():
                if is_literal(each.default) and users_gin.takes(selector, name):
                    yield Key("", selector, name), copy.deepcopy(each.default)


def _warn_of_idle(users: UsersBindings, reach: _Reach) -> None:
    opens_scopes = any("config_scope" in _names_in(each) for each in reach.code)
    for key, binding in users.gin.written.items():
        if key.selector not in reach.selectors:
            binding.warn_of_no_effect(f"nothing that is chosen uses {users.name_of(key.selector)}")
        elif key.scope and not opens_scopes and not any(map(key.applies_in, reach.scopes)):
            binding.warn_of_no_effect(f"no reference has the scope {key.scope}")
    for name, binding in users.macros.items():
        if name not in users.macros_used:
            binding.warn_of_no_effect(f"no binding that counts uses %{name}")


def _last_word(name: str) -> str:
    return name.replace(":", ".").replace("/", ".").rpartition(".")[2]


def _environment_code(name: str) -> Iterator[Any]:
    """What builds the environment, if that is already imported: a saved policy loads without it."""
    import gymnasium as gym  # Reports read configurations, and need none of it.

    module, _, env_id = name.rpartition(":")
    spec = gym.registry.get(env_id) if not module or module in sys.modules else None
    maker = name if user_code.is_given(name) or not spec else spec.entry_point
    with contextlib.suppress(user_code.Missing):
        found = user_code.find(maker, importing=False) if isinstance(maker, str) else maker
        if found is not None and not is_library_code(found):
            yield found


def _reached_from(roots: Iterable[Any], imports: Collection[str]) -> list[Any]:
    """The roots, and each function or class that the user's code among them names, however indirectly.

    Installed packages are left out, unless they are imported by the configuration or hold a root.
    """
    pending = list(roots)
    packages = {name.partition(".")[0] for name in (*imports, *map(module_of, pending))}
    reached: dict[int, Any] = {}
    while pending:
        thing = pending.pop()
        if id(thing) not in reached:
            reached[id(thing)] = thing
            if isinstance(thing, functools.partial) or _is_users(module_of(thing), packages):
                for value in _named_by(thing).values():
                    # A table of layers or activations is as good as naming each.
                    items = value.values() if type(value) is dict else [value]
                    pending += [each for each in items if isinstance(each, _CODE)]
    return list(reached.values())


def _fingerprints(reached: Iterable[Any], imports: Collection[str]) -> dict[str, str]:
    """One for each of the user's modules. In a script or notebook, which also starts the run, one for each object."""
    packages = {name.partition(".")[0] for name in imports}
    modules, contents = set(imports) - {"__main__"}, collections.defaultdict[str, set[str]](set)
    for thing in reached:
        if user_code.is_importable(name := user_code.name_of(thing)):
            modules.add(module_of(thing))
        elif isinstance(thing, functools.partial) or _is_users(module_of(thing), packages):
            # Lists and dicts are more often a log that grows than a setting.
            constants = [each for each in _named_by(thing).items() if not isinstance(each[1], list | dict)]
            contents[name].update(map(repr, filter(is_literal, constants)), _source_of(thing))
    contents |= {name: _source_of(sys.modules[name]) for name in modules if _is_users(name, packages)}
    return {
        name: hashlib.sha256(repr(sorted(parts)).encode()).hexdigest()[:12]
        for name, parts in sorted(contents.items())
        if parts
    }


def _names_in(thing: Any) -> set[str]:
    """Every name and attribute in a function's source."""
    nodes = [node for tree in _syntax_of(thing) for node in ast.walk(tree)]
    if not nodes and isinstance(thing, FunctionType):  # `python -c` and the plain prompt keep no source.
        return set(thing.__code__.co_names)
    return {getattr(node, "id", None) or getattr(node, "attr", "") for node in nodes}


def _is_users(module: str, packages: Collection[str]) -> bool:
    package = module.partition(".")[0]
    if package in user_code.LIBRARIES or module not in sys.modules:
        return False
    folders = Path(getattr(sys.modules[module], "__file__", None) or "").parts
    return package in ("__main__", *packages) or not {"site-packages", "dist-packages"} & set(folders)


def _named_by(thing: Any) -> dict[Any, Any]:
    """A partial's arguments, a class's bases and members, or what the names in a function's source stand for."""
    if isinstance(thing, functools.partial):
        return {**dict(enumerate((thing.func, *thing.args))), **thing.keywords}
    if isinstance(thing, type):
        members = {name: getattr(each, "fget", each) for name, each in vars(thing).items()}
        return dict(enumerate(thing.__bases__)) | {
            name: getattr(each, "__wrapped__", each)
            for name, each in members.items()
            if callable(each) or not name.startswith("__")
        }
    if not isinstance(function := inspect.unwrap(thing), FunctionType):
        return {"type": type(thing)}
    names, scope = _names_in(function), {**sys.modules, **function.__globals__}
    with contextlib.suppress(ValueError):  # A variable of the enclosing function has no value yet.
        scope |= inspect.getclosurevars(function).nonlocals
    found = {name: scope[name] for name in names & scope.keys()}
    modules = [each for each in found.values() if isinstance(each, ModuleType)]
    for module in modules:
        if module.__name__.partition(".")[0] not in user_code.LIBRARIES:
            for name in names & vars(module).keys():
                found[f"{module.__name__}.{name}"] = member = vars(module)[name]
                if isinstance(member, ModuleType) and member not in modules:
                    modules.append(member)
    return found | dict(enumerate(function.__defaults__ or ()))


def _source_of(thing: Any) -> set[str]:
    """Without comments and layout."""
    return set(map(ast.unparse, _syntax_of(thing)))


def _syntax_of(thing: Any) -> list[ast.AST]:
    """A module's tree, or a function's part of it. Empty for anything else, and where no source is kept."""
    thing = inspect.unwrap(thing) if isinstance(thing, FunctionType) else thing
    if not isinstance(thing, FunctionType | ModuleType):
        return []
    try:
        tree = _parsed("".join(inspect.findsource(thing)[0]))
    except (OSError, TypeError, SyntaxError):
        return []
    if isinstance(thing, ModuleType):
        return [tree]
    return [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and [*getattr(node, "decorator_list", ()), node][0].lineno == thing.__code__.co_firstlineno
    ]


_parsed = functools.lru_cache(64)(ast.parse)
