"""Turns signals into a request to save and stop, and breaks out of a step that hangs."""

import logging
import signal
import threading
from types import FrameType
from typing import Any

from tf2rl_ports.errors import Interrupted, RunFailure
from tf2rl_ports.parallel.threads import whereabouts

logger = logging.getLogger(__name__)

_GRACE_SECONDS = 20


class Stopping:
    """Only the main thread can take signals; a run in any other thread simply gets none."""

    def __init__(self, stall_seconds: float) -> None:
        self.signal_number = 0
        self.saving = False
        self._stall_seconds = stall_seconds
        self._quiet_seconds = 0
        self._announced = False
        self._abort: BaseException | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "Stopping":
        if threading.current_thread() is threading.main_thread():
            numbers = [signal.SIGINT, signal.SIGTERM]
            # A closed terminal saves too, unless `nohup` has asked to carry on.
            numbers += [signal.SIGHUP] if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL else []
            self._previous = {number: signal.signal(number, self._on_signal) for number in numbers}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler if handler is not None else signal.SIG_DFL)

    def beat(self) -> None:
        self._quiet_seconds = 0

    def tick(self) -> None:
        """Call once a second from another thread. Counting calls keeps a suspended run from looking hung."""
        if self.signal_number and not self._announced:
            self._announced = True
            logger.info("Saving and stopping. Ctrl+C now quits at once, back to the last checkpoint.")
        self._quiet_seconds = 0 if self.saving else self._quiet_seconds + 1
        limit = _GRACE_SECONDS if self.signal_number else self._stall_seconds
        if self._quiet_seconds <= limit or not self._previous:
            return
        hang = f"No progress for {limit:g} s: the run hangs {whereabouts(threading.main_thread())}."
        if self.signal_number:
            logger.warning("%s Stopping without a new checkpoint.", hang)
            self._abort = Interrupted(self.signal_number)
        else:
            self._abort = RunFailure(f"{hang} If a step may take that long, raise the setting stall_seconds.")
        self._quiet_seconds = 0
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self._abort:
            raise self._abort
        # Schedulers repeat SIGTERM, and that must not cost the save.
        if self.signal_number and number == signal.SIGINT:
            raise Interrupted(self.signal_number)
        if not self.signal_number:
            self.signal_number, self._quiet_seconds = number, 0
