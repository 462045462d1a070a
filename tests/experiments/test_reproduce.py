"""`reproduce`: with a stand-in for `train` where processes are the subject, and once with the real one."""

import functools
import itertools
import os
import signal
import subprocess
import sys
import threading

import gin
import gymnasium as gym
import keras
import numpy as np
import psutil
import pytest

import tf2rl_ports
from tests.all_ports.tiny import tiny
from tests.experiments import fake_train
from tests.experiments.fake_train import call_of, has_saved, wait_for, wait_for_calls
from tests.report.folders import read_csv, steady, write_run
from tests.support import rows
from tf2rl_ports import reproduce
from tf2rl_ports.cli.main import main
from tf2rl_ports.config.statements import gin_text
from tf2rl_ports.errors import BadInput, Interrupted, RunFailure
from tf2rl_ports.experiments import local
from tf2rl_ports.experiments.grid import folder_name, read_axes
from tf2rl_ports.experiments.local import SweepProgress, Task, pack_call
from tf2rl_ports.parallel.processes import child_environment
from tf2rl_ports.run import console
from tf2rl_ports.training.configure import read_target


def test_every_seed_gets_its_flags_its_ports_bindings_and_a_share_of_the_cores(
    tmp_path, fake, undrawn, monkeypatch
):
    monkeypatch.setattr(local, "core_count", lambda: 7)
    monkeypatch.setenv(local.GPUS, "4,6")
    (tmp_path / "both.gin").write_text("dqn.gamma = 0.5\nddpg.gamma = 0.25\n")
    command = ["reproduce", "dqn", "ddpg", "--seeds=1", "--first_seed=5", "--jobs=2", f"--out={tmp_path}"]
    flags = ["--steps=1e3", "--env=A-v1", "--devices=all", f"--gin_file={tmp_path}/both.gin"]
    bindings = ["-p", "dqn.batch_size = 64", "-p", "rate = 1", "--vary=dqn.n_step=[1, 3]"]
    assert main([*command, *flags, *bindings]) == 0

    calls = {folder.name: call_of(folder) for folder in tmp_path.glob("*-seed?")}
    dqn = {"dqn.gamma": 0.5, "dqn.batch_size": 64, "rate": 1}
    assert {name: call["bindings"] for name, call in calls.items()} == {
        "dqn-default-n_step=1-seed5": {**dqn, "dqn.n_step": 1},
        "dqn-default-n_step=3-seed5": {**dqn, "dqn.n_step": 3},
        "ddpg-default-seed5": {"ddpg.gamma": 0.25, "rate": 1},
    }
    for call in calls.values():
        assert (call["flags"], call["threads"]) == ({"steps": 1000, "env": "A-v1", "devices": "all"}, "3")
    assert [calls[f"dqn-default-n_step={n}-seed5"]["gpus"] for n in (1, 3)] == ["4", "6"]


def test_a_grid_is_read_as_gin_would_and_each_arm_has_a_folder_of_its_own():
    axes = read_axes(["dqn.units = [[64,64], [6, 464], 'a,b', @s/net()]", "adam.epsilon=(1e-3, 'x/y',)"])
    assert [[gin_text(choice.value) for choice in axis] for axis in axes] == [
        ["0.001", "'x/y'"],
        ["[64, 64]", "[6, 464]", "'a,b'", "@s/net()"],
    ]
    given = read_axes({"dqn.units": [[64, 64], [6, 464], "a,b", "@s/net()"], "adam.epsilon": [0.001, "x/y"]})
    assert [each.value for axis in given for each in axis] == [each.value for axis in axes for each in axis]
    names = {folder_name(choices, "dqn") for choices in itertools.product(*axes)}
    assert len(names) == 8 and not set("/' ") & set("".join(names))
    assert folder_name([axis[0] for axis in read_axes(["dqn.n=[3]", "dqn.a=[True]"])], "dqn") == "-a=True-n=3"


def test_progress_adds_up_the_runs_records(tmp_path, monkeypatch, notices):
    monkeypatch.setattr(console, "_PLAIN_LINE_SECONDS", 0)
    tasks = [Task(tmp_path / name, "arm", 0, "", "") for name in "abc"]
    progress = SweepProgress(tasks)
    write_run(tasks[0].folder, steady(1, 4000), total_steps=4000)
    write_run(tasks[1].folder, steady(1, 1000), total_steps=4000)
    tasks[0].end(0)
    progress.update([tasks[1]])
    assert "5,000/12,000" in notices.text and "running 1  waiting 1" in notices.text


