"""What a launcher gives a process: its place among the ranks, and signals. Needs no MPI."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

_RANK_AND_SIZE = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    # Not SLURM_NTASKS, which a batch script's single process sees too.
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


class Place(NamedTuple):
    rank: int
    size: int


def given_place() -> Place:
    """As Open MPI, MPICH's family or `srun` tell it; rank 0 of 1 without any of them."""
    for names in _RANK_AND_SIZE:
        rank, size = (os.environ.get(name, "") for name in names)
        if size.isdecimal():
            return Place(int(rank) if rank.isdecimal() else 0, int(size))
    return Place(0, 1)


@contextlib.contextmanager
def signals_handled_by(handler: Any) -> Iterator[None]:
    """SIGINT and SIGTERM, which only the main thread can take."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old if old is not None else signal.SIG_DFL)
