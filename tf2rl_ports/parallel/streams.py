"""Standard streams that are closed, or whose reader has gone, must do a run no harm."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO


def reopen_closed_streams() -> None:
    """Otherwise the next file to be opened, such as a log, would get whatever a library prints."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        try:
            os.fstat(descriptor)
        except OSError:
            _point_at_nothing(descriptor)
        stream = getattr(sys, name)
        if stream is None or getattr(stream, "closed", False) is True:
            setattr(sys, name, open(os.devnull, "w" if descriptor else "r"))  # noqa: SIM115


@contextlib.contextmanager
def forgiving_streams() -> Iterator[None]:
    """Drops what cannot be written, whoever prints it: a user's environment or callback too."""
    reopen_closed_streams()
    with contextlib.redirect_stdout(Forgiving(sys.stdout)), contextlib.redirect_stderr(Forgiving(sys.stderr)):  # type: ignore[type-var]
        try:
            yield
        finally:
            sys.stdout.flush()


class Forgiving:
    """A text stream whose `write` and `flush` never fail."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with self._forgiven():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._forgiven():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextlib.contextmanager
    def _forgiven(self) -> Iterator[None]:
        with contextlib.suppress(OSError, ValueError):
            try:
                yield
            except BrokenPipeError:
                # Child processes inherit the descriptor, and Python flushes it again at exit.
                _point_at_nothing(self._stream.fileno())


def settle_streams() -> None:
    """At the end of a program: output that cannot be flushed would turn its exit code into 120."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            try:
                stream.flush()
            except OSError:
                _point_at_nothing(stream.fileno())


def _point_at_nothing(descriptor: int) -> None:
    nothing = os.open(os.devnull, os.O_RDWR)
    if nothing == descriptor:
        os.set_inheritable(descriptor, True)
    else:
        os.dup2(nothing, descriptor)
        os.close(nothing)
