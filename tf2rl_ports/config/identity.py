"""What a run is, as the comments that end its `config.gin` record it. Reading them needs no port's code."""

import ast
import contextlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tf2rl_ports.config import upgrade
from tf2rl_ports.config.statements import gin_text

_SOURCE = "source of "


@dataclass(frozen=True)
class Record:
    bindings: dict[str, str]
    imports: set[str]
    circumstances: set[str]
    """Bindings that say which seed, how long or where a run was, and nothing about what it computes."""
    defaults: set[str]
    """Bindings that have their default value."""
    sources: dict[str, str]
    """Fingerprints of the user's code."""
    recorded_code: bool
    """False for a run of version 0.1.0, which has no sources and no defaults of the user's configurables."""

    @classmethod
    def parse(cls, text: str) -> "Record":
        text = upgrade.upgraded(text)
        code = [line for line in map(str.strip, text.splitlines()) if not line.startswith("#")]
        lines = [line.partition("=") for line in code]
        bindings = {name.strip(): value.strip() for name, equals, value in lines if equals}
        imports = {line.split()[1] for line, equals, _ in lines if not equals and line.startswith("import ")}
        noted = dict(re.findall(r"^# (Circumstances|Defaults|Sources):(.*)$", text, re.MULTILINE))
        circumstances = set(noted.get("Circumstances", "").split())
        sources = dict(entry.partition("=")[::2] for entry in noted.get("Sources", "").split())
        defaults = set(noted.get("Defaults", "").split())
        return cls(bindings, imports, circumstances, defaults, sources, "Sources" in noted)


def comments(circumstances: Iterable[str], defaults: Iterable[str], sources: Mapping[str, str]) -> list[str]:
    noted = {
        "Circumstances": circumstances,
        "Defaults": defaults,
        "Sources": [f"{name}={fingerprint}" for name, fingerprint in sources.items()],
    }
    return [" ".join([f"# {label}:", *entries]) for label, entries in noted.items()]


def identities(texts: Sequence[str]) -> list[dict[str, str]]:
    """What each of these `config.gin` texts computes. Runs with equal results are seeds of one experiment.

    An older run lacks the settings that came later: it takes their defaults, if another of the runs has those.
    One that recorded no sources takes those of the runs that are otherwise like it, if they all agree.
    """
    records = [Record.parse(text) for text in texts]
    circumstances = {name for record in records for name in record.circumstances}
    defaults = {
        name: record.bindings[name] for record in records for name in record.defaults & record.bindings.keys()
    }
    found = []
    for record in records:
        owners = {name.rpartition(".")[0] for name in record.bindings}
        owners |= set(re.findall(r"@([\w./]+)", " ".join(record.bindings.values())))
        absent = {name: value for name, value in defaults.items() if name.rpartition(".")[0] in owners}
        bindings = {**absent, **_in_one_spelling(record)}
        identity = {name: _as_lists(value) for name, value in bindings.items() if name not in circumstances}
        if record.imports:
            identity["import"] = ", ".join(sorted(record.imports))
        found.append(identity | {_SOURCE + name: code for name, code in record.sources.items()})
    with_sources = [pair for pair in zip(found, records, strict=True) if pair[1].sources]
    for identity, record in zip(found, records, strict=True):
        if not record.recorded_code:
            twins = [newer for newer, other in with_sources if _adds_only(newer, identity, other)]
            if twins and all(twin == twins[0] for twin in twins):
                identity |= twins[0]
    return found


def _in_one_spelling(record: Record) -> dict[str, str]:
    """With macros filled in."""
    macros = {f"%{name}": value for name, value in record.bindings.items() if "." not in name}
    bindings = {name: macros.get(value, value) for name, value in record.bindings.items()}
    # A macro within another value stays, and so does its definition.
    within = set(re.findall(r"%([\w/]+)", " ".join(bindings.values())))
    bindings = {name: value for name, value in bindings.items() if "." in name or name in within}
    return bindings if record.recorded_code else upgrade.in_todays_spelling(bindings, record.imports)


def _adds_only(newer: Mapping[str, str], older: Mapping[str, str], record: Record) -> bool:
    added = {name for name in newer.keys() - older.keys() if not name.startswith(_SOURCE)}
    return older.items() <= newer.items() and added <= record.defaults


def _as_lists(value: str) -> str:
    """Version 0.1.0 wrote every tuple as a list."""
    if "(" in value:
        with contextlib.suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            return gin_text(ast.literal_eval(value))
    return value
