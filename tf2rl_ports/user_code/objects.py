"""Python objects that are given to `train`, such as an agent's class. A run records their names, never a pickle."""

import contextlib
import functools
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from tf2rl_ports.errors import BadInput
from tf2rl_ports.user_code.modules import import_user_module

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
            import_user_module(module)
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
