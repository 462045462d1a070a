"""Parses gin files and bindings into one flat list, in which each binding knows where it was written."""

import dataclasses
import enum
import math
import re
import tokenize
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gin import config_parser

from tf2rl_ports.config.parts import Part
from tf2rl_ports.config.text_files import MAX_CONFIG_BYTES, read_config_text
from tf2rl_ports.config.upgrade import upgraded
from tf2rl_ports.errors import BadInput, logger
from tf2rl_ports.user_code import inside_run_folder
from tf2rl_ports.user_code.signatures import is_signed, signature

MAX_INCLUDE_DEPTH = 16
MAX_INCLUDED_FILES = 64
WRITTEN_BY_US = "# The complete configuration of "
"""How a run's `config.gin` and the output of `show` begin."""

# Names in imported modules, and under `tf.`, are always found. `gin.tf` itself no longer imports.
_NEEDLESS_IMPORT = re.compile(r"__gin__\.dynamic_registration|gin\.tf(\.\w+)?")
_SIGNATURE = "# Signature: "
_BARE_WORD = re.compile(r"(\s*[\w./]+\s*=\s*)([^\s'\"@%\[({#=][^'\"]*?)\s*")


@dataclass(frozen=True)
class Reference:
    """`@name`, or `@name()` if `called`. The name may be led by a scope."""

    name: str
    called: bool = False


@dataclass(frozen=True)
class Macro:
    name: str


@dataclass(frozen=True)
class Binding:
    """`owner.parameter = value`. The owner may be led by a scope; a macro's definition has no parameter."""

    owner: str
    parameter: str
    value: Any
    place: str
    by_user: bool = True
    """False for a preset's, and for those of a complete configuration that we wrote."""
    foreign: bool = False
    """Whether it is from a run that this user has not signed."""

    @property
    def name(self) -> str:
        return f"{self.owner}.{self.parameter}".rstrip(".")

    def refusal(self, cause: str) -> BadInput:
        return BadInput(f"{self.place}: {cause}")

    def warn_of_no_effect(self, why: str) -> None:
        if self.by_user:
            logger.warning("%s: %s has no effect: %s.", self.place, self.name, why)


@dataclass(frozen=True)
class Import:
    module: str
    place: str
    by_user: bool = True
    foreign: bool = False


Statement = Binding | Import


def read_file(path: Path, presets: Path) -> list[Statement]:
    """Includes are looked for beside the including file, among the presets, and in the working directory."""
    return list(_Reader(presets).file(path, ()))


def read_binding(text: str, presets: Path | None = None) -> list[Statement]:
    """A binding from the command line, where the shell may have taken the quotes off a string."""
    if len(text) > MAX_CONFIG_BYTES:
        raise BadInput("A binding is over the limit of 1 MiB for a configuration.")
    place = f"binding {text[:200]!r}"
    try:
        return list(_Reader(presets).text(text, place))
    except BadInput:
        if not (bare := _BARE_WORD.fullmatch(text)):
            raise
        return list(_Reader(presets).text(f"{bare[1]}{bare[2]!r}", place))


def read_stored(text: str, source: str) -> list[Statement]:
    """A configuration that a run wrote."""
    marks: dict[str, Any] = {"by_user": False, "foreign": not _is_signed(text)}
    return [dataclasses.replace(each, **marks) for each in _Reader(None).text(upgraded(text), source)]


def signed(text: str) -> str:
    return f"{text}{_SIGNATURE}{signature(text)}\n"


def _is_signed(text: str) -> bool:
    body, found, claimed = re.sub(rf"\A{WRITTEN_BY_US}[ -~]*\n", "", text).rpartition(_SIGNATURE)
    return bool(found) and is_signed(body, claimed.strip())


def gin_text(value: Any, *, tuples: bool = False) -> str:
    """Unless `tuples`, a tuple is written as a list."""
    if isinstance(value, Part) and ":" in value.name:
        return repr(value.name)
    if isinstance(value, Part | Reference):
        return f"@{value.name}()" if value.called else f"@{value.name}"
    if isinstance(value, Macro):
        return f"%{value.name}"
    if isinstance(value, dict):
        pairs = (
            f"{gin_text(key, tuples=True)}: {gin_text(item, tuples=tuples)}" for key, item in value.items()
        )
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(gin_text(item, tuples=tuples) for item in value)
        if tuples and isinstance(value, tuple):
            return f"({items},)" if len(value) == 1 else f"({items})"
        return f"[{items}]"
    if isinstance(value, enum.Enum | Path):
        return gin_text(value.value if isinstance(value, enum.Enum) else str(value))
    return repr(value)


