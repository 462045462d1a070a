"""Synchronous policy gradient over MPI, from ejmejm/RL-template@8b22ef9, with GAE (Schulman et al. 2015)."""

import os
from typing import NamedTuple

from tf2rl_ports.parallel.resources import own_variables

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
    """As Open MPI, MPICH's family or `srun` tell it; rank 0 of 1 without any of them. Needs no MPI."""
    variables = own_variables(os.environ)
    for names in _RANK_AND_SIZE:
        rank, size = (variables.get(name, "") for name in names)
        if size.isdecimal():
            return Place(int(rank) if rank.isdecimal() else 0, int(size))
    return Place(0, 1)


def players_variables() -> dict[str, str]:
    """Ranks other than 0 only play: they keep off the GPUs, and to one core each unless the user says otherwise."""
    return {"CUDA_VISIBLE_DEVICES": "-1", "TF_NUM_INTRAOP_THREADS": os.getenv("TF_NUM_INTRAOP_THREADS", "1")}


def before_tensorflow(**role: object) -> None:
    if given_place().rank > 0:
        os.environ.update(players_variables())
