"""From a group's logs to learning curves and final scores, and the tests between two groups' scores."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tf2rl_ports.report import stats
from tf2rl_ports.report.groups import Group
from tf2rl_ports.report.runs import BEST, EVALUATED, Run
from tf2rl_ports.report.stats import Floats

FINAL_SHARE = 0.1
SAME_BUDGET = 0.1  # Training lengths within this share of each other count as equal.
EPISODES_PER_BIN, FEWEST_BINS, MOST_BINS = 3, 10, 50
MOST_EVALUATIONS_DRAWN = 500


class Curve:
    """One measure over time. `values` is [seeds, points], NaN where a seed has nothing.

    Some seed stops at `complete_to`. `spread` gives the ends of the band from one point's values.
    """

    def __init__(
        self, at: Floats, values: Floats, complete_to: float = math.inf, spread: Callable = stats.interval
    ) -> None:
        known = np.isfinite(values).any(axis=0)
        self.at, self.values, self.complete_to = at[known], values[:, known], complete_to
        self.mean, self.seeds = np.nanmean(self.values, axis=0), np.isfinite(self.values).sum(axis=0)
        self.low, self.high = np.reshape([spread(point) for point in self.values.T], (-1, 2)).T


def bin_width(group: Group) -> int:
    """A round width that leaves a few episodes of a seed in each bin, even where episodes are longest."""
    longest = max(group.runs, key=lambda run: run.progress)
    per_quarter, _ = np.histogram(longest.episodes_at, 4, (0, longest.progress))
    bins = np.clip(4 * per_quarter.min() // EPISODES_PER_BIN, FEWEST_BINS, MOST_BINS)
    return stats.round_width(longest.progress / bins)


def training_curve(runs: Sequence[Run], measure: str, width: int, up_to: float) -> Curve:
    """Per seed, the mean over the episodes that ended in each bin. A bin counts once the seed has left it."""
    ends, reached = width * np.arange(1.0, up_to // width + 1), np.array([run.progress for run in runs])
    means = [stats.bin_means(run.episodes_at, run.episodes[measure], width, len(ends)) for run in runs]
    values = np.array(means)
    values[ends > reached[:, None]] = np.nan
    return Curve(ends, values, reached.min())


def evaluation_curve(runs: Sequence[Run], measure: str) -> Curve:
    """Seeds evaluate at slightly different steps, so each is interpolated to those of the furthest one."""
    seeds = [run.evaluations[measure] for run in runs]
    at = max((seed.at for seed in seeds), key=lambda at: at.max(initial=-1))
    at = at[::-1][:: at.size // MOST_EVALUATIONS_DRAWN + 1][::-1]
    slack = np.median(np.diff(at, prepend=0)) / 2 if at.size else 0
    values = np.full((len(seeds), at.size), np.nan)
    for row, seed in zip(values, seeds, strict=True):
        if seed.at.size:
            near = (at >= seed.at[0] - slack) & (at <= seed.at[-1] + slack)
            row[near] = np.interp(at[near], seed.at, seed.returns)
    return Curve(at, values, min(seed.at.max(initial=0) for seed in seeds) + slack)


class Score:
    """A group's final figure: at its horizon, or at the latest evaluation that all seeds which came so far have."""

    def __init__(self, group: Group, measure: str, title: str, last_episodes: int | None) -> None:
        self.group, self.measure, self.title, self._last_episodes = group, measure, title, last_episodes
        self.at = group.horizon
        if measure in EVALUATED:
            seeds = [run.evaluations[measure] for run in group.runs if run.progress >= group.horizon]
            self.at = min([self.at, *(seed.at[-1] for seed in seeds if seed.at.size)])
        self.per_seed = np.array([self._of_seed(run, self.at)[1] for run in group.runs])
        sample = stats.known(self.per_seed)
        self.seeds = sample.size
        self.mean = float(sample.mean()) if sample.size else math.nan
        self.iqm = float(stats.iqm(sample)) if sample.size else math.nan
        self.interval, self.iqm_interval = stats.interval(sample), stats.interval(sample, stats.iqm)

    def near(self, at: float) -> Floats:
        """The scores of the seeds that have one after about that much training."""
        seeds = [self._of_seed(run, at) for run in self.group.runs]
        return stats.known([score for taken_at, score in seeds if abs(taken_at - at) <= SAME_BUDGET * at])

    def _of_seed(self, run: Run, at: float) -> tuple[float, float]:
        """Where its score nearest to `at` was taken, and that score: NaN for a seed that is left out."""
        if run.progress < self.group.horizon and not run.stopped_early:
            return at, math.nan
        if self.measure not in EVALUATED:
            end = min(at, run.progress)
            start, stop = np.searchsorted(run.episodes_at, [end - end * FINAL_SHARE, end], side="right")
            count = self._last_episodes or max(stop - start, 1)
            return at, run.episodes[self.measure][:stop][-count:].mean() if stop else math.nan
        if not (seed := run.evaluations[self.measure]).at.size:
            return at, math.nan
        last = np.abs(seed.at - at).argmin()
        chosen = seed.returns[: last + 1].argmax() if self.measure == BEST else last
        return at if run.stopped_early and run.progress < at else seed.at[chosen], seed.returns[chosen]


class Contrast:
    """One group's score less a baseline's, where the shorter of the two ends."""

    def __init__(self, baseline: Score, arm: Score) -> None:
        self.group, self.baseline, self.measure = arm.group, baseline.group, arm.title
        self.at = min(baseline.at, arm.at)
        first, second = arm.near(self.at), baseline.near(self.at)
        self.seeds = first.size, second.size
        """One of them is 0 if the longer was not evaluated near the end of the shorter."""
        if all(self.seeds):
            self.difference = first.mean() - second.mean()
            self.interval = stats.difference_interval(first, second)
            self.chance_higher = np.mean(np.sign(first[:, None] - second) + 1) / 2
            """The share of pairs of seeds in which it is higher, a tie counting half (Agarwal et al., 2021)."""
            self.p_value = self.adjusted_p = stats.permutation_p(first, second)
