"""Rank tests within blocks, on plain numbers.

Van Elteren (1960) ranks the values within each block, divides the ranks by the block's size plus
one, and sums them over one level. With several levels, or with the ranks of a number in place of
the level, the same scores give stratified forms of the Kruskal-Wallis and Spearman tests. These
are the Cochran-Mantel-Haenszel statistics with modified ridit scores.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from labbook.stats import intervals, ranktests
from labbook.stats.ranktests import FEW_EXPECTED, RESAMPLES, SMALL_TOTAL, Outcome

SMALL = 40
"""Up to this many samples, or clusters, p comes from permutations."""
NAME = "stratified (van Elteren)"


@dataclass
class Blocked:
    """Samples in blocks, each of which holds at least two levels."""

    x: Any
    """[samples]: the number of each sample's level, or a value to correlate."""
    y: Any
    block: Any
    """[samples]: numbers from 0."""
    cluster: Any = None
    """[samples]: numbers from 0 that say which samples share a seed or parent, if any do."""
    cluster_name: str = ""

    def members(self) -> list[Any]:
        """The indices of each block."""
        return np.split(
            np.argsort(self.block, kind="stable"), np.bincount(self.block).cumsum()[:-1]
        )


def numbered(keys: Sequence[Hashable]) -> Any:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def mannwhitney(data: Blocked) -> Outcome:
    """Delta is the mean of the blocks' own, with the test's weights. U is the sum of theirs."""
    n = np.bincount(data.block)
    second = np.bincount(data.block, data.x).astype(int)
    first = n - second
    u = np.bincount(data.block, ranks(data.y, data.block) * (data.x == 0)) - first * (first + 1) / 2
    weights = first * second / (n + 1)
    weights /= weights.sum()
    delta = float(np.clip(weights @ (1 - 2 * u / (first * second)), -1, 1))
    sizes = Counter(zip(first.tolist(), second.tolist(), weights.tolist(), strict=True))
    wider = widening(data, data.y)

    def variance(true: float) -> float:
        parts = (k * w**2 * intervals.delta_variance(true, a, b) for (a, b, w), k in sizes.items())
        return wider**2 * sum(parts)

    interval = intervals.score_interval(delta, variance)
    _, p, method, smallest = _test(data, data.x[:, None])
    return Outcome(float(u.sum()), p, method, delta, interval, smallest, _is_constant(data))


def kruskal(data: Blocked) -> Outcome:
    levels = data.x.max() + 1
    q, p, method, smallest = _test(data, np.eye(levels)[data.x][:, 1:])
    n = len(data.y) - data.block.max()  # each further block costs a degree of freedom
    epsilon = min(q / (n - 1), 1.0)
    interval = intervals.epsilon_interval(epsilon, n, min(levels, n))
    return Outcome(q, p, method, epsilon, interval, smallest, _is_constant(data))


def kendall(data: Blocked) -> Outcome:
    """Tau is the mean of the blocks' own, weighted by their precision."""
    _, p, method, smallest = _test(data, ranks(data.x, data.block)[:, None])
    taus, precisions, sizes = [], [], []
    for own in data.members():
        x, y = data.x[own].tolist(), data.y[own].tolist()
        if len(set(y)) > 1:
            taus.append(ranktests.plain_tau(x, y))
            precisions.append(1 / ranktests.null_variance(x, y))
            sizes.append(len(own))
    if not taus:
        return Outcome(math.nan, math.nan, "none", math.nan, intervals.NO_INTERVAL, smallest, True)
    tau = float(np.average(taus, weights=precisions))
    variance = widening(data, data.y) ** 2 / sum(precisions)
    interval = intervals.tau_interval(tau, round(float(np.mean(sizes))), variance)
    return Outcome(tau, p, method, tau, interval, smallest)


def ranks(values: Any, block: Any) -> Any:
    """Midranks within each block."""
    overall = scipy.stats.rankdata(values, "dense")
    joint = scipy.stats.rankdata(block * (len(values) + 1) + overall)
    sizes = np.bincount(block)
    return joint - (sizes.cumsum() - sizes)[block]


