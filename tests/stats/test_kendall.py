"""What one point is, when x and y belong to different runs of a lineage."""

import numpy as np
import pytest
from scipy import stats

import labbook


@pytest.fixture
def kendall(cli):
    return lambda x, y, *more: cli("stats", "kendall", "--x", x, "--y", y, *more, "--json").json


@pytest.mark.parametrize(
    ("x", "column"), [("accuracy", "accuracy"), ("effective_rank", "effective_rank[layer=10]")]
)
def test_a_parents_result_meets_the_mean_of_its_children_at_their_layer(lab, kendall, x, column):
    dead = lab.study()
    vits = labbook.open().frame(where="backend = vit")
    expected = stats.kendalltau(vits[column], np.mean(dead[0, 10] + dead[0.1, 10], axis=1))
    for tests in (kendall(x, "dead"), kendall("dead", x), kendall(column, "dead")):
        assert [(test["at"]["layer"], test["n"]) for test in tests] == [(3, 10), (10, 10)]
        assert (tests[1]["statistic"], tests[1]["p"]) == pytest.approx(tuple(expected))


def test_two_results_of_children_count_each_parent_once(lab, kendall):
    lab.study(layers=[3])
    assert [(test["n"], test["unit"]) for test in kendall("l0", "dead")] == [(10, "vit")]
    assert [test["n"] for test in kendall("l0", "dead", "--unit", "sae")] == [20]


def test_children_of_a_single_parent_are_the_units(lab, kendall):
    vit = lab.run("vit")
    for l1 in range(6):
        lab.run("sae", {"l0": 90 - l1, "dead": l1**2}, parent=vit, l1=l1)
    lab.save()
    assert [(test["n"], test["statistic"]) for test in kendall("l0", "dead")] == [
        (6, pytest.approx(-1))
    ]
    assert "on one vit" in kendall("l1", "dead")[0]["notes"][0]


def test_a_coordinate_gives_one_tau_for_each_run(lab, kendall):
    lab.study(layers=())
    ranks = labbook.open().frame("effective_rank").groupby("id")
    taus = [stats.kendalltau(each.layer, each.effective_rank).statistic for _, each in ranks]
    [test] = kendall("layer", "effective_rank")
    assert (test["n"], test["statistic"]) == (10, pytest.approx(np.mean(taus)))
    assert test["p"] == pytest.approx(2 / 2**10)


def test_within_shows_that_a_pooled_tau_reflects_two_clusters(lab, kendall):
    for wd in (0.0, 0.1):
        for seed in range(6):
            lab.run("vit", {"a": 100 * wd + seed, "b": 100 * wd - seed}, wd=wd, seed=seed)
    lab.save()
    [pooled] = kendall("a", "b")
    assert pooled["statistic"] > 0
    assert "--within wd" in pooled["notes"][0]
    within = kendall("a", "b", "--within", "wd")
    assert [(t["at"]["wd"], t["family"], round(t["statistic"])) for t in within] == [
        (0, 1, -1),
        (0.1, 1, -1),
    ]


def test_a_constant_column_has_no_tau(lab, kendall):
    for seed in range(6):
        lab.run("vit", {"a": seed, "b": 0}, seed=seed)
    lab.save()
    [test] = kendall("a", "b")
    assert (test["statistic"], test["p"], test["notes"]) == ("NaN", "NaN", ["b is 0 in every run."])


def test_words_among_numbers_are_left_out(lab, kendall):
    runs = [lab.run("m", {"accuracy": i}, k=k) for i, k in enumerate([1, 2, 5, 10, 20, "full"])]
    lab.save()
    [test] = kendall("k", "accuracy")
    assert (test["n"], test["left_out"]) == (5, {"k is not a number": [runs[-1].id]})


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ("wd", "vit.lr", "Neither"),
        ("dead", "dead", "both"),
        ("acuracy", "dead", 'Did you mean "accuracy"'),
        ("sae.lr", "accuracy", "no ancestors"),
        ("lr", "dead", "--x vit.lr or --x sae.lr"),
    ],
)
def test_wrong_columns(lab, cli, x, y, message):
    lab.study()
    assert message in cli("stats", "kendall", "--x", x, "--y", y, code=2).stderr


def test_a_name_is_ambiguous_only_in_the_lineage_that_is_tested(lab, kendall):
    lab.study()
    for lr in range(5):
        lab.run("bilinear", {"accuracy": lr}, lr=lr)
    lab.save()
    assert [(test["backend"], test["n"]) for test in kendall("lr", "accuracy")] == [("bilinear", 5)]
