"""What runs are held against: the learning curves of the TF1 originals, and published curves and scores."""

import csv
import math
import tomllib
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from tf2rl_ports.report import stats
from tf2rl_ports.report.groups import Group, split_by
from tf2rl_ports.report.measures import Curve, Score, training_curve
from tf2rl_ports.report.runs import EVAL, LENGTH, TRAIN, Protocol, without_version

_FOLDER = files("tf2rl_ports.report") / "reference"
INDEX = tomllib.loads((_FOLDER / "index.toml").read_text("utf-8"))
UNLIKE_STATISTICS = {"eval-best": "the best of many evaluations", "unstated": "kind of return not stated"}
STARTS = {"noop": "no-op starts without sticky actions", "sticky": "sticky actions without no-op starts"}


@cache
def reference_rows(file_name: str) -> list[dict[str, str]]:
    return list(csv.DictReader((_FOLDER / file_name).read_text("utf-8").splitlines()))


def _column(rows: list[dict[str, str]], name: str) -> stats.Floats:
    return np.array([float(row.get(name) or "nan") for row in rows])


class Original:
    """Training runs of one TF1 program with its default settings, from its `entry` in the index."""

    def __init__(self, preset: str, entry: dict[str, Any]) -> None:
        self.key, self.protocol = entry.get("key", preset), Protocol(**entry["protocol"])
        self.origin, self.remark = entry["origin"], entry.get("remark", "")
        rows = [row for row in reference_rows("originals.csv") if row["preset"] == self.key]
        seeds, seed_of = np.unique(_column(rows, "seed"), return_inverse=True)
        at, point_of = np.unique(_column(rows, "agent_steps"), return_inverse=True)
        self.bin_width, self.curves = int(at[0]), {}
        for measure, column in {TRAIN: "mean_return", LENGTH: "mean_length"}.items():
            values = np.full((seeds.size, at.size), np.nan)
            values[seed_of, point_of] = _column(rows, column)
            self.curves[measure] = Curve(at, values, spread=stats.extremes)

    def played(self, protocol: Protocol) -> bool:
        """Whether it ran on `protocol`. A limit is compared only where the original's environment has one."""
        own = self.protocol
        same_game = without_version(protocol.name) == without_version(own.name) and not protocol.alterations
        return same_game and protocol.goals == own.goals and own.step_limit in (None, protocol.step_limit)


ORIGINALS = {preset: Original(preset, entry) for preset, entry in INDEX["originals"].items()}


class Agreement:
    """A group's curve against the original's, over the bins that its scored seeds have passed. There may be none."""

    def __init__(self, group: Group, original: Original, measure: str) -> None:
        self.group, self.measure, reference = group, measure, original.curves[measure]
        up_to = min(group.horizon, reference.at[-1])
        scored = [run for run in group.runs if run.progress >= up_to]
        curve = training_curve(scored, measure, original.bin_width, up_to)
        self.at, points, original_points = np.intersect1d(curve.at, reference.at, return_indices=True)
        self.curve = Curve(self.at, curve.values[:, points], spread=stats.extremes)
        self.original = Curve(self.at, reference.values[:, original_points], spread=stats.extremes)
        mean = self.curve.mean
        self.bins_inside = np.sum((self.original.low <= mean) & (mean <= self.original.high))
        """In how many bins the group's mean lies between the original's lowest and highest seed."""
        self.per_seed = [
            np.array([np.nanmean(seed) for seed in side.values if np.isfinite(seed).any()])
            for side in (self.curve, self.original)
        ]
        """On either side, each seed's mean over the bins: the area under its curve, in units of the measure."""
        self.p_value = stats.permutation_p(*self.per_seed)


class Published:
    """A curve, or a final score as a curve of one point. Unknown frames and deviations are NaN."""

    def __init__(self, algorithm: str, rows: list[dict[str, str]]) -> None:
        self.algorithm, self.env = algorithm, rows[0]["env"]
        self.conditions, self.source = rows[0]["protocol"], rows[0]["source"]
        self.at = _column(rows, "env_frames")
        self.mean = _column(rows, "mean" if "mean" in rows[0] else "score")
        self.low, self.high = self.mean - _column(rows, "std"), self.mean + _column(rows, "std")
        self.seeds = np.full(len(rows), math.nan)
        self._starts, self._statistic, *notes = self.conditions.split("; ")
        self.measure = {"train": TRAIN, "eval": EVAL}.get(self._statistic)
        self.caveats = [INDEX["caveats"][note] for note in notes if note in INDEX["caveats"]]
        project = self.source.split()[0].split("@")[0].split("/")[-1]
        details = [project, *(note for note in notes if note not in INDEX["caveats"])]
        self.label = f"{algorithm} ({', '.join(details)})"

    def obstacles(self, protocol: Protocol) -> list[str]:
        """What sets it apart from a run on `protocol`. Empty means like with like."""
        reasons = [f"these runs have {alteration}" for alteration in protocol.alterations]
        if self._starts != protocol.starts:
            reasons.append(STARTS.get(self._starts, "starts taken from human play"))
        limit = INDEX["step_limits"].get(self.env, 1000)
        if not protocol.is_atari and limit != protocol.step_limit:
            reasons.append(f"{limit:,}-step limit")
        if self._statistic in UNLIKE_STATISTICS:
            reasons.append(UNLIKE_STATISTICS[self._statistic])
        return reasons


def published(port: str, protocol: Protocol) -> tuple[list[Published], list[Published]]:
    """The curves and the final scores of the port's algorithms on that game."""
    algorithms = INDEX["algorithms"].get(port, {})

    def about_it(file_name: str) -> list[dict[str, str]]:
        return [
            row
            for row in reference_rows(file_name)
            if row["algorithm"] in algorithms
            and without_version(row["env"]) == without_version(protocol.name)
            and row["protocol"].startswith("default;") != protocol.is_atari
        ]

    points = about_it("published_by_origins.csv") + about_it("curves.csv")
    curves = split_by(points, lambda row: (row["algorithm"], row["env"], row["protocol"], row["source"]))
    scores = [Published(algorithms[row["algorithm"]], [row]) for row in about_it("scores.csv")]
    return [Published(algorithms[rows[0]["algorithm"]], rows) for rows in curves], scores


def human_normalised(score: Score) -> float:
    """NaN unless the game has the two ends of that scale, and was played whole and unchanged."""
    protocol = score.group.protocol
    ends = {
        row["algorithm"]: float(row["score"])
        for row in reference_rows("scores.csv")
        if row["env"] == protocol.name and row["protocol"].startswith("noop;")
    }
    if not protocol.is_atari or protocol.alterations or score.title != score.measure or "human" not in ends:
        return math.nan
    return (score.mean - ends["random"]) / (ends["human"] - ends["random"])
