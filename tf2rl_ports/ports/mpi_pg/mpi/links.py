"""The link between two ranks: MPI under a launcher, or a pipe to a child process. Neither ever waits."""

import contextlib
import functools
import os
import pickle
import subprocess
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

from tf2rl_ports.errors import BadInput, RunFailure, exit_code_of, import_extra
from tf2rl_ports.parallel.processes import end_all, how_it_ended
from tf2rl_ports.parallel.streams import settle_streams
from tf2rl_ports.ports.mpi_pg.mpi.launcher import Place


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
