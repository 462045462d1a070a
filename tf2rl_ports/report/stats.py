"""Statistics over seeds. Axis 0 is always the seed, and NaN marks a seed that has no value."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

RESAMPLES = 10_000
SEEDS_FOR_INTERVAL = 5
"""With fewer, a bootstrap claims far more than it knows, and every "interval" here is the range instead."""


@dataclass(frozen=True)
class Summary:
    """Per-seed values in a few numbers. Both intervals are NaN for a single seed."""

    seeds: int
    mean: float
    interval: tuple[float, float]
    iqm: float
    iqm_interval: tuple[float, float]


def summarise(values: ArrayLike) -> Summary:
    sample = _known(values)
    if not sample.size:
        return Summary(0, math.nan, (math.nan, math.nan), math.nan, (math.nan, math.nan))
    return Summary(
        seeds=sample.size,
        mean=float(sample.mean()),
        interval=mean_interval(sample),
        iqm=float(iqm(sample)),
        iqm_interval=_interval(iqm, sample),
    )


def interval_kind(seeds: int) -> str:
    return "95% interval" if seeds >= SEEDS_FOR_INTERVAL else "range" if seeds > 1 else ""


def iqm(values: ArrayLike) -> Floats:
    """Interquartile mean along axis 0: the mean without the lowest and the highest floor(n / 4) values."""
    ordered = np.sort(np.asarray(values, float), axis=0)
    cut = len(ordered) // 4
    return ordered[cut : len(ordered) - cut].mean(axis=0)


def mean_interval(values: ArrayLike) -> tuple[float, float]:
    """The 95% percentile-bootstrap interval of the mean."""
    return _interval(lambda resamples: resamples.mean(axis=0), _known(values))


def permutation_p(first: ArrayLike, second: ArrayLike) -> float:
    """Of all ways to deal the pooled seeds into two such groups, the share with means as far apart.

    Exact while there are at most RESAMPLES ways; estimated from that many random ones otherwise.
    """
    ours, theirs = _known(first), _known(second)
    pooled = np.concatenate([ours, theirs])
    pooled -= pooled.mean()  # Now the gap between the means is proportional to either group's sum.
    indices = np.arange(pooled.size)
    if math.comb(pooled.size, ours.size) <= RESAMPLES:
        deals = np.array(list(itertools.combinations(indices, ours.size)))
    else:
        shuffled = np.random.default_rng(0).permuted(np.tile(indices, (RESAMPLES - 1, 1)), axis=1)
        deals = np.vstack([indices, shuffled])[:, : ours.size]
    gaps = np.abs(pooled[deals].sum(axis=1))  # The first deal is the one observed.
    return float(np.mean(gaps >= gaps[0] - 1e-9 * np.abs(pooled).max()))


def difference_interval(first: ArrayLike, second: ArrayLike) -> tuple[float, float]:
    """The 95% percentile-bootstrap interval of the first mean less the second, resampled independently."""
    ours, theirs = _known(first), _known(second)
    if min(ours.size, theirs.size) < SEEDS_FOR_INTERVAL:
        return float(ours.min() - theirs.max()), float(ours.max() - theirs.min())
    return _middle_95(_resample(ours).mean(axis=0) - _resample(theirs, seed=1).mean(axis=0))


def chance_higher(first: ArrayLike, second: ArrayLike) -> float:
    """The share of pairs of seeds in which the first is higher, a tie counting half (Agarwal et al., 2021)."""
    return float(np.mean(np.sign(_known(first)[:, None] - _known(second)) + 1) / 2)


def holm(p_values: ArrayLike) -> Floats:
    """Holm's adjustment for making all these tests at once. A NaN is no test, and stays."""
    adjusted = np.array(p_values, float)
    order = np.argsort(adjusted)[: np.isfinite(adjusted).sum()]
    adjusted[order] = np.maximum.accumulate(adjusted[order] * np.arange(order.size, 0, -1)).clip(max=1)
    return adjusted


def human_normalised(score: float, random: float, human: float) -> float:
    return (score - random) / (human - random)


def bin_means(positions: Floats, values: Floats, width: float, bins: int) -> Floats:
    """The mean of the values in (0, width], (width, 2 width], ...; NaN for an empty bin. Shape [bins]."""
    index = np.maximum(np.ceil(positions / width).astype(int) - 1, 0)
    inside = index < bins
    counts = np.bincount(index[inside], minlength=bins)
    sums = np.bincount(index[inside], weights=values[inside], minlength=bins)
    return np.divide(sums, counts, out=np.full(bins, np.nan), where=counts > 0)


def round_width(least: float) -> int:
    """The smallest of 1, 2, 5, 10, 20, 50, ... that is not below `least`."""
    power = 10 ** math.floor(math.log10(max(least, 1)))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)


def _known(values: ArrayLike) -> Floats:
    sample = np.asarray(values, float)
    return sample[np.isfinite(sample)]


def _interval(statistic: Callable[[Floats], Floats], sample: Floats) -> tuple[float, float]:
    if sample.size >= SEEDS_FOR_INTERVAL:
        return _middle_95(statistic(_resample(sample)))
    return (float(sample.min()), float(sample.max())) if sample.size > 1 else (math.nan, math.nan)


def _resample(sample: Floats, seed: int = 0) -> Floats:
    """[seeds] -> [seeds, RESAMPLES]. Seeded and sorted, so that the same runs give the same report."""
    return np.sort(sample)[np.random.default_rng(seed).integers(sample.size, size=(sample.size, RESAMPLES))]


def _middle_95(estimates: Floats) -> tuple[float, float]:
    low, high = np.percentile(estimates, [2.5, 97.5])
    return float(low), float(high)
