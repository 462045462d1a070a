"""A signal is answered in time. The tests count steps and bytes, and never seconds."""

import functools
import os
import signal
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from gymnasium.spaces import Box

import tf2rl_ports
from tests.all_ports.tiny import PRESETS, tiny
from tests.environments import Counter, registered
from tests.support import (
    assert_same_run,
    bindings_for,
    checkpoint_steps,
    command_environment,
    command_line,
    record,
    saved,
    started,
    wait_until,
)
from tf2rl_ports.envs import player
from tf2rl_ports.envs.player import Player
from tf2rl_ports.errors import BadInput
from tf2rl_ports.parallel.stopping import signals_handled_by
from tf2rl_ports.rl import waiting
from tf2rl_ports.run.checkpoints import Checkpoints
from tf2rl_ports.run.transfer import Copy


def test_only_signals_that_exist_are_taken(monkeypatch):
    hang_up, before = signal.SIGHUP, signal.getsignal(signal.SIGHUP)
    for name in ("SIGHUP", "SIGUSR1", "SIGUSR2"):
        monkeypatch.delattr(signal, name)
    with signals_handled_by(print) as taken:
        assert taken and signal.getsignal(signal.SIGTERM) is print
        assert signal.getsignal(hang_up) == before


@pytest.mark.extended
def test_little_of_a_large_replay_is_left_at_a_signal(tmp_path, monkeypatch):
    class Noisy(Counter):
        signal_at = None

        def observe(self):
            if len(self.actions) == Noisy.signal_at:
                Noisy.signal_at = None
                written.update(path.stem for path in tmp_path.glob("kept/checkpoints/pieces/*"))
                signal.raise_signal(signal.SIGUSR1)
            return self.np_random.random(25_000, np.float32)

    space = Box(0, 1, (25_000,), np.float32)
    bindings = [*tiny("dqn/cartpole"), "dqn.memory_size = 150", "dqn.hot_start = 140", "dqn.sync_freq = 1000"]
    train = functools.partial(
        tf2rl_ports.train,
        "dqn/cartpole",
        env=registered(Noisy, observation_space=space),
        steps=300,
        bindings=bindings,
    )
    unbroken, written, Noisy.signal_at = train(out=tmp_path / "unbroken"), set(), 280
    monkeypatch.setattr("tf2rl_ports.run.run.SMALLEST_REPLAY_BYTES", 10**7)
    monkeypatch.setattr("tf2rl_ports.run.run.UNWRITTEN_BYTES", 2 * 10**6)
    with pytest.raises(SystemExit, match=str(128 + signal.SIGUSR1)):
        train(out=tmp_path / "run", mirror=tmp_path / "kept")
    checksums = Copy(tmp_path / "kept").head().pieces
    late = [
        entry["span"]
        for entry in saved(tmp_path / "run", "state")["loop"]["replay"]["pieces"]
        if checksums[entry["rows"].key] not in written
    ]
    assert sum(end - first for first, end in late) <= 40
    assert len(written - set(checksums.values())) <= 2  # What the replay forgot did not pile up.
    assert_same_run(train(out=tmp_path / "run"), unbroken)


def test_long_work_says_how_far_it_is(monkeypatch):
    lines, spoken = [], threading.Event()
    monkeypatch.setattr(waiting, "LATER_SECONDS", 0.01)
    monkeypatch.setattr(waiting, "FIRST_SECONDS", 0.01)

    def info(text, *values):
        lines.append(text % values)
        if "1 of 4" in lines[-1]:
            spoken.set()

    monkeypatch.setattr(waiting, "logger", SimpleNamespace(info=info))
    with waiting.announced("Saving"), waiting.announced("Saving the replay", 4, "pieces") as advance:
        advance()
        assert spoken.wait(60)
    assert any(line.startswith("Saving the replay: 1 of 4 pieces, ") for line in lines)


@pytest.mark.parametrize(
    ("step_seconds", "limit", "steps_replayed"),
    [(0.05, "", 1000), (0.1, "", 601), (1.0, "", 6), (1.0, "inf", 1000), (0.05, "30", 601)],
)
def test_the_replay_of_a_game_is_bounded(step_seconds, limit, steps_replayed, monkeypatch, notices):
    played, resumed = Player(Counter([9999]), 0), Player(env := Counter([9999]), 0)
    for _ in range(1000):
        played.step(0)
    monkeypatch.setenv(player.REPLAY_VARIABLE, limit)
    monkeypatch.setattr(player, "time", SimpleNamespace(monotonic=lambda: step_seconds * len(env.actions)))
    assert resumed.restore(played.state()) == (steps_replayed == 1000)
    assert len(env.actions) == steps_replayed
    assert ("would take about" in notices.text) == (resumed.game_length == 0) == (steps_replayed < 1000)


