"""Three ranks without TensorFlow. In the first round rank 1 is slow, and in the second rank 2 hangs."""

import json
import time

import numpy as np

from tf2rl_ports.ports.mpi_pg import given_place
from tf2rl_ports.ports.mpi_pg.mpi import ranks

STALL_SECONDS = 2


def lead(others):
    others.broadcast("slow")
    cpu, clock = time.process_time(), time.monotonic()
    items = others.gather(lambda: None)
    busy_share = (time.process_time() - cpu) / (time.monotonic() - clock)
    print(json.dumps({"sums": [int(item.sum()) for item in items], "busy_share": busy_share}))
    others.broadcast("hang")
    others.gather(lambda: None)


def follow(leader, rank):
    for order in iter(leader.receive, None):
        if (order, rank) == ("slow", 1):
            for _ in range(15 * STALL_SECONDS):
                time.sleep(0.1)
                leader.pulse()
        if (order, rank) == ("hang", 2):
            time.sleep(3600)
        leader.send([np.full(size, rank, np.uint8) for size in (1, 1_000_000)])


if __name__ == "__main__":
    comm = ranks.join(given_place())
    comm.Barrier()
    with ranks.aborting_on_error(comm):
        if comm.rank == 0:
            lead(ranks.Others([ranks.MpiLink(comm, rank) for rank in (1, 2)], STALL_SECONDS))
        else:
            follow(ranks.Leader(ranks.MpiLink(comm, 0), comm.rank), comm.rank)
