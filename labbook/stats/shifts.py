"""How large an effect is in the metric's own units: Hodges and Lehmann's estimates.

The estimate is the median of all differences between the two levels, or of all means of two
paired differences. Its interval holds the shifts that the matching rank test would not reject,
as in R's `wilcox.test(conf.int = TRUE)`. No function here lists all the differences.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import scipy

from labbook.stats import stratified
from labbook.stats.findings import Shift

EXACT = 50
"""Up to this many in each level, or pairs, the bounds come from the exact null distribution."""


def two_samples(first: Sequence[float], second: Sequence[float], confidence: float) -> Shift:
    """How much higher `second` lies."""
    outside = rejected_pairs(len(first), len(second), 1 - confidence)
    differences = _Differences(first, [0] * len(first), second, [0] * len(second), np.ones(1))
    return differences.shift(outside)


def paired(first: Sequence[float], second: Sequence[float], confidence: float) -> Shift:
    if not all(map(math.isfinite, [*first, *second])):
        return Shift()
    halves = np.subtract(second, first) / 2
    n = len(halves)
    # Each mean of two differences occurs twice in block 0, and block 1 repeats the diagonal.
    lower, upper = np.r_[-halves, 0.0], np.r_[halves, 2 * halves]
    differences = _Differences(lower, [0] * n + [1], upper, [0] * n + [1] * n, np.full(2, 0.5))
    return differences.shift(rejected_ranks(n, 1 - confidence))


def within_blocks(data: stratified.Blocked, confidence: float) -> Shift:
    """From the differences within each block, with van Elteren's weights."""
    n = np.bincount(data.block)
    upper = np.bincount(data.block, data.x)
    second = data.x == 1
    differences = _Differences(
        data.y[~second], data.block[~second], data.y[second], data.block[second], 1 / (n + 1)
    )
    estimate = differences.shift(0).estimate
    if math.isnan(estimate):
        return Shift()
    spread = math.sqrt(np.sum(upper * (n - upper) / (12 * (n + 1))))
    spread *= stratified.widening(data, data.y - estimate * data.x)
    outside = differences.total / 2 + scipy.special.ndtri((1 - confidence) / 2) * spread
    return differences.shift(outside)


def from_t(estimate: float, error: float, freedom: int, confidence: float) -> Shift:
    """For a linear model's estimate."""
    half = float(error * scipy.special.stdtrit(freedom, (1 + confidence) / 2))
    return Shift(float(estimate), float(estimate) - half, float(estimate) + half)


@lru_cache
def rejected_pairs(n1: int, n2: int, alpha: float) -> int:
    """How many of the lowest values of U a two-sided Mann-Whitney test rejects."""
    if max(n1, n2) > EXACT and (min(n1, n2) > 5 or max(n1, n2) > 10 * EXACT):
        return _rejected_normal(n1 * n2 / 2, n1 * n2 * (n1 + n2 + 1) / 12, alpha)
    # The coefficients of the Gaussian binomial count the arrangements with each U.
    small, large = sorted((n1, n2))
    counts = [1] + [0] * (n1 * n2 // 2)
    for i in range(1, small + 1):
        for u in range(len(counts) - 1, large + i - 1, -1):
            counts[u] -= counts[u - large - i]
        for u in range(i, len(counts)):
            counts[u] += counts[u - i]
    return _rejected_exact(counts, math.comb(n1 + n2, n1), alpha)


@lru_cache
def rejected_ranks(n: int, alpha: float) -> int:
    """How many of the lowest rank sums a two-sided signed-rank test rejects."""
    if n > EXACT:
        return _rejected_normal(n * (n + 1) / 4, n * (n + 1) * (2 * n + 1) / 24, alpha)
    counts = [1] + [0] * (n * (n + 1) // 4)
    for rank in range(1, n + 1):
        for total in range(len(counts) - 1, rank - 1, -1):
            counts[total] += counts[total - rank]
    return _rejected_exact(counts, 2**n, alpha)


def _rejected_exact(counts: list[int], arrangements: int, alpha: float) -> int:
    tail = np.cumsum([count / arrangements for count in counts])
    return int(np.sum(tail < alpha / 2 * (1 - 1e-9)))


def _rejected_normal(centre: float, variance: float, alpha: float) -> int:
    return math.floor(centre + 0.5 + scipy.special.ndtri(alpha / 2) * math.sqrt(variance))


class _Differences:
    """Every upper value less every lower value of its block, each with its block's weight."""

    def __init__(
        self, lower: Any, lower_block: Any, upper: Any, upper_block: Any, weights: Any
    ) -> None:
        self.lower, self.block = np.asarray(lower, float), np.asarray(lower_block)
        # numpy orders complex numbers by their real part first, so one search serves all blocks.
        self.upper = np.sort(_keys(upper_block, upper))
        self.start = np.searchsorted(self.upper.real, self.block, "left")
        self.end = np.searchsorted(self.upper.real, self.block, "right")
        self.weights = weights[self.block]
        self.total = float(self.weights @ (self.end - self.start))

    def shift(self, outside: float) -> Shift:
        """The median, and the bounds that leave out just under this weight on either side."""
        if not np.isfinite(np.r_[self.lower, self.upper.imag] * 4).all():
            return Shift()
        tiny, half = float(self.weights.min()) * 1e-6, self.total / 2
        estimate = self._quantile(half - tiny) / 2 + self._quantile(half + tiny) / 2
        if outside <= 0:
            return Shift(estimate)
        low, high = self._quantile(outside - tiny), self._quantile(self.total - outside + tiny)
        return Shift(estimate, low, high)

    def _quantile(self, weight: float) -> float:
        """The smallest difference that has at least this weight at or below it, by bisection."""
        upper = self.upper.imag
        low = float(np.min(upper[self.start] - self.lower))
        high = float(np.max(upper[self.end - 1] - self.lower))
        while low < high:
            middle = low / 2 + high / 2
            cut = np.searchsorted(self.upper, _keys(self.block, self.lower + middle), "right")
            before = low, high
            if self.weights @ (cut - self.start) >= weight:
                has = cut > self.start
                high = min(high, float(np.max(upper[cut[has] - 1] - self.lower[has])))
            else:
                has = cut < self.end
                low = max(low, float(np.min(upper[cut[has]] - self.lower[has], initial=high)))
            if (low, high) == before:  # they differ by rounding alone
                break
        return high


def _keys(block: Any, values: Any) -> Any:
    keys = np.array(block, dtype=complex)
    keys.imag = values
    return keys
