"""Divides this machine among the tasks, trains them in child processes, and stops them so that they save."""

import contextlib
import itertools
import logging
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence

from tf2rl_ports.errors import BadInput, Interrupted
from tf2rl_ports.experiments.tasks import REFUSED, SAVE_SECONDS, SweepProgress, Task
from tf2rl_ports.parallel import cgroups
from tf2rl_ports.parallel.processes import core_count, end_all, how_it_ended, spawn
from tf2rl_ports.parallel.signals import signals_handled_by
from tf2rl_ports.run import memory
from tf2rl_ports.run.console import size

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.25
_TAIL_BYTES = 2**16
THREADS, GPUS = "TF_NUM_INTRAOP_THREADS", "CUDA_VISIBLE_DEVICES"
MIN_BYTES = 900e6
"""What a run takes before it stores anything: mostly TensorFlow."""

Slot = dict[str, str]
"""The environment variables that limit a run to its part of the machine."""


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
    cores, available, common = core_count(), memory.available_bytes(), {}
    if jobs > cores:
        logger.warning("%d jobs share %d cores, so they finish no sooner than fewer would.", jobs, cores)
    # Left alone, TensorFlow counts the cores that it may run on, whatever the quota.
    if THREADS not in os.environ and (jobs > 1 or cgroups.cpu_quota() <= cores):
        common[THREADS] = str(max(cores // jobs, 1))
    if jobs == 1:
        return [common]
    if jobs * MIN_BYTES > available:
        raise BadInput(
            f"{jobs:,} jobs need at least {size(jobs * MIN_BYTES)} of memory, and {size(available)} is "
            f"available. Lower --jobs to {max(int(available // MIN_BYTES), 1)}."
        )
    # Replays fill slowly, so each run would otherwise count on the same free memory.
    common[memory.SHARE] = str(available // jobs)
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
