import math

import numpy as np
import pytest

from tf2rl_ports.report import stats


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([7], 7),
        ([1, 2, 9], 4),  # Too few to drop any.
        ([100, 2, 4, -50], 3),
        ([1, 2, 3, 7, 100], 4),
        ([-99, 0, 1, 2, 4, 9, 50, 1000], 4),
    ],
)
def test_iqm(values, expected):
    assert stats.iqm(values) == expected


def test_interval_of_three_seeds_is_their_range():
    # A resample is all lowest with probability 1/27, which exceeds 2.5%.
    assert stats.interval([1, 2, 6]) == (1, 6)


def test_interval_of_a_fair_coin():
    # The resampled sum is binomial(10, 1/2): P(at most 1) = 1.1% and P(at most 2) = 5.5%.
    assert stats.interval([0, 1] * 5) == (0.2, 0.8)


def test_interval_of_many_seeds_is_the_normal_one():
    values = np.random.default_rng(1).normal(5, 2, 200)
    half = 1.96 * values.std() / math.sqrt(200)
    assert stats.interval(values) == pytest.approx((values.mean() - half, values.mean() + half), abs=0.012)


def test_iqm_interval_shrugs_off_an_outlier():
    # Of 20 draws, over 5 hit the outlier with probability 0.03%; at least 3 with 7.5%, at least 4 with 1.6%.
    values = [1] * 19 + [101]
    assert (stats.interval(values), stats.iqm(values), stats.interval(values, stats.iqm)) == (
        (1, 16),
        1,
        (1, 1),
    )


def test_missing_seeds_are_not_counted_and_one_seed_has_no_interval():
    assert stats.known([math.nan, 3]).tolist() == [3]
    assert np.isnan([*stats.interval([math.nan, 3]), *stats.interval([math.nan, 3], stats.iqm)]).all()


def test_order_of_seeds_does_not_matter():
    assert stats.interval([3, 1, 4, 1.5, 9, 2.6]) == stats.interval([9, 4, 3, 2.6, 1.5, 1])


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([1, 2, 3], [4, 5, 6], 2 / 20),  # This deal and its mirror image.
        ([0.1, 0.3], [0.2, 0.4], 4 / 6),  # Only {1, 4} and {2, 3} are closer.
        ([1000.1, 1000.3], [1000.2, 1000.4], 4 / 6),
        ([10, 11], [1, 2, 3], 1 / 10),
        ([10], [1, 2, 3], math.nan),
        ([5, 5], [5, 5, 5], 1),
    ],
)
def test_permutation_p(first, second, expected):
    assert stats.permutation_p(np.array(first), np.array(second)) == pytest.approx(expected, nan_ok=True)


def test_permutation_p_of_many_seeds_is_near_the_exact_one():
    # Seven ones of ten against three: the tails of a hypergeometric distribution.
    exact = 2 * sum(math.comb(10, ones) ** 2 for ones in range(7, 11)) / math.comb(20, 10)
    seeds = np.repeat([1.0, 0.0], [7, 3])
    assert stats.permutation_p(seeds, 1 - seeds) == pytest.approx(exact, abs=0.012)


def test_bins_hold_their_end_and_not_their_start():
    means = stats.bin_means(np.array([1.0, 10, 11, 31, 41]), np.array([2.0, 4, 7, 9, 99]), width=10, bins=4)
    np.testing.assert_array_equal(means, [3, 7, np.nan, 9])


@pytest.mark.parametrize(("least", "width"), [(0, 1), (1, 1), (3, 5), (200, 200), (201, 500), (501, 1000)])
def test_round_width(least, width):
    assert stats.round_width(least) == width
