"""Fills the docs' tables of settings from their docstrings. Run it after adding a setting or rewording one."""

import dataclasses
import functools
import re
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from tf2rl_ports.config import CommonSettings, EnvSettings
from tf2rl_ports.config.parts import bindable_parameters
from tf2rl_ports.config.resolved import default_of
from tf2rl_ports.config.statements import gin_text
from tf2rl_ports.training.registry import PORTS, get_port
from tf2rl_ports.training.show import field_meanings, parameter_meanings

DOCS = Path(__file__).parent.parent / "docs"
TABLE = re.compile(r"<!-- settings: (\w+) -->\n.*?<!-- end -->", re.DOTALL)
TWINS = {"paac": "a3c", "nav_dqn": "nav_a3c"}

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


@functools.cache
def tables() -> dict[str, list[Row]]:
    """A table repeats a setting of an earlier one only if it gives that another default or meaning."""
    found = {"common": list(rows_of(CommonSettings))}
    found["environments"] = [row for row in rows_of(EnvSettings) if row not in found["common"]]
    for port in PORTS:
        earlier = [*found["common"], *found["environments"], *found.get(TWINS.get(port, ""), [])]
        found[port] = [row for row in rows_of(get_port(port).settings_type) if row not in earlier]
    return found


def filled(page: str) -> str:
    def table(marker: re.Match[str]) -> str:
        lines = [
            "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in tables()[marker[1]]
        ]
        header = "| Setting | Default | Meaning | Choices |\n|---|---|---|---|"
        return "\n".join([f"<!-- settings: {marker[1]} -->", "", header, *lines, "", "<!-- end -->"])

    return TABLE.sub(table, page)


if __name__ == "__main__":
    for path in DOCS.glob("*.md"):
        path.write_text(filled(path.read_text("utf-8")), "utf-8")
