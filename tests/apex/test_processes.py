"""Faults with real processes. Each of them imports TensorFlow, so one scenario covers several faults."""

import contextlib
import json
import os
import signal
import threading
import time

import psutil
import pytest

import tf2rl_ports
from tests.apex.stand_ins import free_address, tiny
from tests.support import command_environment, has_checkpoint, record, rows, saved, started, wait_until
from tf2rl_ports.agents.apex import ApeX
from tf2rl_ports.errors import RunFailure
from tf2rl_ports.ports.apex.cluster.roles import TOKEN_VARIABLE


def arguments(**values):
    return ["train", "apex/cartpole", *(part for binding in tiny(**values) for part in ("-p", binding))]


def games(run):
    return len(rows(run)) if (run / "episodes.csv").exists() else 0


def actors_of(pid):
    found = []
    for child in psutil.Process(pid).children():
        with contextlib.suppress(psutil.Error):
            found += [child] if "tf2rl_ports.ports.apex.cluster.local_actor" in child.cmdline() else []
    return found


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.extended
def test_local_actors_are_restarted_and_never_outlive_the_learner(tmp_path):
    values = {"total_steps": 10**9, "checkpoint_seconds": 1, "lost_seconds": 6, "eval_interval": None}
    with started(*arguments(**values), "--out", tmp_path) as learner:
        wait_until(lambda: games(tmp_path), learner)
        sockets = psutil.Process(learner.pid).net_connections()
        (host,) = [found.laddr.ip for found in sockets if found.status == psutil.CONN_LISTEN]
        assert host.endswith("127.0.0.1")
        for fault in (signal.SIGKILL, signal.SIGSTOP):
            (actor,) = actors_of(learner.pid)
            assert actor.environ()["CUDA_VISIBLE_DEVICES"] == "-1"
            assert actor.cmdline()[-2:] == ["tf2rl_ports.ports.apex.cluster.local_actor", "0"]
            actor.send_signal(fault)
            wait_until(lambda actor=actor: has_ended(actor), learner)
            # More games than the queue and the unwritten rows could hold.
            enough = games(tmp_path) + 40
            wait_until(lambda enough=enough: games(tmp_path) > enough, learner)
        (actor,) = actors_of(learner.pid)
        learner.kill()
        wait_until(lambda: has_ended(actor), seconds=60)
        said = learner.communicate()[1]
    assert "Actor 0 was killed by SIGKILL. Restarting" in said
    assert "Actor 0 was silent for 6 s. Restarting" in said
    steps = [int(row["agent_steps"]) for row in rows(tmp_path)]
    assert steps == sorted(steps) and has_checkpoint(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("with_actors", [True, False], ids=["as by a scheduler", "as by Ctrl+Z"])
def test_a_suspended_job_keeps_its_actor(with_actors, tmp_path):
    with started(*arguments(total_steps=10**9, lost_seconds=6), "--out", tmp_path) as learner:
        wait_until(lambda: games(tmp_path) > 20, learner)
        actors = actors_of(learner.pid)
        job = [psutil.Process(learner.pid), *actors[:with_actors]]
        try:
            for process in job:
                process.suspend()
            time.sleep(9)
        finally:
            for process in job:
                process.resume()
        enough = games(tmp_path) + 100
        wait_until(lambda: games(tmp_path) > enough, learner)
        assert actors_of(learner.pid) == actors
        learner.terminate()
        assert "Restarting" not in learner.communicate()[1]


@pytest.mark.extended
def test_an_agent_that_cannot_be_imported_acts_in_a_local_actor_and_keeps_its_traceback(tmp_path):
    class Tiring(ApeX):
        steps = 0

        def act(self, observation, rng=None):
            self.steps += 1
            return int(observation[1]) + 0 // (100 - self.steps)

    with pytest.raises(
        RunFailure, match=r"(?s)Actor 0 failed.*test_processes\.py.*in act.*ZeroDivisionError"
    ):
        tf2rl_ports.train(
            "apex/cartpole", out=tmp_path, env="tests.odd_envs:Plain-v0", agent=Tiring, bindings=tiny()
        )
    assert {row["return"] for row in rows(tmp_path)} == {"10.0"}


@pytest.mark.slow
def test_an_actor_of_a_cluster_outlasts_a_restart_but_not_its_learners_absence(tmp_path, monkeypatch):
    address, token, run = str(free_address()), "known to both ends", tmp_path / "run"
    monkeypatch.setenv(TOKEN_VARIABLE, token)
    cluster = {"cluster": {"learner": [address]}, "task": {"type": "actor", "index": 0}}
    env = command_environment(TF_CONFIG=json.dumps(cluster))
    with started(*arguments(lost_seconds=12), env=env, cwd=tmp_path) as actor:
        # A learner that vanishes says no farewell.
        monkeypatch.setattr(
            "tf2rl_ports.ports.apex.cluster.service.LearnerService.dismiss", lambda *reason: None
        )
        monkeypatch.setattr("tf2rl_ports.ports.apex.cluster.supervisor._SHUTDOWN_SECONDS", 0)
        for steps in (40, 80):
            tf2rl_ports.train("apex/cartpole", out=run, steps=steps, learner=address, bindings=tiny())
        said = actor.communicate(timeout=60)[1]
    assert "Actor 0 joins it again" in said
    assert f"error: Actor 0 had no answer from the learner at {address}" in said
    assert actor.returncode == 1 and "Traceback" not in said
    assert record(run)["agent_steps"] >= 80 and list(tmp_path.iterdir()) == [run]
    assert not any(token.encode() in path.read_bytes() for path in run.rglob("*") if path.is_file())


@pytest.mark.extended
def test_a_signal_saves_and_a_hanging_actor_is_named(tmp_path, monkeypatch):
    """The environment hangs at its 30th step, which only the second attempt waits out."""
    values = {"env": "tests.environments:Hangs-v0", "replay_ratio": None, "weights_period": 4}

    def interrupt():
        wait_until(lambda: games(tmp_path))
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        tf2rl_ports.train("apex/cartpole", out=tmp_path, bindings=tiny(**values))
    first = saved(tmp_path, "state")["loop"]["replay"]["added"]
    assert first > 0 and record(tmp_path)["status"] == "interrupted" and not actors_of(os.getpid())

    # On a busy machine, the learner's first update could outlast so short a limit.
    monkeypatch.setattr("tf2rl_ports.parallel.stopping.Stopping.tick", lambda self: None)
    with pytest.raises(RunFailure, match=r"Actor 0 failed: .* hangs in step \(.*environments\.py"):
        tf2rl_ports.train("apex/cartpole", out=tmp_path, bindings=tiny(stall_seconds=5, **values))
    assert saved(tmp_path, "state")["loop"]["replay"]["added"] > first and not actors_of(os.getpid())
