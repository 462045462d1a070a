"""How every watcher of a thread, a process or a rank learns that it hangs or has failed, and says so."""

import sys
import threading
import time
import traceback
from typing import NamedTuple

from tf2rl_ports.errors import BadInput, RunFailure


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


class Failure(NamedTuple):
    """Plain data, so that JSON carries it as well as a pickle does. A user's exception may survive neither."""

    text: str
    is_bad_input: bool

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        """Our own errors are their message. Any other keeps its whole traceback."""
        if isinstance(error, BadInput | RunFailure):
            return cls(" ".join([str(error), *getattr(error, "__notes__", ())]), isinstance(error, BadInput))
        return cls("".join(traceback.format_exception(error)).rstrip(), False)

    def error(self, who: str = "") -> BadInput | RunFailure:
        """What the receiving process raises. It ends with the exit code that the sender would have had."""
        kind = BadInput if self.is_bad_input else RunFailure
        return kind(f"{who} failed: {self.text}" if who else self.text)
