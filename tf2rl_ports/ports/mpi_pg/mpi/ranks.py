"""Messages between rank 0 and the other ranks, and how one rank's error or silence ends them all.

A link between two ranks is MPI under a launcher, or a pipe to a child process. Neither ever blocks.

Every wait polls and sleeps. Blocking calls would wait for ever on a rank that hangs, and MPI's would also take no
signal, and spin on a core that the update could use.
"""

import collections
import contextlib
import functools
import os
import pickle
import subprocess
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from tf2rl_ports.errors import BadInput, RunFailure, exit_code_of, import_extra
from tf2rl_ports.parallel.processes import Failure, end_all, how_it_ended
from tf2rl_ports.parallel.stopping import Watchdog, hang_failure
from tf2rl_ports.parallel.streams import settle_streams
from tf2rl_ports.ports.mpi_pg import Place

T = TypeVar("T")

_DATA, _HEARTBEAT, _ERROR = range(3)
_BUSY_SECONDS, _NAP_SECONDS = 0.002, 0.002
_CHECK_SECONDS, _HEARTBEAT_SECONDS = 0.05, 0.25
_START_SECONDS, _REPORT_SECONDS = 120.0, 20.0


class MpiLink:
    def __init__(self, comm: Any, peer: int) -> None:
        self._comm, self._peer = comm, peer
        self._request: Any = None

    def send(self, message: tuple) -> Callable[[], bool]:
        """Returns a function that says whether the message has left. Call that until it has."""
        return self._comm.isend(message, self._peer).Test

    def receive(self) -> tuple | None:
        """The next message, if it has arrived."""
        if self._request is None:
            if not (announced := self._comm.improbe(self._peer)):
                return None
            self._request = announced.irecv()
        arrived, message = self._request.test()
        if arrived:
            self._request = None
        return message


class PipeLink:
    """In the parent it has the child's `process`, and raises if that has ended."""

    def __init__(
        self, connection: Connection, process: subprocess.Popen[bytes] | None = None, rank: int = 0
    ) -> None:
        self._connection, self._process, self._rank = connection, process, rank
        self._sender = ThreadPoolExecutor(1)

    def send(self, message: tuple) -> Callable[[], bool]:
        return self._sender.submit(self._connection.send_bytes, pickle.dumps(message)).done

    def receive(self) -> tuple | None:
        ended = self._process is not None and self._process.poll() is not None
        with contextlib.suppress(EOFError, OSError):
            if self._connection.poll():
                return self._connection.recv()
            if not ended:
                return None
        if self._process is None:
            # Rank 0 was killed, so there is nobody to report to.
            os._exit(1)
        end_all([self._process], grace_seconds=3)
        raise RunFailure(f"Rank {self._rank} {how_it_ended(self._process.returncode)}.")

    def close(self) -> None:
        end_all([self._process] if self._process else [])
        self._sender.shutdown(wait=False)
        self._connection.close()


Link = MpiLink | PipeLink


def join(place: Place) -> Any:
    """Starts MPI, and returns the communicator of all ranks."""
    purpose = f"Running as one of {place.size} ranks"
    import_extra("mpi4py", "mpi", purpose)
    # On a crowded machine Open MPI would give up the core at each look for a message, which is every step.
    os.environ.setdefault("OMPI_MCA_mpi_yield_when_idle", "0")
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise BadInput(f"{purpose} needs an MPI library, and mpi4py could load none: {error}") from error
    comm = MPI.COMM_WORLD
    if comm.size != place.size:
        raise BadInput(
            f"The launcher started {place.size} processes, but MPI joins {comm.size} of them, so they would "
            "train apart. Use the mpiexec of the MPI that mpi4py loads; with srun, add --mpi=pmix."
        )
    return comm


@contextlib.contextmanager
def aborting_on_error(comm: Any) -> Iterator[None]:
    """Shows an error as the command line would, and ends with its exit code: every rank of `comm`, if there is one."""

    def fail(error: BaseException) -> int:
        raise error

    try:
        yield
    except BaseException as error:
        code = 1
        try:
            code = exit_code_of(functools.partial(fail, error))
        except SystemExit as stop:
            code = stop.code if isinstance(stop.code, int) and stop.code else 1
        except BaseException:
            traceback.print_exception(error)
        finally:
            # Leaving in the usual way would wait for the other ranks.
            settle_streams()
            if comm:
                comm.Abort(code)
            os._exit(code)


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
