"""Nothing is lost because a file was edited, saved again or deleted, or because a run is extended."""

import errno
import os
import resource
import shutil

import pytest

import tf2rl_ports
from tests.all_ports.tiny import tiny
from tests.support import ROOT, bindings_for, record, rows
from tf2rl_ports.policy.video import filming
from tf2rl_ports.ports.navigation.scenes.generate import Room, make_scene
from tf2rl_ports.run.files import drafted, replaceable
from tf2rl_ports.run.history import best_policies, kept_policies
from tf2rl_ports.run.logs import Logs

LOGS = ("episodes.csv", "evals.csv", "policies.csv")
RESAVED = {
    "Windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ",").replace(",npz", ".npz").encode(),
    "UTF-16 with tabs": lambda text: text.replace(",", "\t").encode("utf-16"),
    "a column of notes": lambda text: text.replace("\n", ",note\n").encode(),
}
HEADER, LOG = "agent_steps,return", "agent_steps,return\n10,1.5\n20,2.5\n"


def train(out, steps, port="dqn", **options):
    given = [*tiny(port), *bindings_for(port, execution="plain", eval_interval=60, keep_policy_every=40)]
    return tf2rl_ports.train(f"{port}/cartpole", out=out, steps=steps, bindings=given, **options).path


def policy_files(run):
    return {path.name for path in (run / "policies").iterdir()}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return train(tmp_path_factory.mktemp("finished"), 100)


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def reopened(folder, marks, **options):
    logs = Logs(folder, marks, **options)
    logs.file("log.csv", HEADER).row(30, 3.5)
    logs.flush()
    return (folder / "log.csv").read_text()


def marks_of(folder, with_checksums=True):
    logs = Logs(folder, {})
    logs.file("log.csv").write(LOG.encode())
    marks = {"agent_steps": 20, **logs.commit()}
    return marks if with_checksums else {**marks, "log_checksums": {}}


@pytest.mark.parametrize("with_checksums", [True, False], ids=["today", "release 0.2"])
@pytest.mark.parametrize("form", RESAVED)
def test_a_killed_runs_resaved_log_is_kept_and_goes_on_from_the_checkpoint(form, with_checksums, tmp_path):
    marks, resaved = marks_of(tmp_path, with_checksums), RESAVED[form](LOG + "30,3.5\n")
    (tmp_path / "log.csv").write_bytes(resaved)
    assert reopened(tmp_path, marks) == LOG + "30,3.5\n"
    assert (tmp_path / "log-edited-1.csv").read_bytes() == resaved


@pytest.mark.parametrize(
    ("edited", "then"),
    [
        (f"{HEADER}\n20,2.5\n10,1.5\n", LOG),
        (f"{HEADER}\n10,1.5\n15,0.5\n20,2.5\n", f"{HEADER}\n10,1.5\n15,0.5\n20,2.5\n"),
        (f"{HEADER}\n20,2.5\n", f"{HEADER}\n20,2.5\n"),
        ("My notes", f"{HEADER}\n"),
    ],
    ids=["sorted", "a row added", "a row deleted", "no table"],
)
def test_no_edit_is_cut_at_the_old_size(edited, then, tmp_path):
    marks = marks_of(tmp_path)
    (tmp_path / "log.csv").write_text(edited)
    assert reopened(tmp_path, marks) == then + "30,3.5\n"
    assert any(path.read_text().startswith(edited) for path in tmp_path.iterdir())


def test_extending_keeps_rows_policies_and_the_users_files(run, tmp_path):
    before, files = {name: rows(run, name) for name in LOGS}, policy_files(run)
    edited = {
        name: RESAVED[form]((run / name).read_text()) for name, form in zip(LOGS, RESAVED, strict=False)
    }
    edited["config.gin"] = (run / "config.gin").read_bytes() + b"# My best run.\n"
    users = ["tensorboard/events.out.tfevents.1.laptop.2.0.v2", "policies/1-mine.npz"]
    for name, data in (edited | dict.fromkeys(users, b"mine")).items():
        (run / name).write_bytes(data)
    train(run, 130, mirror=tmp_path / "mirror")
    for folder in (run, tmp_path / "mirror"):
        for name in LOGS:
            assert rows(folder, name)[: len(before[name])] == before[name]
        for name, data in edited.items():
            assert (folder / name.replace(".", "-edited-1.")).read_bytes() == data
        assert files <= policy_files(folder)
    assert all((run / name).exists() for name in users)


def test_without_its_index_a_run_keeps_its_policies(run):
    train(run, 110)
    kept, best = policy_files(run), best_policies(run)
    (run / "policies.csv").unlink()
    assert best_policies(run) == best
    train(run, 111)
    assert {row.file for row in kept_policies(run) if row.due_at} <= kept
    assert tf2rl_ports.evaluate(run, 1, checkpoint=40).agent_steps == 40
    assert best_policies(run)[""].mean_return >= best[""].mean_return
    assert {"40", "80"} <= {row["due_at"] for row in rows(run, "policies.csv")}