def widening(data: Blocked, y: Any) -> float:
    """How much wider an interval must be, since the samples of a cluster go together."""
    if data.cluster is None:
        return 1.0
    design = _centred(ranks(data.x, data.block)[:, None], data.block)
    scores = _scores(y, data.block)
    sums = np.bincount(data.cluster, design[:, 0] * scores)
    independent = _covariance(design, scores, data.block)[0, 0]
    ratio = len(sums) * sums.var(ddof=1) / independent if independent else 1.0
    t = float(scipy.special.stdtrit(len(sums) - 1, 1 - intervals.TAIL))
    return max(1.0, math.sqrt(ratio) * t / intervals.Z)


def _is_constant(data: Blocked) -> bool:
    return not _scores(data.y, data.block).any()


def _scores(y: Any, block: Any) -> Any:
    return ranks(y, block) / (np.bincount(block)[block] + 1) - 0.5


def _centred(design: Any, block: Any) -> Any:
    means = np.stack([np.bincount(block, column) for column in design.T], 1)
    return design - (means / np.bincount(block)[:, None])[block]


def _covariance(design: Any, scores: Any, block: Any) -> Any:
    """Of the sums of scores, over all permutations within blocks."""
    spread = np.bincount(block, scores**2) / (np.bincount(block) - 1)
    return design.T @ (design * spread[block, None])


def _test(data: Blocked, design: Any) -> tuple[float, float, str, float]:
    """The quadratic statistic, its p, the method, and the smallest p that was possible."""
    design, scores = _centred(design, data.block), _scores(data.y, data.block)
    covariance = _covariance(design, scores, data.block)
    inverse = np.linalg.pinv(covariance, hermitian=True)
    q = float(_quadratic(scores @ design, inverse))
    log_arrangements = sum(math.lgamma(size + 1) for size in np.bincount(data.block))
    alike = Counter(zip(data.block.tolist(), data.x.tolist(), strict=True)).values()
    smallest = 2 * math.exp(sum(math.lgamma(size + 1) for size in alike) - log_arrangements)
    if not scores.any():
        return 0.0, 1.0, "none", smallest
    if data.cluster is not None:
        p, smallest = _flip_clusters(design * scores[:, None], data.cluster)
        return q, p, f"{NAME}, by {data.cluster_name}", smallest
    sparse = len(scores) - max(Counter(data.y.tolist()).values()) <= 2 * FEW_EXPECTED
    few = min(Counter(data.x.tolist()).values()) <= FEW_EXPECTED and len(set(data.x)) <= 8
    if len(scores) > SMALL_TOTAL or not (len(scores) <= SMALL or sparse or few):
        p = float(scipy.special.chdtrc(np.linalg.matrix_rank(covariance, hermitian=True), q))
        return q, p, f"{NAME}, asymptotic", smallest
    # Sorted first, so that the order of the runs can't change p.
    order = np.lexsort((scores, data.x, data.block))
    design, scores, block = design[order], scores[order], data.block[order]
    shuffles = np.argsort(block + np.random.default_rng(0).random((RESAMPLES, len(block))), axis=1)
    reached = np.sum(_quadratic(scores[shuffles] @ design, inverse) >= q * (1 - 1e-9))
    smallest = max(smallest, 1 / (RESAMPLES + 1))
    return q, max(float(reached + 1) / (RESAMPLES + 1), smallest), f"{NAME}, permutation", smallest


def _quadratic(sums: Any, inverse: Any) -> Any:
    return ((sums @ inverse) * sums).sum(-1)


def _flip_clusters(contributions: Any, cluster: Any) -> tuple[float, float]:
    """p when only clusters are independent, and the smallest possible. With no effect, what a
    cluster adds to the statistic is as likely to have either sign."""
    sums = np.stack([np.bincount(cluster, column) for column in contributions.T], 1)
    covariance = sums.T @ sums
    inverse = np.linalg.pinv(covariance, hermitian=True)
    q, count = _quadratic(sums.sum(0), inverse), len(sums)
    if count > SMALL:
        rank = max(np.linalg.matrix_rank(covariance, hermitian=True), 1)
        return float(scipy.special.chdtrc(rank, q)), 2 * 0.5**count
    if 2**count <= RESAMPLES:
        signs = np.array(list(itertools.product((1, -1), repeat=count)))
    else:
        signs = np.random.default_rng(0).choice((1, -1), (RESAMPLES + 1, count))
        signs[0] = 1
    reached = _quadratic(signs @ sums, inverse) >= q * (1 - 1e-9)
    return float(reached.mean()), max(2 * 0.5**count, 1 / len(signs))
