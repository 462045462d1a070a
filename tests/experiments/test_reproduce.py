"""`reproduce`: with a stand-in for `train` where processes are the subject, and once with the real one."""

import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

from tests.experiments import fake_train
from tests.report.folders import read_csv
from tf2rl_ports import Report, reproduce
from tf2rl_ports.cli.main import main
from tf2rl_ports.config.statements import read_file
from tf2rl_ports.errors import BadInput, Interrupted, RunFailure
from tf2rl_ports.experiments import jobs, progress, reproduction, shares
from tf2rl_ports.experiments.grid import folder_name, read_axes
from tf2rl_ports.experiments.overrides import Overrides
from tf2rl_ports.parallel.processes import child_environment
from tf2rl_ports.run.console import show_notices


@pytest.fixture
def fake(monkeypatch):
    monkeypatch.setattr(jobs, "CHILD_RUN", fake_train.__name__)
    monkeypatch.delenv(shares.THREADS, raising=False)
    monkeypatch.setattr(shares, "LEAST_BYTES", 1)


@pytest.fixture
def undrawn(monkeypatch):
    """Drawing takes a second, and has its own tests."""
    monkeypatch.setattr(Report, "write", lambda report, out: [out])


def call_of(folder):
    return json.loads((folder / "call.json").read_text())


def test_every_seed_gets_its_flags_its_ports_bindings_and_a_share_of_the_cores(
    tmp_path, fake, undrawn, monkeypatch
):
    monkeypatch.setattr(shares, "core_count", lambda: 7)
    monkeypatch.setenv(shares.GPUS, "4,6")
    flags = ["--steps", "1e3", "--env", "A-v1", "--workers", "3", "--devices", "all"]
    bindings = ["-p", "dqn.batch_size = 64", "-p", "adam.epsilon=1"]
    assert (
        main(["reproduce", "dqn", "ddpg", "--seeds=2", "--jobs=2", f"--out={tmp_path}", *flags, *bindings])
        == 0
    )

    calls = {folder.name: call_of(folder) for folder in tmp_path.glob("*-seed?")}
    shared = ["--steps=1000", "--env=A-v1", "--workers=3", "--devices=all"]
    assert calls["dqn-default-seed1"]["arguments"] == [
        *("train", "dqn", "--seed=1", f"--out={tmp_path / 'dqn-default-seed1'}", *shared),
        *("--gin_param=dqn.batch_size = 64", "--gin_param=adam.epsilon=1"),
    ]
    assert calls["ddpg-default-seed0"]["arguments"][4:] == [*shared, "--gin_param=adam.epsilon=1"]
    assert [call["threads"] for call in calls.values()] == ["3"] * 4
    assert (calls["dqn-default-seed0"]["gpus"], calls["ddpg-default-seed0"]["gpus"]) == ("4", "6")


def test_a_grid_is_read_as_gin_would_and_each_arm_has_a_folder_of_its_own():
    axes = read_axes(["dqn.units = [[64,64], [6, 464], 'a,b', @s/net()]", "adam.epsilon=(1e-3, 'x/y',)"])
    assert [[choice.value for choice in axis] for axis in axes] == [
        ["0.001", "'x/y'"],
        ["[64, 64]", "[6, 464]", "'a,b'", "@s/net()"],
    ]
    assert axes == read_axes(
        {"dqn.units": [[64, 64], [6, 464], "a,b", "@s/net()"], "adam.epsilon": [0.001, "x/y"]}
    )
    names = {folder_name(choices, "dqn") for choices in itertools.product(*axes)}
    assert len(names) == 8 and not set("/' ") & set("".join(names))
    assert folder_name([axis[0] for axis in read_axes(["dqn.n=[3]", "dqn.a=[True]"])], "dqn") == "-a=True-n=3"


def test_a_setting_varies_for_its_own_port_alone(tmp_path, fake, undrawn, monkeypatch):
    monkeypatch.setattr(reproduction, "_checked_grid", lambda arms: {})
    assert (
        main(["reproduce", "dqn", "ddpg", "--seeds=1", "--vary=dqn.n_step=[1, 3]", f"--out={tmp_path}"]) == 0
    )
    assert {folder.name: call_of(folder)["arguments"][4:] for folder in tmp_path.glob("*-seed0")} == {
        "dqn-default-n_step=1-seed0": ["--gin_param=dqn.n_step = 1"],
        "dqn-default-n_step=3-seed0": ["--gin_param=dqn.n_step = 3"],
        "ddpg-default-seed0": [],
    }


