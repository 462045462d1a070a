"""Divides this machine among a sweep's runs, trains each in a child process, and stops them so that they save.

As a program, this module trains one, and saves if its parent dies.
"""

import contextlib
import importlib
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gin

from tf2rl_ports.compute.runtime import own_the_process, start_tensorflow
from tf2rl_ports.config.packing import pack, unpack
from tf2rl_ports.config.resolved import Config
from tf2rl_ports.errors import BadInput, Interrupted, exit_code_of, logger
from tf2rl_ports.parallel.processes import end_all, follow_parent, how_it_ended, spawn
from tf2rl_ports.parallel.resources import SHARE, available_bytes, core_count, cpu_quota, size
from tf2rl_ports.parallel.stopping import signals_handled_by
from tf2rl_ports.run.console import Progress
from tf2rl_ports.run.folder import read_record
from tf2rl_ports.user_code import is_importable, name_of

REFUSED = 2  # The exit code of bad input.
# A large replay on slow storage takes minutes to save. A run that hangs ends itself much sooner.
SAVE_SECONDS = 1800.0
POLL_SECONDS = 0.25
_TAIL_BYTES = 2**16
THREADS, GPUS = "TF_NUM_INTRAOP_THREADS", "CUDA_VISIBLE_DEVICES"
MIN_BYTES = 900e6
"""What a run takes before it stores anything: mostly TensorFlow."""

Slot = dict[str, str]
"""The environment variables that limit a run to its part of the machine."""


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
    configurables = config.users_gin.configurables
    own = {name: each for name, each in configurables.items() if not is_importable(name_of(each))}
    return json.dumps([modules, pack((own, train), "The agent, the environment or a callback")])


class _Child:
    def __init__(self, task: Task, slot: Slot) -> None:
        self.task, self.slot = task, slot
        with task.log.open("ab") as log, tempfile.TemporaryFile("w+") as call:
            self._log_start = log.tell()
            call.write(task.train)
            call.seek(0)
            arguments = [str(task.seed), str(task.folder)]
            self.process = spawn(Task.__module__, arguments, slot, stdin=call, stdout=log, stderr=log)
        logger.info("%s: started%s", task.folder.name, f" on GPU {slot[GPUS]}" if GPUS in slot else "")

    def cause(self) -> str:
        """Our own error message, or else the last line of a traceback."""
        if self.process.returncode in (1, REFUSED):
            with contextlib.suppress(OSError), self.task.log.open("rb") as log:
                log.seek(max(self._log_start, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
                text = "\n" + log.read().decode(errors="replace").strip()
                _, found, message = text.rpartition("\nerror: ")
                return message if found else text.rpartition("\n")[2]
        return f"it {how_it_ended(self.process.returncode)}."


def run_locally(tasks: Sequence[Task], slots: Sequence[Slot]) -> None:
    """Trains one task in each slot at a time. On a signal it raises, once the running ones have saved."""
    waiting, free = list(tasks), list(slots)
    running: list[_Child] = []
    signals: list[int] = []
    # Signals are only noted, so that a second Ctrl+C cannot cut a save short.
    with (
        signals_handled_by(lambda number, frame: signals.append(number)),
        contextlib.closing(SweepProgress(tasks)) as progress,
    ):
        try:
            while (waiting or running) and not signals:
                while waiting and free:
                    running.append(_Child(waiting.pop(0), free.pop(0)))
                time.sleep(POLL_SECONDS)
                for child in [child for child in running if child.process.poll() is not None]:
                    running.remove(child)
                    free.append(child.slot)
                    child.task.end(child.process.returncode, child.cause())
                    _refuse_other_seeds(child.task, waiting)
                    waiting = [task for task in waiting if task.exit_code is None]
                progress.update([child.task for child in running])
        finally:
            # SIGTERM whatever we were sent: a shell starts background commands with SIGINT ignored.
            for child in running:
                logger.info("%s: saving and stopping", child.task.folder.name)
                child.process.terminate()
            end_all([child.process for child in running], SAVE_SECONDS)
    if others := [number for number in signals if number != signal.SIGINT]:
        raise SystemExit(128 + others[0])  # As `train` does: a program that is told to end must end.
    if signals:
        raise Interrupted(signals[0])


def _refuse_other_seeds(ended: Task, waiting: Sequence[Task]) -> None:
    """If a new run's settings were refused, those of its arm's other new runs would be too."""
    if ended.exit_code == REFUSED and not ended.folder.exists():
        for task in waiting:
            if task.arm == ended.arm and not task.folder.exists():
                task.exit_code, task.cause = REFUSED, ended.cause


def slots(jobs: int, devices: int | str | None) -> list[Slot]:
    """One for each of the runs that may train at a time."""
    cores, available, common = core_count(), available_bytes(), {}
    if jobs > cores:
        logger.warning("%d jobs share %d cores, so they finish no sooner than fewer would.", jobs, cores)
    # Left alone, TensorFlow counts the cores that it may run on, whatever the quota.
    if THREADS not in os.environ and (jobs > 1 or cpu_quota() <= cores):
        common[THREADS] = str(max(cores // jobs, 1))
    if jobs == 1:
        return [common]
    if jobs * MIN_BYTES > available:
        raise BadInput(
            f"{jobs:,} jobs need at least {size(jobs * MIN_BYTES)} of memory, and {size(available)} is "
            f"available. Lower --jobs to {max(int(available // MIN_BYTES), 1)}."
        )
    # Replays fill slowly, so each run would otherwise count on the same free memory.
    common[SHARE] = str(available // jobs)
    if devices == "cpu" or not (gpus := _visible_gpus()):
        return [common] * jobs
    each = max(len(gpus) // jobs, 1) if devices == "all" else int(devices or 1)
    if each > len(gpus):
        raise BadInput(f"--devices {each} asks for more GPUs than the {len(gpus)} that are visible.")
    if jobs * each > len(gpus):
        logger.info("%d jobs of %d GPUs each share the %d that are visible.", jobs, each, len(gpus))
    dealt = itertools.cycle(gpus)
    return [common | {GPUS: ",".join(itertools.islice(dealt, each))} for _ in range(jobs)]


def _visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES would name them. TensorFlow is not asked, since it would take memory on each."""
    if GPUS in os.environ:
        names = (name.strip() for name in os.environ[GPUS].split(","))
        # CUDA stops reading at the first entry that names no device, such as -1.
        return list(itertools.takewhile(lambda name: name.isdigit() or name[:3] in ("GPU", "MIG"), names))
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [str(index) for index in range(sum(line.startswith("GPU ") for line in listing.splitlines()))]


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