@pytest.mark.parametrize("limit", ["soon", "-1", "nan"])
def test_a_bad_bound_is_refused(limit, monkeypatch):
    monkeypatch.setenv(player.REPLAY_VARIABLE, limit)
    with pytest.raises(BadInput, match="number of seconds"):
        player.replay_seconds()


class Chatty(Counter):
    def step(self, action):
        print("stepping", flush=True)
        print("stepping", file=sys.stderr)
        return super().step(action)


@pytest.mark.extended
@pytest.mark.parametrize("streams", ["closed", "unread"])
def test_streams_that_are_gone_do_no_harm(streams, tmp_path):
    (tmp_path / "chatty.py").write_text(
        f"import gymnasium, {__name__}\ngymnasium.register('Chatty-v0', {__name__}.Chatty)"
    )
    bindings = [f"-p={binding}" for binding in tiny("dqn/cartpole")]
    command = command_line(
        "train", "dqn/cartpole", "--env=chatty:Chatty-v0", "--steps=40", "--out=run", *bindings
    )
    if streams == "closed":
        command = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *command]
    reading, writing = os.pipe()
    os.close(reading)
    ended = subprocess.run(command, cwd=tmp_path, env=command_environment(), stdout=writing, stderr=writing)
    os.close(writing)
    assert (ended.returncode, checkpoint_steps(tmp_path / "run")) == (0, 40)
    assert not any(
        b"stepping" in path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file()
    )


@pytest.mark.parametrize(
    ("port", "more", "number"),
    [
        pytest.param(
            "paac",
            ["-p=paac.env_processes=2", "-p=paac.T_max=10_000_000"],
            signal.SIGUSR1,
            marks=pytest.mark.extended,
        ),
        pytest.param("apex", [], signal.SIGUSR2, marks=pytest.mark.slow),
        pytest.param("mpi_pg", ["--workers=2"], signal.SIGUSR1, marks=pytest.mark.slow),
    ],
)
def test_a_schedulers_warning_to_every_process_saves(port, more, number, tmp_path):
    bindings = [f"-p={binding}" for binding in (*tiny(PRESETS[port]), f"{port}.checkpoint_seconds = 600")]
    with started("train", PRESETS[port], "--out", tmp_path, *bindings, *more) as process:
        wait_until(lambda: (tmp_path / "run.json").exists() and record(tmp_path)["agent_steps"], process)
        family = psutil.Process(process.pid).children(recursive=True)
        assert family and not Checkpoints(tmp_path).listed()
        for member in (*family, process):
            member.send_signal(number)
        errors = process.communicate(timeout=120)[1]
    assert process.returncode == 128 + number and "Traceback" not in errors, errors
    assert (record(tmp_path)["status"], record(tmp_path)["agent_steps"]) == (
        "interrupted",
        checkpoint_steps(tmp_path),
    )


@pytest.mark.extended
@pytest.mark.parametrize(
    ("port", "more", "saved_at"),
    [("a3c", {"n_threads": 1}, 7), ("paac", {"lstm_units": 2}, 14)],
)
def test_a_signal_cuts_a_rollout_short_and_the_next_attempt_finishes_it(port, more, saved_at, tmp_path):
    class Signalling(Counter):
        armed = False

        def observe(self):
            if Signalling.armed and len(self.actions) == 7:
                Signalling.armed = False
                os.kill(os.getpid(), signal.SIGTERM)
                wait_until(lambda: runs[-1].stop_signal)
            return self.np_random.integers(0, 256, (36, 36, 1), np.uint8)

    class Watching(tf2rl_ports.Callback):
        def on_start(self, run):
            runs.append(run)

    env = registered(
        Signalling,
        lengths=[99],
        max_episode_steps=6 + 3 * (port == "a3c"),
        observation_space=Box(0, 255, (36, 36, 1), np.uint8),
    )
    bindings, runs = [*tiny(port), *bindings_for(port, eval_episodes=0, **more)], []
    train = functools.partial(tf2rl_ports.train, PRESETS[port], env=env, steps=30, bindings=bindings)
    Signalling.armed = True
    with pytest.raises(SystemExit, match="143"):
        train(out=tmp_path / "parts", callbacks=Watching())
    assert (checkpoint_steps(tmp_path / "parts"), record(tmp_path / "parts")["updates"]) == (saved_at, 1)
    assert_same_run(train(out=tmp_path / "parts"), train(out=tmp_path / "whole"))
