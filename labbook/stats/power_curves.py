"""The seeds that a rank test needs to find a shift, on plain numbers."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy

from labbook.stats import shifts
from labbook.stats.tests import Layout, Test

SIMULATIONS = 2000
SIMULATED = 20
"""Beyond this many seeds, the test's statistic is as good as normal."""
SHAPE_KNOWN = 40
"""With fewer residuals than this, the noise is taken to be normal."""
MAX_SEEDS = 100_000
MAX_WITH_DROPOUTS = 512


def noise_like(residuals: Any) -> Any:
    """2,000 values with a spread of 1, shaped as the residuals are if there are enough to tell."""
    shares = (np.arange(2000) + 0.5) / 2000
    if len(residuals) < SHAPE_KNOWN:
        return scipy.special.ndtri(shares)
    noise = np.quantile(residuals, shares, method="hazen")
    return noise / noise.std()


def seeds_needed(
    test: Test, effect: float, wanted: float, alpha: float, noise: Any
) -> tuple[int | None, float]:
    """The fewest seeds that reach the wanted power for a shift of `effect`, and their power."""
    rng = np.random.default_rng(0)
    if test.layout == Layout.PAIRS:
        noise = np.sort(np.r_[noise, -noise])  # the test takes differences to be symmetric
    draws = rng.choice(noise, (2, SIMULATIONS, SIMULATED))
    draws[1] += effect
    counts = np.zeros(SIMULATIONS)
    for n in range(1, SIMULATED + 1):
        # How many comparisons point the wrong way, with each further seed's added.
        new, low, high = draws[1, :, n - 1 : n], draws[0, :, :n], draws[1, :, :n]
        if test.layout == Layout.PAIRS:
            counts += (new + high < 0).sum(1)
            rejected = shifts.rejected_ranks(n, alpha)
        else:
            counts += (new < low).sum(1) + (high[:, :-1] < low[:, -1:]).sum(1)
            rejected = shifts.rejected_pairs(n, n, alpha)
        if (power := float(np.mean(counts < rejected))) >= wanted:
            return n, power
    sizes = np.arange(SIMULATED + 1, MAX_SEEDS + 1, dtype=float)
    powers = _large_sample_power(test, effect, alpha, noise, sizes)
    first = int(np.argmax(powers >= wanted))
    return (int(sizes[first]) if powers[first] >= wanted else None), float(powers[first])


def _large_sample_power(test: Test, effect: float, alpha: float, noise: Any, n: Any) -> Any:
    """The statistic is the share of comparisons that point the right way. Its variance follows
    from how that share varies with each of the two values compared."""

    def below(values: Any) -> Any:
        left, right = np.searchsorted(noise, values), np.searchsorted(noise, values, "right")
        return (left + right) / (2 * len(noise))

    if test.layout == Layout.PAIRS:
        share = below(noise + 2 * effect)
        variance, null = 4 * share.var() / n, (2 * n + 1) / (6 * n * (n + 1))
    else:
        share = below(noise + effect)
        variance, null = (share.var() + below(noise - effect).var()) / n, (2 * n + 1) / (12 * n**2)
    needed = -scipy.special.ndtri(alpha / 2) * np.sqrt(null)
    return scipy.special.ndtr((share.mean() - 0.5 - needed) / np.sqrt(variance + 1e-300))


def seeds_with_dropouts(
    test: Test, effect: float, wanted: float, alpha: float, noise: Any, lost: float
) -> tuple[int | None, float]:
    """As `seeds_needed`, if each sample drops out with the chance `lost`."""
    low, power = seeds_needed(test, effect, wanted, alpha, noise)
    if not lost or low is None:
        return low, power
    high, low = low, low - 1
    while (power := _power_with_dropouts(test, effect, alpha, noise, lost, high)) < wanted:
        low, high = high, 2 * high
        if high > MAX_WITH_DROPOUTS:
            return None, power
    while high - low > max(1, high // 50):
        middle = (low + high) // 2
        if (there := _power_with_dropouts(test, effect, alpha, noise, lost, middle)) >= wanted:
            high, power = middle, there
        else:
            low = middle
    return high, power


def _power_with_dropouts(
    test: Test, effect: float, alpha: float, noise: Any, lost: float, n: int
) -> float:
    """How often the test rejects both with the drop-outs lowest and with them highest."""
    rng, paired = np.random.default_rng(0), test.layout == Layout.PAIRS
    shape = (2, SIMULATIONS // 2, n)
    values, gone = rng.choice(noise, shape), rng.random(shape) < lost
    if paired:  # the noise is that of a difference
        values[0] = 0
    values[1] += effect
    rejected = np.ones(shape[1], bool)
    for end in (-1e6, 1e6):
        first, second = np.where(gone, end + rng.random(shape), values)
        if paired:
            ranks = scipy.stats.rankdata(np.abs(second - first), axis=1)
            rejected &= (ranks * (second < first)).sum(1) < shifts.rejected_ranks(n, alpha)
        else:
            ranks = scipy.stats.rankdata(np.c_[first, second], axis=1)
            rejected &= ranks[:, :n].sum(1) - n * (n + 1) / 2 < shifts.rejected_pairs(n, n, alpha)
    return float(rejected.mean())
