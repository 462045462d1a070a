"""The policies that a run keeps besides its checkpoints: that of its best evaluation, and periodic ones.

policies.csv                             a log, so that a resume cuts it back together with `evals.csv`
policies/<step>-<checksum>.npz           each whole by itself: weights, spaces and configuration
"""

import contextlib
import csv
import hashlib
import io
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tf2rl_ports.config.text_files import decode
from tf2rl_ports.errors import BadInput
from tf2rl_ports.run.archive import read_state, write_state
from tf2rl_ports.run.checkpoints import Checkpoints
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


def kept_policies(folder: Path, size: int | None = None) -> list[Kept]:
    """The rows in the first `size` bytes, oldest first. The file of a best that was surpassed may be gone."""
    if not (folder / INDEX).is_file():
        return []
    rows = []
    for row in csv.reader(decode((folder / INDEX).read_bytes()[:size]).splitlines()):
        with contextlib.suppress(ValueError):  # The header, or a line that is still being written.
            steps, file, due_at, score, episodes, game, tasks = row
            figures = (int(due_at) if due_at else None, float(score) if score else None)
            rows.append(Kept(int(steps), file, *figures, int(episodes) if episodes else None, game, tasks))
    return rows


def best_policies(folder: Path, size: int | None = None) -> dict[str, Kept]:
    """The best of each game; a run of one game has the key ""."""
    return {kept.game: kept for kept in kept_policies(folder, size) if kept.mean_return is not None}


def unneeded_files(folder: Path) -> list[Path]:
    """A run may fall back on any of its checkpoints, so what was best at each of those is still needed."""
    sizes: list[int | None] = [None]
    for checkpoint in Checkpoints(folder).listed():
        with contextlib.suppress(OSError, ValueError, KeyError):
            sizes.append(json.loads((checkpoint / "manifest.json").read_bytes())["progress"]["logs"][INDEX])
    needed = {kept.file for size in sizes for kept in best_policies(folder, size).values()}
    needed |= {kept.file for kept in kept_policies(folder) if kept.due_at is not None}
    return [path for path in (folder / FOLDER).glob("[0-9]*-*.npz*") if path.name not in needed]


def read_kept(folder: Path, kept: Kept) -> State:
    path = folder / FOLDER / Path(kept.file).name
    if not path.is_file() or not sha256_of(path).startswith(path.stem.partition("-")[2]):
        cause = "fails its checksum" if path.is_file() else "is missing"
        raise BadInput(f"The policy of step {kept.agent_steps:,} cannot be loaded: {path} {cause}.")
    return read_state(path, lambda key: None)


class History:
    def __init__(self, folder: Path, logs: Logs, interval: int | None, agent_steps: int) -> None:
        self._folder, self._logs, self._interval = folder, logs, interval
        self._index = logs.file(INDEX, ",".join(Kept._fields))
        self.best = best_policies(folder)
        self.next_due = self._multiple_after(agent_steps)
        """The step from which a periodic policy is owed."""

    def keep_periodic(self, agent_steps: int, policy: State) -> None:
        due_at = agent_steps - agent_steps % (self._interval or 1)
        self._add(Kept(agent_steps, self._write(agent_steps, policy), due_at))
        self.next_due = self._multiple_after(agent_steps)

    def offer(self, evaluated: Kept, capture: Callable[[], State]) -> None:
        """Keeps the policy of this evaluation if it beats all before it."""
        score, rival = evaluated.mean_return, self.best.get(evaluated.game)
        if score is None or not math.isfinite(score):
            return
        if rival and rival.tasks == evaluated.tasks and score <= (rival.mean_return or 0.0):
            return
        kept = evaluated._replace(file=self._write(evaluated.agent_steps, capture()))
        self.best[kept.game] = kept
        self._add(kept)
        self.tidy()

    def tidy(self) -> None:
        """Deletes policies that were surpassed, or that a killed attempt kept after its last checkpoint."""
        if self.best or self._interval:
            for path in unneeded_files(self._folder):
                path.unlink()

    def _multiple_after(self, agent_steps: int) -> float:
        return (agent_steps // self._interval + 1) * self._interval if self._interval else math.inf

    def _write(self, agent_steps: int, policy: State) -> str:
        packed = io.BytesIO()
        write_state(packed, {**policy, "agent_steps": agent_steps}, lambda piece: None)
        name = f"{agent_steps:09d}-{hashlib.sha256(packed.getbuffer()).hexdigest()[:16]}.npz"
        (self._folder / FOLDER).mkdir(exist_ok=True)
        with replacing(self._folder / FOLDER / name) as file:
            file.write(packed.getbuffer())
        sync_folder(self._folder / FOLDER)
        return name

    def _add(self, kept: Kept) -> None:
        self._index.row(*kept)
        self._logs.flush()
