"""Settings whose value is a choice of part: a network, a loss, a wrapper. In gin they are `@references`."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

Options = Mapping[str, Callable[..., Any]]


@dataclass(frozen=True)
class Part:
    """A function or class together with the arguments that gin gave it. Call it with the remaining ones."""

    name: str
    function: Callable[..., Any] = field(compare=False, repr=False)
    arguments: Mapping[str, Any] = field(default_factory=dict, hash=False)
    called: bool = False
    """Written `@name()`: it stands for its result, as another part's argument."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        own = mapped(dict(self.arguments), lambda one: one() if isinstance(one, Part) and one.called else one)
        return self.function(*args, **{**own, **kwargs})

    def bound(self) -> set[str]:
        """The parameters to which the configuration gives values."""
        return set(self.arguments)


def choice(options: Options, default: str | None) -> Any:
    """Declares a setting that holds one of `options`, or a user's own configurable; None if so by default.

    An option's keyword-only parameters are bound as `name.parameter`, and checked against their annotations.
    """
    part = None if default is None else default_part(options, default)
    return field(default=part, metadata={"options": options})


def choices(options: Options) -> Any:
    """Declares a setting that holds a list of parts."""
    return field(default=(), metadata={"options": options})


def default_part(options: Options, name: str, scope: str = "") -> Part:
    defaults = {key: parameter.default for key, parameter in bindable_parameters(options[name]).items()}
    return Part(f"{scope}/{name}".lstrip("/"), options[name], defaults)


def bindable_parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    return {
        name: parameter
        for name, parameter in inspect.signature(function, eval_str=True).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY and parameter.default is not parameter.empty
    }


def values_of(settings: Any) -> dict[str, Any]:
    return {each.name: getattr(settings, each.name) for each in dataclasses.fields(settings)}


def mapped(value: Any, convert: Callable[[Any], Any]) -> Any:
    """The same lists, tuples and dicts, with everything else in them converted."""
    if type(value) is dict:
        return {mapped(key, convert): mapped(item, convert) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(mapped(item, convert) for item in value)
    return convert(value)


def leaves(value: Any) -> Iterator[Any]:
    """What its lists, tuples and dicts hold, and what the arguments of its parts do."""
    if isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value
        if isinstance(value, Part):
            yield from leaves(list(value.arguments.values()))
