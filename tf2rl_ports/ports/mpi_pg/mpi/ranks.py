"""Messages between rank 0 and the other ranks, and how one rank's error or silence ends them all.

Every wait polls and sleeps. Blocking calls would wait for ever on a rank that hangs, and MPI's would also take no
signal, and spin on a core that the update could use.
"""

import collections
import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from tf2rl_ports.parallel.failures import Failure, Watchdog, hang_failure
from tf2rl_ports.ports.mpi_pg.mpi.links import Link

T = TypeVar("T")

_DATA, _HEARTBEAT, _ERROR = range(3)
_BUSY_SECONDS, _NAP_SECONDS = 0.002, 0.002
_CHECK_SECONDS, _HEARTBEAT_SECONDS = 0.05, 0.25
_START_SECONDS, _REPORT_SECONDS = 120.0, 20.0


class Others:
    """Ranks 1 and up, as rank 0 sees them. With a single rank there are none."""

    def __init__(self, links: Sequence[Link], stall_seconds: float) -> None:
        self._links, self._stall_seconds = dict(enumerate(links, start=1)), stall_seconds
        self._inboxes = {rank: collections.deque[Any]() for rank in self._links}
        self._watchdogs = {rank: Watchdog() for rank in self._links}
        self._started: set[int] = set()
        self._next_check = 0.0

    def broadcast(self, message: Any, meanwhile: Callable[[], None] = lambda: None) -> None:
        sending = {rank: link.send((_DATA, message)) for rank, link in self._links.items()}
        for rank, sent in sending.items():
            self._wait_for(rank, sent, meanwhile)

    def gather(self, meanwhile: Callable[[], None]) -> list[Any]:
        """The items of each rank's `Leader.send`."""
        items = []
        for rank in self._links:
            items += [self._receive(rank, meanwhile) for _ in range(self._receive(rank, meanwhile))]
        return items

    def check(self) -> None:
        """Raises the error of any rank that has reported one. Cheap enough for every step."""
        if time.monotonic() >= self._next_check:
            self._next_check = time.monotonic() + _CHECK_SECONDS
            for rank in self._links:
                self._read(rank)

    def dismiss(self) -> None:
        """Says that the run is over."""
        for link in self._links.values():
            _poll(link.send((_DATA, None)))

    def _read(self, rank: int) -> None:
        for kind, content in iter(self._links[rank].receive, None):
            if kind == _ERROR:
                raise content.error(f"Rank {rank}")
            if kind == _DATA:
                self._inboxes[rank].append(content)
            self._started.add(rank)
            self._watchdogs[rank].reset()

    def _receive(self, rank: int, meanwhile: Callable[[], None]) -> Any:
        self._wait_for(rank, lambda: self._inboxes[rank], meanwhile)
        return self._inboxes[rank].popleft()

    def _wait_for(self, rank: int, ready: Callable[[], object], meanwhile: Callable[[], None]) -> None:
        watchdog = self._watchdogs[rank]
        watchdog.reset()

        def watch() -> None:
            meanwhile()
            self.check()
            self._read(rank)
            # A new process has to import TensorFlow first.
            limit = self._stall_seconds if rank in self._started else max(self._stall_seconds, _START_SECONDS)
            if watchdog.seconds() > limit:
                raise hang_failure(f"rank {rank}", limit)

        _poll(ready, watch)


class Leader:
    """Rank 0, as another rank sees it."""

    def __init__(self, link: Link, rank: int) -> None:
        self._link, self._rank, self._next_heartbeat = link, rank, 0.0
        self._heartbeat_sent: Callable[[], bool] = lambda: True

    def receive(self) -> Any:
        return _poll(self._link.receive)[1]

    def send(self, items: list[Any]) -> None:
        """One by one, so that no copy of the whole is made."""
        for item in (len(items), *items):
            _poll(self._link.send((_DATA, item)))

    def pulse(self) -> None:
        """Call often during long work: shows rank 0 that this rank does not hang."""
        if time.monotonic() >= self._next_heartbeat and self._heartbeat_sent():
            self._heartbeat_sent = self._link.send((_HEARTBEAT, None))
            self._next_heartbeat = time.monotonic() + _HEARTBEAT_SECONDS

    @contextlib.contextmanager
    def reporting_errors(self) -> Iterator[None]:
        """Hands an error to rank 0, which records it and ends all ranks. Raises only if it does not."""
        try:
            yield
        except (Exception, SystemExit) as error:
            failure, deadline = Failure.of(error), time.monotonic() + _REPORT_SECONDS
            _poll(lambda: time.monotonic() > deadline, self._link.send((_ERROR, failure)))
            raise failure.error(f"Rank {self._rank}") from None


def _poll(ready: Callable[[], T | None], watch: Callable[[], Any] = lambda: None) -> T:
    """Calls `watch` until `ready` gives something true.

    A message moves only while both ends poll, so a wait begins without sleep and slows down gradually.
    """
    start = time.monotonic()
    while not (result := ready()):
        watch()
        if (waited := time.monotonic() - start) > _BUSY_SECONDS:
            time.sleep(min(waited / 200, _NAP_SECONDS))
    return result
