"""The learning curves of the TF1 originals, and how well a port's curve agrees with one."""

import csv
import tomllib
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files

import numpy as np

from tf2rl_ports.report import stats
from tf2rl_ports.report.groups import Group
from tf2rl_ports.report.measures import LENGTH, TRAIN, Curve, training_curve
from tf2rl_ports.report.protocol import Protocol, without_version
from tf2rl_ports.report.stats import Floats

COLUMNS = {TRAIN: "mean_return", LENGTH: "mean_length"}
_FOLDER = files("tf2rl_ports.report") / "reference"
INDEX = tomllib.loads((_FOLDER / "index.toml").read_text("utf-8"))


@cache
def reference_rows(file_name: str) -> list[dict[str, str]]:
    return list(csv.DictReader((_FOLDER / file_name).read_text("utf-8").splitlines()))


@dataclass(frozen=True)
class Original:
    """Training runs of one TF1 program with its default settings."""

    key: str  # Its name in originals.csv.
    origin: str
    protocol: Protocol
    remark: str = ""

    def played(self, protocol: Protocol) -> bool:
        """Whether it ran on `protocol`. A limit is compared only where the original's environment has one."""
        ours = self.protocol
        same_name = without_version(protocol.name) == without_version(ours.name)
        same_name = same_name and not protocol.alterations
        return same_name and protocol.goals == ours.goals and ours.step_limit in (None, protocol.step_limit)

    @property
    def bin_width(self) -> int:
        return int(self.curve(TRAIN).at[0])

    def curve(self, measure: str) -> Curve:
        rows = [row for row in reference_rows("originals.csv") if row["preset"] == self.key]
        seeds, seed_of = np.unique([int(row["seed"]) for row in rows], return_inverse=True)
        at, point_of = np.unique([float(row["agent_steps"]) for row in rows], return_inverse=True)
        values = np.full((seeds.size, at.size), np.nan)
        values[seed_of, point_of] = [float(row[COLUMNS[measure]] or "nan") for row in rows]
        return Curve(at, values)


ORIGINALS = {
    preset: Original(**{"key": preset, **entry, "protocol": Protocol(**entry["protocol"])})
    for preset, entry in INDEX["originals"].items()
}


@dataclass(frozen=True, eq=False)
class Agreement:
    """A group's curve against the original's, over the bins that every seed of the group has passed."""

    group: Group
    measure: str
    ours: Curve
    theirs: Curve

    @property
    def bins_inside(self) -> int:
        """In how many bins the group's mean lies between the original's lowest and highest seed."""
        low, high = self.theirs.extremes
        return int(np.sum((low <= self.ours.mean) & (self.ours.mean <= high)))

    @property
    def per_seed(self) -> tuple[Floats, Floats]:
        """Each seed's mean over the bins: the area under its curve, in units of the measure."""
        ours, theirs = (
            curve.values[np.isfinite(curve.values).any(axis=1)] for curve in (self.ours, self.theirs)
        )
        return np.nanmean(ours, axis=1), np.nanmean(theirs, axis=1)

    @property
    def p_value(self) -> float:
        ours, theirs = self.per_seed
        return stats.permutation_p(ours, theirs) if min(ours.size, theirs.size) > 1 else float("nan")


def agreement(group: Group, original: Original, measure: str, up_to: float) -> Agreement | None:
    """Compares the seeds that reached `up_to`; None if they share no bin with the original."""
    theirs = original.curve(measure)
    up_to = min(up_to, theirs.at[-1])
    scored = replace(group, runs=[run for run in group.runs if run.progress >= up_to])
    ours = training_curve(scored, measure, original.bin_width, up_to)
    at, our_points, their_points = np.intersect1d(ours.at, theirs.at, return_indices=True)
    if not at.size:
        return None
    return Agreement(
        group, measure, Curve(at, ours.values[:, our_points]), Curve(at, theirs.values[:, their_points])
    )
