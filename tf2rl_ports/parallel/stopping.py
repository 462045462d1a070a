"""What stops a run from outside: a signal, which asks it to save first, or a watchdog that finds a hang."""

import _thread
import contextlib
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

from tf2rl_ports.errors import Interrupted, RunFailure, logger

# Schedulers warn of a time limit with SIGUSR1 or SIGUSR2. Windows has neither, nor SIGHUP, but has SIGBREAK.
_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGBREAK")
_GRACE_SECONDS = 20
_NATIVE_HANG_SECONDS = 7


def stop_signals() -> list[int]:
    """Those that exist here. A closed terminal is one of them, unless `nohup` has asked to carry on."""
    present = {name: getattr(signal, name) for name in _NAMES if hasattr(signal, name)}
    if "SIGHUP" in present and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        del present["SIGHUP"]
    return list(present.values())


@contextlib.contextmanager
def signals_handled_by(handler: Any, *, but: Iterable[int] = ()) -> Iterator[bool]:
    """Yields whether they could be taken, which only the main thread can."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = set(stop_signals()) - set(but) if is_main else set()
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield bool(numbers)
    finally:
        for number, old in previous.items():
            signal.signal(number, old if old is not None else signal.SIG_DFL)


class Watchdog:
    """The time since a worker's last sign of life, not counting any for which the job was suspended.

    The watcher calls `seconds` regularly. A gap between two calls counts for at most `longest_gap`, since a
    longer one shows that the watcher was away itself.
    """

    def __init__(self, longest_gap: float = 1.0) -> None:
        self._longest_gap = longest_gap
        self._looked, self._seconds, self._heard = time.monotonic(), 0.0, False

    def reset(self) -> None:
        """Notes a sign of life. Cheap, and safe from any thread."""
        self._heard = True

    def seconds(self) -> float:
        """For the watcher's thread alone."""
        now = time.monotonic()
        self._seconds += min(now - self._looked, self._longest_gap)
        self._looked = now
        if self._heard:
            self._heard, self._seconds = False, 0.0
        return self._seconds


def describe_hang(who: str, seconds: float, thread: threading.Thread | None = None) -> str:
    """With a `thread` of this process, names the line that it is executing."""
    place = ""
    if thread and (frame := sys._current_frames().get(thread.ident or 0)):
        line = traceback.extract_stack(frame)[-1]
        place = f" in {line.name} ({line.filename}, line {line.lineno})"
    return f"No progress for {seconds:g} s: {who} hangs{place}."


def hang_failure(who: str, stall_seconds: float, thread: threading.Thread | None = None) -> RunFailure:
    advice = "If a step may take that long, raise the setting stall_seconds."
    return RunFailure(f"{describe_hang(who, stall_seconds, thread)} {advice}")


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
        # A real signal also wakes the main thread from a blocking call, but Windows has none to send.
        if hasattr(signal, "pthread_kill"):
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
        else:
            _thread.interrupt_main()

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
