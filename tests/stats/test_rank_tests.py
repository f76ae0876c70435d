"""The tests on plain numbers, against enumeration, scipy's own front ends and statsmodels."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from labbook.stats import intervals, ranktests


def pair_count(first, second):
    return sum((a > b) + (a == b) / 2 for a in first for b in second)


def two_sided(null, observed):
    null = np.array(null)
    return min(1, 2 * min(np.mean(null <= observed + 1e-9), np.mean(null >= observed - 1e-9)))


@pytest.mark.parametrize(
    ("first", "second", "method"),
    [
        ([1, 4, 2.5, 9], [3, 7, 8, 11, 12], "exact"),
        ([0, 0, 0, 1, 5], [0, 1, 1, 7, 7, 9], "permutation"),
        ([3], [1, 1, 2, 2, 2], "permutation"),
        ([1, 2, math.inf], [-math.inf, 0, 1.5], "exact"),
    ],
)
def test_small_mannwhitney_equals_enumeration(first, second, method):
    pool = first + second
    null = [
        pair_count([pool[i] for i in chosen], [v for i, v in enumerate(pool) if i not in chosen])
        for chosen in itertools.combinations(range(len(pool)), len(first))
    ]
    outcome = ranktests.mannwhitney(first, second)
    assert outcome.method == method
    assert outcome.statistic == pair_count(first, second)
    assert outcome.p == pytest.approx(two_sided(null, outcome.statistic))
    assert outcome.effect == pytest.approx(np.mean([np.sign(b - a) for a in first for b in second]))


def test_large_mannwhitney_corrects_for_ties_and_continuity():
    first, second = np.random.default_rng(1).poisson([[2], [3]], (2, 40)).tolist()
    ties = np.unique(first + second, return_counts=True)[1]
    spread = math.sqrt(40 * 40 / 12 * (81 - (ties**3 - ties).sum() / (80 * 79)))
    z = (abs(pair_count(first, second) - 800) - 0.5) / spread
    outcome = ranktests.mannwhitney(first, second)
    assert (outcome.method, outcome.p) == ("asymptotic", pytest.approx(math.erfc(z / math.sqrt(2))))


def test_a_sampled_permutation_p_is_repeatable_whatever_the_order():
    first, second = np.random.default_rng(2).poisson([[2], [3]], (2, 12)).tolist()
    outcome = ranktests.mannwhitney(first, second)
    ranktests._mannwhitney.cache_clear()
    assert ranktests.mannwhitney(first[::-1], second[::-1]) == outcome
    assert outcome.p == pytest.approx(stats.mannwhitneyu(first, second).pvalue, abs=0.02)


@pytest.mark.parametrize(
    ("differences", "method"),
    [([1, -2, 3, 4, 5, 6.5, 7], "exact"), ([1, 1, -1, 2, 2, 3, 0, 4], "permutation")],
)
def test_small_wilcoxon_equals_enumeration(differences, method):
    kept = np.array([d for d in differences if d])
    ranks = stats.rankdata(abs(kept))
    null = [ranks @ signs for signs in itertools.product((0, 1), repeat=len(kept))]
    outcome = ranktests.wilcoxon([0] * len(differences), differences)
    assert outcome.method == method
    assert outcome.statistic == stats.wilcoxon(differences).statistic
    assert outcome.p == pytest.approx(two_sided(null, ranks[kept > 0].sum()))
    assert outcome.effect == pytest.approx(ranks @ np.sign(kept) / ranks.sum())


def test_rounding_noise_does_not_break_a_tie_between_differences():
    assert 0.93 - 0.92 != 0.57 - 0.56
    assert ranktests.wilcoxon([0.92, 0.56, 0.1], [0.93, 0.57, 0.5]).method == "permutation"


@pytest.mark.parametrize(
    ("groups", "method"),
    [
        ([[1, 5], [2, 3], [4, 6]], "exact"),
        ([[1, 1], [1, 3], [4, 4]], "permutation"),
        ([[1], [2, 5], [3, 4, 6]], "exact"),
    ],
)
def test_small_kruskal_equals_enumeration(groups, method):
    ranks = stats.rankdata(np.concatenate(groups))
    ends = np.cumsum([len(group) for group in groups])[:-1]
    null = [
        sum(part.sum() ** 2 / len(part) for part in np.split(np.array(each), ends))
        for each in itertools.permutations(ranks)
    ]
    outcome = ranktests.kruskal(groups)
    assert outcome.method == method
    assert outcome.statistic == pytest.approx(stats.kruskal(*groups).statistic)
    assert outcome.p == pytest.approx(np.mean(np.array(null) >= null[0] - 1e-9))


def test_large_samples_use_the_asymptotic_tests():
    a, b, c = np.random.default_rng(3).normal(size=(3, 60)).round(1).tolist()
    for outcome, expected in [
        (ranktests.kruskal([a, b, c]), stats.kruskal(a, b, c)),
        (ranktests.kendall(a, b), stats.kendalltau(a, b, method="asymptotic")),
        (ranktests.wilcoxon(a, b), stats.wilcoxon(np.subtract(a, b).round(9), correction=True)),
    ]:
        assert outcome.method == "asymptotic"
        assert (outcome.statistic, outcome.p) == pytest.approx(tuple(expected))


def test_tied_kendall_equals_enumeration():
    x, y = [0, 0, 1, 1, 2, 2], [1, 3, 3, 4, 2, 9]
    pairs = list(itertools.combinations(range(6), 2))
    null = [
        sum(np.sign(x[i] - x[j]) * np.sign(each[i] - each[j]) for i, j in pairs)
        for each in itertools.permutations(y)
    ]
    outcome = ranktests.kendall(x, y)
    assert (outcome.method, outcome.p) == ("permutation", pytest.approx(two_sided(null, null[0])))
    assert outcome.statistic == pytest.approx(stats.kendalltau(x, y).statistic)
    taus = np.array(null) * outcome.statistic / null[0]
    assert ranktests.null_variance(tuple(x), tuple(y)) == pytest.approx(taus.var())


def test_holm_matches_statsmodels_and_passes_nan_through():
    rng = np.random.default_rng(4)
    for size in (1, 2, 7, 42):
        ps = (rng.random(size) ** 4).round(3).tolist()
        adjusted = ranktests.holm([*ps, math.nan])
        assert adjusted[:-1] == pytest.approx(multipletests(ps, method="holm")[1])
        assert math.isnan(adjusted[-1])


def test_the_smallest_p_is_the_one_at_complete_separation():
    low, high = [1, 2, 3], [4, 5, 6, 7]
    for outcome in [
        ranktests.mannwhitney(low, high),
        ranktests.wilcoxon(low, [2, 4, 6]),
        ranktests.kendall(high, high),
        ranktests.kruskal([low, high, [8, 9]]),
    ]:
        assert outcome.smallest_p == pytest.approx(outcome.p)


def test_intervals_keep_their_width_at_complete_separation():
    low, high = [1, 2, 3, 4, 5, 6], [11, 13, 15, 17, 19, 21]
    for outcome in [
        ranktests.mannwhitney(low, high),
        ranktests.wilcoxon(low, high),
        ranktests.kendall(low, high),
        ranktests.kruskal([[0] * 6, [1] * 6]),
        ranktests.trend([1.0] * 6),
    ]:
        assert outcome.effect == pytest.approx(1)
        assert 0 < outcome.interval[0] < 0.85
        assert outcome.interval[1] == 1


def test_the_mean_interval_is_students():
    values = [0.91, 0.93, 0.88, 0.95]
    assert intervals.mean_interval(values) == pytest.approx(
        tuple(stats.ttest_1samp(values, 0).confidence_interval())
    )
    assert all(map(math.isnan, intervals.mean_interval([1.0]) + intervals.median_interval(values)))


@pytest.mark.parametrize("k", [3, 4, 5, 10])
def test_a_few_counts_among_zeros_get_the_p_of_all_falling_in_one_group(k):
    counts, zeros = [0] * (32 - k) + list(range(1, k + 1)), [0] * 32
    p = 2 * math.comb(32, k) / math.comb(64, k)
    for outcome in [
        ranktests.mannwhitney(counts, zeros),
        ranktests.kruskal([counts, zeros]),
        ranktests.kendall([0] * 32 + [1] * 32, counts + zeros),
    ]:
        assert outcome.method == "permutation"
        assert outcome.p == pytest.approx(p, abs=5 * math.sqrt(p / ranktests.RESAMPLES))


def test_one_coincidence_among_zeros_is_as_likely_as_one_in_n():
    outcome = ranktests.kendall([0] * 99 + [1], [0] * 99 + [5])
    assert outcome.p == pytest.approx(2 / 100, abs=0.006)


def test_one_group_of_zeros_against_counts_keeps_its_tiny_p():
    outcome = ranktests.mannwhitney(list(range(1, 33)), [0] * 32)
    assert (outcome.method, outcome.effect) == ("asymptotic", -1)
    assert outcome.p < 1e-12


def test_the_smallest_p_allows_for_resampling():
    outcome = ranktests.mannwhitney([0] * 15, list(range(1, 16)))
    assert outcome.smallest_p == outcome.p == 0.0002


def test_deltas_interval_allows_for_ties_without_collapsing():
    significant = ranktests.mannwhitney([0] * 24 + list(range(1, 9)), [0] * 32)
    assert significant.p < 0.01
    assert significant.interval[1] < 0
    unseen = stats.binomtest(0, 32).proportion_ci().high
    constant = ranktests.mannwhitney([0] * 32, [0] * 32)
    assert constant.method == "none"
    assert constant.interval == pytest.approx((-unseen, unseen), abs=0.01)
