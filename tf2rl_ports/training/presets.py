"""What ships with the package: the gin files, and the trained policies named `pretrained:<preset>`."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import tf2rl_ports
from tf2rl_ports.errors import BadInput, did_you_mean
from tf2rl_ports.training.registry import PORTS

_PACKAGE = Path(tf2rl_ports.__file__).parent
PRESET_FOLDER = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parent / "gin"
"""Inside the package in a wheel; beside it in a checkout or an editable install."""
PRETRAINED = "pretrained:"
PRETRAINED_FOLDER = _PACKAGE / "pretrained"
MAX_PRETRAINED_BYTES = 25_000_000


@dataclass(frozen=True)
class Preset:
    name: str
    path: Path
    about: str
    kind: str
    """Original, corrected or tuned."""
    environment: str
    corrected: str | None
    """For an original: the preset that fixes its faults."""
    expect: str | None = None
    """The score and the time that were measured, if it has been run."""

    @property
    def port(self) -> str:
        return self.name.partition("/")[0]


@dataclass(frozen=True)
class Pretrained:
    """The contents of `<port>/<name>.json`, which says how the policy beside it was made."""

    preset: str
    command: str
    seed: int
    commit: str
    checkpoint: str
    """Which of the run's policies it is: "last", "best" or a step."""
    agent_steps: int
    mean_return: float
    """Of `tf2rl-ports eval` with its default seed."""
    episodes: int

    @property
    def path(self) -> Path:
        return PRETRAINED_FOLDER / f"{self.preset}.npz"


def all_pretrained() -> dict[str, Pretrained]:
    paths = sorted(PRETRAINED_FOLDER.glob("*/*.json"))
    found = [Pretrained(**json.loads(path.read_bytes())) for path in paths]
    return {each.preset: each for each in found}


def find_pretrained(name: str) -> Pretrained:
    preset, known = name.removeprefix(PRETRAINED).lower(), all_pretrained()
    if preset not in known:
        raise BadInput(
            f"No trained policy ships for {preset!r}.{did_you_mean(preset, known)} "
            f"There are: {', '.join(known) or 'none'}."
        )
    return known[preset]


def all_presets() -> dict[str, Preset]:
    paths = [path for port in PORTS for path in sorted((PRESET_FOLDER / port).glob("*.gin"))]
    return {preset.name: preset for preset in map(_read, paths) if preset}


def find_preset(name: str) -> Preset | None:
    return all_presets().get(name.lower().removesuffix(".gin"))


def _read(path: Path) -> Preset | None:
    """None for a file without the opening comments, such as one that a user saved here."""
    header = dict(re.findall(r"^# (\w+): (.*)$", path.read_text("utf-8", "replace"), re.MULTILINE))
    if not {"About", "Kind", "Environment"} <= header.keys():
        return None
    name = f"{path.parent.name}/{path.stem}"
    corrected = header.get("Corrected", f"{name}_corrected") if header["Kind"] == "original" else None
    about, kind, environment = header["About"], header["Kind"], header["Environment"]
    return Preset(name, path, about, kind, environment, corrected, header.get("Expect"))