def test_the_closing_evaluation_outlives_an_extension_that_fails(run):
    class Fails(tf2rl_ports.Callback):
        def on_episode(self, run, episode):
            raise KeyboardInterrupt

    before = rows(run, "evals.csv")
    with pytest.raises(KeyboardInterrupt):
        train(run, 200, callbacks=[Fails()])
    assert record(run)["saved_steps"] == 100
    train(run, 130)
    added = rows(run, "evals.csv")[len(before) :]
    assert before[-1]["agent_steps"] == "100" and rows(run, "evals.csv") == before + added
    assert added and all(int(row["agent_steps"]) > 100 for row in added)
    assert not list(run.glob("*edited*")) and "log_marks" not in record(run)


@pytest.mark.extended
def test_a_released_runs_resaved_logs_cost_no_policy(tmp_path):
    run = shutil.copytree(ROOT / "tests/all_ports/release_0_2/dqn", tmp_path / "run")
    before, files = rows(run, "evals.csv"), policy_files(run)
    (run / "evals.csv").write_bytes(RESAVED["Windows"]((run / "evals.csv").read_text()))
    (run / "policies.csv").write_text("")
    tf2rl_ports.train(run, steps=record(run)["agent_steps"] + 5)
    assert rows(run, "evals.csv")[: len(before)] == before
    assert files <= policy_files(run)


def test_notes_in_the_origins_settings_file_stay(tmp_path):
    (train(tmp_path, 20, "paac") / "hyper_parameters.txt").write_text("My notes")
    assert (train(tmp_path, 40, "paac") / "hyper_parameters.txt").read_text() == "My notes"


@pytest.mark.parametrize(
    ("port", "kind", "name"),
    [("dqn", "video", "a.gif"), ("dqn", "video", "a.mp4"), ("nav_a3c", "picture", "a.jpg")],
)
def test_eval_replaces_its_own_videos_and_pictures_and_no_others(port, kind, name, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    stored, path = ROOT / "tests/all_ports/format_1" / port, tmp_path / name
    options = {kind: path, "bindings": bindings_for(port, eval_max_steps=2, execution="plain")}
    tf2rl_ports.evaluate(stored, 1, **options)
    assert replaceable(path) == path
    path.write_bytes(b"My holiday")
    with pytest.raises(tf2rl_ports.BadInput, match="did not write it"):
        tf2rl_ports.evaluate(stored, 1, **options)
    assert path.read_bytes() == b"My holiday"
    path.unlink()
    path.mkdir()
    with pytest.raises(tf2rl_ports.BadInput, match="did not write it"):
        tf2rl_ports.evaluate(stored, 1, **options)


def test_a_picture_goes_to_the_very_name_that_was_checked(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "paths.png").write_bytes(b"My holiday")
    bindings = bindings_for("nav_a3c", eval_max_steps=2, execution="plain")
    tf2rl_ports.evaluate(ROOT / "tests/all_ports/format_1/nav_a3c", 1, picture="~/paths", bindings=bindings)
    assert (tmp_path / "paths.png").read_bytes() == b"My holiday"
    assert replaceable(tmp_path / "paths").read_bytes().startswith(b"\x89PNG")


def test_a_draft_replaces_a_file_only_once_it_is_on_the_disk(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "room.h5"
    path.write_bytes(b"The only copy")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(tf2rl_ports.RunFailure, match="No space left"), drafted(path) as draft:
        draft.write_bytes(b"Still in the cache")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"The only copy"]


def test_a_private_file_stays_private_when_it_is_replaced(tmp_path):
    (path := tmp_path / "report.md").touch(0o600)
    with drafted(path) as draft:
        draft.write_bytes(b"New")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"New", 0o600)


def write_scene(path):
    make_scene(path, Room(2, 2, 0))


def write_report(path):
    tf2rl_ports.Report(ROOT / "tests/all_ports/format_1/dqn").write(path)


def write_video(path):
    with filming(path) as film, tf2rl_ports.make_env("Pong") as env:
        env.reset(seed=0)
        film(env)


@pytest.mark.parametrize(
    ("write", "name"),
    [(write_scene, "a.h5"), (write_report, "a.md"), (write_video, "a.gif"), (write_video, "a.mp4")],
)
def test_a_full_disk_is_named_and_leaves_the_earlier_output(write, name, tmp_path):
    write(tmp_path / name)
    before, limits = (tmp_path / name).read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(tf2rl_ports.RunFailure, match=r"File too large|full disk"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
        try:
            write(tmp_path / name)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [before]
