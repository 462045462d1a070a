"""A rank that `--workers` starts as a child process. Its arguments are its rank and its pipe to rank 0."""

import sys
from multiprocessing.connection import Connection

from tf2rl_ports.compute.runtime import own_the_process, start_tensorflow
from tf2rl_ports.parallel.processes import follow_parent
from tf2rl_ports.ports.mpi_pg.mpi.ranks import PipeLink, aborting_on_error
from tf2rl_ports.run.console import show_notices

if __name__ == "__main__":
    follow_parent()
    show_notices()
    own_the_process()
    start_tensorflow()
    from tf2rl_ports.ports.mpi_pg.mpi.roles import follow

    with aborting_on_error(None):
        follow(PipeLink(Connection(int(sys.argv[2]))), int(sys.argv[1]))
