"""Reads the `apex` section of the origin's `config.json` as bindings."""

import json
import re
from pathlib import Path

from tf2rl_ports.config.statements import Binding
from tf2rl_ports.config.text_files import read_config_text
from tf2rl_ports.errors import BadInput

_MODEL_INPUT = [84, 84, 4]


def read_origins_config(path: Path) -> list[Binding]:
    text = read_config_text(path)
    try:
        sections = json.loads(text)
    except json.JSONDecodeError as error:
        raise BadInput(
            f"{path}, line {error.lineno}: {error.msg}. JSON takes double quotes, and no comments or "
            "trailing commas."
        ) from error
    except (RecursionError, ValueError) as error:
        raise BadInput(f"{path}: a value is nested too deeply, or is too long.") from error
    section = sections.get("apex") if isinstance(sections, dict) else None
    if not isinstance(section, dict):
        raise BadInput(f'{path} has no "apex" section. It must look like {{"apex": {{"num_actors": 2}}}}')
    bindings = []
    for key, value in section.items():
        place = f"{path}, line {_line_of(key, text)}"
        if not key or isinstance(value, dict):
            raise BadInput(f"{place}: {key!r} must name a setting, and hold a number, a string or a list.")
        if key != "model_input":
            bindings.append(Binding("apex", key, value, place))
        elif value != _MODEL_INPUT and not _is_flat(value):
            raise BadInput(
                f"{place}: model_input must be {_MODEL_INPUT}, the shape of the origin's frames, or the length "
                "of a vector, such as [4]."
            )
    return bindings


def _is_flat(shape: object) -> bool:
    """The network takes the length from the environment."""
    return isinstance(shape, list) and len(shape) == 1 and type(shape[0]) is int and shape[0] > 0


def _line_of(key: str, text: str) -> int:
    """Other sections have the same keys, so the search begins at ours."""
    section = re.search(r'"apex"\s*:', text)
    start = section.start() if section else 0
    return text.count("\n", 0, max(text.find(json.dumps(key, ensure_ascii=False), start), start)) + 1
