"""What gets a row or a table of its own, and what is left out of labels."""

import itertools

import pytest

STATS = ["stats", "mannwhitney", "--metric", "dead", "--by", "wd"]
TABLE = ["table", "--metric", "dead", "--rows", "wd"]


def fill(lab, settings, data=("mnist",), layers=(3,)):
    for name, wd, seed in itertools.product(data, (0, 1), range(5)):
        vit = lab.run("vit", data=name, wd=wd, seed=seed)
        for layer in layers:
            for each in settings(name, layer):
                lab.run("sae", {"dead": 10 * wd + seed}, parent=vit, layer=layer, **each)
    lab.save()


def test_settings_that_follow_the_data_are_named_in_a_note_and_kept_in_json(lab, cli):
    def settings(data, _):
        size = len(data)
        return [{"batch": size, "steps": size, "expansion": size, "l1": l1} for l1 in (1, 2)]

    fill(lab, settings, data=("mnist", "cifar10"))
    note = "Runs that differ in data also differ in batch, expansion and steps."
    table = cli(*TABLE).stdout.splitlines()
    assert (table[1].split(), table[-1]) == (["data", "l1", "wd", "dead"], note)
    assert [cell["steps"] for cell in cli(*TABLE, "--json").json] == [7] * 4 + [5] * 4
    tests = cli(*STATS).stdout.splitlines()
    assert tests[0].startswith("data = cifar10, l1 = 1: wd 1 has about 10 ")
    assert note in tests
    assert [test["at"]["steps"] for test in cli(*STATS, "--json").json] == [7, 7, 5, 5]
    assert "steps" in cli(*TABLE[:-1], "wd,steps").stdout.splitlines()[1]


def test_of_settings_that_change_together_a_text_stays(lab, cli):
    arms = [{"a": n, "b": n, "kind": kind, "z": n} for n, kind in enumerate(["relu", "topk"])]
    fill(lab, lambda *_: arms)
    assert cli(*TABLE).stdout.splitlines()[1].split() == ["kind", "wd", "dead"]


def test_a_setting_for_each_layer_does_not_spare_the_layers_their_adjustment(lab, cli):
    fill(lab, lambda _, layer: [{"l1": layer / 10}], layers=(3, 5, 7))
    tests = cli(*STATS, "--json").json
    assert [(t["family"], t["at"]["l1"]) for t in tests] == [(1, 0.3), (1, 0.5), (1, 0.7)]
    assert tests[0]["p_holm"] == pytest.approx(3 * tests[0]["p"])


def test_a_trial_run_stays_out_of_a_sweeps_mean(lab, cli):
    def cells(*words):
        found = cli(*TABLE, *words, "--json").json
        return [(cell.get("sweep"), cell["wd"], cell["n"]) for cell in found]

    for wd, seed in itertools.product((0, 1), range(3)):
        lab.run("vit", {"dead": seed}, sweep="s,part" if wd else "s", wd=wd, seed=seed, epochs=20)
    lab.run("vit", {"dead": 1}, wd=0, seed=3, epochs=20)
    lab.save()
    assert cells() == [(None, 0, 4), (None, 1, 3)]
    lab.run("vit", {"dead": 90}, wd=1, seed=0, epochs=2)
    lab.save()
    assert cells() == [("s", 0, 3), ("s", 1, 3), (None, 0, 1), (None, 1, 1)]
    assert cells("--over", "sweep") == [(None, 0, 4), (None, 1, 3)]  # it has no like run at wd 0
    assert cells("--over", "sweep,epochs") == [(None, 0, 4), (None, 1, 4)]


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        ([[1, 2, 3], [20, 25, 30]], ["2.00 [-0.48, 4.48]", "25.00 [12.58, 37.42]"]),
        ([[0.0002], [0.368]], ["0.00020", "0.36800"]),
        ([[5], [795]], ["5", "795"]),
        ([[0, 0], [0, 0]], ["0 [0, 0]", "0 [0, 0]"]),
        ([[0.25, 0.25 + 1e-15], [0.5]], ["0.2500 [0.2500, 0.2500] n=2", "0.5000 n=1"]),
        ([[1e-9], [3]], ["1e-09", "3"]),
        ([[1e20], [float("inf")]], ["1e+20", "inf"]),
    ],
)
def test_a_metric_has_one_number_of_decimals(lab, cli, samples, expected):
    for wd, sample in enumerate(samples):
        for seed, value in enumerate(sample):
            lab.run("vit", {"dead": value}, wd=wd, seed=seed)
    lab.save()
    rows = cli(*TABLE).stdout.splitlines()[2:4]
    assert [row.split(maxsplit=1)[1] for row in rows] == expected
    assert ("$-$" in cli(*TABLE, "--format", "latex").stdout) == ("[-" in expected[0])
