"""From a group's logs to learning curves and final scores."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tf2rl_ports.report import stats
from tf2rl_ports.report.groups import Group
from tf2rl_ports.report.runs import Run
from tf2rl_ports.report.stats import Floats

TRAIN, EVAL, LENGTH = "training return", "evaluation return", "training episode length"
FINAL_SHARE = 0.1
EPISODES_PER_BIN, FEWEST_BINS, MOST_BINS = 3, 10, 50


@dataclass(frozen=True, eq=False)
class Curve:
    """One measure over time. `values` is [seeds, points], NaN where a seed has nothing."""

    at: Floats
    values: Floats
    complete_to: float = math.inf  # Some seed stops here.

    @classmethod
    def without_gaps(cls, at: Floats, values: Floats, complete_to: float = math.inf) -> "Curve":
        known = np.isfinite(values).any(axis=0)
        return cls(at[known], values[:, known], complete_to)

    @property
    def mean(self) -> Floats:
        return np.nanmean(self.values, axis=0)

    @property
    def seeds(self) -> Floats:
        return np.isfinite(self.values).sum(axis=0)

    @cached_property
    def interval(self) -> Floats:
        """[2, points]: the ends of the mean's bootstrap interval."""
        return np.array([stats.mean_interval(point) for point in self.values.T]).reshape(-1, 2).T

    @property
    def extremes(self) -> Floats:
        """[2, points]: the lowest and the highest seed."""
        return np.array([np.nanmin(self.values, axis=0), np.nanmax(self.values, axis=0)])


def bin_width(group: Group) -> int:
    """A round width that leaves a few episodes of a seed in each bin, even where episodes are longest."""
    longest = max(group.runs, key=lambda run: run.progress)
    per_quarter, _ = np.histogram(longest.episodes_at, 4, (0, longest.progress))
    bins = np.clip(4 * per_quarter.min() // EPISODES_PER_BIN, FEWEST_BINS, MOST_BINS)
    return stats.round_width(longest.progress / bins)


def training_curve(group: Group, measure: str, width: int) -> Curve:
    """Per seed, the mean over the episodes that ended in each bin. A bin counts once the seed has left it."""
    ends = width * np.arange(1.0, max(run.progress for run in group.runs) // width + 1)
    values = np.array(
        [stats.bin_means(run.episodes_at, _per_episode(run, measure), width, len(ends)) for run in group.runs]
    )
    reached = np.array([run.progress for run in group.runs])
    values[ends > reached[:, None]] = np.nan
    return Curve.without_gaps(ends, values, reached.min())


def evaluation_curve(group: Group) -> Curve:
    """Seeds evaluate at slightly different steps, so each is interpolated to those of the furthest one."""
    at = max((run.evals_at for run in group.runs), key=lambda at: at.max(initial=-1))
    slack = np.median(np.diff(at, prepend=0)) / 2 if at.size else 0
    values = np.full((len(group.runs), at.size), np.nan)
    for row, run in zip(values, group.runs, strict=True):
        if run.evals_at.size:
            near = (at >= run.evals_at[0] - slack) & (at <= run.evals_at[-1] + slack)
            row[near] = np.interp(at[near], run.evals_at, run.eval_returns)
    return Curve.without_gaps(at, values, min(run.evals_at.max(initial=0) for run in group.runs) + slack)


def horizon(group: Group) -> float:
    """Where a group is scored: the furthest point that all its finished seeds reached.

    While none has finished, all that have not failed decide, so that one early crash does not.
    """
    started = [run for run in group.runs if run.returns.size or run.evals_at.size]
    finished = [run for run in started if run.status == "finished"]
    sound = [run for run in started if run.status != "failed"]
    return min((run.progress for run in finished or sound or started), default=0)


def final_scores(group: Group, measure: str, last_episodes: int | None) -> tuple[float, Floats]:
    """Where the group is scored, and each seed's score there: NaN for one that has not come so far."""
    at = horizon(group)
    scored = [run for run in group.runs if run.progress >= at]
    if measure == EVAL:
        scored = [run for run in scored if run.evals_at.size]
        at = min([at, *(run.evals_at[-1] for run in scored)])
        scores = {run: run.eval_returns[np.abs(run.evals_at - at).argmin()] for run in scored}
    else:
        scores = {run: _training_score(run, measure, at, last_episodes) for run in scored}
    return at, np.array([scores.get(run, math.nan) for run in group.runs])


def _training_score(run: Run, measure: str, at: float, last_episodes: int | None) -> float:
    start, stop = np.searchsorted(run.episodes_at, [at - at * FINAL_SHARE, at], side="right")
    count = last_episodes or max(stop - start, 1)
    return float(_per_episode(run, measure)[:stop][-count:].mean()) if stop else math.nan


def _per_episode(run: Run, measure: str) -> Floats:
    return run.lengths if measure == LENGTH else run.returns
