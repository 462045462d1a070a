"""A user's own configurables. Gin itself binds them, from a configuration that stands in for the caller's.

Gin keeps one configuration for the process, and has no public way to set it aside. So this is the one module
that touches its private state.
"""

import contextlib
import inspect
import re
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import gin
from gin import config as gin_config

from tf2rl_ports import user_code
from tf2rl_ports.config.parts import Part, mapped
from tf2rl_ports.config.statements import Binding, Macro
from tf2rl_ports.errors import BadInput

MACRO = "gin.macro"
SHARED_WITH_GIN = {
    name: getattr(gin_config, name)
    for name in ("REQUIRED", "_REGISTRY", "_RENAMED_SELECTORS", "_OPERATIVE_CONFIG", "_OPERATIVE_CONFIG_LOCK")
}
"""What the wrapper of a configurable refers to. A pickle of one must name these, and not copy them."""

matching_selectors = gin_config._REGISTRY.matching_selectors
_UNBOUND = ("Required bindings for", "No values supplied by Gin or caller")


class Key(NamedTuple):
    scope: str
    selector: str
    """The configurable's whole name, with its module."""
    parameter: str

    @classmethod
    def of_macro(cls, macro: Macro) -> "Key":
        return cls(macro.name, MACRO, "value")

    def applies_in(self, scope: str) -> bool:
        return not self.scope or f"{scope}/".startswith(f"{self.scope}/")


@dataclass(eq=False)
class UsersGin:
    """All that gin must hold during a run, in whichever process."""

    imports: list[str] = field(default_factory=list)
    objects: dict[str, Any] = field(default_factory=dict)
    configurables: dict[str, Any] = field(default_factory=dict)
    constants: dict[str, Any] = field(default_factory=dict)
    bindings: dict[Key, Any] = field(default_factory=dict)
    written: dict[Key, Binding] = field(default_factory=dict)
    """Where the bindings came from, for notices."""
    for_environments: frozenset[str] = frozenset()
    """The names of the objects and configurables that build the environment."""

    entered: ClassVar[list["UsersGin"]] = []
    """More than one only while a run's callback loads or trains another."""

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        if self in self.entered[-1:]:
            yield
            return
        self.entered.append(self)
        try:
            with callers_gin_set_aside(), user_code.given(self.objects):
                for module in self.imports:
                    user_code.import_module(module)
                for selector, function in self.configurables.items():
                    _register(selector, function)
                for name, value in self.constants.items():
                    if name not in gin_config._CONSTANTS:
                        gin.constant(name, value)
                for key, value in self.bindings.items():
                    self.bind(key, value)
                yield
        finally:
            self.entered.remove(self)

    def adopt(self, function: Any, written: str = "") -> str:
        """Makes a function or class configurable for the run, if it is not yet, and gives its selector."""
        known = gin_config._inverse_lookup(function)
        if known and not written and gin_config._REGISTRY.get(known.selector) is known:
            return self.keep(known.selector)
        is_valid = gin_config.config_parser.MODULE_RE.match(function.__module__ or "")
        module = function.__module__ if is_valid else "main"
        selector = f"{module}.{function.__name__}"
        if not f".{selector}".endswith(f".{written}") and written:
            selector = written if "." in written else f"{module}.{written}"
        _register(selector, known.wrapped if known else function)
        return self.keep(selector)

    def keep(self, selector: str) -> str:
        """Notes a configurable that another process will need."""
        found = gin_config._REGISTRY[selector]
        # A pickle names a function only if its module has it under that name, and there it may be wrapped.
        module, _, path = (name := user_code.name_of(found.wrapped)).partition(":")
        in_module = getattr(sys.modules.get(module), path, None) if user_code.is_importable(name) else None
        self.configurables[selector] = found.wrapper if in_module is found.wrapper else found.wrapped
        return selector

    def bind(self, key: Key, value: Any) -> None:
        self.bindings[key] = value
        # Not `bind_parameter`, which would refuse a configurable that an environment's worker has not imported.
        gin_config._CONFIG.setdefault(key[:2], {})[key.parameter] = as_gin_value(value)

    def for_env_workers(self) -> "UsersGin":
        """Without the agent and the networks, whose modules would import TensorFlow."""

        def needed(things: dict[str, Any]) -> dict[str, Any]:
            return {name: thing for name, thing in things.items() if name in self.for_environments}

        def without_function(item: Any) -> Any:
            return replace(item, function=repr) if isinstance(item, UsersPart) else item

        bindings = {key: mapped(value, without_function) for key, value in self.bindings.items()}
        return UsersGin([], needed(self.objects), needed(self.configurables), self.constants, bindings)


