"""Trains tasks in child processes, a few at a time, and stops them so that they save."""

import contextlib
import logging
import os
import signal
import tempfile
import time
from collections.abc import Sequence

from tf2rl_ports.errors import Interrupted
from tf2rl_ports.experiments import child_run
from tf2rl_ports.experiments.resources import GPUS, Slot
from tf2rl_ports.experiments.tasks import REFUSED, SweepProgress, Task
from tf2rl_ports.parallel.processes import end_all, how_it_ended, spawn
from tf2rl_ports.parallel.signals import signals_handled_by

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.25
_TAIL_BYTES = 2**16


class _Child:
    def __init__(self, task: Task, slot: Slot) -> None:
        self.task, self.slot = task, slot
        with task.log.open("ab") as log, tempfile.TemporaryFile("w+") as call:
            self._log_start = log.tell()
            call.write(task.train)
            call.seek(0)
            arguments = [str(task.seed), str(task.folder)]
            self.process = spawn(child_run.__name__, arguments, slot, stdin=call, stdout=log, stderr=log)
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
            end_all([child.process for child in running], child_run.SAVE_SECONDS)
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
