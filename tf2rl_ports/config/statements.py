"""Parses gin files and bindings into one flat list, in which each binding knows where it was written."""

import dataclasses
import enum
import logging
import math
import re
import tokenize
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gin import config_parser

from tf2rl_ports.config.parts import Part
from tf2rl_ports.config.text_files import MAX_CONFIG_BYTES, read_config_text
from tf2rl_ports.config.upgrade import upgraded
from tf2rl_ports.errors import BadInput
from tf2rl_ports.user_code.modules import inside_run_folder
from tf2rl_ports.user_code.signatures import is_signed, signature

logger = logging.getLogger(__name__)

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


@dataclass(frozen=True)
class Import:
    module: str
    place: str
    foreign: bool = False


Statement = Binding | Import


def read_file(path: Path, include_path: Sequence[Path] = ()) -> list[Statement]:
    """Includes are looked for beside the including file, in each folder of `include_path`, and in the working one."""
    return list(_Reader(include_path).file(path, ()))


def read_binding(text: str, include_path: Sequence[Path] = ()) -> list[Statement]:
    """A binding from the command line, where the shell may have taken the quotes off a string."""
    if len(text) > MAX_CONFIG_BYTES:
        raise BadInput("A binding is over the limit of 1 MiB for a configuration.")
    place = f"binding {text[:200]!r}"
    try:
        return list(_Reader(include_path).text(text, place, Path.cwd(), ()))
    except BadInput:
        if not (bare := _BARE_WORD.fullmatch(text)):
            raise
        return list(_Reader(include_path).text(f"{bare[1]}{bare[2]!r}", place, Path.cwd(), ()))


def read_stored(text: str, source: str) -> list[Statement]:
    """A configuration that a run wrote."""
    statements = list(_Reader(()).text(upgraded(text), source, Path.cwd(), ()))
    return _foreign_unless_signed(_not_by_user(statements), text)


def signed(text: str) -> str:
    return f"{text}{_SIGNATURE}{signature(text)}\n"


def _foreign_unless_signed(statements: list[Statement], text: str) -> list[Statement]:
    body, found, claimed = re.sub(rf"\A{WRITTEN_BY_US}[ -~]*\n", "", text).rpartition(_SIGNATURE)
    if found and is_signed(body, claimed.strip()):
        return statements
    return [dataclasses.replace(each, foreign=True) for each in statements]


def _not_by_user(statements: Sequence[Statement]) -> list[Statement]:
    return [
        dataclasses.replace(each, by_user=False) if isinstance(each, Binding) else each for each in statements
    ]


def warn_of_no_effect(binding: Binding, why: str) -> None:
    if binding.by_user:
        logger.warning("%s: %s has no effect: %s.", binding.place, binding.name, why)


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
    return (
        value is None
        or type(value) in (bool, int, str, bytes)
        or (type(value) is float and math.isfinite(value))
    )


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


class _Reader:
    def __init__(self, include_path: Sequence[Path]) -> None:
        self._include_path = include_path
        self._files_read = 0

    def file(self, path: Path, parents: tuple[Path, ...]) -> Iterator[Statement]:
        self._files_read += 1
        text = read_config_text(path)
        is_complete, parents = text.startswith(WRITTEN_BY_US), (*parents, path.resolve())
        statements = list(self.text(upgraded(text) if is_complete else text, str(path), path.parent, parents))
        if inside_run_folder(path.parent):
            statements = _foreign_unless_signed(statements, text)
        is_preset = any(path.resolve().is_relative_to(folder.resolve()) for folder in self._include_path)
        yield from _not_by_user(statements) if is_preset or is_complete else statements

    def text(self, text: str, source: str, folder: Path, parents: tuple[Path, ...]) -> Iterator[Statement]:
        def place_of(line: int | None) -> str:
            return f"{source}, line {line}" if parents and line else source

        delegate, parsed = _Delegate(), []
        try:
            for statement in config_parser.ConfigParser(_without_stray_indents(text) + "\n", delegate):
                parsed.append(statement)
                if isinstance(statement, config_parser.ImportStatement) and statement.alias:
                    delegate.aliases[statement.alias] = statement.module
        except SyntaxError as error:
            if word := re.search(r"Failed to parse token '-?([^\W\d]\w*)'", str(error.msg)):
                raise BadInput(f"{place_of(error.lineno)}: {_bare_word_advice(word[1])}") from error
            cause = str(error.msg).split("\n")[0].rstrip(".")
            raise BadInput(
                f"{place_of(error.lineno)}: {cause}. Write name.parameter = value, with strings in quotes."
            ) from error
        except tokenize.TokenError as error:
            line = min(error.args[1][0], text.count("\n") + 1)
            raise BadInput(f"{place_of(line)}: a bracket or quote is never closed.") from error
        except (RecursionError, MemoryError, TypeError, ValueError) as error:
            raise BadInput(f"{source}: a value is nested too deeply or cannot be read.") from error
        for statement in parsed:
            place = place_of(statement.location.line_num)
            if isinstance(statement, config_parser.BindingStatement):
                owner = f"{statement.scope}/{statement.selector}".lstrip("/")
                owner = delegate.whole(owner) if statement.arg_name else owner
                yield Binding(owner, statement.arg_name, statement.value, place)
            elif isinstance(statement, config_parser.ImportStatement):
                if not _NEEDLESS_IMPORT.fullmatch(statement.module):
                    yield Import(statement.module, place)
            elif isinstance(statement, config_parser.IncludeStatement):
                yield from self.file(self._included(statement.filename, folder, parents, place), parents)

    def _included(self, name: str, folder: Path, parents: tuple[Path, ...], place: str) -> Path:
        candidates = [base / name for base in (folder, *self._include_path, Path())]
        path = next((candidate for candidate in candidates if candidate.is_file()), None)
        if path is None:
            raise BadInput(f"{place}: cannot find {name!r} to include; looked first at {candidates[0]}.")
        if path.resolve() in parents:
            raise BadInput(f"{place}: {name!r} ends up including itself.")
        if len(parents) > MAX_INCLUDE_DEPTH or self._files_read > MAX_INCLUDED_FILES:
            raise BadInput(
                f"{place}: over the limit for includes: {MAX_INCLUDE_DEPTH} deep, {MAX_INCLUDED_FILES} in all."
            )
        return path


def _bare_word_advice(word: str) -> str:
    meant = {"true": "True", "false": "False", "none": "None", "null": "None"}.get(word.lower())
    advice = meant or f"strings in quotes ('{word}'), a part as @{word} and a macro as %{word}"
    return f"{word} is not a value. Write {advice}."


def _without_stray_indents(text: str) -> str:
    """Python's tokenizer, which gin uses, rejects uneven indents; they mean something only in gin's blocks."""
    if re.search(r"^\s*[\w./]+:\s*(#.*)?$", text, re.MULTILINE):
        return text
    return re.sub(r"^[ \t]+", "", text, flags=re.MULTILINE)