@pytest.mark.extended
def test_failed_seeds_stop_nobody_and_a_rerun_takes_them_up(tmp_path, fake, monkeypatch, capsys):
    command = ["reproduce", "dqn", "--seeds=4", f"--out={tmp_path}"]
    monkeypatch.setenv("FATES", "crash finish kill finish")
    assert main(command) == 1
    printed = capsys.readouterr()
    assert "dqn-default-seed0: ZeroDivisionError" in printed.err
    assert "dqn-default-seed2: it was killed by SIGKILL" in printed.err
    assert "report.html" in printed.out
    assert read_csv(tmp_path / "report-scores.csv")[0]["per_seed"] == "1:1 3:3"

    monkeypatch.setenv("FATES", "finish finish finish finish")
    assert main(command) == 0
    assert read_csv(tmp_path / "report-scores.csv")[0]["per_seed"] == "0:0 1:1 2:2 3:3"
    assert "Traceback" in (tmp_path / "logs" / "dqn-default-seed0.log").read_text()


def test_a_refusal_is_bad_input_and_said_once(tmp_path, fake, monkeypatch):
    monkeypatch.setenv("FATES", "refuse refuse")
    with pytest.raises(BadInput) as raised:
        reproduce("dqn", seeds=2, out=tmp_path)
    assert str(raised.value).splitlines()[1:] == [
        "dqn-default-seed0, dqn-default-seed1: It differs:",
        "  a = 1",
    ]
    assert [path.name for path in tmp_path.rglob("*.*")] == ["dqn-default-seed0.log"]


@pytest.mark.extended
def test_a_refused_folder_stays_out_of_the_report_and_a_crash_outranks_it(
    tmp_path, fake, undrawn, monkeypatch
):
    reproduce("dqn", seeds=1, out=tmp_path)
    monkeypatch.setenv("FATES", "refuse finish crash")
    reports = []
    with pytest.raises(RunFailure, match="2 of 3 runs"):
        reproduce("dqn", seeds=3, out=tmp_path, on_report=lambda report, page: reports.append(report))
    assert [run.seed for run in reports[0].groups[0].runs] == [1]


