"""Says what is going on during work that may take more than a few seconds."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from tf2rl_ports.errors import logger

FIRST_SECONDS = 3.0
LATER_SECONDS = 5.0

_announcing: dict[int, list[object]] = {}


@contextlib.contextmanager
def announced(doing: str, total: int = 0, unit: str = "") -> Iterator[Callable[[], None]]:
    """Yields a function to call after each of `total` units. Of nested work, only the inmost is announced."""
    began, ended, done = time.monotonic(), threading.Event(), 0
    stack = _announcing.setdefault(threading.get_ident(), [])

    def advance() -> None:
        nonlocal done
        done += 1

    def speak() -> None:
        wait = FIRST_SECONDS
        while not ended.wait(wait):
            if stack[-1:] == [ended]:
                count = f"{done:,} of {total:,} {unit}, " if total else ""
                logger.info("%s: %s%.0f s so far.", doing, count, time.monotonic() - began)
            wait = LATER_SECONDS

    stack.append(ended)
    try:
        threading.Thread(target=speak, name="progress", daemon=True).start()
        yield advance
    finally:
        ended.set()
        stack.remove(ended)
