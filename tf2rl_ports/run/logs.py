"""A run's growing files. A checkpoint marks their ends, and a resume cuts them back, so no row comes twice.

A log is cut only if it still holds the bytes that were marked. One that was edited is kept under another name,
and its rows are written again.
"""

import collections
import contextlib
import csv
import logging
import os
import threading
import time
import zlib
from pathlib import Path
from typing import Any

from tf2rl_ports.config.text_files import read_text
from tf2rl_ports.run.events import Board, file_header
from tf2rl_ports.run.files import blocks_of, keep_edited, size_of, write_text
from tf2rl_ports.run.folder import is_event_file
from tf2rl_ports.run.spreadsheets import csv_text, read_sheet
from tf2rl_ports.state import State

logger = logging.getLogger(__name__)

_EVENTS = "events.out.tfevents."
# A mirror copies a changed file whole, so event files are closed at the first checkpoint past this size.
_EVENT_FILE_BYTES = 16 * 2**20


class Log:
    """Takes complete records from any thread, and keeps them in memory until the next flush."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = size_of(path)
        self.checksum = _checksum(path, self.size)
        self._waiting: collections.deque[bytes] = collections.deque()
        self.write = self._waiting.append

    def line(self, text: str) -> None:
        self.write(f"{text}\n".encode())

    def row(self, *values: Any) -> None:
        self.write(csv_text([values]).encode())

    def flush(self, *, durably: bool) -> None:
        data = b"".join([self._waiting.popleft() for _ in range(len(self._waiting))])
        if not (data or durably):
            return
        self.path.parent.mkdir(parents=True, exist_ok=True)
        before = size_of(self.path)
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
                os.truncate(self.path, before)
            raise
        self.size, self.checksum = self.size + len(data), zlib.crc32(data, self.checksum)


class Logs:
    def __init__(self, folder: Path, marks: State, *, finished: bool = False) -> None:
        """`marks` has `agent_steps` and what `commit` gave, or is empty for a new run.

        In a run that `finished` there, the rows after the marks are those of its closing evaluation, and stay.
        """
        self._folder, self._finished, self._steps = folder, finished, marks.get("agent_steps", 0)
        self._sizes, self._checksums = dict(marks.get("logs", {})), dict(marks.get("log_checksums", {}))
        self._marks, self._lock = marks, threading.RLock()
        self._logs: dict[str, Log] = {}
        self._boards: dict[str, Board] = {}
        for path in (folder / "tensorboard").rglob(f"{_EVENTS}*"):
            if is_event_file(name := path.relative_to(folder).as_posix()) and not path.is_symlink():
                if name not in self._sizes:
                    path.unlink()
                elif size_of(path) > self._sizes[name]:
                    os.truncate(path, self._sizes[name])

    def file(self, name: str, header: str = "") -> Log:
        """A text file in the run folder; `header` is its first line."""
        with self._lock:
            if name not in self._logs:
                self._cut_back(name, header)
                self._logs[name] = Log(self._folder / name)
                if header and not self._logs[name].size:
                    self._logs[name].line(header)
            return self._logs[name]

    def board(self, subfolder: str = "") -> Board:
        """The TensorBoard run in `tensorboard/`, or in a folder below it."""
        with self._lock:
            if subfolder not in self._boards:
                log = self._logs[f"board:{subfolder}"] = Log(self._folder / "tensorboard" / subfolder / "-")
                _begin_event_file(log)
                self._boards[subfolder] = Board(log.write)
            return self._boards[subfolder]

    def flush(self) -> None:
        with self._lock:
            for log in self._logs.values():
                log.flush(durably=False)

    def commit(self) -> State:
        """Puts everything on the disk, and returns the marks for a checkpoint. Nobody may write meanwhile."""
        with self._lock:
            for log in self._logs.values():
                log.flush(durably=True)
                name = log.path.relative_to(self._folder).as_posix()
                self._sizes[name] = log.size
                if not is_event_file(name):
                    self._checksums[name] = log.checksum
                elif log.size > _EVENT_FILE_BYTES:
                    _begin_event_file(log)
            return {"logs": dict(self._sizes), "log_checksums": dict(self._checksums)}

    def _cut_back(self, name: str, header: str) -> None:
        path, size = self._folder / name, self._sizes.get(name, 0)
        present = size_of(path)
        end = max(size, present) if self._finished else size
        if not present:
            if size:
                logger.warning("%s is gone. It begins again at step %s.", path, f"{self._steps:,}")
        elif _is_as_written(path, header, end) and not was_edited(self._folder, name, self._marks):
            os.truncate(path, end)
        else:
            text = self._rewritten(read_text(path), header)
            if text.encode() != path.read_bytes():
                keep_edited(path)
                write_text(path, text)

    def _rewritten(self, text: str, header: str) -> str:
        if not header:
            return text.removesuffix("\n") + "\n"
        columns, rows = header.split(","), []
        with contextlib.suppress(csv.Error):
            rows = [row for row in read_sheet(text, columns).rows if any(row)]
        if columns[0] == "agent_steps":
            rows = [row for row in rows if row[0].isdecimal() and int(row[0]) <= self._steps]
            rows.sort(key=lambda row: int(row[0]))
        return csv_text([columns, *rows])


def was_edited(folder: Path, name: str, marks: State) -> bool:
    """Whether a log is known to begin with other bytes than those that were marked."""
    checksum, path = marks.get("log_checksums", {}).get(name), folder / name
    return checksum is not None and path.is_file() and checksum != _checksum(path, marks["logs"][name])


def _checksum(path: Path, size: int) -> int:
    checksum = 0
    for block in blocks_of(path, end=size) if size else ():
        checksum = zlib.crc32(block, checksum)
    return checksum


def _is_as_written(path: Path, header: str, end: int) -> bool:
    """Whether it opens with its header, and a line ends at `end`. Of older runs, no more can be known."""
    with path.open("rb") as file:
        has_header = not header or file.readline() == f"{header}\n".encode()
        file.seek(max(end - 1, 0))
        return has_header and (not end or file.read(1) == b"\n")


def _begin_event_file(log: Log) -> None:
    # TensorBoard reads a folder's files in the order of their names.
    seconds, nanoseconds = divmod(time.time_ns(), 10**9)
    log.path, log.size = log.path.with_name(f"{_EVENTS}{seconds}.{nanoseconds:09d}"), 0
    log.write(file_header())
