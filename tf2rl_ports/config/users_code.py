"""Which of a user's code a run can reach, and fingerprints of it. Its source is read, and none of it is run."""

import ast
import contextlib
import functools
import hashlib
import inspect
import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from tf2rl_ports.config.statements import is_literal
from tf2rl_ports.user_code import objects

_LIBRARIES = {"tf2rl_ports", "gin", "gymnasium", "keras", "numpy", "tensorflow", *sys.stdlib_module_names}


def reached_from(roots: Iterable[Any], imports: Collection[str]) -> list[Any]:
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
                    pending += [
                        each for each in items if isinstance(each, type | FunctionType | functools.partial)
                    ]
    return list(reached.values())


def fingerprints(reached: Iterable[Any], imports: Collection[str]) -> dict[str, str]:
    """One for each of the user's modules. In a script or notebook, which also starts the run, one for each object."""
    packages = {name.partition(".")[0] for name in imports}
    modules, contents = set(imports) - {"__main__"}, dict[str, set[str]]()
    for thing in reached:
        if objects.is_importable(name := objects.name_of(thing)):
            modules.add(module_of(thing))
        elif isinstance(thing, functools.partial) or _is_users(module_of(thing), packages):
            # Lists and dicts are more often a log that grows than a setting.
            constants = [each for each in _named_by(thing).items() if not isinstance(each[1], list | dict)]
            contents.setdefault(name, set()).update(
                map(repr, filter(is_literal, constants)), _source_of(thing)
            )
    contents |= {name: _source_of(sys.modules[name]) for name in modules if _is_users(name, packages)}
    return {
        name: hashlib.sha256(repr(sorted(parts)).encode()).hexdigest()[:12]
        for name, parts in sorted(contents.items())
        if parts
    }


def names_in(thing: Any) -> set[str]:
    """Every name and attribute in a function's source."""
    nodes = [node for tree in _syntax_of(thing) for node in ast.walk(tree)]
    if not nodes and isinstance(thing, FunctionType):  # `python -c` and the plain prompt keep no source.
        return set(thing.__code__.co_names)
    return {getattr(node, "id", None) or getattr(node, "attr", "") for node in nodes}


def is_library_code(function: Any) -> bool:
    return module_of(function).partition(".")[0] in _LIBRARIES


def module_of(thing: Any) -> str:
    return objects.name_of(thing).partition(":")[0]


def _is_users(module: str, packages: Collection[str]) -> bool:
    package = module.partition(".")[0]
    if package in _LIBRARIES or module not in sys.modules:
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
    names, scope = names_in(function), {**sys.modules, **function.__globals__}
    with contextlib.suppress(ValueError):  # A variable of the enclosing function has no value yet.
        scope |= inspect.getclosurevars(function).nonlocals
    found = {name: scope[name] for name in names & scope.keys()}
    modules = [each for each in found.values() if isinstance(each, ModuleType)]
    for module in modules:
        if module.__name__.partition(".")[0] not in _LIBRARIES:
            members = {
                f"{module.__name__}.{name}": vars(module)[name] for name in names & vars(module).keys()
            }
            found |= members
            modules += [
                each for each in members.values() if isinstance(each, ModuleType) and each not in modules
            ]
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
