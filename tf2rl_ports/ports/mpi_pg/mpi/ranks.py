"""Messages between rank 0 and the other ranks, and how one rank's error or silence ends them all.

Every wait polls and sleeps. MPI's blocking calls would spin on a core that the update could use, take no
signal, and wait for ever on a rank that hangs.
"""

import contextlib
import functools
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar

from tf2rl_ports.errors import BadInput, exit_code_of, import_extra
from tf2rl_ports.parallel.failures import Failure
from tf2rl_ports.parallel.hangs import Watchdog, hang_failure
from tf2rl_ports.ports.mpi_pg.mpi.launcher import Place

T = TypeVar("T")

_DATA, _PULSE, _ERROR = range(3)
_BUSY_SECONDS = 0.002
_NAP_SECONDS = 0.002
_PULSE_SECONDS = 0.25
_REPORT_SECONDS = 20


def join(place: Place) -> Any:
    """Starts MPI, and returns the communicator of all ranks."""
    purpose = f"Running as one of {place.size} ranks"
    import_extra("mpi4py", "mpi", purpose)
    # On a crowded machine Open MPI would give up the core at each look for a message, which is every step.
    os.environ.setdefault("OMPI_MCA_mpi_yield_when_idle", "0")
    try:
        comm = world()
    except (ImportError, RuntimeError) as error:
        raise BadInput(f"{purpose} needs an MPI library, and mpi4py could load none: {error}") from error
    if comm.size != place.size:
        raise BadInput(
            f"The launcher started {place.size} processes, but MPI joins {comm.size} of them, so they would "
            "train apart. Use the mpiexec of the MPI that mpi4py loads; with srun, add --mpi=pmix."
        )
    return comm


def world() -> Any:
    from mpi4py import MPI

    return MPI.COMM_WORLD


class Others:
    """Ranks 1 and up, as rank 0 sees them. With a single rank there are none, and `comm` is None."""

    def __init__(self, comm: Any, stall_seconds: float) -> None:
        self._comm, self._stall_seconds = comm, stall_seconds
        self.ranks = range(1, comm.size if comm else 1)

    def broadcast(self, message: Any, meanwhile: Callable[[], None] = lambda: None) -> None:
        requests = {rank: self._comm.isend(message, rank, _DATA) for rank in self.ranks}
        for rank, request in requests.items():
            self._wait_for(rank, request.Test, meanwhile)

    def gather(self, meanwhile: Callable[[], None]) -> list[Any]:
        """The items of each rank's `Leader.send`."""
        items = []
        for rank in self.ranks:
            items += [self._receive(rank, meanwhile) for _ in range(self._receive(rank, meanwhile))]
        return items

    def check(self) -> None:
        """Raises the error of any rank that has reported one."""
        if self._comm and self._comm.iprobe(tag=_ERROR):
            rank, failure = self._comm.recv(tag=_ERROR)
            raise failure.error(f"Rank {rank}")

    def _receive(self, rank: int, meanwhile: Callable[[], None]) -> Any:
        return _receive(self._comm, rank, lambda ready: self._wait_for(rank, ready, meanwhile))

    def _wait_for(self, rank: int, ready: Callable[[], T], meanwhile: Callable[[], None]) -> T:
        silence = Watchdog()

        def watch() -> None:
            meanwhile()
            self.check()
            if self._take_pulses(rank):
                silence.reset()
            if silence.seconds() > self._stall_seconds:
                raise hang_failure(f"rank {rank}", self._stall_seconds)

        result = _poll(ready, watch)
        self._take_pulses(rank)
        return result

    def _take_pulses(self, rank: int) -> int:
        count = 0
        while self._comm.iprobe(rank, _PULSE):
            self._comm.recv(source=rank, tag=_PULSE)
            count += 1
        return count


class Leader:
    """Rank 0, as another rank sees it."""

    def __init__(self, comm: Any) -> None:
        self._comm = comm
        self._next_pulse = 0.0
        self._pulse: Any = None

    def receive(self) -> Any:
        return _receive(self._comm, 0, _poll)

    def send(self, items: list[Any]) -> None:
        """One by one, so that no copy of the whole is made. The count waits until rank 0 is ready."""
        _poll(self._comm.issend(len(items), 0, _DATA).Test)
        for item in items:
            _poll(self._comm.isend(item, 0, _DATA).Test)

    def pulse(self) -> None:
        """Call often during long work: shows rank 0 that this rank does not hang."""
        if time.monotonic() >= self._next_pulse and (self._pulse is None or self._pulse.Test()):
            self._pulse = self._comm.isend(None, 0, _PULSE)
            self._next_pulse = time.monotonic() + _PULSE_SECONDS

    @contextlib.contextmanager
    def told_of_errors(self) -> Iterator[None]:
        """Hands an error to rank 0, which records it and aborts all ranks. Raises only if it does not."""
        try:
            yield
        except (Exception, SystemExit) as error:
            failure = Failure.of(error)
            request = self._comm.isend((self._comm.rank, failure), 0, _ERROR)
            deadline = time.monotonic() + _REPORT_SECONDS
            _poll(lambda: time.monotonic() > deadline, request.Test)
            raise failure.error(f"Rank {self._comm.rank}") from None


@contextlib.contextmanager
def aborting_on_error(comm: Any) -> Iterator[None]:
    """Shows an error as the command line would, and ends every rank with its exit code."""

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
            abort(comm, code)


def abort(comm: Any, code: int) -> NoReturn:
    """Leaving in the usual way would wait for the other ranks. `comm` is None before MPI has started."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    if comm:
        comm.Abort(code)
    os._exit(code)


def _receive(comm: Any, rank: int, wait: Callable[[Callable[[], Any]], Any]) -> Any:
    request = wait(lambda: comm.improbe(rank, _DATA)).irecv()
    return wait(lambda: result if (result := request.test())[0] else None)[1]


def _poll(ready: Callable[[], T], watch: Callable[[], Any] = lambda: None) -> T:
    """Calls `watch` until `ready` gives something true.

    A message moves only while both ends poll, so a wait begins without sleep and slows down gradually.
    """
    start = time.monotonic()
    while not (result := ready()):
        watch()
        if (waited := time.monotonic() - start) > _BUSY_SECONDS:
            time.sleep(min(waited / 200, _NAP_SECONDS))
    return result
