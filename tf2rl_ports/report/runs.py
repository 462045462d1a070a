"""Reads run folders, finished or live: what each played, and its scores. Their files are only ever parsed as data."""

import ast
import csv
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2rl_ports.config.identity import Record
from tf2rl_ports.config.text_files import read_rows, read_text
from tf2rl_ports.errors import BadInput
from tf2rl_ports.run.folder import read_record

ATARI_STARTS = {(0.0, 30): "noop", (0.25, 0): "sticky"}
# Half an hour of play, the field's usual cap. Longer ones hardly bear on the score.
WHOLE_GAME_FRAMES, WHOLE_GAME_STEPS = 108_000, 27_000
TRAIN, EVAL, LENGTH = "training return", "evaluation return", "training episode length"
HELD_OUT, BEST = "evaluation return on held-out goals", "best evaluation return (biased upwards)"
EVALUATED = (EVAL, HELD_OUT, BEST)

# Scores are kept beneath every wrapper, so these change only what the agent is shown or taught.
HARMLESS_WRAPPERS = {"flatten_observation", "flatten_action", "enumerate_actions", "penalise_last_step"}
NAVIGATION_REWARDS = {"reward_goal": "10.0", "reward_collision": "-0.1", "reward_move": "-0.01"}


@dataclass(frozen=True)
class Protocol:
    """Runs share a pair of axes only if their protocols are equal."""

    name: str
    step_limit: int | None = None
    """In agent steps; on Atari in frames, and only if it cuts games short."""
    sticky_actions: float | None = None
    """None outside Atari."""
    noop_max: int = 0
    goals: str = ""
    """Navigation: which states of the scenes are sought."""
    changes: str = ""
    """The options, wrappers and rewards that may make it another game than its name says."""

    @classmethod
    def of(cls, environment: Mapping[str, Any], goals: str = "", changes: str = "") -> "Protocol":
        name = str(environment["name"]).removeprefix("tf2rl_ports/")
        limit = environment.get("max_episode_steps")
        if environment.get("sticky_actions") is not None:
            starts = float(environment["sticky_actions"]), int(environment.get("noop_max") or 0)
            # The lower of the time limit and the emulator's own cap counts, unless it leaves games whole.
            frames = environment.get("emulator", {}).get("max_num_frames_per_episode") or math.inf
            if limit and limit < WHOLE_GAME_STEPS:
                frames = min(frames, limit * environment["frames_per_step"])
            return cls(name, round(frames) if frames < WHOLE_GAME_FRAMES else None, *starts, changes=changes)
        if name in ("CartPole-v0", "CartPole-v1"):  # They differ in nothing but the limit.
            name = "CartPole-v0" if limit == 200 else "CartPole-v1"
        return cls(name, None if limit is None else int(limit), goals=goals, changes=changes)

    @property
    def is_atari(self) -> bool:
        return self.sticky_actions is not None

    @property
    def alterations(self) -> list[str]:
        """Why no figure that others measured under this name compares with it."""
        cut = self.is_atari and self.step_limit and f"episodes cut at {self.step_limit:,} frames"
        return [str(part) for part in (cut, self.changes) if part]

    @property
    def unit(self) -> str:
        """The column that measures progress. Atari ports differ in frames per step, so frames count there."""
        return "env_frames" if self.is_atari else "agent_steps"

    @property
    def unit_words(self) -> str:
        return "frames" if self.is_atari else "agent steps"

    @property
    def starts(self) -> str:
        """The word for this way of starting episodes in the reference files."""
        if self.sticky_actions is None:
            return "default"
        return ATARI_STARTS.get((self.sticky_actions, self.noop_max), "other")

    @property
    def rules(self) -> str:
        parts: list[Any]
        if self.is_atari:
            parts = [
                f"sticky actions {self.sticky_actions:g}" if self.sticky_actions else "no sticky actions",
                f"up to {self.noop_max} no-ops" if self.noop_max else "no no-op starts",
            ]
        else:
            limit = self.step_limit and f"{self.step_limit:,}-step limit"
            parts = [self.goals and f"goals {self.goals}", limit]
        return ", ".join(filter(None, [*parts, *self.alterations]))

    def __str__(self) -> str:
        return f"{self.name} ({self.rules})" if self.rules else self.name


