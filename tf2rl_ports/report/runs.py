"""Reads run folders, finished or live. Their files are only ever parsed as data."""

import csv
import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2rl_ports.config.text_files import read_text
from tf2rl_ports.errors import BadInput
from tf2rl_ports.report.csv_logs import read_rows
from tf2rl_ports.report.protocol import WHOLE_GAME_STEPS, Protocol
from tf2rl_ports.report.run_settings import changes_to_game, goals_of, owner_of, parse_settings
from tf2rl_ports.report.stats import Floats
from tf2rl_ports.run.folder import read_record

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@dataclass(frozen=True, eq=False)
class Evaluations:
    """One mean return for each step at which a run was evaluated."""

    at: Floats
    returns: Floats
    step_limit: int | None = None
    """`eval_max_steps`, unless it is long enough for a whole game."""
    cut_off: bool = False
    """Whether any game reached that limit."""
    goals: str = ""
    """Navigation: the goals, unless they are exactly those of training."""


@dataclass(frozen=True, eq=False)
class Run:
    """One run on one game. `progress` and the `at` arrays are in the protocol's unit."""

    folder: Path
    port: str
    preset: str | None
    seed: int
    status: str
    protocol: Protocol
    config: str
    settings: dict[str, str]
    owner: str
    """The prefix of the port's own settings."""
    versions: dict[str, str]
    train_seconds: float
    agent_steps: int
    progress: float
    episodes_at: Floats
    returns: Floats
    lengths: Floats
    evaluations: Evaluations
    held_out: Evaluations
    """Navigation: on goals that were not trained."""
    games: int
    """How many games its one network was trained on."""
    unreadable_rows: int

    @property
    def name(self) -> str:
        return self.preset or self.port

    def setting(self, name: str) -> str:
        """One of its port's own, as text; empty if it is None."""
        return self.settings.get(f"{self.owner}.{name}", "").removeprefix("None")

    @property
    def stopped_early(self) -> bool:
        """Whether a goal or a callback ended it. Without `steps`, any run that has a goal may have."""
        steps = self.setting("steps")
        is_short = self.agent_steps < int(steps) if steps.isdecimal() else self.setting("stop_at_return")
        return self.status == "finished" and bool(is_short)

    @property
    def has_scores(self) -> bool:
        return bool(self.returns.size or self.evaluations.at.size or self.held_out.at.size)


def find_runs(paths: Paths, *, allow_none: bool = False) -> list[Path]:
    """The run folders at or below each path, once each."""
    found: dict[Path, Path] = {}
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        path = path.expanduser()
        if not path.is_dir():
            raise BadInput(f"{path} is not a folder. Give run folders, or folders that hold them.")
        folders = list(_run_folders(path))
        if not (folders or allow_none):
            raise BadInput(f"{path} holds no run: there is no run.json in it or below it.")
        for folder in folders:
            found.setdefault(folder.resolve(), folder)
    if not (found or allow_none):
        raise BadInput("Give at least one run folder.")
    return list(found.values())


def _run_folders(path: Path) -> Iterable[Path]:
    for parent, children, files in os.walk(path):
        if "run.json" in files:
            children.clear()
            yield Path(parent)
        children[:] = sorted(child for child in children if not child.startswith("."))


def read_games(folder: Path, trust_wrappers: bool = False) -> list[Run]:
    """The run in `folder`, once for each game that it played: scores of different games never meet."""
    try:
        record = read_record(folder)
        config = read_text(folder / "config.gin")
        games = _games(record["environment"], parse_settings(config), str(record["port"]))
        return [_read_game(folder, record, config, games, game, trust_wrappers) for game in games]
    except BadInput:
        raise
    except OSError as error:
        raise BadInput(f"Cannot read {error.filename}: {error.strerror}.") from error
    except KeyError as error:
        raise BadInput(f"{folder / 'run.json'} lacks the entry {error}.") from error
    except (AttributeError, OverflowError, RecursionError, TypeError, ValueError, csv.Error) as error:
        raise BadInput(f"{folder} holds a damaged run: {error}.") from error


