"""Finds the runs below a folder, and tells a live run from one that was killed."""

import logging
import math
import os
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from tf2rl_ports.errors import BadInput
from tf2rl_ports.run.folder import MACHINE, RunSummary, is_held, read_record

logger = logging.getLogger(__name__)

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

SILENT_SECONDS = 60
"""A live run rewrites its record every two seconds. This decides where no lock can: see `_status`."""


@dataclass(frozen=True)
class RunStatus(RunSummary):
    """`status` is that of the run's record, or else "killed" or "damaged"."""

    saved_steps: int | None = None
    """Where it would continue."""
    idle_seconds: float | None = None
    """Since its record was last written."""

    def as_dict(self) -> dict[str, Any]:
        return {**asdict(self), "path": str(self.path)}


def status(folders: Paths = "runs") -> list[RunStatus]:
    """Every run at or below `folders`, by path. Changes nothing, and needs no TensorFlow."""
    return [_status(folder) for folder in find_runs(folders, allow_none=True)]


def find_runs(paths: Paths, *, allow_none: bool = False) -> list[Path]:
    """The run folders at or below each path, once each."""
    found: dict[Path, Path] = {}
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        if not (path := Path(given).expanduser()).is_dir():
            raise BadInput(f"{path} is not a folder. Give run folders, or folders that hold them.")
        folders = []
        for parent, children, files in os.walk(path):
            children[:] = sorted(child for child in children if not child.startswith("."))
            if "run.json" in files:
                children.clear()
                folders.append(found.setdefault(Path(parent).resolve(), Path(parent)))
        if not (folders or allow_none):
            raise BadInput(f"{path} holds no run: there is no run.json in it or below it.")
    if not (found or allow_none):
        raise BadInput("Give at least one run folder.")
    return list(found.values())


def _status(folder: Path) -> RunStatus:
    # Before the record is read, so that a run which ends in between is not taken for killed.
    held = is_held(folder)
    try:
        record, idle = read_record(folder), max(time.time() - (folder / "run.json").stat().st_mtime, 0)
        found = RunStatus(
            folder,
            *(str(record["port"]), record.get("preset"), int(record["seed"]), str(record["status"])),
            *(int(record["agent_steps"]), int(record["env_frames"]), int(record["updates"])),
            *(float(record["train_seconds"]), record.get("saved_steps"), math.floor(idle)),
        )
    except (BadInput, KeyError, OSError, OverflowError, TypeError, ValueError) as error:
        logger.warning("Cannot read %s: %s", folder / "run.json", error)
        return RunStatus(folder, "", None, 0, "damaged", 0, 0, 0, 0.0)
    # A command that holds the folder may still be restoring, and have written no record yet.
    if held:
        return replace(found, status="running")
    # A drive may not share its locks between machines.
    lock_decides = held is False and record.get("machine", MACHINE) == MACHINE
    alive = is_held(folder) if lock_decides else idle < SILENT_SECONDS
    return replace(found, status="killed") if found.status == "running" and not alive else found
