"""Mirrors, case by case. `test_mirror_model.py` searches their combinations."""

import errno
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.run.machines import Machine
from tests.support import ROOT, checkpoint_steps, record
from tf2rl_ports.run import mirror
from tf2rl_ports.run.checkpoints import Checkpoints
from tf2rl_ports.run.transfer import Copy


@pytest.fixture
def one(tmp_path):
    return Machine(tmp_path / "one", tmp_path / "drive")


@pytest.fixture
def other(tmp_path):
    return Machine(tmp_path / "other", tmp_path / "drive")


@pytest.fixture
def kept(tmp_path):
    return tmp_path / "drive" / "kept"


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def advance(machine, steps, status="running"):
    machine.train(steps).save(status).mirror.update()


@pytest.mark.parametrize(("steps", "cause"), [(47, "further along, at step 150"), (170, "another history")])
def test_a_drive_that_comes_back_keeps_its_run(steps, cause, one, other, kept, notices):
    advance(one.start(), 150)
    before = contents(kept)
    other.mount(False)
    advance(other.start(), 10)
    other.mount(True)
    advance(other, steps - 11)
    advance(other, 1)
    other.mirror.send_ahead(other.train(1).write_ahead())
    assert contents(kept) == before
    assert "left alone" in notices.text and cause in notices.text
    assert len(other.start().history) == max(steps, 150)
    assert contents(kept) == before


def test_fetching_sets_another_local_history_aside(one, other, notices):
    advance(one.start(), 5)
    other.start().train(2).save()
    (other.out / "notes.txt").write_text("mine")
    rows = (other.out / "episodes.csv").read_bytes()
    advance(one, 4)
    assert other.start().history == one.history
    (aside,) = (other.out / "set_aside").iterdir()
    assert (checkpoint_steps(aside), (aside / "episodes.csv").read_bytes()) == (7, rows)
    assert str(aside) in notices.text and (other.out / "notes.txt").exists()


