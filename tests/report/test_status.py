"""`status` tells a live run from one that was killed."""

import json
import os

import pytest

import tf2rl_ports
from tests.report.folders import steady, write_run
from tf2rl_ports.cli.main import main
from tf2rl_ports.run.folder import claimed


def test_every_run_below_a_folder_is_listed_and_nothing_is_changed(tmp_path, capsys):
    recorded = {
        "a/done": "finished",
        "a/killed": "running",
        "b/live": "running",
        "b/restoring": "interrupted",
    }
    for name, status in {**recorded, "c": "failed", "d": "running"}.items():
        write_run(tmp_path / name, steady(1, 300), status=status)
    (tmp_path / "d" / "run.json").write_text("{")
    with claimed(tmp_path / "a/killed"):
        pass  # Its lock file stays behind, as after a kill.
    with claimed(tmp_path / "b/live"), claimed(tmp_path / "b/restoring"):
        files = sorted(tmp_path.rglob("*"))
        assert main(["status", str(tmp_path), "--json"]) == 0
        assert sorted(tmp_path.rglob("*")) == files
    found = [(run["path"], run["status"], run["agent_steps"]) for run in json.loads(capsys.readouterr().out)]
    assert found == [
        (str(tmp_path / "a/done"), "finished", 300),
        (str(tmp_path / "a/killed"), "killed", 300),
        (str(tmp_path / "b/live"), "running", 300),
        (str(tmp_path / "b/restoring"), "running", 300),
        (str(tmp_path / "c"), "failed", 300),
        (str(tmp_path / "d"), "damaged", 0),
    ]
    assert main(["status", str(tmp_path / "b")]) == 0
    assert capsys.readouterr().out.splitlines()[1].split()[1:5] == ["killed", "dqn/cartpole", "0", "300"]


def test_without_locks_the_age_of_the_record_decides(tmp_path, monkeypatch):
    monkeypatch.setattr("tf2rl_ports.run.folder.is_held", lambda folder: None)
    for name in ("fresh", "stale"):
        write_run(tmp_path / name, [], status="running")
    os.utime(tmp_path / "stale" / "run.json", (0, 0))
    assert [run.status for run in tf2rl_ports.status(tmp_path)] == ["running", "killed"]


def test_an_empty_folder_has_no_runs_and_a_missing_one_is_refused(tmp_path):
    assert tf2rl_ports.status(tmp_path) == []
    with pytest.raises(tf2rl_ports.BadInput, match="is not a folder"):
        tf2rl_ports.status(tmp_path / "missing")


def test_a_run_that_is_live_on_another_machine_is_not_taken_for_killed(tmp_path):
    run = write_run(tmp_path / "a", steady(1), status="running", machine=-1)
    assert tf2rl_ports.status(run)[0].status == "running"
    os.utime(run / "run.json", (0, 0))
    assert tf2rl_ports.status(run)[0].status == "killed"
