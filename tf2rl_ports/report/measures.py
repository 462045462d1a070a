"""From a group's logs to learning curves and final scores."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tf2rl_ports.report import stats
from tf2rl_ports.report.groups import Group
from tf2rl_ports.report.runs import Evaluations, Run
from tf2rl_ports.report.stats import Floats

TRAIN, EVAL, LENGTH = "training return", "evaluation return", "training episode length"
HELD_OUT, BEST = "evaluation return on held-out goals", "best evaluation return (biased upwards)"
EVALUATED = (EVAL, HELD_OUT, BEST)
FINAL_SHARE = 0.1
SAME_BUDGET = 0.1  # Training lengths within this share of each other count as equal.
EPISODES_PER_BIN, FEWEST_BINS, MOST_BINS = 3, 10, 50
MOST_EVALUATIONS_DRAWN = 500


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
        """[2, points]: the ends of the mean's interval."""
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


def training_curve(group: Group, measure: str, width: int, up_to: float = math.inf) -> Curve:
    """Per seed, the mean over the episodes that ended in each bin. A bin counts once the seed has left it."""
    ends = width * np.arange(1.0, min(group.reach, up_to) // width + 1)
    values = np.array(
        [stats.bin_means(run.episodes_at, _per_episode(run, measure), width, len(ends)) for run in group.runs]
    )
    reached = np.array([run.progress for run in group.runs])
    values[ends > reached[:, None]] = np.nan
    return Curve.without_gaps(ends, values, reached.min())


def evaluations_of(run: Run, measure: str) -> Evaluations:
    return run.held_out if measure == HELD_OUT else run.evaluations


def evaluation_curve(group: Group, measure: str = EVAL) -> Curve:
    """Seeds evaluate at slightly different steps, so each is interpolated to those of the furthest one."""
    seeds = [evaluations_of(run, measure) for run in group.runs]
    at = max((seed.at for seed in seeds), key=lambda at: at.max(initial=-1))
    at = at[::-1][:: at.size // MOST_EVALUATIONS_DRAWN + 1][::-1]
    slack = np.median(np.diff(at, prepend=0)) / 2 if at.size else 0
    values = np.full((len(seeds), at.size), np.nan)
    for row, seed in zip(values, seeds, strict=True):
        if seed.at.size:
            near = (at >= seed.at[0] - slack) & (at <= seed.at[-1] + slack)
            row[near] = np.interp(at[near], seed.at, seed.returns)
    return Curve.without_gaps(at, values, min(seed.at.max(initial=0) for seed in seeds) + slack)


def horizon(group: Group) -> float:
    """Where a group is scored: the furthest point that all its finished seeds reached.

    While none has finished, all that have not failed decide, so that one early crash does not. A seed that
    stopped early holds no other back.
    """
    early = max((run.progress for run in group.runs if run.stopped_early), default=0)
    started = [run for run in group.runs if run.has_scores and not run.stopped_early]
    finished = [run for run in started if run.status == "finished"]
    sound = [run for run in started if run.status != "failed"]
    if early and not sound:
        return early
    return min((run.progress for run in finished or sound or started), default=0)


def scoring_point(group: Group, measure: str) -> float:
    """The horizon; for an evaluation, the latest up to it that all seeds which came so far have."""
    at = horizon(group)
    if measure not in EVALUATED:
        return at
    seeds = [evaluations_of(run, measure) for run in group.runs if run.progress >= at]
    return min([at, *(seed.at[-1] for seed in seeds if seed.at.size)])


def final_scores(group: Group, measure: str, last_episodes: int | None, at: float) -> tuple[Floats, Floats]:
    """Where each seed's score nearest to `at` was taken, and that score: NaN for a seed that is left out."""
    scores, reach = np.full((2, len(group.runs)), math.nan), horizon(group)
    for index, run in enumerate(group.runs):
        if run.progress < reach and not run.stopped_early:
            continue
        if measure not in EVALUATED:
            scores[:, index] = at, _training_score(run, measure, min(at, run.progress), last_episodes)
        elif (seed := evaluations_of(run, measure)).at.size:
            last = np.abs(seed.at - at).argmin()
            chosen = seed.returns[: last + 1].argmax() if measure == BEST else last
            stands_in = run.stopped_early and run.progress < at
            scores[:, index] = at if stands_in else seed.at[chosen], seed.returns[chosen]
    return scores[0], scores[1]


def _training_score(run: Run, measure: str, at: float, last_episodes: int | None) -> float:
    start, stop = np.searchsorted(run.episodes_at, [at - at * FINAL_SHARE, at], side="right")
    count = last_episodes or max(stop - start, 1)
    return float(_per_episode(run, measure)[:stop][-count:].mean()) if stop else math.nan


def _per_episode(run: Run, measure: str) -> Floats:
    return run.lengths if measure == LENGTH else run.returns