def test_a_mirror_that_fills_describes_what_it_holds(one, kept, monkeypatch, notices):
    advance(one.start(), 28)
    before = contents(kept)
    one.train(92).save("finished")
    for writes in range(100):
        room = iter(range(writes))

        def sync(descriptor, room=room):
            if next(room, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(os, "fsync", sync)
        one.mirror.update()
        if checkpoint_steps(kept) == 120:
            break
        assert {name: data for name, data in contents(kept).items() if name in before} == before
    assert writes > 3 and "No space left" in notices.text
    assert (record(kept)["status"], record(kept)["agent_steps"]) == ("finished", 120)


def test_after_a_failure_the_copy_ends_at_its_checkpoint(one, kept):
    one.start().train(5).save().train(3).record("failed")
    one.mirror.update()
    assert (record(kept)["status"], record(kept)["agent_steps"]) == ("failed", 5)
    assert len((kept / "episodes.csv").read_text().split()) == 5


def test_a_checkpoint_that_never_arrives_is_overtaken(one, other, kept):
    advance(one.start(), 4)
    advance(one, 4)
    (torn := Checkpoints(kept).listed()[0] / "state.npz").write_bytes(b"")
    assert len(other.start().history) == 4
    advance(other, 2)
    assert torn.exists() and Copy(kept).head().steps == 6
    advance(other, 3)
    advance(other, 1)
    assert [checkpoint.steps for checkpoint in Copy(kept).claimed().values()] == [10, 9]


def test_local_damage_never_reaches_the_mirror(one, kept):
    advance(one.start(), 4)
    one.train(1).save()
    for piece in one.out.glob("checkpoints/pieces/*"):
        piece.write_bytes(b"rotten")
    one.mirror.update()
    assert (Copy(kept).head().steps, Copy(kept).head().has_pieces) == (4, True)
    advance(one, 1)
    assert (Copy(kept).head().steps, Copy(kept).head().has_pieces) == (6, True)


def test_rows_that_the_run_folder_lost_come_back(one, kept):
    advance(one.start(), 4)
    (one.out / "episodes.csv").unlink()
    advance(one.start(), 2)
    assert list(map(int, (kept / "episodes.csv").read_text().split())) == one.history


def test_a_log_that_was_saved_again_in_the_mirror_loses_neither_rows_nor_that_version(one, other, kept):
    advance(one.start(), 40)
    resaved = (kept / "episodes.csv").read_bytes().replace(b"\n", b"\r\n")
    (kept / "episodes.csv").write_bytes(resaved)
    advance(other.start(), 2)
    assert list(map(int, (kept / "episodes.csv").read_text().split())) == other.history
    assert (kept / "episodes-edited-1.csv").read_bytes() == resaved
    assert len(list(kept.glob("*edited*"))) == 1


@pytest.mark.parametrize(
    "stored", sorted((ROOT / "tests/all_ports/format_1").glob("*/")), ids=lambda path: path.name
)
def test_a_mirror_without_lineage_is_recognised(stored, tmp_path):
    """The released code's mirror was a plain copy of the run folder."""
    ours, kept = shutil.copytree(stored, tmp_path / "run"), shutil.copytree(stored, tmp_path / "kept")
    checkpoints = Checkpoints(ours)
    last = checkpoints.newest()
    for more in (1, 2, 3):
        checkpoints.save({**last.progress, "agent_steps": last.steps + more}, {}, {})
    stranger = Machine(tmp_path / "stranger", tmp_path / "drive").start().train(last.steps + 9).save()
    mirror.Mirror(stranger.out, kept).update()
    assert contents(kept) == contents(stored)
    mirror.Mirror(ours, kept).update()
    assert checkpoint_steps(kept) == last.steps + 3


def test_next_to_nothing_goes_to_the_trash(tmp_path, kept, monkeypatch):
    machine, trash = Machine(tmp_path / "one", tmp_path / "drive", piece_bytes=50_000).start(), []
    unlink, replace = os.unlink, os.replace

    def note(path, dir_fd=None):
        if os.access(path, os.F_OK, dir_fd=dir_fd):
            trash.append(os.stat(path, dir_fd=dir_fd).st_size)

    for _ in range(6):
        machine.train(200).save()
        with monkeypatch.context() as patch:
            patch.setattr(os, "unlink", lambda path, **where: (note(path, **where), unlink(path, **where)))
            patch.setattr(os, "replace", lambda old, new: (note(new), replace(old, new)))
            machine.mirror.update()
    assert checkpoint_steps(kept) == 1200 and len(Checkpoints(kept).listed()) == 2
    assert len(trash) > 20 and sum(trash) < 1000


def test_a_backup_made_of_hard_links_is_not_emptied(one, kept, tmp_path):
    advance(one.start(), 4)
    backup = shutil.copytree(kept / "checkpoints", tmp_path / "backup", copy_function=os.link)
    before = contents(backup)
    advance(one, 4)
    advance(one, 4)
    assert contents(backup) == before


@pytest.fixture
def colab(tmp_path, monkeypatch):
    mounts = []
    drive = SimpleNamespace(
        mount=lambda path: (mounts.append(path), Path(path, "MyDrive").mkdir(parents=True))
    )
    monkeypatch.setitem(sys.modules, "google.colab", SimpleNamespace(drive=drive))
    monkeypatch.setattr(mirror, "DRIVE", tmp_path / "content" / "gdrive")
    monkeypatch.chdir(tmp_path)
    return mounts


@pytest.mark.parametrize(("mounted", "used"), [("drive", "drive"), ("gdrive", "gdrive"), (None, "gdrive")])
def test_drive_is_used_where_it_is(mounted, used, colab, tmp_path):
    if mounted:
        (tmp_path / "content" / mounted / "MyDrive").mkdir(parents=True)
    assert mirror.drive_mirror(Path("runs/a")) == tmp_path / "content" / used / "MyDrive/TF2_RL/runs/a"
    assert len(colab) == (mounted is None)


def test_drive_is_followed_and_its_empty_mount_point_spared(one, colab, tmp_path, notices):
    on_drive = mirror.Mirror(one.out, mirror.drive_mirror(Path("a")))
    one.start().train(1).save()
    (mirror.DRIVE / "MyDrive").rmdir()
    on_drive.update()
    assert "not mounted" in notices.text and not any(mirror.DRIVE.iterdir())
    (tmp_path / "content/drive/MyDrive").mkdir(parents=True)
    on_drive.update()
    assert checkpoint_steps(tmp_path / "content/drive/MyDrive/TF2_RL/a") == 1


@pytest.mark.parametrize(("on_drive", "copied"), [(True, [1, 4]), (False, [1, 2, 3, 4, 5])])
def test_frequent_checkpoints_are_not_all_copied(on_drive, copied, one, kept, colab, monkeypatch):
    folder = mirror.drive_mirror(Path("a")) if on_drive else kept
    copy, seen = mirror.Mirror(one.start().out, folder), set()
    monkeypatch.setattr(mirror, "time", SimpleNamespace(monotonic=lambda: 25 * len(one.history)))
    for _ in range(5):
        one.train(1).save()
        copy.update_if_due()
        seen.add(checkpoint_steps(folder))
    assert sorted(seen) == copied
