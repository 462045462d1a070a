"""The runs of a sweep, and their progress. As a program, this module trains one, and saves if its parent dies."""

import contextlib
import importlib
import json
import logging
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gin

from tf2rl_ports.compute.runtime import own_the_process, start_tensorflow
from tf2rl_ports.config.packing import pack, unpack
from tf2rl_ports.config.resolved import Config
from tf2rl_ports.errors import BadInput, exit_code_of
from tf2rl_ports.parallel.processes import follow_parent
from tf2rl_ports.parallel.signals import signals_handled_by
from tf2rl_ports.run.console import Progress
from tf2rl_ports.run.folder import read_record
from tf2rl_ports.user_code import is_importable, name_of

logger = logging.getLogger(__name__)

REFUSED = 2  # The exit code of bad input.
# A large replay on slow storage takes minutes to save. A run that hangs ends itself much sooner.
SAVE_SECONDS = 1800.0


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


def pack_call(train: Callable[..., Any], config: Config) -> str:
    """The child's standard input. What a script or a notebook has registered with gin goes along."""
    modules = [name.partition(":")[0] for name in config.users_code.sources]
    own = {
        name: each
        for name, each in config.users_gin.configurables.items()
        if not is_importable(name_of(each))
    }
    return json.dumps([modules, pack((own, train), "The agent, the environment or a callback")])


def _train() -> int:
    # Until the run takes the signals over, there is nothing to save.
    with signals_handled_by(lambda number, frame: sys.exit(128 + number)):
        modules, packed = json.load(sys.stdin)
        # A function's local class arrives without its module, whose fingerprint the run records.
        for module in modules:
            start_tensorflow()
            with contextlib.suppress(ImportError):
                importlib.import_module(module)
        configurables, train = unpack(packed)
        for selector, function in configurables.items():
            gin.external_configurable(function, name=selector)
        train(seed=int(sys.argv[1]), out=sys.argv[2])
    return 0


if __name__ == "__main__":
    follow_parent(ignore_signals=False, grace_seconds=SAVE_SECONDS)
    own_the_process()
    sys.exit(exit_code_of(_train))
