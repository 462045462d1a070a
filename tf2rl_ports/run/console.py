"""Notices and progress, on standard error."""

import datetime
import logging
import sys
import time
from collections.abc import Iterable, Mapping

import rich.console
import rich.progress
import rich.table
import rich.text

from tf2rl_ports.errors import logger, tell
from tf2rl_ports.parallel.streams import reopen_closed_streams

_PLAIN_LINE_SECONDS = 10.0
_RATE_WINDOW_SECONDS = 30.0


class _CurrentStderr(logging.Handler):
    """Looks the stream up each time, since the progress bar and notebooks replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        lead = "Warning: " if record.levelno >= logging.WARNING else ""
        tell(lead + record.getMessage())


def show_notices() -> None:
    """Sends the package's log to standard error, unless the program has set its logger up already."""
    reopen_closed_streams()
    if not logger.handlers:
        logger.addHandler(_CurrentStderr())
        logger.setLevel(logger.level or logging.INFO)
        logger.propagate = False


class Progress:
    """A bar on a terminal, and a plain line every ten seconds elsewhere."""

    def __init__(self, label: str, steps: int, total: int | None) -> None:
        self.total = total
        self._history = [(time.monotonic(), steps)]
        self._last_line = time.monotonic()
        self._bar = None
        if sys.stderr.isatty():
            self._bar = rich.progress.Progress(
                rich.progress.TextColumn("{task.description}", markup=False),
                rich.progress.BarColumn(bar_width=None),
                rich.progress.TextColumn("{task.fields[text]}", markup=False),
                console=rich.console.Console(stderr=True),
                auto_refresh=False,
                redirect_stdout=False,
                expand=True,
            )
            self._task = self._bar.add_task(label, total=total, completed=steps, text="")
            self._bar.start()

    def update(self, steps: int, figures: Mapping[str, float]) -> None:
        now = time.monotonic()
        since, steps_then = self._history[0]
        rate = (steps - steps_then) / max(now - since, 1e-6)
        self._history = [*self._history[int(now - since > _RATE_WINDOW_SECONDS) :], (now, steps)]
        parts = [f"{steps:,}/{self.total:,}" if self.total else f"{steps:,}", f"{rate:,.0f} steps/s"]
        for name, value in figures.items():
            parts.append(f"{name} {value:.4g}" if abs(value) < 1e4 else f"{name} {value:.0f}")
        if self.total and rate > 0:
            parts.append(f"{duration(max(self.total - steps, 0) / rate)} left")
        text = "  ".join(parts)
        if self._bar:
            self._bar.update(self._task, total=self.total, completed=steps, text=text, refresh=True)
        elif now - self._last_line >= _PLAIN_LINE_SECONDS:
            self._last_line = now
            logger.info("step %s", text)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()


def aligned(rows: Iterable[Iterable[object]], indent: int = 0) -> str:
    """Plain text in columns, however wide."""
    table, console = rich.table.Table.grid(padding=(0, 2)), rich.console.Console(width=10**6)
    for row in rows:
        table.add_row(*(rich.text.Text(str(cell)) for cell in row))
    lines = console.render_lines(table, pad=False)
    return "\n".join(" " * indent + "".join(part.text for part in line).rstrip() for line in lines)


def duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(min(seconds, 1e12))))