@dataclass(frozen=True)
class UsersPart(Part):
    """A reference to a user's configurable, to which gin gives its arguments."""

    scope: str = field(default="", compare=False)
    selector: str = field(default="", compare=False)
    short_name: str = field(default="", compare=False)
    """As a reference would have it, even if `name` is `module:Qualname`."""
    home: UsersGin | None = field(default=None, compare=False, repr=False)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with self._at_home(), unbound_parameters_named():
            function = gin_config.ConfigurableReference(self.reference, False).scoped_configurable_fn
            # `@name()` stands for its result, unless it cannot be had without the port's arguments.
            if self.called and (args or kwargs) and not self._needs_arguments():
                return function()(*args, **kwargs)
            self._warn_of_overridden(len(args), kwargs)
            try:
                return function(*args, **{**self.arguments, **kwargs})
            except TypeError as error:
                # With `**kwargs` in a signature, gin accepts any name.
                unknown = re.search(r"unexpected keyword argument '(\w+)'", str(error))
                if not (unknown and unknown[1] in self.bound()):
                    raise
                cause = f"{self.short_name} has no parameter of that name"
                raise BadInput(f"{self.short_name}.{unknown[1]} is bound, but {cause}.") from error

    def bound(self) -> set[str]:
        with self._at_home():
            return {*self.arguments, *gin.get_bindings(self.reference, resolve_references=False)}

    def __getstate__(self) -> dict[str, Any]:
        """Another process activates the whole configuration, or the share that it needs."""
        return {**vars(self), "home": None}

    @property
    def reference(self) -> str:
        return f"{self.scope}/{self.selector}".lstrip("/")

    def _at_home(self) -> contextlib.AbstractContextManager[None]:
        # During a run any thread may call it, and only the run's own may change gin's state.
        if self.home is None or self.home in UsersGin.entered:
            return contextlib.nullcontext()
        return self.home.active()

    def _warn_of_overridden(self, count: int, keywords: Collection[str]) -> None:
        written = self.home.written if self.home else {}
        own = parameters(self.selector)
        given = [name for name, each in own.items() if each.kind is each.POSITIONAL_OR_KEYWORD][:count]
        for key in list(written):
            is_overridden = key.selector == self.selector and key.parameter in (*given, *keywords)
            if is_overridden and (binding := written.pop(key, None)):
                binding.warn_of_no_effect(f"the port gives {key.parameter} itself")

    def _needs_arguments(self) -> bool:
        bound = self.bound()
        return any(
            each.default is each.empty and each.kind is not each.VAR_KEYWORD and name not in bound
            for name, each in inspect.signature(self.function).parameters.items()
        )


@contextlib.contextmanager
def callers_gin_set_aside() -> Iterator[None]:
    """Gin is empty and unlocked inside. Afterwards it holds what it did before, and what imports registered."""
    names = ("_CONFIG", "_OPERATIVE_CONFIG", "_SINGLETONS", "_IMPORTS")
    tables = [getattr(gin_config, name) for name in names]
    saved, locked, registered = [table.copy() for table in tables], gin.config_is_locked(), len(_displaced)
    for table in tables:
        table.clear()
    gin_config._set_config_is_locked(False)
    try:
        with gin.config_scope(None), unbound_parameters_named():
            yield
    finally:
        for table, contents in zip(tables, saved, strict=True):
            table.clear()
            table.update(contents)
        while len(_displaced) > registered:
            selector, before = _displaced.pop()
            if selector in gin_config._REGISTRY:
                gin_config._INVERSE_REGISTRY.pop(gin_config._REGISTRY.pop(selector).wrapped, None)
            if before:
                gin_config._REGISTRY[selector] = gin_config._INVERSE_REGISTRY[before.wrapped] = before
        gin_config._set_config_is_locked(locked)


@contextlib.contextmanager
def unbound_parameters_named() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, TypeError) as error:
        if not any(words in str(error) for words in _UNBOUND):
            raise
        cause = " ".join(str(error).partition("In call to configurable")[0].split())
        raise BadInput(f"{cause}. Bind each as name.parameter = value.") from error


def as_gin_value(value: Any) -> Any:
    """Gin evaluates its references by copying them deeply, each time that it passes them on."""

    def convert(item: Any) -> Any:
        delegate = gin_config.ParserDelegate(skip_unknown=True)
        if isinstance(item, UsersPart):
            return delegate.configurable_reference(item.reference, item.called)
        if isinstance(item, Macro):
            return delegate.macro(item.name)
        return _ResultOf(item) if isinstance(item, Part) and item.called else item

    return mapped(value, convert)


def matching_constants(name: str) -> dict[str, Any]:
    return {whole: gin_config._CONSTANTS[whole] for whole in gin_config._CONSTANTS.matching_selectors(name)}


def selector_of(thing: Any) -> str | None:
    """If gin has registered this function or class."""
    found = gin_config._inverse_lookup(thing, allow_decorators=True)
    return found.selector if found else None


def names_for(selector: str) -> list[str]:
    """Those that match it, the shortest first."""
    words, found = selector.split("."), gin_config._REGISTRY[selector]
    return [".".join(words[-1 - dots :]) for dots in range(found.is_method, len(words))]


def is_adopted(selector: str) -> bool:
    """Whether it is configurable for this run only, so that another process must find it by its name."""
    return any(selector == each for each, _ in _displaced)


def takes(selector: str, parameter: str) -> bool:
    try:
        gin_config.ParsedBindingKey.parse(("", selector, parameter))
    except ValueError:
        return False
    return True


def constructor(selector: str) -> Callable[..., Any]:
    """The function whose parameters are bound: for a class, its `__init__`."""
    wrapped = gin_config._REGISTRY[selector].wrapped
    function = gin_config._find_class_construction_fn(wrapped) if inspect.isclass(wrapped) else wrapped
    return inspect.unwrap(function)


def parameters(selector: str) -> dict[str, inspect.Parameter]:
    try:
        found = inspect.signature(constructor(selector)).parameters
    except (TypeError, ValueError):
        return {}
    return {name: parameter for name, parameter in found.items() if name != "self"}


@dataclass
class _ResultOf:
    part: Part

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self.part()


_displaced: list[tuple[str, Any]] = []
"""The selectors that are registered for a run only, each with what it stood for before."""


def _register(selector: str, function: Any) -> None:
    before = gin_config._REGISTRY.get(selector)
    if before and (function is before.wrapped or function is before.wrapper):
        return
    module, _, name = selector.rpartition(".")
    # In a notebook, a new definition takes the place of an old one.
    if before:
        gin_config._REGISTRY.pop(selector)
    _displaced.append((selector, before))
    gin.external_configurable(function, name=name, module=module or None)
