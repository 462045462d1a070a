"""Turns signals into a request to save and stop, and breaks out of a step that hangs."""

import contextlib
import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType

from tf2rl_ports.errors import Interrupted
from tf2rl_ports.parallel.failures import Watchdog, describe_hang, hang_failure
from tf2rl_ports.parallel.signals import interrupt_main_thread, signals_handled_by

logger = logging.getLogger(__name__)

_GRACE_SECONDS = 20
_NATIVE_HANG_SECONDS = 7


class Stopping:
    """`write_final_status` is called if the process has to be ended from under a hung main thread."""

    def __init__(self, stall_seconds: float, write_final_status: Callable[[str], None]) -> None:
        self.signal_number = 0
        self.winding_up, self._pauses = False, 0
        self.watchdog = Watchdog()
        self._stall_seconds, self._write_final_status = stall_seconds, write_final_status
        self._announced = self._has_signals = False
        self._abort: BaseException | None = None

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        with signals_handled_by(self._on_signal) as self._has_signals:
            yield

    @contextlib.contextmanager
    def watchdog_paused(self) -> Iterator[None]:
        """Keeps slow storage, or a slow callback, from being taken for a hang."""
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1

    def tick(self) -> None:
        """Call once a second from another thread."""
        if self.signal_number and not self._announced:
            self._announced = True
            logger.info("Saving and stopping. Ctrl+C now quits at once, back to the last checkpoint.")
        if self._pauses:
            self.watchdog.reset()
        quiet_seconds = self.watchdog.seconds()
        limit = _GRACE_SECONDS if self.signal_number else self._stall_seconds
        if self._abort and quiet_seconds > _NATIVE_HANG_SECONDS:
            self._end_process()
        elif quiet_seconds > limit and self._has_signals and not self._abort:
            self._break_out(limit)

    def _break_out(self, limit: float) -> None:
        hang = "the run", limit, threading.main_thread()
        if self.signal_number:
            logger.warning("%s Stopping without a new checkpoint.", describe_hang(*hang))
            self._abort = Interrupted(self.signal_number)
        else:
            self._abort = hang_failure(*hang)
        self.watchdog.reset()
        interrupt_main_thread()

    def _end_process(self) -> None:
        """Python runs no signal handler while the main thread is stuck in native code."""
        logger.warning("%s", f"{self._abort} It cannot be interrupted, so the process ends here.".strip())
        with contextlib.suppress(OSError):
            self._write_final_status("interrupted" if self.signal_number else "failed")
        os._exit(128 + self.signal_number if self.signal_number else 1)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if abort := self._abort:
            self._abort = None
            raise abort
        if not self.signal_number:
            self.watchdog.reset()
            self.signal_number = number
        elif number != signal.SIGINT:
            return  # Schedulers repeat SIGTERM, and that must not cost the save.
        elif self.winding_up:
            self.winding_up = False  # Recording the end takes a moment. If it hangs, the next Ctrl+C quits.
        else:
            raise Interrupted(self.signal_number)
