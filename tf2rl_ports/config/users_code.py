"""Which of a user's code a run can reach, and fingerprints of it. It is read, and none of it is run."""

import ast
import functools
import hashlib
import importlib.machinery
import inspect
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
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
                pending += filter(_is_code, _named_by(thing))
    return list(reached.values())


def fingerprints(reached: Iterable[Any], imports: Collection[str]) -> dict[str, str]:
    """One for each of the user's modules. In a script or notebook, which also starts the run, one for each object."""
    reached = list(reached)
    packages = {name.partition(".")[0] for name in imports}
    modules = {name for name in imports if name != "__main__"}
    contents: dict[str, list[str]] = {}
    for thing in reached:
        name = objects.name_of(thing)
        if objects.is_importable(name):
            modules.add(module_of(thing))
        elif isinstance(thing, functools.partial) or _is_users(module_of(thing), packages):
            contents.setdefault(name, []).extend(_contents(thing))
    contents |= {name: _text_of(name) for name in modules if _is_users(name, packages)}
    return {name: _digest(parts) for name, parts in sorted(contents.items()) if parts}


def edited_since(recorded: Mapping[str, str], present: Mapping[str, str]) -> list[str]:
    """Code that is not here at all does not count. A module that is not in use is read, but not imported."""
    unused = {name: _text_of(name) for name in recorded if name not in present and ":" not in name}
    present = {**present, **{name: _digest(parts) for name, parts in unused.items() if parts}}
    return [name for name, fingerprint in recorded.items() if present.get(name, fingerprint) != fingerprint]


def names_in(reached: Iterable[Any]) -> set[str]:
    """Every name and string in this code."""
    functions = (inspect.unwrap(thing) for thing in reached if isinstance(thing, FunctionType))
    codes = [code for each in functions if isinstance(each, FunctionType) for code in _codes(each.__code__)]
    return {name for code in codes for name in (*code.co_names, *code.co_consts) if isinstance(name, str)}


def is_librarys(function: Any) -> bool:
    return module_of(function).partition(".")[0] in _LIBRARIES


def module_of(thing: Any) -> str:
    return objects.name_of(thing).partition(":")[0]


def _is_users(module: str, packages: Collection[str]) -> bool:
    package = module.partition(".")[0]
    if module == "__main__":
        return True
    if package in _LIBRARIES or module not in sys.modules:
        return False
    folders = Path(getattr(sys.modules[module], "__file__", None) or "").parts
    return package in packages or not {"site-packages", "dist-packages"} & set(folders)


def _is_code(thing: Any) -> bool:
    return isinstance(thing, type | FunctionType | functools.partial)


def _named_by(thing: Any) -> Iterator[Any]:
    if isinstance(thing, functools.partial):
        yield from (thing.func, *thing.args, *thing.keywords.values())
    elif isinstance(thing, type):
        yield from thing.__bases__
        yield from _members(thing).values()
    elif isinstance(thing, FunctionType):
        for value in _surroundings(inspect.unwrap(thing)).values():
            # A table of layers or activations is as good as naming each.
            yield from value.values() if type(value) is dict else [value]
    else:
        yield type(thing)


def _members(owner: type) -> dict[str, Any]:
    def plain(member: Any) -> Any:
        """The function behind a property, a static or class method, or a `tf.function`."""
        return member.fget if isinstance(member, property) else getattr(member, "__wrapped__", member)

    return {name: plain(member) for name, member in vars(owner).items()}


def _surroundings(function: Any) -> dict[str, Any]:
    """What a function's names stand for: its globals, their modules' attributes, its closure and its defaults."""
    if not isinstance(function, FunctionType):
        return {}
    names = {name for code in _codes(function.__code__) for name in code.co_names}
    found = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
    modules = [value for value in found.values() if isinstance(value, ModuleType)]
    # `import mine` inside the function leaves no global behind.
    modules += [sys.modules[name] for name in names & sys.modules.keys() if name not in found]
    for module in modules:
        if module.__name__.partition(".")[0] not in _LIBRARIES:
            members = {name: vars(module)[name] for name in names & vars(module).keys()}
            found |= {f"{module.__name__}.{name}": value for name, value in members.items()}
            modules += [
                each for each in members.values() if isinstance(each, ModuleType) and each not in modules
            ]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:
            continue
    defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    return found | {f"default {index}": value for index, value in enumerate(defaults)}


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _contents(thing: Any) -> list[str]:
    """Its compiled code, since a notebook keeps no file; and the constants that it reads."""
    if isinstance(thing, functools.partial):
        return [
            repr(item) for item in (*enumerate(thing.args), *thing.keywords.items()) if is_literal(item[1])
        ]
    parts, function = [], inspect.unwrap(thing) if isinstance(thing, FunctionType) else None
    if isinstance(function, FunctionType):
        for code in _codes(function.__code__):
            parts.append(repr((code.co_code, code.co_names, list(filter(is_literal, code.co_consts)))))
    members = _members(thing) if isinstance(thing, type) else _surroundings(function)
    # Lists and dicts are more often a log that grows than a setting.
    return parts + [
        repr((name, value))
        for name, value in members.items()
        if is_literal(value) and not isinstance(value, list | dict) and not name.startswith("__")
    ]


def _digest(parts: list[str]) -> str:
    return hashlib.sha256(repr(sorted(set(parts))).encode()).hexdigest()[:12]


def _text_of(module: str) -> list[str]:
    """Without comments and layout."""
    path = getattr(sys.modules.get(module), "__file__", None)
    if path is None and "." not in module:
        spec = importlib.machinery.PathFinder.find_spec(module, [*sys.path, os.getcwd()])
        path = spec.origin if spec else None
    try:
        return [_normalised(Path(path).read_bytes())] if path else []
    except (OSError, SyntaxError, ValueError):
        return []


@functools.lru_cache(64)
def _normalised(source: bytes) -> str:
    return ast.unparse(ast.parse(source))
