import errno
import fcntl
import json
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import tf2rl_ports
from tests.environments import Faulty, registered
from tests.support import assert_same_run, bindings_for, record, rows, saved, tags
from tf2rl_ports.errors import BadInput, RunFailure
from tf2rl_ports.run import checkpoints, mirror, transfer
from tf2rl_ports.run.checkpoints import Checkpoints
from tf2rl_ports.run.folder import claimed, is_held, write_record


def train(out, steps=200, **options):
    bindings = bindings_for("dqn", hot_start=50, hidden_units=[4], execution="plain", eval_max_steps=20)
    bindings += options.pop("bindings", [])
    return tf2rl_ports.train("dqn/cartpole", out=out, steps=steps, bindings=bindings, **options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    train(folder / "whole")
    train(folder / "part", 80), train(folder / "part", 130)
    return folder


@pytest.fixture
def whole(originals):
    return originals / "whole"


@pytest.fixture
def part(originals, tmp_path):
    """A copy of a run with checkpoints at steps 80 and 130."""
    return shutil.copytree(originals / "part", tmp_path / "caf\xe9 run [1]")


def newest(run):
    return Checkpoints(run).listed()[0]


def cut_short(path):
    os.truncate(path, path.stat().st_size // 2)


def alter(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.extended
def test_a_copied_run_with_a_stale_lock_and_torn_rows_continues(part, whole):
    (part / ".lock").write_text("12345")
    for path in [part / "episodes.csv", *part.glob("tensorboard/*")]:
        path.write_bytes(path.read_bytes() + b"131,13")
    assert_same_run(train(part), whole)
    assert tags(part)["agent/loss_td_error"] == tags(whole)["agent/loss_td_error"]
    assert len(Checkpoints(part).listed()) == 2


@pytest.mark.parametrize(
    ("name", "damage"),
    [("manifest.json", alter), ("policy.npz", cut_short), ("state.npz", Path.unlink), ("", alter)],
)
def test_a_damaged_checkpoint_falls_back_with_a_warning(name, damage, part, whole, notices):
    piece = part / "checkpoints" / "pieces" / f"{[*Checkpoints(part).newest().pieces.values()][-1]}.npz"
    damage(newest(part) / name if name else piece)
    assert_same_run(train(part), whole)
    assert "is damaged" in notices.text
    assert "Continuing from step 80" in notices.text


def test_without_its_replay_a_run_loads_and_continues_only_if_told_to(part):
    shutil.rmtree(part / "checkpoints" / "pieces")
    assert tf2rl_ports.load(part).act([0, 0, 0, 0]) in (0, 1)
    with pytest.raises(BadInput, match="--discard_replay"):
        train(part)
    assert train(part, discard_replay=True).agent_steps == 200
    assert saved(part, "state")["loop"]["replay"]["added"] == 70


@pytest.mark.parametrize("lose", [lambda run: shutil.rmtree(run / "checkpoints"), None])
def test_a_run_with_no_intact_checkpoint_is_left_alone(lose, part):
    lose(part) if lose else [alter(path / "policy.npz") for path in Checkpoints(part).listed()]
    before = contents(part)
    for command in (train, tf2rl_ports.load):
        with pytest.raises(BadInput, match="no intact checkpoint"):
            command(part)
    assert contents(part) == before


def test_a_lost_record_is_rebuilt(part, whole):
    cut_short(part / "run.json")
    assert_same_run(train(part), whole)


@pytest.mark.parametrize("steps", [130, 100])
def test_a_finished_run_is_not_touched(steps, part):
    before = contents(part)
    assert train(part, steps).agent_steps == 130
    assert contents(part) == before


def test_other_settings_are_refused_and_shown(part):
    before = contents(part)
    with pytest.raises(
        BadInput, match=r"dqn.seed: 123 in the run, 4 now\n  dqn.gamma: 0.99 in the run, 0.5 now"
    ):
        train(part, seed=4, bindings=["dqn.gamma = 0.5"])
    with pytest.raises(BadInput, match="a run of dqn, not of ddpg"):
        tf2rl_ports.train("ddpg/pendulum", out=part)
    assert contents(part) == before


def test_a_folder_in_use_is_refused(part):
    with claimed(part):
        assert is_held(part)
        with pytest.raises(BadInput, match="in use by a live run"):
            train(part)
    assert is_held(part) is False


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_locks_a_job_killed_on_another_node_continues(number, tmp_path, monkeypatch, notices):
    monkeypatch.setattr(fcntl, "flock", failing_with(number))
    (tmp_path / ".lock").write_text("4242\nanother-node\n")
    with claimed(tmp_path):
        assert is_held(tmp_path) is None
    assert "has no locks" in notices.text


def test_without_locks_a_live_run_shows_by_its_record(tmp_path, monkeypatch):
    def write(steps):
        write_record(tmp_path, {"port": "dqn", "status": "running", "agent_steps": steps})

    monkeypatch.setattr(fcntl, "flock", failing_with(errno.ENOSYS))
    monkeypatch.setattr("tf2rl_ports.run.folder.time", SimpleNamespace(sleep=lambda seconds: write(2)))
    write(1)
    with pytest.raises(BadInput, match="in use by a live run"), claimed(tmp_path):
        pass
    with claimed(tmp_path):  # The record has stopped changing.
        assert record(tmp_path)["agent_steps"] == 2


def test_a_newer_format_is_refused(part):
    (part / "run.json").write_text(json.dumps({**record(part), "format": 2}))
    for command in (train, tf2rl_ports.load):
        with pytest.raises(BadInput, match="format 2"):
            command(part)


@pytest.mark.parametrize("name", ["thesis.tex", "run.json", "config.gin"])
def test_a_folder_that_is_not_ours_is_never_written(name, tmp_path):
    (tmp_path / name).write_text("{}")
    for options in (
        {"out": tmp_path},
        {"out": tmp_path / name},
        {"out": f"{tmp_path}-run", "mirror": tmp_path},
    ):
        with pytest.raises(BadInput, match="Choose a"):
            train(**options)
    with pytest.raises(BadInput, match="not a run folder"):
        tf2rl_ports.load(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def failing_with(number):
    def fail(*arguments, **options):
        raise OSError(number, os.strerror(number))

    return fail


def test_a_read_only_folder_is_refused(part, monkeypatch):
    # Permissions do not stop root, which CI runs as.
    monkeypatch.setattr(Path, "touch", failing_with(errno.EROFS))
    with pytest.raises(BadInput, match="Read-only file system"):
        train(part)


def test_a_full_disk_fails_the_run_and_spares_its_checkpoints(part, whole, monkeypatch):
    with monkeypatch.context() as patched, pytest.raises(RunFailure, match="No space left"):
        patched.setattr(checkpoints, "write_text", failing_with(errno.ENOSPC))
        train(part)
    assert record(part)["status"] == "failed"
    assert_same_run(train(part), whole)


@pytest.mark.parametrize("fault", ["nan_reward", "infinite_reward", "nan_observation"])
def test_nan_fails_the_run_and_spares_the_last_checkpoint(fault, tmp_path):
    env = registered(Faulty, fault=fault, at_step=70)
    train(tmp_path, 60, env=env)
    before = contents(tmp_path / "checkpoints")
    with pytest.raises(RunFailure, match="NaN"):
        train(tmp_path, env=env)
    assert contents(tmp_path / "checkpoints") == before


def test_a_step_that_hangs_is_named(tmp_path):
    with pytest.raises(RunFailure, match=r"hangs in step .*environments.py"):
        train(tmp_path, env="Hangs-v0", bindings=["dqn.stall_seconds = 1"])


def test_code_inside_a_run_folder_is_never_run(part, tmp_path, monkeypatch):
    (part / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (part / "config.gin").write_text("import planted\n" + (part / "config.gin").read_text())
    monkeypatch.chdir(part)
    monkeypatch.syspath_prepend(part)
    tf2rl_ports.load(part)
    for options in ({"target": "config.gin"}, {"target": "dqn", "env": "planted:Thing-v0"}):
        with pytest.raises(BadInput, match="inside a run folder"):
            tf2rl_ports.train(out=tmp_path / "again", trust=True, **options)
    assert not (tmp_path / "ran").exists()


def test_a_mirror_repairs_a_run_and_survives_its_own_failure(part, whole, tmp_path, monkeypatch, notices):
    train(part, 130, mirror=tmp_path / "mirror")
    with monkeypatch.context() as patched:
        patched.setattr(transfer, "append", failing_with(errno.ENOSPC))
        train(part, 150, mirror=tmp_path / "mirror")
    assert "was not updated" in notices.text
    for path in Checkpoints(part).listed():
        alter(path / "state.npz")
    assert_same_run(train(part, mirror=tmp_path / "mirror"), whole)
    assert_same_run(tmp_path / "mirror", whole)
    with pytest.raises(BadInput, match="other settings"):
        train(tmp_path / "other", seed=9, mirror=tmp_path / "mirror")


def test_a_mirror_outlives_a_deleted_run_folder(part, tmp_path):
    copy = mirror.Mirror(part, tmp_path / "mirror")
    copy.update()
    before = contents(copy.folder)
    shutil.rmtree(part / "checkpoints")
    copy.update()
    assert contents(copy.folder) == before
    shutil.rmtree(copy.folder / "checkpoints")
    with pytest.raises(BadInput, match="no intact checkpoint"):
        train(tmp_path / "fresh", mirror=copy.folder)


def test_a_mirror_that_is_behind_mends_a_lost_piece(part, whole, tmp_path, notices):
    mirror.Mirror(part, tmp_path / "mirror").update()
    shutil.rmtree(newest(tmp_path / "mirror"))
    shutil.rmtree(part / "checkpoints" / "pieces")
    assert_same_run(train(part, mirror=tmp_path / "mirror"), whole)
    assert "Continuing from step 130" in notices.text


def test_google_colab_mounts_drive_and_continues_on_a_fresh_machine(whole, tmp_path, monkeypatch):
    drive = SimpleNamespace(mount=lambda path: Path(path, "MyDrive").mkdir(parents=True))
    monkeypatch.setitem(sys.modules, "google.colab", SimpleNamespace(drive=drive))
    monkeypatch.setattr(mirror, "DRIVE", tmp_path / "gdrive")
    for machine, steps in (("first", 90), ("second", 200)):
        (tmp_path / machine).mkdir()
        monkeypatch.chdir(tmp_path / machine)
        train("runs/a", steps, google_colab=True)
    assert len(Checkpoints(Path("runs/a")).listed()) == 2
    assert rows(tmp_path / "gdrive/MyDrive/TF2_RL/runs/a") == rows(whole)
