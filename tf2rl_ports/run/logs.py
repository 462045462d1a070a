"""A run's growing files. A checkpoint records their sizes, and a resume cuts them back, so no row comes twice."""

import collections
import csv
import io
import logging
import os
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tf2rl_ports.run.events import Board, file_header

logger = logging.getLogger(__name__)

_EVENTS = "events.out.tfevents."
# A mirror copies a changed file whole, so event files are closed at the first checkpoint past this size.
_EVENT_FILE_BYTES = 16 * 2**20


class Log:
    """Takes whole records from any thread, and keeps them in memory until the next flush."""

    def __init__(self, path: Path, size: int) -> None:
        self.path, self.size = path, size
        self._waiting: collections.deque[bytes] = collections.deque()
        self.write = self._waiting.append

    def line(self, text: str) -> None:
        self.write(f"{text}\n".encode())

    def row(self, *values: Any) -> None:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerow(values)
        self.write(text.getvalue().encode())

    def flush(self, *, durably: bool) -> None:
        data = b"".join([self._waiting.popleft() for _ in range(len(self._waiting))])
        if not (data or durably):
            return
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with self.path.open("ab") as file:
                file.write(data)
                file.flush()
                if durably:
                    os.fsync(file.fileno())
        except OSError:
            # A full disk must not leave half a row.
            self._waiting.appendleft(data)
            if self.path.exists():
                os.truncate(self.path, self.size)
            raise
        self.size += len(data)


class Logs:
    def __init__(self, folder: Path, sizes: Mapping[str, int]) -> None:
        """Cuts the files in `folder` back to `sizes`, which is empty for a new run."""
        self._folder = folder
        self._lock = threading.RLock()
        self._logs: dict[str, Log] = {}
        self._boards: dict[str, Board] = {}
        self._sizes = {
            name: _cut_back(folder / name, size)
            for name, size in sizes.items()
            if (folder / name).resolve().is_relative_to(folder.resolve())
        }
        for path in (folder / "tensorboard").rglob(f"{_EVENTS}*"):
            if path.relative_to(folder).as_posix() not in sizes:
                path.unlink()

    def file(self, name: str, header: str = "") -> Log:
        """A text file in the run folder; `header` is its first line."""
        with self._lock:
            if name not in self._logs:
                size = _cut_back(self._folder / name, self._sizes.get(name, 0))
                self._logs[name] = Log(self._folder / name, size)
                if header and not size:
                    self._logs[name].line(header)
            return self._logs[name]

    def board(self, subfolder: str = "") -> Board:
        """The TensorBoard run in `tensorboard/`, or in a folder below it."""
        with self._lock:
            if subfolder not in self._boards:
                log = self._logs[f"board:{subfolder}"] = Log(
                    self._folder / "tensorboard" / subfolder / "-", 0
                )
                _begin_event_file(log)
                self._boards[subfolder] = Board(log.write)
            return self._boards[subfolder]

    def flush(self) -> None:
        with self._lock:
            for log in self._logs.values():
                log.flush(durably=False)

    def commit(self) -> dict[str, int]:
        """Puts everything on the disk, and returns the sizes for a checkpoint. Nobody may write meanwhile."""
        with self._lock:
            for log in self._logs.values():
                log.flush(durably=True)
                self._sizes[log.path.relative_to(self._folder).as_posix()] = log.size
                if log.path.name.startswith(_EVENTS) and log.size > _EVENT_FILE_BYTES:
                    _begin_event_file(log)
            return dict(self._sizes)


def _begin_event_file(log: Log) -> None:
    # TensorBoard reads a folder's files in the order of their names.
    seconds, nanoseconds = divmod(time.time_ns(), 10**9)
    log.path, log.size = log.path.with_name(f"{_EVENTS}{seconds}.{nanoseconds:09d}"), 0
    log.write(file_header())


def _cut_back(path: Path, size: int) -> int:
    present = path.stat().st_size if path.exists() else 0
    if present < size:
        logger.warning(
            "%s is shorter than when it was saved; training goes on with what is left of it.", path
        )
        is_text = present and not path.name.startswith(_EVENTS)
        size = path.read_bytes().rfind(b"\n") + 1 if is_text else present
    if present > size:
        os.truncate(path, size)
    return size
