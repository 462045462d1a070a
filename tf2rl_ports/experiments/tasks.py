"""The runs of a sweep, and their progress as their folders record it."""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tf2rl_ports.errors import BadInput
from tf2rl_ports.run.console import Progress
from tf2rl_ports.run.folder import read_record

logger = logging.getLogger(__name__)

REFUSED = 2  # The exit code of bad input.


@dataclass(eq=False)
class Task:
    """One seed of one arm."""

    folder: Path
    arm: str
    seed: int
    config: str
    """The text that its `config.gin` will end with."""
    train: str
    """A packed call of `train`, which lacks only the seed and the folder."""
    exit_code: int | None = None
    cause: str = ""
    """Why it did not finish."""

    @property
    def log(self) -> Path:
        """Every attempt appends to it."""
        return self.folder.parent / "logs" / f"{self.folder.name}.log"

    def record(self) -> dict[str, Any]:
        try:
            return read_record(self.folder)
        except BadInput:
            return {}

    def is_finished(self) -> bool:
        """False if in doubt: `train` then decides, which costs seconds."""
        with contextlib.suppress(OSError):
            same = (self.folder / "config.gin").read_bytes().endswith(self.config.encode())
            return same and self.record().get("status") == "finished"
        return False

    def end(self, exit_code: int, cause: str = "") -> None:
        self.exit_code, self.cause = exit_code, cause
        logger.info("%s: %s", self.folder.name, f"failed: {cause}" if exit_code else "finished")


class SweepProgress:
    """One bar for the agent steps of all the tasks."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._records = {task: task.record() for task in tasks}
        self._unfinished = set(tasks)
        self._progress = Progress(f"{len(tasks):,} runs", self._steps(), None)

    def update(self, running: Sequence[Task]) -> None:
        ended = {task for task in self._unfinished if task.exit_code is not None}
        self._unfinished -= ended
        self._records |= {task: task.record() for task in (*running, *ended)}
        # Runs that have not started count with the mean length of the others.
        if totals := [total for record in self._records.values() if (total := record.get("total_steps"))]:
            self._progress.total = sum(totals) * len(self._records) // len(totals)
        counts = {"running": len(running), "waiting": len(self._unfinished) - len(running)}
        with contextlib.suppress(OSError):  # The terminal may be gone.
            self._progress.update(self._steps(), counts)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._progress.close()

    def _steps(self) -> int:
        return sum(record.get("agent_steps", 0) for record in self._records.values())
