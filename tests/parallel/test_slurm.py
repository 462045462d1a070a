"""The variables are those that Slurm 22.05 gave. `scripts/test_on_slurm.py` checks the same on a real cluster."""

import os
from types import SimpleNamespace

import psutil
import pytest

from tf2rl_ports.ports.apex.cluster.roles import ANY_LOOPBACK_PORT, Role, endpoint_at, role_of
from tf2rl_ports.ports.mpi_pg import given_place

SHELL = {
    "SLURM_PTY_PORT": "44965",
    "SLURM_PROCID": "0",
    "SLURM_NTASKS": "3",
    "SLURM_STEP_NUM_TASKS": "3",
    "SLURM_STEP_NUM_NODES": "2",
    "PMI_RANK": "0",
    "PMI_SIZE": "3",
}
PARENT = {"SLURM_TASK_PID": str(os.getppid())}


@pytest.mark.parametrize(
    ("more", "terminal", "step", "size"),
    [
        (PARENT, "/dev/pts/1", "1.0", 1),
        ({}, None, "1.0", 1),
        (PARENT, None, "2.batch", 1),
        (PARENT, None, "1.1", 3),
        ({"SLURM_TASK_PID": str(os.getpid())}, "/dev/pts/1", "1.0", 3),
        ({"SLURM_PROCID": "2"}, None, "1.1", 3),
    ],
    ids=[
        "typed in the shell",
        "in tmux",
        "sbatch from it",
        "srun from it",
        "srun --pty itself",
        "another task",
    ],
)
def test_only_a_real_task_has_companions(more, terminal, step, size, monkeypatch):
    monkeypatch.setattr(os, "environ", {**SHELL, **more})
    monkeypatch.setattr(psutil.Process, "terminal", lambda process: terminal)
    # The real parent may be a container's first process, which has none of its own.
    parent = SimpleNamespace(pid=int(PARENT["SLURM_TASK_PID"]), ppid=os.getpid, terminal=lambda: terminal)
    monkeypatch.setattr(psutil.Process, "parents", lambda process: [parent])
    monkeypatch.setattr(psutil.Process, "cmdline", lambda process: ["slurmstepd:", f"[{step}]"])
    assert given_place().size == size
    assert role_of(Role(learner="127.0.0.1:8000"), os.environ).num_actors == (size - 1 or None)
    if size == 1:
        assert role_of(Role(), os.environ) is None
        endpoint_at(ANY_LOOPBACK_PORT, {**os.environ, "TF2RL_PORTS_TOKEN": "secret"})


@pytest.mark.parametrize(
    "launcher", [{"OMPI_COMM_WORLD_SIZE": "5"}, {"PMI_SIZE": "5", "MPI_LOCALNRANKS": "5"}]
)
def test_mpiexec_in_an_interactive_shell_counts(launcher, monkeypatch):
    monkeypatch.setattr(os, "environ", {**SHELL, **launcher})
    assert given_place() == (0, 5)
