"""How a process finds its role, with no MPI job."""

import os
import sys
from types import SimpleNamespace

import pytest

import tf2rl_ports
from tests.environments import registered
from tests.support import bindings_for, settings_of
from tf2rl_ports import BadInput
from tf2rl_ports.ports.mpi_pg import before_tensorflow, given_place
from tf2rl_ports.ports.mpi_pg.mpi import ranks


def train(out, **options):
    bindings = bindings_for("mpi_pg", episodes_per_epoch=2, hidden_units=2, epochs=1)
    return tf2rl_ports.train("mpi_pg/cartpole", out=out, env=registered(), bindings=bindings, **options)


@pytest.fixture
def launched_with(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    return os.environ.update


@pytest.fixture
def no_mpi4py(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ({}, (0, 1)),
        ({"OMPI_COMM_WORLD_RANK": "2", "OMPI_COMM_WORLD_SIZE": "4", "SLURM_STEP_NUM_TASKS": "2"}, (2, 4)),
        ({"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "1"}, (0, 1)),
        ({"PMI_RANK": "1", "PMI_SIZE": "2"}, (1, 2)),
        ({"SLURM_PROCID": "5", "SLURM_STEP_NUM_TASKS": "8"}, (5, 8)),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, (0, 1)),
    ],
)
def test_place_and_only_rank_0_sees_gpus(launched_with, variables, place):
    launched_with({"CUDA_VISIBLE_DEVICES": "3", **variables})
    assert given_place() == place
    before_tensorflow()
    assert os.environ["CUDA_VISIBLE_DEVICES"] == ("-1" if place[0] else "3")


def test_a_single_task_needs_no_mpi(tmp_path, launched_with, no_mpi4py):
    launched_with(SLURM_PROCID="0", SLURM_STEP_NUM_TASKS="1", PMIX_RANK="0", PMI_RANK="0", PMI_SIZE="1")
    assert train(tmp_path).updates == 1


def test_one_of_several_refuses_without_mpi4py(tmp_path, launched_with, no_mpi4py):
    launched_with(OMPI_COMM_WORLD_RANK="0", OMPI_COMM_WORLD_SIZE="2")
    with pytest.raises(BadInput, match="one of 2 ranks needs the 'mpi' extra"):
        train(tmp_path)
    assert not list(tmp_path.iterdir())


def test_ranks_that_mpi_does_not_join_refuse(launched_with, monkeypatch):
    launched_with(PMI_RANK="0", PMI_SIZE="2")
    monkeypatch.setitem(
        sys.modules, "mpi4py", SimpleNamespace(MPI=SimpleNamespace(COMM_WORLD=SimpleNamespace(size=1)))
    )
    with pytest.raises(BadInput, match="started 2 processes, but MPI joins 1"):
        ranks.join(given_place())


def test_more_ranks_than_episodes_are_refused(tmp_path):
    with pytest.raises(BadInput, match="3 ranks cannot share 2 episodes"):
        train(tmp_path, workers=3)


@pytest.mark.parametrize(("preset", "episodes"), [("cartpole", 30), ("cartpole_corrected", 32)])
def test_the_original_drops_episodes_that_do_not_divide(preset, episodes):
    settings = settings_of(f"mpi_pg/{preset}", workers=3, episodes_per_epoch=32)
    assert sorted(index for rank in range(3) for index in settings.envs_of(rank)) == list(range(episodes))
