"""Writes docs/settings.md from the settings' docstrings. Run it after adding a setting or rewording one."""

import collections
import dataclasses
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import tf2rl_ports.agents  # noqa: F401  (It starts TensorFlow quietly.)
from tf2rl_ports import OffPolicySettings, OnPolicySettings
from tf2rl_ports.config import CommonSettings, EnvSettings
from tf2rl_ports.config.parts import bindable_parameters
from tf2rl_ports.config.resolved import default_of
from tf2rl_ports.config.statements import gin_text
from tf2rl_ports.training.registry import PORTS, get_port
from tf2rl_ports.training.show import field_meanings, parameter_meanings

PAGE = Path(__file__).parent.parent / "docs" / "settings.md"
OPENING = """# Settings

<!-- Written by scripts/write_settings_tables.py, from the docstrings of the settings. -->

A setting binds under its port's name, as in `-p dqn.batch_size=64`. A name with a dot in it is a parameter of a part,
and binds as it is written. A setting marked with * may change when a run is continued. `tf2rl-ports show PRESET` prints
a preset's values, and `show PORT/origin` the origin's defaults. [Configuration](configuration.md) has the syntax.
"""
BASES = {
    "Every port": CommonSettings,
    "Environments": EnvSettings,
    "Off-policy ports": OffPolicySettings,
    "On-policy ports": OnPolicySettings,
}
TWINS = {"paac": "a3c", "td3": "sac", "nav_dqn": "nav_a3c"}
PARTS = "Shared parts"

Row = tuple[str, str, str, str]
"""Name, default, meaning and the values to choose from."""


def rows_of(settings_type: type) -> Iterator[Row]:
    meanings, listed = field_meanings(settings_type), set()
    hints = typing.get_type_hints(settings_type)
    for field in dataclasses.fields(settings_type):
        options = field.metadata.get("options", {})
        values = [f"@{name}" for name in options] or literals(hints[field.name])
        name = f"`{field.name}`{'*' * bool(field.metadata.get('free'))}"
        yield name, code([gin_text(default_of(field))]), meanings.get(field.name, ""), code(values)
        for part, function in options.items():
            if function not in listed:
                listed.add(function)
                yield from part_rows(part, function)


def part_rows(part: str, function: Any) -> Iterator[Row]:
    for name, parameter in bindable_parameters(function).items():
        default, meaning = gin_text(parameter.default), parameter_meanings(function).get(name, "")
        yield f"`{part}.{name}`", code([default]), meaning, code(literals(parameter.annotation))


def literals(annotation: Any) -> list[str]:
    if typing.get_origin(annotation) is Literal:
        return [repr(value) for value in typing.get_args(annotation)]
    return [value for inner in typing.get_args(annotation) for value in literals(inner)]


def code(values: list[str]) -> str:
    return ", ".join(f"`{value}`" for value in values)


def link(title: str) -> str:
    return f"[{title}](#{title.lower().replace(' ', '-')})"


def section(title: str, lead: str, rows: list[Row]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows]
    table = "\n".join(["| Setting | Default | Meaning | Choices |", "|---|---|---|---|", *lines])
    return "\n\n".join(filter(None, [f"## {title}", lead, table])) + "\n"


def page() -> str:
    """A table repeats a setting of an earlier one only if it gives that another default or meaning."""
    types = BASES | {port: get_port(port).settings_type for port in PORTS}
    rows = {title: list(rows_of(settings_type)) for title, settings_type in types.items()}
    tables, leads = {}, {}
    for title, settings_type in types.items():
        parents = [base for base in BASES if base != title and issubclass(settings_type, BASES[base])]
        nearest = TWINS.get(title) or next(reversed(parents), None)
        tables[title] = [row for row in rows[title] if row not in rows.get(nearest, [])]
        names = {row[0] for row in rows[title]}
        lacking = [row[0] for row in rows.get(nearest, []) if row[0] not in names]
        without = f", without {', '.join(lacking)}" if lacking else ""
        leads[title] = f"As {link(nearest)}{without}. These are added, or differ." if nearest else ""

    counts = collections.Counter(row for table in tables.values() for row in table if "." in row[0])
    variants = collections.Counter(row[0] for row in counts)
    shared = [row for row, count in counts.items() if count > 1 and variants[row[0]] == 1]
    sections = [
        section(title, leads[title], [row for row in table if row not in shared])
        for title, table in tables.items()
    ]
    parts = section(PARTS, "The parameters of parts that several ports offer.", shared)
    contents = ", ".join(map(link, [*types, PARTS])) + ".\n"
    return "\n".join([OPENING, contents, *sections, parts])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
