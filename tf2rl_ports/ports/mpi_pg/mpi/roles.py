"""What one process of a job does: rank 0 owns the run, and the others play for it."""

import contextlib
import dataclasses
import signal
from collections.abc import Callable, Iterator, Sequence

from tf2rl_ports.agents.policy_gradient import PolicyGradient
from tf2rl_ports.compute.devices import Devices
from tf2rl_ports.config.resolved import Config
from tf2rl_ports.errors import logger
from tf2rl_ports.parallel.processes import end_all, spawn_with_pipe
from tf2rl_ports.parallel.stopping import signals_handled_by
from tf2rl_ports.ports.mpi_pg import given_place, players_variables
from tf2rl_ports.ports.mpi_pg.loop import Sampler, play_for
from tf2rl_ports.ports.mpi_pg.mpi import ranks
from tf2rl_ports.run.folder import RunSummary
from tf2rl_ports.training.job import Job
from tf2rl_ports.training.registry import port_of

Train = Callable[[Job, ranks.Others], RunSummary]


def launch(job: Job, train: Train) -> RunSummary | None:
    """Under a launcher, rank 0's configuration counts for all, and the other ranks return None."""
    place, workers = given_place(), job.config.settings.workers
    if place.size == 1:
        with _local_ranks(workers) as children:
            return _lead(children, job, train)
    comm = ranks.join(place)
    with ranks.aborting_on_error(comm):
        if comm.rank > 0:
            follow(ranks.MpiLink(comm, 0), comm.rank)
            return None
        if workers not in (1, comm.size):
            logger.info("Using the launcher's %d ranks, not the %d of --workers.", comm.size, workers)
        job = dataclasses.replace(job, config=job.config.with_settings(workers=comm.size))
        return _lead([ranks.MpiLink(comm, rank) for rank in range(1, comm.size)], job, train)


def _lead(to_others: Sequence[ranks.Link], job: Job, train: Train) -> RunSummary:
    others = ranks.Others(to_others, job.config.settings.stall_seconds)
    if to_others:
        others.broadcast(job.config.pack())
    summary = train(job, others)
    others.dismiss()
    return summary


@contextlib.contextmanager
def _local_ranks(size: int) -> Iterator[list[ranks.PipeLink]]:
    """Not through `mpiexec`, which opens an unauthenticated control port on every interface."""
    with contextlib.ExitStack() as closing:
        links, processes = [], []
        for rank in range(1, size):
            process, pipe = spawn_with_pipe(f"{__package__}.local_rank", [str(rank)], players_variables())
            processes.append(process)
            links.append(closing.enter_context(contextlib.closing(ranks.PipeLink(pipe, process, rank))))
        yield links
        # They have been dismissed, and close their environments.
        end_all(processes, grace_seconds=10)


def follow(link: ranks.Link, rank: int) -> None:
    """After an exception, the caller must abort the job."""
    leader = ranks.Leader(link, rank)
    # A scheduler signals every rank at once. The others must last until rank 0 has saved.
    with signals_handled_by(signal.SIG_IGN), leader.reporting_errors():
        config = Config.unpack(leader.receive())
        with config.in_gin():
            port, settings = port_of(config), config.settings
            agent = port.make_agent(settings, port.probe(settings)[0], Devices())
            assert isinstance(agent, PolicyGradient)
            sampler = Sampler(settings, rank, lambda: port.make_env(settings), agent)
            with contextlib.closing(sampler):
                play_for(leader, sampler)
