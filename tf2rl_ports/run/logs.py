"""A run's growing files. A checkpoint marks their ends, and a resume cuts them back, so no row comes twice.

A log is cut only if it still holds the bytes that were marked. One that was edited is kept under another name,
and its rows are written again.
"""

import collections
import contextlib
import csv
import os
import struct
import threading
import time
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import ArrayLike
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.text.summary_v2 import text_pb

from tf2rl_ports.config.text_files import csv_text, read_sheet, read_text
from tf2rl_ports.errors import logger
from tf2rl_ports.run.files import append, blocks_of, keep_edited, size_of, write_text
from tf2rl_ports.run.folder import is_event_file
from tf2rl_ports.state import State

_EVENTS = "events.out.tfevents."
# A mirror copies a changed file whole, so event files are closed at the first checkpoint past this size.
_EVENT_FILE_BYTES = 16 * 2**20
_BUCKETS = 30
_BUCKET_ENDS = np.linspace(0, 1, _BUCKETS + 1)[1:]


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
        if data or durably:
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                append(self.path, [data], durably=durably)
            except OSError:
                self._waiting.appendleft(data)
                raise
            self.size, self.checksum = self.size + len(data), zlib.crc32(data, self.checksum)


class Board:
    """One TensorBoard run. It encodes its own records: `tf.summary` costs more per value than a small update."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write

    def scalars(self, values: Mapping[str, float], step: int) -> None:
        event = Event(wall_time=time.time(), step=step)
        for tag, value in values.items():
            event.summary.value.add(tag=tag, simple_value=value)
        self._write(_record(event))

    def histogram(self, tag: str, values: ArrayLike, step: int) -> None:
        """Buckets of equal width. `np.histogram` would take longer than a short episode."""
        numbers = np.sort(np.asarray(values, np.float64), axis=None)
        least, most = float(numbers[0]), float(numbers[-1])
        low, width = (least, most - least) if most > least else (least - 0.5, 1.0)
        limits = low + width * _BUCKET_ENDS
        counts = np.bincount(limits[:-1].searchsorted(numbers, "right"), minlength=_BUCKETS)
        histogram = {"min": least, "max": most, "num": numbers.size, "sum": numbers.sum()}
        buckets = {"bucket_limit": limits.tolist(), "bucket": counts.tolist()}
        histogram |= {"sum_squares": numbers @ numbers, **buckets}
        self.event(step=step, summary={"value": [{"tag": tag, "histo": histogram}]})

    def text(self, tag: str, markdown: str, step: int) -> None:
        self.event(step=step, summary=text_pb(tag, markdown))

    def event(self, **fields: Any) -> None:
        """Any other, such as one with a `graph_def`."""
        self._write(_record(Event(wall_time=time.time(), **fields)))


class Logs:
    def __init__(self, folder: Path, marks: State, *, finished: bool = False) -> None:
        """`marks` has `agent_steps` and what `commit` gave, or is empty for a new run.

        In a run that `finished` there, the rows after the marks are those of its closing evaluation, and stay.
        """
        self._folder, self._marks, self._finished = folder, marks, finished
        self._sizes, self._checksums = dict(marks.get("logs", {})), dict(marks.get("log_checksums", {}))
        self._steps, self._lock = marks.get("agent_steps", 0), threading.RLock()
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
        end = max(size, size_of(path)) if self._finished else size
        if not size_of(path):
            if size:
                logger.warning("%s is gone. It begins again at step %s.", path, f"{self._steps:,}")
        elif _is_as_written(path, header, end) and not was_edited(self._folder, name, self._marks):
            os.truncate(path, end)
        elif (text := self._rewritten(read_text(path), header)).encode() != path.read_bytes():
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
    Board(log.write).event(file_version="brain.Event:2")


def _record(event: Event) -> bytes:
    payload = event.SerializeToString()
    length = struct.pack("<Q", len(payload))
    return length + _masked_crc(length) + payload + _masked_crc(payload)


def _masked_crc(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)
