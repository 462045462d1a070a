"""Finds the modules and objects that a user names. A run records their names, never a pickle."""

import contextlib
import functools
import importlib
import importlib.util
import os
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tf2rl_ports.errors import BadInput

_FRAMEWORKS = ("tf2rl_ports", "gin", "gymnasium", "keras", "numpy", "tensorflow", "importlib", "contextlib")
LIBRARIES = {*_FRAMEWORKS, *sys.stdlib_module_names}
_NAME = re.compile(r"[\w.]+:[\w.<>]+(\(\.\.\.\))?")
_given: Mapping[str, Any] = {}


class Missing(BadInput):
    """A name leads to nothing in this process."""


def name_of(thing: Any) -> str:
    """`module:Qualname`. An instance or a partial gets `module:Qualname(...)`, which no import can give."""
    if isinstance(thing, functools.partial):
        return f"{name_of(thing.func).removesuffix('(...)')}(...)"
    if not hasattr(thing, "__qualname__"):
        return f"{name_of(type(thing))}(...)"
    bound = "(...)" if hasattr(thing, "__func__") else ""
    return f"{getattr(thing, '__module__', None) or '__main__'}:{thing.__qualname__}{bound}"


def module_of(thing: Any) -> str:
    return name_of(thing).partition(":")[0]


def is_library_code(thing: Any) -> bool:
    return module_of(thing).partition(".")[0] in LIBRARIES


def is_name(value: Any) -> bool:
    return isinstance(value, str) and bool(_NAME.fullmatch(value))


def is_given(name: str) -> bool:
    return name in _given


def is_importable(name: str) -> bool:
    """Whether the name is of a kind that another process could import."""
    return not name.startswith("__main__:") and not re.search(r"[<(]", name)


@contextlib.contextmanager
def given(objects: Mapping[str, Any]) -> Iterator[None]:
    """Lets `find` see these objects, in every thread."""
    global _given
    outer, _given = _given, objects
    try:
        yield
    finally:
        _given = outer


def find(name: str, *, importing: bool = True) -> Any:
    """The object that was given under this name, or else the one that its module has."""
    if name in _given:
        return _given[name]
    module, _, path = name.partition(":")
    if importing and is_importable(name):
        try:
            import_module(module)
        except BadInput as error:
            raise Missing(f"{name} is needed. {error}") from error
    try:
        return functools.reduce(getattr, path.split("."), sys.modules[module])
    except (AttributeError, KeyError):
        if is_importable(name):
            raise Missing(f"The module {module} has no {path}.") from None
        raise Missing(
            f"{name} was made in a notebook, a script or a function, so it cannot be imported. Give it again, "
            "from Python."
        ) from None


def import_module(name: str) -> None:
    """Looks among the installed modules, then in the working directory. Never runs code in a run folder."""
    if os.getcwd() not in sys.path and not inside_run_folder(Path.cwd()):
        sys.path.append(os.getcwd())
    importlib.invalidate_caches()
    parts = name.split(".")
    try:
        # Each package is located before it is imported, since importing it runs its code.
        for length in range(1, len(parts) + 1):
            prefix = ".".join(parts[:length])
            if prefix in sys.modules:
                continue
            spec = importlib.util.find_spec(prefix)
            if spec and spec.has_location and inside_run_folder(Path(str(spec.origin)).parent):
                raise BadInput(f"Not importing {spec.origin}: code inside a run folder is never run.")
            importlib.import_module(prefix)
    except BadInput:
        raise
    except Exception as error:
        raise BadInput(
            f"Cannot import {name}: {users_error(error)}\nIt must be installed, or lie in the working directory "
            "and outside any run folder."
        ) from error


def inside_run_folder(folder: Path) -> bool:
    folder = folder.resolve()
    return any(
        (parent / "run.json").is_file() and (parent / "config.gin").is_file()
        for parent in (folder, *folder.parents)
    )


def users_error(error: BaseException) -> str:
    """An error with the lines of the user's own code that led to it."""
    specs = filter(None, map(importlib.util.find_spec, _FRAMEWORKS))
    places = [place for spec in specs for place in spec.submodule_search_locations or [str(spec.origin)]]
    cause: BaseException | None = error
    frames: list[traceback.FrameSummary] = []
    while cause and not frames:
        for frame in traceback.extract_tb(cause.__traceback__):
            in_library = any(map(Path(frame.filename).is_relative_to, places))
            if not (in_library or frame.filename.startswith("<frozen")):
                frames.append(frame)
        cause = cause.__cause__
    return "".join([f"{type(error).__name__}: {error}\n", *traceback.format_list(frames)]).rstrip()
