"""Statistics over seeds. NaN marks a seed that has no value."""

import math
from collections.abc import Callable

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

RESAMPLES = 10_000
SEEDS_FOR_INTERVAL = 5
"""With fewer, a bootstrap claims far more than it knows, and every "interval" here is the range instead."""


def known(values: ArrayLike) -> Floats:
    """Sorted, so that the order of the runs cannot change a report."""
    sample = np.asarray(values, float)
    return np.sort(sample[np.isfinite(sample)])


def iqm(values: ArrayLike, axis: int = 0) -> Floats:
    """The interquartile mean: without the lowest and the highest floor(n / 4) values."""
    return scipy.stats.trim_mean(values, 0.25, axis)


def extremes(values: ArrayLike) -> tuple[float, float]:
    return known(values)[0], known(values)[-1]


def interval(values: ArrayLike, statistic: Callable[..., Floats] = np.mean) -> tuple[float, float]:
    """The 95% percentile-bootstrap interval; NaN for a single seed."""
    sample = known(values)
    if sample.size >= SEEDS_FOR_INTERVAL:
        return _bootstrap(statistic, sample)
    return extremes(sample) if sample.size > 1 else (math.nan, math.nan)


def interval_kind(seeds: int) -> str:
    return "95% interval" if seeds >= SEEDS_FOR_INTERVAL else "range" if seeds > 1 else ""


def difference_interval(first: Floats, second: Floats) -> tuple[float, float]:
    """Of the first mean less the second, resampled independently. It needs two seeds on each side."""
    if min(first.size, second.size) >= SEEDS_FOR_INTERVAL:
        return _bootstrap(_difference, first, second)
    return extremes(first[:, None] - second) if min(first.size, second.size) > 1 else (math.nan, math.nan)


def permutation_p(first: Floats, second: Floats) -> float:
    """Of all ways to deal the pooled seeds into two such groups, the share with means as far apart.

    Exact while there are at most RESAMPLES ways. It needs two seeds on each side.
    """
    if min(first.size, second.size) < 2:
        return math.nan
    return scipy.stats.permutation_test(
        # Far from zero, rounding would tell equal gaps apart.
        (first - first.mean(), second - first.mean()),
        lambda one, other, axis: abs(_difference(one, other, axis)),
        n_resamples=RESAMPLES,
        alternative="greater",
        rng=0,
    ).pvalue


def holm(p_values: ArrayLike) -> Floats:
    """Holm's adjustment for making all these tests at once. A NaN is no test, and stays."""
    adjusted = np.array(p_values, float)
    order = np.argsort(adjusted)[: np.isfinite(adjusted).sum()]
    adjusted[order] = np.maximum.accumulate(adjusted[order] * np.arange(order.size, 0, -1)).clip(max=1)
    return adjusted


def bin_means(positions: Floats, values: Floats, width: float, bins: int) -> Floats:
    """The mean of the values in (0, width], (width, 2 width], ...; NaN for an empty bin. Shape [bins]."""
    index = np.ceil(positions / width).clip(1, bins + 1).astype(int) - 1
    with np.errstate(invalid="ignore"):
        return (np.bincount(index, values, bins) / np.bincount(index, minlength=bins))[:bins]


def round_width(least: float) -> int:
    """The smallest of 1, 2, 5, 10, 20, 50, ... that is not below `least`."""
    power = 10 ** math.floor(math.log10(max(least, 1)))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)


def _difference(first: Floats, second: Floats, axis: int) -> Floats:
    return first.mean(axis) - second.mean(axis)


def _bootstrap(statistic: Callable[..., Floats], *samples: Floats) -> tuple[float, float]:
    result = scipy.stats.bootstrap(samples, statistic, n_resamples=RESAMPLES, method="percentile", rng=0)
    return tuple(result.confidence_interval)
