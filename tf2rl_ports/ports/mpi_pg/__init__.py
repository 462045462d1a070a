"""Synchronous policy gradient over MPI, from ejmejm/RL-template@8b22ef9, with GAE (Schulman et al. 2015)."""

import os

from tf2rl_ports.ports.mpi_pg.mpi.launcher import given_place, players_variables


def before_tensorflow(**role: object) -> None:
    if given_place().rank > 0:
        os.environ.update(players_variables())