def without_version(name: str) -> str:
    return re.sub(r"-v\d+$", "", name)


def read_games(folder: Path, trust_wrappers: bool = False) -> list["Run"]:
    """The run in `folder`, once for each game that it played: scores of different games never meet."""
    try:
        record, config = read_record(folder), read_text(folder / "config.gin")
        games = _games(record["environment"], config)
        return [Run(folder, record, config, games, game, trust_wrappers) for game in games]
    except BadInput:
        raise
    except OSError as error:
        raise BadInput(f"Cannot read {error.filename}: {error.strerror}.") from error
    except KeyError as error:
        raise BadInput(f"{folder / 'run.json'} lacks the entry {error}.") from error
    except (AttributeError, OverflowError, RecursionError, TypeError, ValueError, csv.Error) as error:
        raise BadInput(f"{folder} holds a damaged run: {error}.") from error


class Run:
    """One run on one of its `games`. `progress` and the `at` arrays are in the protocol's unit."""

    def __init__(
        self, folder: Path, record: dict[str, Any], config: str, games: dict, game: str, trust_wrappers: bool
    ) -> None:
        self.folder, self.config, self.games = folder, config, len(games)
        self.port, self.seed, self.status = str(record["port"]), int(record["seed"]), str(record["status"])
        self.name = str(record.get("preset") or self.port)
        self.versions = {name: str(version) for name, version in record.get("versions", {}).items()}
        self.train_seconds = float(record.get("train_seconds", math.nan))
        self._bindings = Record.parse(config).bindings
        owners = [name.removesuffix(".seed") for name in self._bindings if name.endswith(".seed")]
        self.owner = self.port if self.port in owners or not owners else owners[0]
        """The prefix of the port's own settings, which for a port from outside the package is not its name."""

        steps, reached = self.setting("steps"), int(record.get("agent_steps", 0))
        is_short = reached < int(steps) if steps.isdecimal() else self.setting("stop_at_return")
        self.stopped_early = self.status == "finished" and bool(is_short)
        """Whether a goal or a callback ended it. Without `steps`, any run that has a goal may have."""

        goals = {scene: sorted(states) for scene, states in _sorted_dict(self.setting("tasks")).items()}
        self.protocol = Protocol.of(
            games[game],
            "; ".join(", ".join(map(str, states)) for states in goals.values()),
            ", ".join(self._changes(game, games[game]["name"], trust_wrappers)),
        )
        limit = int(self.setting("eval_max_steps") or 0)
        self.eval_limit = 0 if self.protocol.is_atari and limit >= WHOLE_GAME_STEPS else limit
        """`eval_max_steps`, or 0 if that is long enough for a whole game."""

        unit, growing = self.protocol.unit, self.status == "running"
        episodes, bad_episodes = read_rows(folder / "episodes.csv", (unit, "return", "length"), growing)
        columns = (unit, "mean_return", "episodes", "cut_off")
        evals, bad_evals = read_rows(folder / "evals.csv", columns, growing)
        self.unreadable_rows = bad_episodes + bad_evals
        # A live run's logs are ahead of its run.json.
        self.progress = max(float(record[unit]), episodes[unit].max(initial=0), evals[unit].max(initial=0))
        if game:
            episodes, evals = episodes[episodes["task"] == game], evals[evals["task"] == game]
        self.episodes_at = episodes[unit].copy()
        self.episodes = {TRAIN: episodes["return"].copy(), LENGTH: episodes["length"].copy()}
        trained = {f"{scene}-{goal}" for scene, states in goals.items() for goal in states}
        held_out = ~np.isin(evals["task"], [*trained, ""]) & bool(trained)
        self.evaluations = dict.fromkeys((EVAL, BEST), Evaluations(evals[~held_out], unit, trained))
        self.evaluations[HELD_OUT] = Evaluations(evals[held_out], unit, trained)
        self.was_evaluated, self.has_scores = bool(evals.size), bool(evals.size or episodes.size)

    def setting(self, name: str) -> str:
        """One of its port's own, as text; empty if it is None."""
        return self._bindings.get(f"{self.owner}.{name}", "").removeprefix("None")

    def _changes(self, game: str, name: str, trust_wrappers: bool) -> Iterator[str]:
        """Whatever may make the environment another game than `name`.

        Nobody can tell what a user's wrapper or factory does, so each counts unless it is trusted.
        """
        if (options := self.setting("env_kwargs")) not in ("", "{}"):
            yield f"options {_sorted_dict(options) or options}"
        given = game or (self.setting("env_name") or self.setting("env")).strip("[(',)]")
        if ":" in given and _bare(given) != _bare(name) and not trust_wrappers:
            yield f"made by {given}"
        for wrapper in re.findall(r"@([\w./:]+)", self.setting("wrappers")):
            if wrapper not in HARMLESS_WRAPPERS and not trust_wrappers:
                bound = (key for key in sorted(self._bindings) if key.rpartition(".")[0] == wrapper)
                parameters = ", ".join(f"{key.rpartition('.')[2]}={self._bindings[key]}" for key in bound)
                yield f"wrapper {wrapper}({parameters})" if parameters else f"wrapper {wrapper}"
        for reward, usual in NAVIGATION_REWARDS.items():
            if self.setting("tasks") and self.setting(reward) not in ("", usual):
                yield f"{reward}={self.setting(reward)}"