@pytest.mark.parametrize("terminal", [False, True])
def test_each_runs_progress_is_shown(tmp_path, monkeypatch, capsys, terminal):
    show_notices()
    monkeypatch.setattr(progress, "PLAIN_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setenv("TERM", "xterm")
    run = jobs.QueuedRun(tmp_path / "a", "arm", [])
    run.log.parent.mkdir()
    run.log.write_text(
        "step 1,000/4,000  9 steps/s\nstep 3,000/4,000  8 steps/s\nEvaluation at step 3,000.\n"
    )
    overview = progress.Overview(2)
    overview.update(1, {"first": run.progress(), "second": "starting"})
    overview.close()
    shown = capsys.readouterr().err
    assert "3,000/4,000  8 steps/s" in shown and "second" in shown
    assert ("1 of 2 ended" in shown) == terminal


def test_a_file_for_several_ports_is_split(tmp_path):
    both = tmp_path / "both.gin"
    both.write_text(
        "import os\nrate = 0.5\ndqn.a = {'k': [@s/f(), %rate], 2: (1,)}\nddpg.a = 1\ns/f.b = 'x'\n"
    )
    (flag,) = Overrides([both], [], ["dqn", "ddpg"]).arguments("dqn", tmp_path)
    copy = Path(flag.removeprefix("--gin_file="))

    def contents(path):
        return [{**vars(statement), "place": None} for statement in read_file(path)]

    assert contents(copy) == [item for item in contents(both) if item.get("owner") != "ddpg"]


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
        (["dqn"], {"seeds": 10**9}, "1,000,000,000 runs, and the limit is 10,000"),
        (["dqn"], {"vary": {f"dqn.a{n}": range(100) for n in range(9)}}, "the limit is 10,000"),
        (["dqn"], {"seeds": 10_000, "jobs": 10_000}, "Lower --jobs"),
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


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_for_calls(out, seeds):
    folders = [out / f"dqn-default-seed{seed}" for seed in range(seeds)]
    wait_for(lambda: all((folder / "call.json").exists() for folder in folders))
    return folders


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
        assert (folder / "saved").exists()
        assert has_ended(call_of(folder)["pid"])
    assert not (tmp_path / "logs" / "dqn-default-seed2.log").exists()
    assert signal.getsignal(number) == handler


def test_a_seed_saves_and_ends_when_reproduce_is_killed(tmp_path):
    script = (
        "import sys; from tf2rl_ports.experiments import jobs; from tf2rl_ports.cli.main import main;"
        f"jobs.CHILD_RUN = {fake_train.__name__!r}; sys.exit(main())"
    )
    command = [sys.executable, "-c", script, "reproduce", "dqn", f"--out={tmp_path}"]
    with subprocess.Popen(command, env=child_environment({"FATES": "wait"})) as parent:
        try:
            (folder,) = wait_for_calls(tmp_path, 1)
        finally:
            parent.kill()
    wait_for(lambda: has_ended(call_of(folder)["pid"]))
    assert (folder / "saved").exists()


@pytest.mark.extended
def test_a_real_grid_ends_in_a_pdf_and_a_rerun_starts_nothing(tmp_path, monkeypatch):
    options = {"seeds": 1, "steps": 200, "out": tmp_path, "vary": {"dqn.batch_size": [4, 8]}}
    report = reproduce("dqn/cartpole", **options)
    assert [group.label for group in report.groups] == [
        f"dqn/cartpole (batch_size={size})" for size in (4, 8)
    ]
    assert (tmp_path / "report.pdf").read_bytes().startswith(b"%PDF")
    monkeypatch.setattr(jobs, "CHILD_RUN", "no_such_module")
    assert str(reproduce("dqn/cartpole", **options)) == str(report)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("vary", "message"),
    [("dqn.gamma=[0.9, 2]", r"gamma=2: .*dqn\.gamma"), ("dqn.seed=[1, 2]", "would compute the same")],
)
def test_a_bad_arm_is_refused_before_any_trains(tmp_path, vary, message):
    with pytest.raises(BadInput, match=message):
        reproduce("dqn/cartpole", vary=vary, out=tmp_path)
    assert list(tmp_path.rglob("*")) == [tmp_path / "logs"]


@pytest.mark.slow
def test_a_real_training(tmp_path):
    report = reproduce("dqn/cartpole", seeds=1, steps=300, out=tmp_path, bindings="dqn.batch_size = 7")
    (run,) = report.groups[0].runs
    assert (run.folder.name, run.status, run.settings["dqn.batch_size"]) == (
        "dqn-cartpole-seed0",
        "finished",
        "7",
    )
    assert run.returns.sum() == run.episodes_at[-1] > 0  # CartPole pays 1 a step.
    assert report.comparisons[0].original.key == "dqn/cartpole"
    assert read_csv(tmp_path / "report-scores.csv")[0]["at"] == "300"