@pytest.mark.parametrize(
    ("presets", "options", "message"),
    [
        (["dqn", "dqn/cartpol"], {}, "Did you mean dqn/cartpole"),
        (["dqn", "DQN"], {}, "the same folders"),
        ([], {}, "at least one preset"),
        (["dqn"], {"seeds": 0}, "--seeds must be at least 1"),
        (["dqn"], {"seeds": [1, 1]}, "different whole numbers"),
        (["dqn"], {"seeds": [0.5]}, "different whole numbers"),
        (["dqn"], {"seeds": [2], "first_seed": 1}, "not both"),
        (["dqn"], {"first_seed": -1}, "--first_seed must be at least 0"),
        (["dqn"], {"vary": "dqn.gamma=[0.9, 2]"}, r"gamma=2: .*dqn\.gamma"),
        (["dqn"], {"vary": "dqn.seed=[1, 2]"}, "would compute the same"),
        (["dqn"], {"callbacks": [threading.Lock()]}, "cannot be sent"),
        (["dqn"], {"seeds": 10**9}, "1,000,000,000 runs, and the limit is 10,000"),
        (["dqn"], {"vary": {f"dqn.a{n}": range(100) for n in range(9)}}, "the limit is 10,000"),
        (["dqn"], {"vary": "dqn.n_step=3"}, "a list of values"),
        (["dqn"], {"vary": "dqn.n_step=[1, 3"}, "a list of values"),
        (["dqn"], {"vary": "dqn.n_step=[1], [3]"}, "a list of values"),
        (["dqn"], {"vary": "dqn.n_step=[]"}, "a list of values"),
        (["dqn"], {"vary": "dqn.gamma=[1e-1, 0.1]"}, "a value of dqn.gamma twice"),
        (["dqn"], {"vary": ["dqn.a=[1]", "dqn.a=[2]"]}, "names dqn.a twice"),
        (["dqn"], {"vary": "a3c.t_max=[1, 2]"}, "is for a3c"),
        (["dqn"], {"devices": "many"}, "--devices takes"),
        (["dqn"], {"jobs": -1}, "--jobs must be at least 1"),
        (["dqn"], {"bindings": "a3c.t_max = 5"}, "is for a3c"),
        (["dqn"], {"bindings": "dqn.a = ["}, "never closed"),
        (["dqn"], {"gin_file": "missing.gin"}, "Cannot read"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(tmp_path, presets, options, message):
    with pytest.raises(BadInput, match=message):
        reproduce(presets, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("number", "stop"), [(signal.SIGINT, Interrupted), (signal.SIGTERM, SystemExit)])
def test_a_signal_lets_the_running_seeds_save_and_starts_no_more(tmp_path, fake, monkeypatch, number, stop):
    monkeypatch.setenv("FATES", "wait wait wait")
    handler = signal.getsignal(number)

    def send():
        wait_for_calls(tmp_path, 2)
        os.kill(os.getpid(), number)

    threading.Thread(target=send, daemon=True).start()
    with pytest.raises(stop) as raised:
        reproduce("dqn", seeds=3, jobs=2, out=tmp_path)
    assert (raised.value.code if stop is SystemExit else raised.value.exit_code) == 128 + number
    for folder in wait_for_calls(tmp_path, 2):
        assert has_saved(folder)
        assert has_ended(call_of(folder)["pid"])
    assert not (tmp_path / "logs" / "dqn-default-seed2.log").exists()
    assert signal.getsignal(number) == handler


@pytest.mark.extended
def test_a_seed_saves_and_ends_when_reproduce_is_killed(tmp_path):
    target = read_target("dqn")
    call = pack_call(functools.partial(fake_train.train, target), target.config({}))
    script = (
        "import pathlib, sys; from tf2rl_ports.experiments.local import Task, run_locally;"
        "run_locally([Task(pathlib.Path(sys.argv[1]), 'arm', 0, '', sys.argv[2])], [{}])"
    )
    (tmp_path / "logs").mkdir()
    command = [sys.executable, "-c", script, tmp_path / "dqn-default-seed0", call]
    with subprocess.Popen(command, env=child_environment({"FATES": "wait"})) as parent:
        try:
            (folder,) = wait_for_calls(tmp_path, 1)
        finally:
            parent.kill()
    wait_for(lambda: has_ended(call_of(folder)["pid"]))
    assert has_saved(folder)


@pytest.mark.extended
def test_objects_from_python_train_as_in_train_and_a_rerun_starts_nothing(tmp_path, monkeypatch):
    from tf2rl_ports.agents import DQN

    class Mine(DQN):
        pass

    class Note(tf2rl_ports.Callback):
        def on_end(self, run):
            (tmp_path / f"{run.folder.name}.txt").write_text(type(run.agent).__name__)

    def make_env():
        return gym.make("CartPole-v1", max_episode_steps=7)

    @gin.configurable
    def swept_optimizer(rate=1.0):
        return keras.optimizers.SGD(rate)

    own = ["dqn.optimizer = @swept_optimizer", "swept_optimizer.rate = 0.01"]
    bindings = [*tiny("dqn/cartpole"), "dqn.execution = 'plain'", *own]
    options = {"steps": 60, "agent": Mine, "env": make_env, "bindings": bindings}
    sweep = {"seeds": np.array([12]), "out": tmp_path / "sweep", "callbacks": [Note()], **options}
    report = reproduce("dqn/cartpole", **sweep)
    (run,) = report.groups[0].runs
    assert (run.seed, max(float(row["return"]) for row in rows(run.folder))) == (12, 7)
    assert (tmp_path / "dqn-cartpole-seed12.txt").read_text() == "Mine"
    assert (tmp_path / "sweep" / "report.pdf").read_bytes().startswith(b"%PDF")
    alone = tf2rl_ports.train("dqn/cartpole", seed=12, out=tmp_path / "alone", **options)
    for ours, theirs in zip(
        *(tf2rl_ports.load(each).model.weights for each in (run.folder, alone)), strict=True
    ):
        np.testing.assert_array_equal(ours, theirs)
    monkeypatch.delattr(local, "spawn")
    assert str(reproduce("dqn/cartpole", **sweep)) == str(report)


@pytest.mark.slow
def test_a_real_training(tmp_path):
    report = reproduce("dqn/cartpole", seeds=1, steps=300, out=tmp_path, bindings="dqn.batch_size = 7")
    (run,) = report.groups[0].runs
    assert (run.folder.name, run.status) == ("dqn-cartpole-seed0", "finished")
    assert run.setting("batch_size") == "7"
    episodes = rows(run.folder)  # CartPole pays 1 a step.
    assert sum(float(row["return"]) for row in episodes) == int(episodes[-1]["agent_steps"]) > 0
    assert report.comparisons[0].original.key == "dqn/cartpole"
    assert read_csv(tmp_path / "report-scores.csv")[0]["at"] == "300"
