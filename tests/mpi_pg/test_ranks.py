"""Jobs of several real processes."""

import json
import os
import shutil
import signal
import sys
import threading

import numpy as np
import psutil
import pytest

import tf2rl_ports
from tests.mpi_pg.mpi import needs_mpi, under_mpiexec
from tests.support import (
    assert_same_run,
    bindings_for,
    checkpoint_steps,
    command_line,
    has_checkpoint,
    record,
    rows,
    saved,
    started,
    wait_until,
)

PRESET = "mpi_pg/cartpole_corrected"
SMALL = bindings_for(
    "mpi_pg", episodes_per_epoch=5, max_steps=12, hidden_units=8, num_eval_episodes=0, checkpoint_seconds=0.05
)
FOR_EVER = 10**9


def train(out, **options):
    return tf2rl_ports.train(PRESET, out=out, bindings=SMALL, **options)


def arguments(out, steps):
    return ["train", PRESET, "--out", str(out), "--steps", str(steps), *(f"-p{each}" for each in SMALL)]


def alive(processes):
    psutil.wait_procs(processes, timeout=0)
    return [each for each in processes if each.is_running() and not is_zombie(each)]


def is_zombie(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def interrupt_once_saved(out, seen):
    wait_until(lambda: has_checkpoint(out) and record(out)["saved_steps"])
    seen += psutil.Process().children(recursive=True)
    os.kill(os.getpid(), signal.SIGINT)


@needs_mpi
@pytest.mark.slow
def test_a_run_that_is_interrupted_and_killed_ends_as_an_unbroken_one(tmp_path):
    broken, seen = tmp_path / "broken", []
    before = psutil.Process().children(recursive=True)
    threading.Thread(target=interrupt_once_saved, args=(broken, seen), daemon=True).start()
    with pytest.raises(tf2rl_ports.Interrupted):
        train(broken, workers=2, steps=FOR_EVER)
    stopped = record(broken)
    assert (stopped["status"], stopped["saved_steps"]) == ("interrupted", stopped["agent_steps"])
    wait_until(lambda: not alive([each for each in seen if each not in before]), seconds=10)

    with started(*arguments(broken, FOR_EVER), "--workers", 2) as parent:
        wait_until(lambda: record(broken)["saved_steps"] > stopped["saved_steps"], parent)
        job = psutil.Process(parent.pid).children(recursive=True)
        assert len(job) == 1
        parent.kill()
        wait_until(lambda: not alive(job), seconds=30)

    steps = checkpoint_steps(broken) + 500
    continued = under_mpiexec(2, *command_line(*arguments(broken, steps)))
    assert continued.returncode == 0, continued.stderr
    assert continued.stdout.count("Finished") == continued.stderr.count("Continuing from step") == 1
    unbroken = train(tmp_path / "unbroken", workers=2, steps=steps)
    assert_same_run(broken, unbroken)
    assert (broken / "training.log").read_text() == (unbroken.path / "training.log").read_text()
    assert [row["worker"] for row in rows(broken)[:6]] == ["0", "1", "0", "1", "0", "0"]

    # With another number of ranks the same episodes are played, and only the rounding may differ.
    continued_alone = train(shutil.copytree(broken, tmp_path / "continued alone"), steps=steps + 200)
    alone = train(tmp_path / "alone", steps=steps + 200)
    assert [row | {"worker": "0"} for row in rows(continued_alone)] == rows(alone)
    for ours, theirs in zip(saved(continued_alone)["weights"], saved(alone)["weights"], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)


@pytest.mark.extended
def test_local_ranks_open_no_port_and_an_error_in_rank_1_ends_the_job(tmp_path):
    job, ports = [], []

    class Look(tf2rl_ports.Callback):
        def on_episode(self, run, episode):
            job[:] = set(psutil.Process().children(recursive=True)) - before
            ports.extend(port for each in job for port in each.net_connections())

    before = set(psutil.Process().children(recursive=True))
    with pytest.raises(tf2rl_ports.RunFailure, match=r"(?s)Rank 1 failed.*simulator broke, with GPUs -1"):
        train(tmp_path, workers=2, env="tests.mpi_pg.environments:RaisesInRank1-v0", callbacks=[Look()])
    assert job and not ports
    wait_until(lambda: not alive(job), seconds=10)
    assert (record(tmp_path)["status"], record(tmp_path)["updates"]) == ("failed", 3)


@pytest.mark.slow
def test_a_killed_rank_is_named(tmp_path):
    with pytest.raises(tf2rl_ports.RunFailure, match="Rank 1 was killed by SIGKILL"):
        train(tmp_path, workers=2, env="tests.mpi_pg.environments:DiesInRank1-v0")


@pytest.mark.slow
def test_a_simulator_that_hangs_in_rank_1_ends_the_job(tmp_path):
    env = "tests.mpi_pg.environments:HangsInRank1-v0"
    with pytest.raises(tf2rl_ports.RunFailure, match="rank 1 hangs"):
        train(tmp_path, workers=2, env=env, gin_param="mpi_pg.stall_seconds = 8")
    assert (record(tmp_path)["status"], record(tmp_path)["updates"]) == ("failed", 3)


@needs_mpi
@pytest.mark.extended
def test_a_slow_rank_is_awaited_without_spinning_and_a_hung_one_is_named():
    job = under_mpiexec(3, sys.executable, "-m", "tests.mpi_pg.talking_ranks")
    first_round = json.loads(job.stdout)
    assert first_round["sums"] == [1, 1_000_000, 2, 2_000_000]
    assert first_round["busy_share"] < 0.3
    assert job.returncode == 1
    assert "error: No progress for 2 s: rank 2 hangs." in job.stderr
