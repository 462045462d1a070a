"""Two machines share a drive that comes, goes, fills and lags. No copy may ever get worse.

MIRROR_SEEDS=500 pytest tests/run/test_mirror_model.py      # for a longer search
"""

import collections
import contextlib
import errno
import hashlib
import itertools
import json
import os
import random

import pytest

from tests.run.machines import Machine

SEEDS = int(os.environ.get("MIRROR_SEEDS", 8))
LATE_ARRIVAL = 104
"""A seed in which a checkpoint arrives after another machine has failed at an earlier one."""
EVENTS = {
    "start": 4,
    "save": 12,
    "finish": 2,
    "fail": 1,
    "send ahead": 2,
    "kill": 2,
    "lose the machine": 2,
    "unmount": 1,
    "mount": 4,
    "fill": 2,
    "free": 4,
    "lag": 2,
    "catch up": 3,
    "rot": 1,
    "cut the next copy short": 2,
}


class Killed(BaseException):
    pass


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def histories(run, pieces=True):
    """Of each intact checkpoint, judged without the code under test."""

    def holds(path, checksum):
        return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest().startswith(checksum)

    found = []
    for path in run.glob("checkpoints/[0-9]*-" + "?" * 16):
        if holds(path / "manifest.json", path.name[-16:]):
            manifest = json.loads((path / "manifest.json").read_text())
            needed = {path / f"{part}.npz": checksum for part, checksum in manifest["parts"].items()}
            if pieces:
                needed |= {path.parent / "pieces" / f"{one}.npz": one for one in manifest["pieces"].values()}
            if all(holds(*pair) for pair in needed.items()):
                found.append(manifest["progress"]["history"])
    return sorted(found, key=len)


def continues(later, earlier):
    return later[: len(earlier)] == earlier


class World:
    def __init__(self, folder, seed, monkeypatch):
        self.rng, self.drive = random.Random(seed), folder / "drive"
        self.machines = [Machine(folder / name, self.drive) for name in "ab"]
        self.room, self.writes_left, self.late = None, None, {}
        self.seen = collections.Counter()
        self._copying = False
        monkeypatch.setattr(os, "fsync", self._sync)
        # The pieces are named after these numbers, and events choose among them by name.
        monkeypatch.setattr("tests.run.machines._never_the_same", itertools.count())

    def _sync(self, descriptor):
        if self._copying and self.writes_left is not None:
            self.writes_left -= 1
            if self.writes_left < 0:
                self.writes_left = None
                raise Killed
        if self._copying == "to the drive" and self.room is not None:
            self.room -= 1
            if self.room < 0:
                self.seen["full"] += 1
                raise OSError(errno.ENOSPC, "No space left on device")

    @contextlib.contextmanager
    def watched(self, machine, direction):
        """The invariant: each intact checkpoint is still there afterwards, or one that continues it."""
        mirror = machine.mount_point.resolve() / "kept"
        before = {folder: histories(folder) for folder in (mirror, machine.out)}
        record = files(mirror).get(mirror / "run.json")
        self._copying = direction
        try:
            yield mirror
        except Killed:
            machine.history = None
            self.seen["cut short"] += 1
        self._copying = False
        for folder, had in before.items():
            has = [one for run in (folder, *folder.glob("set_aside/*")) for one in histories(run)]
            assert all(any(continues(new, old) for new in has) for old in had), (folder, had, has)
        if (written := files(mirror).get(mirror / "run.json")) != record:
            claims, held = json.loads(written), [0, *map(len, histories(mirror, pieces=False))]
            assert claims["agent_steps"] in held and (claims["saved_steps"] or 0) in held

    def start(self, machine):
        with self.watched(machine, "from the drive") as mirror:
            furthest = max(map(len, [[], *histories(mirror), *histories(machine.out)]))
            asides = len([*machine.out.glob("set_aside/*")])
            machine.start()
            assert len(machine.history) >= furthest
            self.seen["set aside"] += len([*machine.out.glob("set_aside/*")]) - asides

    def update(self, machine):
        with self.watched(machine, "to the drive") as mirror:
            held, before, ours = histories(mirror), files(mirror), histories(machine.out)
            unsure = len([*mirror.glob("checkpoints/[0-9]*")]) > len(held) or (before and not held)
            machine.mirror.update()
            furthest = [one for one in held if len(one) == len(held[-1])]
            if held and not any(continues(machine.history, one) for one in furthest):
                assert files(mirror) == before
                self.seen["left alone"] += 1
            elif (
                self.room is None and not unsure and machine.history in ours and self._all_ours(machine, held)
            ):
                assert histories(mirror)[-1] == machine.history
                rows = [int(row) for row in (mirror / "episodes.csv").read_text().split()]
                assert rows[-1:] == machine.history[-1:] and set(rows) <= set(machine.history)
                self.seen["copied"] += 1

    def _all_ours(self, machine, held):
        """A checkpoint at the same step may be a later one, which another attempt saved without training."""
        return all(len(one) < len(machine.history) and continues(machine.history, one) for one in held)

    def happen(self, event, machine):
        rng = self.rng
        if event in ("mount", "unmount"):
            machine.mount(event == "mount")
        elif event in ("fill", "free"):
            self.room = rng.randrange(8) if event == "fill" else None
        elif event == "cut the next copy short":
            self.writes_left = rng.randrange(14)
        elif event == "lose the machine":
            machine.lose()
        elif event == "lag" and (present := sorted(self.drive.glob("kept/checkpoints/*/*"))):
            path = rng.choice(present)
            self.late.setdefault(path, path.read_bytes())
            path.unlink() if rng.random() < 0.5 else path.write_bytes(b"")
        elif event == "catch up":
            for path, data in self.late.items():
                if path.parent.exists():
                    path.write_bytes(data)
            self.late = {}
        elif event == "rot" and (present := sorted(machine.out.glob("checkpoints/pieces/*"))):
            rng.choice(present).write_bytes(b"rotten")
        elif event == "kill":
            machine.history = None
        elif event == "start" or (machine.history is None and event == "save"):
            self.start(machine)
        elif machine.history is not None:
            self._train(event, machine)

    def _train(self, event, machine):
        if event in ("save", "finish"):
            machine.train(self.rng.randint(1, 3)).save("finished" if event == "finish" else "running")
            self.update(machine)
        elif event == "send ahead":
            checksums = machine.train(1).write_ahead()
            with self.watched(machine, "to the drive"):
                machine.mirror.send_ahead(checksums)
        elif event == "fail":
            machine.train(2).record("failed")
            self.update(machine)
        if event in ("finish", "fail"):
            machine.history = None


def test_no_copy_ever_gets_worse(tmp_path, monkeypatch, notices):
    seen = collections.Counter()
    for seed in sorted({*range(SEEDS), LATE_ARRIVAL}):
        world, machine = World(tmp_path / str(seed), seed, monkeypatch), 0
        for event in world.rng.choices(list(EVENTS), list(EVENTS.values()), k=60):
            machine ^= world.rng.random() < 0.2
            try:
                world.happen(event, world.machines[machine])
            except AssertionError as error:
                pytest.fail(f"Seed {seed}, at '{event}': {error}")
        seen += world.seen
    print(dict(seen))
    assert seen.keys() == {"copied", "left alone", "set aside", "full", "cut short"}