def is_literal(value: Any) -> bool:
    """Whether gin text can say it exactly."""
    if type(value) in (dict, list, tuple):
        return all(map(is_literal, value.items() if type(value) is dict else value))
    is_finite = type(value) is float and math.isfinite(value)
    return is_finite or type(value) in (type(None), bool, int, str, bytes)


class _Delegate(config_parser.ParserDelegate):
    def __init__(self) -> None:
        self.aliases: dict[str, str] = {}

    def whole(self, name: str) -> str:
        """After `import numpy as np`, `np.tanh` is `numpy.tanh`."""
        scope, slash, selector = name.rpartition("/")
        first, dot, rest = selector.partition(".")
        return f"{scope}{slash}{self.aliases.get(first, first)}{dot}{rest}"

    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> Reference:
        return Reference(self.whole(scoped_configurable_name), evaluate)

    def macro(self, macro_name: str) -> Macro:
        return Macro(macro_name)


@dataclass
class _Reader:
    presets: Path | None
    files_read: int = 0

    def file(self, path: Path, parents: tuple[Path, ...]) -> Iterator[Statement]:
        self.files_read += 1
        text, marks = read_config_text(path), dict[str, Any]()
        is_complete = text.startswith(WRITTEN_BY_US)
        if is_complete or (self.presets and path.resolve().is_relative_to(self.presets.resolve())):
            marks["by_user"] = False
        if inside_run_folder(path.parent) and not _is_signed(text):
            marks["foreign"] = True
        for statement in self.text(upgraded(text) if is_complete else text, str(path), (*parents, path)):
            yield dataclasses.replace(statement, **marks)

    def text(self, text: str, source: str, files: tuple[Path, ...] = ()) -> Iterator[Statement]:
        """`files` ends with the text's own, after those that include it."""

        def place_of(line: int | None) -> str:
            return f"{source}, line {line}" if files and line else source

        delegate, parsed = _Delegate(), []
        try:
            for statement in config_parser.ConfigParser(_without_stray_indents(text) + "\n", delegate):
                parsed.append(statement)
                if isinstance(statement, config_parser.ImportStatement) and statement.alias:
                    delegate.aliases[statement.alias] = statement.module
        except SyntaxError as error:
            raise BadInput(f"{place_of(error.lineno)}: {_advice(str(error.msg))}") from error
        except tokenize.TokenError as error:
            line = min(error.args[1][0], text.count("\n") + 1)
            raise BadInput(f"{place_of(line)}: a bracket or quote is never closed.") from error
        except (RecursionError, MemoryError, TypeError, ValueError) as error:
            raise BadInput(f"{source}: a value is nested too deeply or cannot be read.") from error
        for statement in parsed:
            place = place_of(statement.location.line_num)
            match statement:
                case config_parser.BindingStatement(scope, selector, parameter, value):
                    owner = f"{scope}/{selector}".lstrip("/")
                    yield Binding(delegate.whole(owner) if parameter else owner, parameter, value, place)
                case config_parser.ImportStatement(module) if not _NEEDLESS_IMPORT.fullmatch(module):
                    yield Import(module, place)
                case config_parser.IncludeStatement(name):
                    yield from self.file(self._included(name, files, place), files)

    def _included(self, name: str, files: tuple[Path, ...], place: str) -> Path:
        folders = [files[-1].parent if files else Path(), self.presets or Path(), Path()]
        path = next((folder / name for folder in folders if (folder / name).is_file()), None)
        if path is None:
            raise BadInput(f"{place}: cannot find {name!r} to include; looked first at {folders[0] / name}.")
        if any(map(path.samefile, files)):
            raise BadInput(f"{place}: {name!r} ends up including itself.")
        if len(files) > MAX_INCLUDE_DEPTH or self.files_read > MAX_INCLUDED_FILES:
            raise BadInput(
                f"{place}: includes may be {MAX_INCLUDE_DEPTH} deep, and {MAX_INCLUDED_FILES} in all."
            )
        return path


def _advice(syntax_error: str) -> str:
    if not (found := re.search(r"Failed to parse token '-?([^\W\d]\w*)'", syntax_error)):
        cause = syntax_error.partition("\n")[0].rstrip(".")
        return f"{cause}. Write name.parameter = value, with strings in quotes."
    word = found[1]
    meant = {"true": "True", "false": "False", "none": "None", "null": "None"}.get(word.lower())
    advice = meant or f"strings in quotes ('{word}'), a part as @{word} and a macro as %{word}"
    return f"{word} is not a value. Write {advice}."


def _without_stray_indents(text: str) -> str:
    """Python's tokenizer, which gin uses, rejects uneven indents; they mean something only in gin's blocks."""
    if re.search(r"^\s*[\w./]+:\s*(#.*)?$", text, re.MULTILINE):
        return text
    return re.sub(r"^[ \t]+", "", text, flags=re.MULTILINE)
