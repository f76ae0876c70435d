"""95% intervals for effect sizes and for a group's centre.

The rank effects use score intervals: every true value is kept from which the estimate lies within
1.96 standard errors, each taken at that true value. Unlike the bootstrap or a Wald interval,
this keeps its width when the groups separate completely.
"""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

import scipy  # its submodules load on first use, and a table of means needs few

Interval = tuple[float, float]
NO_INTERVAL = (math.nan, math.nan)
TAIL = 0.025
Z = 1.959963984540054
"""The normal distribution's quantile at 1 - TAIL."""
EDGE = 1 - 1e-9
"""At ±1 the variance vanishes, which gives the score equation a root that is of no use."""
UNSEEN = 4
"""Untied values added in allowing for ties, so that a sample of zeros leaves room for others."""


def score_interval(
    estimate: float, variance: Callable[[float], float], least: float = -1.0
) -> Interval:
    """For an effect between `least` and 1 whose estimate has this variance at each true value."""
    centre = min(max(estimate, -EDGE), EDGE)

    def excess(true: float) -> float:
        return (centre - true) ** 2 - Z**2 * max(variance(true), 0)

    def bound(end: float) -> float:
        reached = abs(estimate - end) < 1e-8 or excess(end) <= 0
        return end if reached else scipy.optimize.brentq(excess, centre, end)

    return bound(least), bound(1.0)


def delta_interval(delta: float, n1: int, n2: int, ties: Iterable[int] = ()) -> Interval:
    """For Cliff's delta: Hanley and McNeil's variance, made symmetric as Newcombe does, times the
    test's correction for `ties`, which holds how often each value occurs."""
    n = n1 + n2 + UNSEEN
    untied = 1 - sum(t**3 - t for t in ties) / (n**3 - n)

    return score_interval(delta, lambda true: untied * delta_variance(true, n1, n2))


def delta_variance(true: float, n1: int, n2: int) -> float:
    p = (true + 1) / 2
    shared = ((n1 + n2) / 2 - 1) * ((1 - p) / (2 - p) + p / (1 + p))
    return 4 * p * (1 - p) * (1 + shared) / (n1 * n2)


def biserial_interval(r: float, n: int) -> Interval:
    """For the matched-pairs rank-biserial correlation, from normal differences D."""

    def variance(true: float) -> float:
        p2 = (true + 1) / 2  # P(D1 + D2 > 0)
        if not 0 < p2 < 1:
            return 0.0
        h = float(scipy.special.ndtri(p2))
        p1 = scipy.special.ndtr(h / math.sqrt(2))  # P(D1 > 0)
        p3 = p2 - 2 * scipy.special.owens_t(h, 1 / math.sqrt(3))  # P(D1 + D2 > 0, D1 + D3 > 0)
        p4 = (p1**2 + p2) / 2  # P(D1 > 0, D1 + D2 > 0)
        of_rank_sum = n * p1 * (1 - p1) + n * (n - 1) * (
            p2 * (1 - p2) / 2 + 2 * (p4 - p1 * p2) + (n - 2) * (p3 - p2**2)
        )
        return float(of_rank_sum * (4 / (n * (n + 1))) ** 2)

    return score_interval(r, variance)


def tau_interval(tau: float, n: int, null_variance: float) -> Interval:
    """For Kendall's tau: its variance under a normal copula, scaled to allow for ties."""

    def untied(true: float) -> float:
        overlap = 1 / 9 - (2 / math.pi * math.asin(math.sin(math.pi * true / 2) / 2)) ** 2
        return 2 * (1 - true**2 + 2 * (n - 2) * overlap) / (n * (n - 1))

    return score_interval(tau, lambda true: untied(true) * null_variance / untied(0))


def mean_tau_interval(taus: Sequence[float]) -> Interval:
    """For the mean of several runs' taus: a t interval, kept from collapsing when all agree."""
    low, high = mean_interval(taus)
    n, centre = len(taus), sum(taus) / len(taus)
    unseen = 1 - TAIL ** (1 / n)  # the share of runs that could differ without one showing up
    if min(taus) == max(taus):
        low, high = centre - unseen * (1 + centre), centre + unseen * (1 - centre)
    return max(low, -1.0), min(high, 1.0)


def epsilon_interval(epsilon: float, n: int, groups: int) -> Interval:
    """For the share of rank variance between groups: the variance of R², less its bias."""
    bias = (groups - 1) / (n - 1)
    if bias == 1:
        return (0.0, 1.0)

    def variance(true: float) -> float:
        unexplained = (1 - true) * (1 - true + 1 / n)  # one stray rank is always possible
        return unexplained * (4 * true / n + 2 * bias / (n - 1)) / (1 - bias) ** 2

    low, high = score_interval(max((epsilon - bias) / (1 - bias), 0.0), variance, least=0.0)
    return low, max(high, epsilon)


def mean_interval(values: Sequence[float]) -> Interval:
    """Student's t interval."""
    n = len(values)
    if n < 2 or not all(map(math.isfinite, values)):
        return NO_INTERVAL
    centre = math.fsum(value / n for value in values) if min(values) < max(values) else values[0]
    spread = math.hypot(*(value - centre for value in values)) / math.sqrt(n - 1)
    half = _t_quantile(n - 1) * spread / math.sqrt(n)
    return centre - half, centre + half


def difference_interval(
    first: Sequence[float], second: Sequence[float], paired: bool, confidence: float
) -> Interval:
    """For the second mean less the first. Its degrees of freedom are the smaller sample's."""
    sides = [[b - a for a, b in zip(first, second, strict=True)]] if paired else [first, second]
    centre = statistics.fmean(second) - statistics.fmean(first)
    error = math.hypot(*(statistics.stdev(side) / math.sqrt(len(side)) for side in sides))
    half = error * float(scipy.special.stdtrit(min(map(len, sides)) - 1, (1 + confidence) / 2))
    return centre - half, centre + half


@lru_cache
def _t_quantile(freedom: int) -> float:
    return float(scipy.special.stdtrit(freedom, 1 - TAIL))


def median_interval(values: Sequence[float]) -> Interval:
    """Between order statistics, interpolated as by Hettmansperger and Sheather. It needs n ≥ 6."""
    if len(values) < 6:
        return NO_INTERVAL
    low, high = scipy.stats.mstats.median_cihs(values, alpha=2 * TAIL)
    return float(low), float(high)