class Evaluations:
    """At each step, the mean over navigation's tasks, of those evaluations that played the same tasks as the last.

    Of two evaluations at one step the longer counts, since it repeats the other's games.
    """

    def __init__(self, rows: NDArray[np.void], unit: str, trained: set[str]) -> None:
        steps = np.split(rows, np.unique(rows[unit], return_index=True)[1])[1:]
        steps = [step[step["episodes"] == step["episodes"].max()] for step in steps]
        tasks = set(steps[-1]["task"]) if steps else set()
        steps = [step for step in steps if set(step["task"]) == tasks]
        self.at = np.array([step[unit][0] for step in steps], float)
        self.returns = np.array([step["mean_return"].mean() for step in steps], float)
        self.cut_off = any(step["cut_off"].any() for step in steps)
        self.goals = ", ".join(sorted(tasks)) if trained and tasks != trained else ""
        """Navigation's, unless they are exactly those of training."""


def _games(environment: Mapping[str, Any], config: str) -> dict[str, Any]:
    """Each game's environment, by its name in the logs' `task` column; that is empty where there is one game."""
    if "games" in environment:
        return environment["games"]
    bindings = Record.parse(config).bindings
    names = list(dict.fromkeys(re.findall(r"'([^']+)'", bindings.get("apex.env", ""))))
    if len(names) < 2:
        return {"": environment}
    # Version 0.1 recorded only the first game. The others share its emulator, and any limit that was bound.
    shares_limit = "emulator" in environment or bindings.get("apex.max_episode_steps", "None") != "None"
    others = {**environment, **({} if shares_limit else {"max_episode_steps": None})}
    return {names[0]: environment} | {name: {**others, "name": name.rpartition(":")[2]} for name in names[1:]}


def _sorted_dict(text: str) -> dict[Any, Any]:
    """Empty for anything but a literal dict."""
    try:
        return dict(sorted(ast.literal_eval(text).items()))
    except (AttributeError, MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        return {}


def _bare(name: str) -> str:
    return without_version(re.split("[:/]", name)[-1]).lower()
