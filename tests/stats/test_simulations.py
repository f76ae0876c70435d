"""Seeded simulations: false positives stay near 5%, and intervals cover near 95%."""

from functools import cache

import numpy as np
import pytest
from scipy import special, stats

from labbook.stats import intervals

DRAWS = 2000


def coverage(interval, estimates, true):
    interval = cache(interval)
    return np.mean([low <= true <= high for low, high in map(interval, estimates)])


def normal(*shape):
    return np.random.default_rng(shape).normal(size=(DRAWS, *shape))


@pytest.mark.parametrize("shift", [0, 1, 3])
@pytest.mark.parametrize(("n1", "n2"), [(4, 4), (5, 5), (4, 12), (32, 32)])
def test_cliffs_delta(n1, n2, shift):
    values = normal(n1 + n2)
    deltas = np.sign(shift + values[:, n1:, None] - values[:, None, :n1]).mean((1, 2))
    true = 2 * special.ndtr(shift / np.sqrt(2)) - 1
    assert 0.92 < coverage(lambda d: intervals.delta_interval(d, n1, n2), deltas, true) < 0.985


@pytest.mark.parametrize("shares", [(0.2, 0.2), (0, 0.3), (0.1, 0.5), (0.3, 0.9), (0.9, 0)])
@pytest.mark.parametrize(("n1", "n2"), [(5, 5), (4, 12), (32, 32)])
def test_cliffs_delta_among_zeros(n1, n2, shares):
    """In each group, that share of the values is positive."""
    values = normal(n1 + n2)
    chance = special.ndtr(normal(n1 + n2, 1)[..., 0])
    values = abs(values) * (chance < np.repeat(shares, [n1, n2]))
    deltas = np.sign(values[:, n1:, None] - values[:, None, :n1]).mean((1, 2))
    estimates = zip(deltas.tolist(), (values == 0).sum(1).tolist(), strict=True)

    def interval(estimate):
        return intervals.delta_interval(estimate[0], n1, n2, estimate[1:])

    assert coverage(interval, estimates, shares[1] - shares[0]) > 0.92


@pytest.mark.parametrize("shift", [0, 0.6, 2])
@pytest.mark.parametrize("n", [6, 10, 32])
def test_rank_biserial(n, shift):
    differences = normal(n) + shift
    signed = np.sign(differences) * stats.rankdata(abs(differences), axis=1)
    estimates, true = signed.sum(1) / (n * (n + 1) / 2), 2 * special.ndtr(shift * np.sqrt(2)) - 1
    assert 0.92 < coverage(lambda r: intervals.biserial_interval(r, n), estimates, true) < 0.985


@pytest.mark.parametrize("tau", [0, 0.5, 0.9])
@pytest.mark.parametrize("n", [7, 12, 30])
def test_tau(n, tau):
    x, noise = normal(n, 2).transpose(2, 0, 1)
    y = np.sin(np.pi * tau / 2) * x + np.cos(np.pi * tau / 2) * noise
    i, j = np.triu_indices(n, 1)
    estimates = (np.sign(x[:, i] - x[:, j]) * np.sign(y[:, i] - y[:, j])).mean(1)
    null = 2 * (2 * n + 5) / (9 * n * (n - 1))
    assert 0.92 < coverage(lambda t: intervals.tau_interval(t, n, null), estimates, tau) < 0.985


@pytest.mark.parametrize("step", [0, 1, 4])
@pytest.mark.parametrize(("groups", "size"), [(2, 5), (3, 4), (6, 5)])
def test_epsilon_squared_covers_at_least_as_promised(groups, size, step):
    centres, n = np.arange(groups) * step, groups * size
    ranks = stats.rankdata((normal(groups, size) + centres[:, None]).reshape(DRAWS, n), axis=1)
    estimates = ranks.reshape(DRAWS, groups, size).mean(2).var(1) / ranks.var(1)
    true = 12 * special.ndtr((centres[:, None] - centres) / np.sqrt(2)).mean(1).var()
    assert coverage(lambda e: intervals.epsilon_interval(e, n, groups), estimates, true) > 0.93


@pytest.mark.parametrize("n", [6, 9, 25])
def test_means_and_medians(n):
    samples = [tuple(each) for each in normal(n).tolist()]
    assert 0.935 < coverage(intervals.mean_interval, samples, 0) < 0.965
    skewed = [tuple(each) for each in np.exp(samples).tolist()]
    assert 0.935 < coverage(intervals.median_interval, skewed, 1) < 0.965


def test_correlated_children_give_five_percent_false_positives(lab, cli):
    """Each coordinate is a fresh experiment: 6 v 6 ViTs, with 7 SAEs each that correlate by 0.7."""
    rng, experiments = np.random.default_rng(0), 600
    shared = rng.normal(size=(2, 12, 1, experiments)) * np.sqrt(0.7)
    dead, l0 = shared + rng.normal(size=(2, 12, 7, experiments)) * np.sqrt(0.3)
    for i in range(12):
        vit = lab.run("vit", wd=0.1 * (i // 6), seed=i % 6)
        for seed in range(7):
            results = [("dead", {"trial": t}, dead[i, seed, t]) for t in range(experiments)]
            results += [("l0", {"trial": t}, l0[i, seed, t]) for t in range(experiments)]
            lab.run("sae", results, parent=vit, seed=seed)
    lab.save()
    pooled = stats.mannwhitneyu(*dead.reshape(2, 42, experiments)).pvalue
    assert np.mean(pooled < 0.05) > 0.3
    for words in ("mannwhitney --metric dead --by wd", "kendall --x l0 --y dead"):
        tests = cli("stats", *words.split(), "--json").json
        assert len(tests) == experiments
        assert 0.025 < np.mean([test["p"] < 0.05 for test in tests]) < 0.07
        assert 0.92 < np.mean([t["effect_low"] <= 0 <= t["effect_high"] for t in tests]) < 0.98