def _games(environment: Mapping[str, Any], settings: Mapping[str, str], port: str) -> dict[str, Any]:
    """Each game's environment, by its name in the logs' `task` column; that is empty where there is one game."""
    if "games" in environment:
        return environment["games"]
    names = list(dict.fromkeys(re.findall(r"'([^']+)'", settings.get(f"{port}.env", ""))))
    if port != "apex" or len(names) < 2:
        return {"": environment}
    # Version 0.1 recorded only the first game. The others share its emulator, and any limit that was bound.
    shares_limit = "emulator" in environment or settings.get("apex.max_episode_steps", "None") != "None"
    others = {**environment, **({} if shares_limit else {"max_episode_steps": None})}
    return {names[0]: environment} | {name: {**others, "name": name.rpartition(":")[2]} for name in names[1:]}


def _read_game(
    folder: Path, record: Mapping[str, Any], config: str, games: Mapping[str, Any], game: str, trusting: bool
) -> Run:
    port, status, settings = str(record["port"]), str(record["status"]), parse_settings(config)
    owner = owner_of(settings, port)
    goals = goals_of(settings.get(f"{owner}.tasks", ""))
    protocol = Protocol.of(
        games[game],
        "; ".join(", ".join(map(str, states)) for states in goals.values()),
        ", ".join(changes_to_game(settings, owner, game, games[game]["name"], trusting)),
    )
    unit, growing = protocol.unit, status == "running"
    episodes, bad_episodes = read_rows(folder / "episodes.csv", (unit, "return", "length"), growing=growing)
    evals, bad_evals = read_rows(
        folder / "evals.csv", (unit, "mean_return", "episodes", "cut_off"), growing=growing
    )
    # A live run's logs are ahead of its run.json.
    progress = max(float(record[unit]), episodes[unit].max(initial=0), evals[unit].max(initial=0))
    if game:
        episodes, evals = episodes[episodes["task"] == game], evals[evals["task"] == game]
    trained = {f"{scene}-{goal}" for scene, states in goals.items() for goal in states}
    is_trained = np.isin(evals["task"], [*trained, ""]) | (not goals)
    limit: int | None = int(settings.get(f"{owner}.eval_max_steps", 0)) or None
    if protocol.is_atari and limit and limit >= WHOLE_GAME_STEPS:
        limit = None
    return Run(
        folder=folder,
        port=port,
        preset=str(record["preset"]) if record.get("preset") else None,
        seed=int(record["seed"]),
        status=status,
        protocol=protocol,
        config=config,
        settings=settings,
        owner=owner,
        versions={str(name): str(version) for name, version in record.get("versions", {}).items()},
        train_seconds=float(record.get("train_seconds", math.nan)),
        agent_steps=int(record.get("agent_steps", 0)),
        progress=progress,
        episodes_at=episodes[unit].copy(),
        returns=episodes["return"].copy(),
        lengths=episodes["length"].copy(),
        evaluations=_evaluations(evals[is_trained], unit, limit, trained),
        held_out=_evaluations(evals[~is_trained], unit, limit, trained),
        games=len(games),
        unreadable_rows=bad_episodes + bad_evals,
    )


def _evaluations(rows: NDArray[np.void], unit: str, limit: int | None, trained: set[str]) -> Evaluations:
    """The mean over navigation's tasks, of those evaluations that played the same tasks as the last.

    Of two evaluations at one step the longer counts, since it repeats the other's games.
    """
    steps = np.split(rows, np.unique(rows[unit], return_index=True)[1])[1:]
    steps = [step[step["episodes"] == step["episodes"].max()] for step in steps]
    tasks = set(steps[-1]["task"]) if steps else set()
    steps = [step for step in steps if set(step["task"]) == tasks]
    return Evaluations(
        np.array([step[unit][0] for step in steps], float),
        np.array([step["mean_return"].mean() for step in steps], float),
        limit,
        any(step["cut_off"].any() for step in steps),
        ", ".join(sorted(tasks)) if trained and tasks != trained else "",
    )
