"""How the runs below a folder stand, with a live run told from one that was killed."""

import logging
import math
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from tf2rl_ports.errors import BadInput
from tf2rl_ports.report.runs import Paths, find_runs
from tf2rl_ports.run.folder import MACHINE, RunSummary, is_held, read_record

logger = logging.getLogger(__name__)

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
