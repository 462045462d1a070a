"""The policies that a run keeps besides its checkpoints: that of its best evaluation, and periodic ones.

policies/<step>-<checksum>.npz           each complete by itself: weights, spaces and configuration
policies.csv                             lists them. So does every checkpoint, since users edit this file
"""

import contextlib
import csv
import hashlib
import io
import math
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from tf2rl_ports.config.text_files import read_sheet, read_text
from tf2rl_ports.errors import BadInput
from tf2rl_ports.run.checkpoints import Checkpoint, Checkpoints, read_state, write_state
from tf2rl_ports.run.files import replacing, sha256_of, sync_folder
from tf2rl_ports.run.logs import Logs
from tf2rl_ports.state import State

INDEX, FOLDER = "policies.csv", "policies"


class Kept(NamedTuple):
    """A row of `policies.csv`."""

    agent_steps: int
    file: str
    due_at: int | None = None
    """For a periodic policy: the multiple of `keep_policy_every` that it stands for."""
    mean_return: float | None = None
    """For a policy that was the best so far: its evaluation."""
    episodes: int | None = None
    game: str = ""
    """Set where a run plays several games, each of which has a best of its own."""
    tasks: str = ""
    """What the mean was taken over. A best on other tasks is no rival."""

    def beats(self, rival: "Kept | None") -> bool:
        if self.mean_return is None or not math.isfinite(self.mean_return):
            return False
        return not rival or rival.tasks != self.tasks or self.mean_return > (rival.mean_return or 0.0)


def kept_policies(folder: Path) -> list[Kept]:
    """Oldest first; the file of a surpassed best may be gone. A file that no list names counts as periodic."""
    rows = _merged(named_by(Checkpoints(folder).readable()[:1]), _read_index(folder))
    unlisted = sorted({path.name for path in (folder / FOLDER).glob("*.npz")} - {row.file for row in rows})
    found = filter(None, (re.fullmatch(r"(\d+)-[0-9a-f]{16}\.npz", name) for name in unlisted))
    return rows + [Kept(int(name[1]), name[0], int(name[1])) for name in found]


def best_policies(folder: Path) -> dict[str, Kept]:
    """The best of each game; a run of one game has the key ""."""
    return _best_of(kept_policies(folder))


def named_by(checkpoints: Iterable[Checkpoint]) -> list[Kept]:
    return [row for checkpoint in checkpoints for row in _rows_of(checkpoint.progress)]


def surpassed_files(folder: Path, earlier: Iterable[Kept]) -> list[Path]:
    """Of some `earlier` policies, the bests that no checkpoint in the folder would fall back on."""
    needed = {row.file for row in named_by(Checkpoints(folder).readable())}
    surpassed = {row.file for row in earlier if row.due_at is None} - needed
    return [folder / FOLDER / Path(name).name for name in surpassed]


def read_kept(folder: Path, kept: Kept) -> State:
    path = folder / FOLDER / Path(kept.file).name
    if not path.is_file() or not sha256_of(path).startswith(path.stem.partition("-")[2]):
        cause = "fails its checksum" if path.is_file() else "is missing"
        raise BadInput(f"The policy of step {kept.agent_steps:,} cannot be loaded: {path} {cause}.")
    return read_state(path)


class History:
    def __init__(self, folder: Path, logs: Logs, interval: int | None, progress: State) -> None:
        """`progress` is that of the checkpoint from which the run continues, or empty."""
        self._folder, self._logs, self._interval = folder, logs, interval
        self._index = logs.file(INDEX, ",".join(Kept._fields))
        listed = _read_index(folder)
        rows = _merged(_rows_of(progress), listed)
        for row in rows:
            if row not in listed:
                self._index.row(*row)
        self.best = _best_of(rows)
        self._periodic = [row for row in rows if row.due_at is not None]
        self._deletable = named_by(Checkpoints(folder).readable())
        self.next_due = self._multiple_after(progress.get("agent_steps", 0))
        """The step from which a periodic policy is owed."""

    def rows(self) -> list[Kept]:
        """What a checkpoint records."""
        return [*self._periodic, *self.best.values()]

    def keep_periodic(self, agent_steps: int, policy: State) -> None:
        due_at = agent_steps - agent_steps % (self._interval or 1)
        self._periodic.append(self._add(Kept(agent_steps, "", due_at), policy))
        self.next_due = self._multiple_after(agent_steps)

    def offer(self, evaluated: Kept, capture: Callable[[], State]) -> None:
        """Keeps the policy of this evaluation if it beats all before it."""
        if evaluated.beats(self.best.get(evaluated.game)):
            self.best[evaluated.game] = self._add(evaluated, capture())
            self._deletable.append(self.best[evaluated.game])

    def delete_surpassed(self) -> None:
        """Call after a checkpoint. Only what this attempt wrote, or a checkpoint named, is ever deleted."""
        for path in surpassed_files(self._folder, self._deletable):
            path.unlink(missing_ok=True)
        self._deletable = named_by(Checkpoints(self._folder).readable())

    def _multiple_after(self, agent_steps: int) -> float:
        return (agent_steps // self._interval + 1) * self._interval if self._interval else math.inf

    def _add(self, kept: Kept, policy: State) -> Kept:
        packed = io.BytesIO()
        write_state(packed, {**policy, "agent_steps": kept.agent_steps})
        checksum = hashlib.sha256(packed.getbuffer()).hexdigest()[:16]
        kept = kept._replace(file=f"{kept.agent_steps:09d}-{checksum}.npz")
        (self._folder / FOLDER).mkdir(exist_ok=True)
        with replacing(self._folder / FOLDER / kept.file) as file:
            file.write(packed.getbuffer())
        sync_folder(self._folder / FOLDER)
        self._index.row(*kept)
        self._logs.flush()
        return kept


def _rows_of(progress: State) -> list[Kept]:
    return [Kept(*row) for row in progress.get("policies", [])]


def _read_index(folder: Path) -> list[Kept]:
    rows = []
    with contextlib.suppress(FileNotFoundError, csv.Error):
        sheet = read_sheet(read_text(folder / INDEX), Kept._fields)
        for steps, file, due_at, score, episodes, *names in sheet.rows:
            with contextlib.suppress(ValueError):
                figures = (int(due_at) if due_at else None, float(score) if score else None)
                rows.append(Kept(int(steps), file, *figures, int(episodes) if episodes else None, *names))
    return rows


def _merged(recorded: list[Kept], listed: list[Kept]) -> list[Kept]:
    """The index adds to what a checkpoint `recorded`, and cannot overrule it."""
    latest = {row.game: row.agent_steps for row in recorded if row.due_at is None}
    added = [row for row in listed if row.due_at is not None or row.agent_steps >= latest.get(row.game, 0)]
    rows = {(row.file, row.game, row.due_at is None): row for row in [*added, *recorded]}
    return sorted(rows.values(), key=lambda row: row.agent_steps)


def _best_of(rows: Iterable[Kept]) -> dict[str, Kept]:
    best: dict[str, Kept] = {}
    for row in rows:
        if row.beats(best.get(row.game)):
            best[row.game] = row
    return best
