"""Cosines across seeds and widths."""

from itertools import combinations, permutations

import numpy as np
import pytest
import scipy.stats
import torch
from torch.nn import functional as F

from labbook_bilinear.stability import directions, jackknife, mean_cosines


def test_the_interval_is_the_jackknife_of_a_mean_over_pairs():
    table = np.random.default_rng(0).random((5, 5))
    table += table.T
    seeds = np.array(list(permutations(range(5), 2)))
    mean, half = jackknife(table[tuple(seeds.T)][:, None], seeds)[:, 0]

    def over_pairs(runs):
        return np.mean([table[pair] for pair in combinations(runs, 2)])

    pseudo = [5 * over_pairs(range(5)) - 4 * over_pairs(rest) for rest in combinations(range(5), 4)]
    low, high = scipy.stats.ttest_1samp(pseudo, 0).confidence_interval(0.9)
    assert (mean - half, mean + half) == pytest.approx((low, high))


def test_two_seeds_give_no_interval():
    mean, half = jackknife(np.array([[0.5], [0.5]]), np.array([[0, 1], [1, 0]]))[:, 0]
    assert mean == 0.5 and np.isnan(half)


def test_ranks_stop_where_a_sign_runs_out(make_model):
    found = make_model(hidden=6).float().decompose()
    units = directions(found)
    assert torch.equal((~units[0, :, :, 0].isnan()).sum(0), (found.values > 0).sum(1))
    signed, absolute = mean_cosines(units, -units)
    np.testing.assert_allclose([signed[:, 0], absolute[:, 0]], [[-1, -1], [1, 1]], rtol=1e-5)
    assert np.isnan(absolute[:, 6:]).all()


def test_a_sweep_compares_only_runs_that_differ_in_seed_and_width(cli, quick, stored, value):
    grid = ["--hidden", "8,16", "--wd", "0,5", "--seeds", 3, "--skip", "robustness,spectrum"]
    cli("sweep", "bilinear", "--name", "s", *quick, *grid)
    listed = cli("ls", "--json").json
    runs = {tuple(r["params"][name] for name in ("wd", "hidden", "seed")): r for r in listed}

    def cosine(first, second):
        models = [stored(runs[key]).config.load(stored(runs[key])) for key in (first, second)]
        return F.cosine_similarity(*(m.decompose().patterns()[:, -1] for m in models), dim=1)

    run = cli("show", runs[0, 16, 0]["id"], "--json").json
    same, across = (
        torch.cat([cosine((0, 16, 0), (0, width, seed)) for seed in (1, 2)]) for width in (16, 8)
    )
    top = {"sign": "positive", "rank": 1}
    assert value(run, "signed_cosine", **top) == pytest.approx(same.mean().item(), abs=1e-4)
    assert value(run, "absolute_cosine", **top) == pytest.approx(same.abs().mean().item(), abs=1e-4)
    expected = across.abs().mean().item()
    assert value(run, "cross_width_cosine", other_width=8) == pytest.approx(expected, abs=1e-4)
    pairs = torch.cat([cosine((0, 16, a), (0, 16, b)) for a, b in combinations(range(3), 2)])
    mean = stored(run).arrays("stability/")["stability/16"][0, 1, 0, 0]
    assert mean == pytest.approx(pairs.abs().mean().item(), abs=1e-3)
    assert 0 < value(run, "absolute_cosine_margin", **top) < 1
    _, within, against = stored(run).config.similarity(stored(run)).axes
    assert within.lines[1].get_ydata()[0] == against.lines[1].get_ydata()[0] == mean
    assert within.lines[0].get_ydata()[0] != against.lines[0].get_ydata()[0]


def test_a_repeat_of_one_seed_is_no_peer(cli, quick):
    cli("sweep", "bilinear", "--name", "s", *quick, "--hidden", 8, "--test-pgd-eps", "0.1,0.2")
    run = cli("ls", "--json").json[0]
    assert not [
        r for r in cli("show", run["id"], "--json").json["results"] if "cosine" in r["name"]
    ]
    refusal = cli("plot", run["id"], "--figure", "similarity", code=1).stderr
    assert "--seeds 5" in " ".join(refusal.split())
