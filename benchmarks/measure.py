"""Watches a training process from outside, the same way for ours and for the peer."""

import contextlib
import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

_POLL_SECONDS = 0.1
_PATIENCE_SECONDS = 600


class Reading(NamedTuple):
    count: int
    seconds: float
    memory_bytes: int
    """Resident memory now, summed over the process and its children."""
    start_up_seconds: float
    """From the launch until the training loop began."""


class Result(NamedTuple):
    rate: float
    peak_bytes: float
    start_up_seconds: float


def readings(command: Callable[[Path], Sequence[str]], counter: str) -> Iterator[Reading]:
    """Starts `command(folder)`, and yields each time that the counter in its `run.json` moves. Close it to stop."""
    with tempfile.TemporaryDirectory() as scratch, open(Path(scratch, "output"), "w+") as output:
        folder, launched, start_up, last = Path(scratch, "run"), time.monotonic(), None, 0
        folder.mkdir()
        process = psutil.Popen(command(folder), stdout=output, stderr=subprocess.STDOUT)
        try:
            deadline = launched + _PATIENCE_SECONDS
            while process.poll() is None and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
                if not (folder / "run.json").exists():
                    continue
                start_up = start_up or time.monotonic() - launched
                record = json.loads((folder / "run.json").read_text())
                if record[counter] > last:
                    last, deadline = record[counter], time.monotonic() + _PATIENCE_SECONDS
                    memory = sum(member.memory_info().rss for member in _family(process))
                    yield Reading(last, record["train_seconds"], memory, start_up)
            output.seek(0)
            raise SystemExit(f"{' '.join(command(folder))} ended or stalled:\n{output.read()[-2000:]}")
        finally:
            family = _family(process)
            for member in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
            process.wait()


def measure(command: Callable[[Path], Sequence[str]], counter: str, warm_up: int, seconds: float) -> Result:
    window: list[Reading] = []
    with contextlib.closing(readings(command, counter)) as stream:
        for reading in stream:
            window += [reading] if reading.count >= warm_up else []
            if window and reading.seconds - window[0].seconds >= seconds:
                break
    return Result(rate_over(window), max(each.memory_bytes for each in window), window[0].start_up_seconds)


def rate_over(window: Sequence[Reading]) -> float:
    return (window[-1].count - window[0].count) / (window[-1].seconds - window[0].seconds)


def _family(process: psutil.Process) -> list[psutil.Process]:
    try:
        return [process, *process.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []
