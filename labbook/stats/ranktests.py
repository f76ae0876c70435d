"""Two-sided rank tests on plain numbers: one scipy call each, with the method made explicit.

Small samples get an exact p when untied and a seeded permutation p when tied; large ones the
asymptotic p. A sample that is nearly all one value counts as small, since only the rest carry
information. Samples are ranked and sorted first, so the order of runs can't change a result.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import scipy

from labbook.stats import intervals

RESAMPLES = 9_999
"""Where there are no more arrangements than this, scipy goes through them all."""
SMALL_GROUP, SMALL_KRUSKAL_GROUP, SMALL_TOTAL = 20, 10, 500
SMALL_PAIRS = 50
SMALL_POINTS = 30
FEW_EXPECTED = 5
"""As in Cochran's rule for tables of counts. Four counts among 64 zeros, all in one half, have an
asymptotic p of 0.04 and a true one of 0.11."""

Method = Literal["exact", "permutation", "asymptotic", "none"]
Sample = Sequence[float]
Ranks = tuple[float, ...]


@dataclass(frozen=True)
class Outcome:
    statistic: float
    p: float
    method: str
    effect: float
    interval: intervals.Interval
    smallest_p: float
    """The least that a sample of this size could give."""
    constant: bool = False


def mannwhitney(first: Sample, second: Sample) -> Outcome:
    """U counts the pairs in which `first` is higher; delta is positive when `second` is."""
    return _mannwhitney(*_joint_ranks([first, second]))


@lru_cache(maxsize=256)
def _mannwhitney(first: Ranks, second: Ranks) -> Outcome:
    n1, n2 = len(first), len(second)
    u = sum(first) - n1 * (n1 + 1) / 2
    delta = 1 - 2 * u / (n1 * n2)
    ties = Counter(first + second).values()
    interval = intervals.delta_interval(delta, n1, n2, ties)
    smallest = 2 / math.comb(n1 + n2, n1)
    if len(ties) == 1:
        return Outcome(u, 1.0, "none", delta, interval, smallest, constant=True)
    method = _groups_method([first, second], SMALL_GROUP)
    if method == "exact" or method == "asymptotic":
        p = float(
            scipy.stats.mannwhitneyu(first, second, method=method, use_continuity=True).pvalue
        )
    else:  # U is the rank sum less a constant, and the sum spares ranking every resample
        p = _permuted([first, second], lambda a, b, axis: a.sum(axis), "independent")
    return Outcome(u, p, method, delta, interval, _reachable(smallest, method))


def wilcoxon(first: Sample, second: Sample) -> Outcome:
    """Pairs that are equal drop out. W is the smaller rank sum; r is positive when `second` is
    the higher."""
    differences = [d for a, b in zip(first, second, strict=True) if (d := _difference(a, b))]
    if not differences:
        return Outcome(0.0, 1.0, "none", 0.0, (-1.0, 1.0), 2 * 0.5 ** len(first), constant=True)
    signed = np.sign(differences) * scipy.stats.rankdata(np.abs(differences))
    return _wilcoxon(tuple(sorted(signed.tolist())))


def _difference(a: float, b: float) -> float:
    """Without the noise of subtraction, so that 0.93 - 0.92 ties with 0.83 - 0.82."""
    if a == b or not math.isfinite(b - a):
        return 0.0 if a == b else b - a
    return round(b - a, 13 - math.floor(math.log10(max(abs(a), abs(b)))))


@lru_cache(maxsize=256)
def _wilcoxon(signed: Ranks) -> Outcome:
    n = len(signed)
    method = _method(n <= SMALL_PAIRS, len(set(map(abs, signed))) < n)
    if method == "exact" or method == "asymptotic":
        p = float(scipy.stats.wilcoxon(signed, method=method, correction=True).pvalue)  # type: ignore[arg-type]
    else:
        p = _permuted([signed], lambda ranks, axis: ranks.sum(axis), "samples")
    total = n * (n + 1) / 2
    r = sum(signed) / total
    w = (total - abs(sum(signed))) / 2
    return Outcome(
        w, p, method, r, intervals.biserial_interval(r, n), _reachable(2 * 0.5**n, method)
    )


def kruskal(samples: Sequence[Sample]) -> Outcome:
    """H is corrected for ties; the effect is epsilon squared, H / (n - 1)."""
    return _kruskal(*_joint_ranks(samples))


@lru_cache(maxsize=256)
def _kruskal(*groups: Ranks) -> Outcome:
    ranks = np.concatenate(groups)
    n, total = len(ranks), float(ranks.var() * len(ranks))
    separated = sum(math.lgamma(size + 1) for size in [len(groups), *map(len, groups)])
    smallest = math.exp(separated - math.lgamma(n + 1))
    if total == 0:
        return Outcome(0.0, 1.0, "none", 0.0, (0.0, 1.0), smallest, constant=True)

    def h(*parts: Any, axis: int = -1) -> Any:
        between = sum(a.shape[axis] * (a.mean(axis) - (n + 1) / 2) ** 2 for a in parts)
        return (n - 1) * between / total

    method = _groups_method(groups, SMALL_KRUSKAL_GROUP)
    if method == "asymptotic":
        p = float(scipy.stats.kruskal(*groups).pvalue)
    else:  # scipy has no exact Kruskal-Wallis test, other than going through every arrangement
        p = _permuted(groups, h, "independent", "greater")
        sizes = list(map(len, groups))
        alike = math.prod(map(math.factorial, sizes)) if min(sizes) > 1 else 1
        method = method if math.factorial(n) // alike <= RESAMPLES else "permutation"
    statistic = float(h(*map(np.array, groups)))
    epsilon = min(statistic / (n - 1), 1.0)
    interval = intervals.epsilon_interval(epsilon, n, len(groups))
    return Outcome(
        statistic, p, method, epsilon, interval, min(_reachable(smallest, method, tails=1), p)
    )


def kendall(x: Sample, y: Sample) -> Outcome:
    """Tau-b, which is both the statistic and the effect. It is NaN if either side is constant."""
    points = sorted(
        zip(scipy.stats.rankdata(x).tolist(), scipy.stats.rankdata(y).tolist(), strict=True)
    )
    return _kendall(*zip(*points, strict=True))


@lru_cache(maxsize=256)
def _kendall(x: Ranks, y: Ranks) -> Outcome:
    n = len(x)
    smallest = 2 / math.factorial(min(n, 100))
    if min(len(set(x)), len(set(y))) == 1:
        return Outcome(math.nan, math.nan, "none", math.nan, intervals.NO_INTERVAL, smallest, n > 1)
    sparse = n <= SMALL_TOTAL and _uncommon(x) * _uncommon(y) / n <= FEW_EXPECTED
    method = _method(n <= SMALL_POINTS or sparse, len(set(x)) < n or len(set(y)) < n)
    if method == "exact" or method == "asymptotic":
        result = scipy.stats.kendalltau(x, y, method=method)
        tau, p = float(result.statistic), float(result.pvalue)
    else:
        tau, p = plain_tau(x, y), _permuted_kendall(*sorted([x, y], key=_uncommon))
    interval = intervals.tau_interval(tau, n, null_variance(x, y))
    return Outcome(tau, p, method, tau, interval, _reachable(smallest, method))


def _permuted_kendall(fixed: Ranks, shuffled: Ranks) -> float:
    """Concordant less discordant pairs. Those tied in `fixed` never count, so they are skipped."""
    higher, lower = np.nonzero(np.greater.outer(fixed, fixed))

    def score(ranks: Any, axis: int) -> Any:
        whole = (2 * ranks).astype(np.int16)
        return np.sign(whole[..., higher] - whole[..., lower]).sum(axis)

    return _permuted([shuffled], score, "pairings")


def plain_tau(x: Sample, y: Sample) -> float:
    """Tau-b without a test."""
    if min(len(set(x)), len(set(y))) == 1:
        return math.nan
    return float(scipy.stats.kendalltau(x, y, method="auto").statistic)


def trend(taus: Sample) -> Outcome:
    """Whether several units' own taus centre on zero, by the signed-rank test."""
    outcome = wilcoxon([0.0] * len(taus), taus)
    centre = math.fsum(taus) / len(taus)
    interval = intervals.mean_tau_interval(taus)
    return replace(outcome, statistic=centre, effect=centre, interval=interval, constant=False)


def null_variance(x: Sample, y: Sample) -> float:
    """Of tau-b over all pairings, with ties."""
    n = len(x)

    def untied_shares(values: Sample) -> tuple[float, float]:
        ties = Counter(values).values()
        return (
            1 - sum(math.comb(t, 2) for t in ties) / math.comb(n, 2),
            1 - sum(math.comb(t, 3) for t in ties) / max(math.comb(n, 3), 1),
        )

    (x2, x3), (y2, y3) = untied_shares(x), untied_shares(y)
    return (1 + 2 * (n - 2) * x3 * y3 / (9 * x2 * y2)) / math.comb(n, 2)


def holm(ps: Sequence[float]) -> list[float]:
    """Holm's step-down adjustment. A p that is NaN stays so, and is no member of the family."""
    ranked = sorted((p, index) for index, p in enumerate(ps) if not math.isnan(p))
    adjusted, highest = list(ps), 0.0
    for position, (p, index) in enumerate(ranked):
        highest = adjusted[index] = max(highest, min(1.0, (len(ranked) - position) * p))
    return adjusted


def _method(small: bool, tied: bool) -> Method:
    if not small:
        return "asymptotic"
    return "permutation" if tied else "exact"


def _groups_method(groups: Sequence[Ranks], small_group: int) -> Method:
    pool, fewest = [rank for group in groups for rank in group], min(map(len, groups))
    few = fewest <= small_group or _uncommon(pool) * fewest / len(pool) <= FEW_EXPECTED
    return _method(few and len(pool) <= SMALL_TOTAL, len(set(pool)) < len(pool))


def _uncommon(values: Sample) -> int:
    """How many differ from the commonest value."""
    return len(values) - max(Counter(values).values())


def _reachable(p: float, method: Method, tails: int = 2) -> float:
    """Resampling counts the observed arrangement too, which puts a floor under p."""
    return max(p, tails / (RESAMPLES + 1)) if method == "permutation" else p


def _joint_ranks(samples: Sequence[Sample]) -> list[Ranks]:
    ranks = scipy.stats.rankdata(np.concatenate(samples))
    ends = np.cumsum([len(sample) for sample in samples])
    return [tuple(np.sort(part).tolist()) for part in np.split(ranks, ends[:-1])]


def _permuted(
    samples: Sequence[Any],
    statistic: Callable[..., Any],
    kind: Literal["independent", "samples", "pairings"],
    alternative: Literal["two-sided", "greater"] = "two-sided",
) -> float:
    if min(map(len, samples)) == 1:  # scipy refuses a group of one, but will shuffle the pool
        ends = np.cumsum([len(sample) for sample in samples])[:-1]
        return _permuted(
            [np.concatenate(samples)],
            lambda pool, axis: statistic(*np.split(pool, ends, axis), axis=axis),
            "pairings",
            alternative,
        )
    result = scipy.stats.permutation_test(
        samples,
        statistic,
        permutation_type=kind,
        alternative=alternative,
        vectorized=True,
        n_resamples=RESAMPLES,
        batch=500,
        rng=np.random.default_rng(0),
    )
    return float(result.pvalue)
