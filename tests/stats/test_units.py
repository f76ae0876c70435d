"""Which runs enter a test, what one sample is, and which tests share a table."""

import math

import numpy as np
import pytest
from scipy import stats


@pytest.fixture
def run_test(cli):
    def call(*more, test="mannwhitney", metric="dead", by="wd"):
        return cli("stats", test, "--metric", metric, "--by", by, *more, "--json").json

    return call


def flat(lab, levels=(0.0, 0.1), seeds=5, **options):
    """ViTs without children, whose `dead` rises with wd."""
    return [
        lab.run("vit", {"dead": seed + 100 * wd}, wd=wd, seed=seed, **options)
        for wd in levels
        for seed in range(seeds)
    ]


def test_none_is_the_level_that_treatments_are_compared_with(lab, run_test):
    for index, attack in enumerate(["fgsm", "none", "pgd"] * 5):
        lab.run("bilinear", {"dead": index}, attack=attack, seed=index // 3)
    lab.save()
    assert [test["levels"] for test in run_test(by="attack")] == [["none", "fgsm"], ["none", "pgd"]]


def test_the_unit_is_the_parent_with_child_seeds_averaged(lab, run_test):
    dead = lab.study()
    tests = run_test()
    assert [test["at"] for test in tests] == [{"data": "mnist", "layer": n} for n in (3, 10)]
    for test in tests:
        samples = [np.mean(dead[wd, test["at"]["layer"]], axis=1) for wd in (0, 0.1)]
        expected = stats.mannwhitneyu(*samples, method="exact")
        assert (test["statistic"], test["p"]) == pytest.approx(tuple(expected))
        assert test["medians"] == pytest.approx(np.median(samples, axis=1))
        assert test["means"] == pytest.approx(np.mean(samples, axis=1))
        assert (test["n"], test["unit"], test["sweep"], len(test["runs"])) == (
            [5, 5],
            "vit",
            "wd",
            20,
        )


def test_one_layer_alone_has_the_same_raw_p(lab, run_test):
    lab.study(layers=(3, 7, 10))
    [alone], among = run_test("--where", "layer = 10"), run_test()[-1]
    assert alone["p"] == among["p"] == alone["p_holm"] < among["p_holm"]


def test_unrelated_runs_change_no_statistic(lab, run_test):
    lab.study()
    before = run_test()
    for seed in range(500):
        lab.run("bilinear", {"accuracy": 0.9}, wd=seed / 10, seed=seed)
        lab.run("vit", {"accuracy": 0.5}, wd=0.1, seed=100 + seed, sweep="other")
    lab.save()
    lab.study(sweep="second", data="cifar10")
    assert run_test()[: len(before)] == before


def test_each_sweep_and_the_loose_runs_get_a_table(lab, run_test, cli):
    flat(lab, sweep="a,copy")
    flat(lab, sweep="b", depth=6)
    flat(lab, depth=3)
    flat(lab, levels=[0.5], sweep="fixed")
    lab.save()
    assert [(t["sweep"], t["family"]) for t in run_test()] == [("a,copy", 1), ("b", 2), (None, 3)]
    assert [test["sweep"] for test in run_test("--sweep", "b")] == ["b"]
    assert [test["n"] for test in run_test("--pool", "--over", "seed,depth")] == [[15, 15], [15, 5]]
    assert "Skipped 5 vit runs" in cli("stats", "kruskal", "--metric", "dead", "--by", "wd").stdout


def test_sweeps_of_one_level_each_are_compared_when_named(lab, run_test, cli):
    flat(lab, levels=[0.0], sweep="off")
    flat(lab, levels=[0.1], sweep="on")
    lab.save()
    assert "--sweep a,b" in cli("stats", "mannwhitney", "--metric", "dead", "--by", "wd").stdout
    assert [test["n"] for test in run_test("--sweep", "off,on")] == [[5, 5]]


@pytest.mark.parametrize(
    ("parents", "children", "expected"),
    [("v", None, "v"), ("v", "s{seed}", "v"), (None, "s", "s"), ("v{wd}", "s", "s")],
)
def test_the_factor_may_vary_in_the_parents_or_the_childrens_sweep(
    lab, run_test, parents, children, expected
):
    for wd in (0.0, 0.1):
        for seed in range(4):
            names = [name and name.format(wd=wd, seed=seed) for name in (parents, children)]
            vit = lab.run("vit", {"accuracy": wd + seed}, wd=wd, seed=seed, sweep=names[0])
            lab.run("sae", {"dead": wd + seed}, parent=vit, sweep=names[1])
    lab.save()
    assert [(test["sweep"], test["n"]) for test in run_test()] == [(expected, [4, 4])]
    for metric in ("dead", "accuracy"):
        assert run_test("--sweep", expected, metric=metric)[0]["n"] == [4, 4]


def test_settings_other_than_the_layer_make_tables_of_their_own(lab, run_test):
    for vit in flat(lab):
        for layer in (3, 10):
            for start in ("raw", "normalized"):
                result = {"l0": vit.params["seed"] + layer}
                lab.run("sae", result, parent=vit, layer=layer, bias_init=start)
    lab.save()
    found = [(t["family"], t["at"]["bias_init"], t["at"]["layer"]) for t in run_test(metric="l0")]
    assert found == [(1, "normalized", 3), (1, "normalized", 10), (2, "raw", 3), (2, "raw", 10)]
    [merged] = run_test("--over", "layer,bias-init", metric="l0")
    assert (merged["n"], merged["means"]) == ([5, 5], [8.5, 8.5])
    assert "Runs that differ in bias_init and layer are counted together." in merged["notes"]


def test_data_sets_are_told_apart_by_content_and_versions_are_not_mixed(lab, run_test):
    flat(lab, data="photos", facts={"data_fingerprint": "aaaaaaaa"})
    flat(lab, data="photos", facts={"data_fingerprint": "bbbbbbbb"})
    flat(lab, data="photos", facts={"data_fingerprint": "bbbbbbbb", "version": 2})
    lab.save()
    found = [(t["at"]["data"], t["at"]["version"], t["n"]) for t in run_test()]
    assert found == [("photos#aaaaaa", 1, [5, 5]), *[("photos#bbbbbb", v, [5, 5]) for v in (1, 2)]]


def test_coordinates_split_and_per_adds_a_split(lab, run_test):
    lab.study(layers=(), patch=4)
    lab.study(layers=(), patch=8)
    tests = run_test(metric="effective_rank")
    assert [(t["family"], t["at"]["layer"], t["n"], t["unit"]) for t in tests] == [
        (1, layer, [5, 5], "seed") for layer in range(12)
    ]
    tests = run_test("--per", "patch", metric="accuracy")
    assert [(t["family"], t["at"]["patch"], t["n"]) for t in tests] == [
        (1, 4, [5, 5]),
        (2, 8, [5, 5]),
    ]


def test_a_repeat_counts_once_as_the_newest(lab, run_test):
    old = flat(lab, sweep="wd")[0]
    new = lab.run("vit", {"dead": 1000}, wd=0.0, seed=0)
    lab.run("vit", wd=0.0, seed=0, status="failed")
    lab.save()
    [test] = run_test()
    assert (test["n"], test["means"][0]) == ([5, 5], 202)
    assert new.id in test["runs"]
    assert test["left_out"]["repeated by a newer run"] == [old.id]


def test_children_of_a_repeated_parent_are_one_unit(lab, run_test):
    for copy in range(2):
        for vit in flat(lab):
            lab.run("sae", {"l0": vit.params["seed"] + copy}, parent=vit, seed=copy)
    lab.save()
    assert run_test(metric="l0")[0]["n"] == [5, 5]


def test_runs_left_out_are_named_with_the_reason(lab, run_test, cli):
    lab.study(layers=[3], sae_seeds=1)
    vit = lab.run("vit", wd=0.1, lr=1e-3, seed=7, sweep="wd")
    child = {"parent": vit, "layer": 3, "lr": 1e-4}
    expected = {
        "dead is NaN": lab.run("sae", {"dead": math.nan}, seed=0, **child),
        "no dead": lab.run("sae", {"l0": 1}, seed=1, **child),
        "failed": lab.run("sae", {"dead": 5}, seed=2, status="failed", **child),
        "lost": lab.run("sae", seed=3, status="running", **child),
        "vit diverged": lab.run("vit", wd=0.1, seed=8, sweep="wd", status="diverged"),
        "vit has no sae": lab.run("vit", wd=0.1, seed=9, sweep="wd"),
    }
    lab.save()
    for where in ([], ["--where", "dead < 5000 and layer = 3"]):
        [test] = run_test(*where)
        assert test["n"] == [5, 5]
        assert test["left_out"] == {reason: [run.id] for reason, run in expected.items()}
    shown = cli("stats", "mannwhitney", "--metric", "dead", "--by", "wd").stdout
    assert all(f"1 run ({run.id}): {reason}" in shown for reason, run in expected.items())


def test_infinities_are_ranked_and_survive_every_format(lab, run_test, cli):
    flat(lab)
    lab.run("vit", {"dead": math.inf}, wd=0.1, seed=9)
    lab.save()
    [test] = run_test()
    assert (test["n"], test["means"][1], test["effect"]) == ([5, 6], "Infinity", 1)
    for form in ("table", "csv", "markdown", "latex"):
        words = ["--metric", "dead", "--by", "wd", "--format", form]
        assert "inf" in cli("stats", "mannwhitney", "--full", *words).stdout.lower()
        assert "inf" in cli("table", *words).stdout.lower()


def test_each_level_meets_the_lowest_in_numeric_order(lab, run_test):
    flat(lab, levels=(16, 8, 100))
    lab.save()
    assert [test["levels"] for test in run_test()] == [[8, 16], [8, 100]]
    assert [test["levels"] for test in run_test(test="kruskal")] == [[8, 16, 100]]


def test_none_is_a_level_but_a_missing_parameter_is_not(lab, run_test):
    flat(lab, levels=[0.0], pretrained=None)
    flat(lab, levels=[0.0], pretrained="deit")
    old = flat(lab, levels=[0.0], seeds=1)
    lab.save()
    [test] = run_test(by="pretrained")
    assert (test["levels"], test["left_out"]) == ([None, "deit"], {"no pretrained": [old[0].id]})


def test_wilcoxon_pairs_runs_that_differ_in_the_factor_alone(lab, run_test):
    values = np.random.default_rng(0).normal(size=(2, 2, 4))
    for (wd, patch, seed), value in reversed(list(np.ndenumerate(values))):
        lab.run("vit", {"dead": value}, wd=wd, patch=patch, seed=seed)
    single = lab.run("vit", {"dead": 3}, wd=0, patch=5, seed=0)
    lab.save()
    [test] = run_test(test="wilcoxon")
    expected = stats.wilcoxon(values[0].ravel(), values[1].ravel())
    assert (test["statistic"], test["p"]) == pytest.approx(tuple(expected))
    assert (test["n"], test["left_out"]) == (8, {"no partner": [single.id]})


def test_a_childs_own_factor_is_paired_within_parents(lab, run_test):
    dead = lab.study()
    by_layer = [np.mean(dead[0, layer] + dead[0.1, layer], axis=1) for layer in (3, 10)]
    [paired] = run_test("--over", "vit.seed", test="wilcoxon", by="layer")
    assert (paired["n"], paired["unit"]) == (10, "vit")
    assert paired["p"] == pytest.approx(stats.wilcoxon(*by_layer).pvalue)
    assert run_test("--unit", "sae", test="wilcoxon", by="layer")[0]["n"] == 20
    [unpaired] = run_test("--over", "vit.seed", by="layer")
    assert (unpaired["n"], unpaired["unit"]) == ([10, 10], "vit")
    [unpaired] = run_test("--unit", "sae", by="layer")
    assert (unpaired["n"], unpaired["unit"]) == ([20, 20], "sae")
    assert any("share each vit run" in note for note in unpaired["notes"])


def test_a_coordinate_as_the_factor_is_paired_within_runs(lab, run_test):
    lab.study(layers=())
    where = ["--where", "layer in (0, 11)"]
    [test] = run_test(*where, test="wilcoxon", metric="effective_rank", by="layer")
    assert (test["n"], test["levels"]) == (10, [0, 11])
    [test] = run_test(*where, metric="effective_rank", by="layer")
    assert any("are on both sides" in note for note in test["notes"])


def test_children_can_not_be_the_units_of_a_parents_factor(lab, cli):
    lab.study()
    words = ["stats", "mannwhitney", "--metric", "dead", "--by", "wd", "--unit", "sae"]
    assert "one sample" in cli(*words, code=2).stderr
