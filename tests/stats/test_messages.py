"""What `stats` says beside its numbers, and when it has none."""

import csv
import io
import shlex

import pytest
from statsmodels.stats.multitest import multipletests

from labbook import plugins
from labbook.cli import output

COMMAND = ["stats", "mannwhitney", "--metric", "dead", "--by", "wd"]


def prose(output):
    return " ".join(output.stdout.split())


def test_the_table_has_every_figure_and_fits_80_columns(lab, cli, monkeypatch):
    lab.study(data="signs")
    monkeypatch.setattr(output, "terminal_width", lambda: 80)
    shown = cli(*COMMAND).stdout
    assert max(map(len, shown.splitlines())) <= 80
    title, more, heading, _, last, *notes = shown.splitlines()
    assert f"{title} {more.strip()}" == (
        "wd 0.1 has about 309 fewer dead features than wd 0, at both layers "
        "(95% interval: 11.1 to 589)."
    )
    assert heading.split() == [
        "layer",
        "shift",
        "[95%]",
        "delta",
        "[95%]",
        "U",
        "p",
        "Holm",
        "median",
    ]
    assert last.split()[7:10] == ["25", "0.00794", "0.0159*"]
    assert notes[0] == "n = 5 v 5 vit runs; sweep wd, data = signs (synthetic); p: exact."
    assert "mean" in cli(*COMMAND, "--full").stdout
    assert "wilcoxon" not in shown  # five pairs are too few for it
    assert "dead: How many of the SAE's features (almost) never fire" in shown


def test_it_points_to_the_paired_test_once_that_could_be_significant(lab, cli):
    lab.study(seeds=6)
    assert "6 pairs of runs differ only in wd. `stats wilcoxon`" in cli(*COMMAND).stdout


def test_csv_has_one_row_for_each_test_at_full_precision(lab, cli):
    lab.study()
    rows = list(csv.DictReader(io.StringIO(cli(*COMMAND, "--format", "csv").stdout)))
    expected = [(test["at"]["layer"], test["p"]) for test in cli(*COMMAND, "--json").json]
    assert [(int(row["layer"]), float(row["p"])) for row in rows] == expected


def test_a_table_that_can_not_be_significant_is_one_line(lab, cli):
    lab.study(seeds=3)
    first, _, commands = prose(cli(*COMMAND)).partition(" These runs would give a test")
    assert first.endswith("Too few runs (n = 3 v 3). A p below 0.05 takes at least 4 v 4.")
    assert "delta" not in first
    assert "labbook sweep vit" in commands
    assert "delta" in cli(*COMMAND, "--full").stdout
    assert len(cli(*COMMAND, "--json").json) == 2


def test_it_says_when_holm_leaves_no_chance(lab, cli):
    lab.study(seeds=4)
    assert "no Holm p could be below 0.05" in cli(*COMMAND).stdout


@pytest.mark.parametrize("test", ["mannwhitney", "wilcoxon", "kruskal"])
def test_constant_values_are_called_so(lab, cli, test):
    for i in range(12):
        vit = lab.run("vit", wd=i % 2, seed=i // 2)
        for seed in range(1 + i % 3):
            lab.run("sae", {"dead": 0.1}, parent=vit, seed=seed)
    lab.save()
    [line] = cli("stats", test, *COMMAND[2:]).stdout.splitlines()
    assert line.endswith("dead is 0.1 in every run.")
    assert cli("stats", test, *COMMAND[2:], "--json").json[0]["p"] == 1


@pytest.mark.parametrize(
    ("lrs", "method"),
    [
        ("aaaaaa bbbbbb", "none"),
        ("aaaaab abbbbb", "stratified (van Elteren), permutation"),
        ("aaabbb aaabbb", "permutation"),
        ("aaabbb aaabb", "stratified (van Elteren), permutation"),
    ],
)
def test_confounding(lab, cli, lrs, method):
    for wd, letters in enumerate(lrs.split()):
        for seed, letter in enumerate(letters):
            lab.run(
                "vit",
                {"dead": seed + wd},
                wd=wd,
                lr=letter,
                seed=10 * wd + seed,
                name=f"{wd}{seed}",
            )
    lab.save()
    [test] = cli(*COMMAND, "--json").json
    assert (test["method"], test["confounded"]) == (method, ["lr"] if method == "none" else [])
    assert ("the effect of wd from lr" in cli(*COMMAND).stdout) == (method == "none")
    assert cli(*COMMAND, "--over", "lr", "--json").json[0]["p"] == test["p_plain"]


def test_a_childs_factor_can_be_confounded_with_its_parent(lab, cli):
    for l1 in (1, 2):
        vit = lab.run("vit", seed=l1)
        for seed in range(5):
            lab.run("sae", {"dead": seed + 10 * l1}, parent=vit, l1=l1, seed=seed)
    lab.save()
    assert "so the vit runs are the samples" in prose(cli(*COMMAND[:-1], "l1"))


def test_children_with_no_counterpart_are_explained(lab, cli):
    for i in range(8):
        lab.run("sae", {"dead": i}, parent=lab.run("vit", wd=i % 2, seed=i), l1=i % 2)
    lab.save()
    shown = cli(*COMMAND).stdout
    assert "No test for 8 runs" in shown
    assert "at equal l1" in shown
    assert "different values of l1" in prose(cli(*COMMAND, "--over", "l1"))


def test_wilcoxon_names_what_keeps_runs_from_pairing(lab, cli):
    for i in range(12):
        lab.run("vit", {"dead": i}, wd=i % 2, seed=i // 2, started=1000 + i)
    lab.save()
    assert "started" in cli("stats", "wilcoxon", *COMMAND[2:]).stdout
    assert cli("stats", "wilcoxon", *COMMAND[2:], "--over", "started", "--json").json[0]["n"] == 6


@pytest.mark.parametrize("children", [0, 1])
def test_with_nothing_to_test_it_prints_the_sweeps_to_run(lab, cli, monkeypatch, children):
    monkeypatch.setattr(plugins.backend("sae"), "pilots", {"dead": {"arch": "relu"}})
    vit = lab.run("vit", {"accuracy": 0.9}, wd=0.1, seed=0)
    like = ["--arch", "relu"]
    if children:
        like = ["--from", lab.run("sae", {"dead": 3}, parent=vit).id]
    lab.save()
    lines = cli(*COMMAND).stdout.splitlines()
    assert lines[0].startswith("Nothing to test yet")
    assert [shlex.split(line)[1:] for line in lines[-2:]] == [
        ["sweep", "vit", "--name", "wd", "--from", vit.id, "--wd", "0,0.1", "--seeds", "5"],
        ["sweep", "sae", "--name", "wd-sae", "--parent", "wd", *like],
    ]
    as_json = cli(*COMMAND, "--json")
    assert (as_json.json, as_json.stderr.splitlines()) == ([], lines)


def test_a_misspelt_name_is_an_error_even_before_any_run_has_it(lab, cli):
    lab.run("vit", {"accuracy": 0.9}, wd=0.1)
    lab.save()
    assert 'Did you mean "dead"' in cli(*COMMAND[:3], "daed", "--by", "wd", code=2).stderr
    assert 'Did you mean "dropout"' in cli(*COMMAND[:-1], "dropuot", code=2).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (
            "--metric dead --by lr",
            '"lr" is a setting of both vit and sae. Use --by vit.lr or --by sae.lr.',
        ),
        ("--metric daed --by wd", 'no result "daed". Did you mean "dead"?'),
        ("--metric dead --by vit.wdd", 'Did you mean "vit.wd"'),
        ("--metric dead --by regularizer", "vary: layer, seed and wd."),
        ("--metric dead,lo0 --by wd", 'Did you mean "l0"'),
        ("--metric , --by wd", "No result is named"),
        ("--metric wd --by wd", "not a result"),
        ("--metric dead --by accuracy", "stats kendall --x accuracy --y dead"),
        ("--metric accuracy --by sae.lr", "no ancestors"),
        ("--metric dead --by ,", "names no column"),
        ("--metric dead --by wd --sweep wdd", 'Did you mean "wd"'),
        ("--metric dead --by wd --per lyer", 'Did you mean "layer"'),
        ("--metric dead --by wd --unit vti", 'Did you mean "vit"'),
        ("--metric effective_rank[layer=99] --by wd", "effective_rank[layer=9]"),
    ],
)
def test_a_mistake_gets_one_message(lab, cli, words, message):
    lab.study()
    result = cli("stats", "mannwhitney", *words.split(), code=2)
    assert message in result.stderr
    assert (result.stdout, len(result.stderr.splitlines())) == ("", 1)


@pytest.mark.parametrize(
    "words", [COMMAND, ["ls"], ["sql", "SELECT 1"], ["table", "--metric", "x"]]
)
def test_a_query_never_creates_a_lab_book(cli, folder, words):
    assert "no lab book" in cli(*words, code=1).stderr
    assert not list(folder.iterdir())


def test_an_unset_parameter_does_not_hide_a_coordinate_in_silence(lab, cli):
    lab.run("sae", [("drop", {"k": k}, k / 10) for k in (1, 5)], k=None)
    lab.save()
    assert cli("table", "--metric", "drop", "--where", "k = 5", "--json").json[0]["mean"] == 0.5
    lab.run("sae", k=32)
    lab.save()
    assert "--where at.k" in cli("table", "--metric", "drop", "--where", "k = 5", code=2).stderr
    assert cli("table", "--metric", "drop", "--where", "at.k = 5", "--json").json[0]["mean"] == 0.5


def test_a_correlation_of_results_needs_only_seeds(lab, cli):
    vit = lab.run("vit", {"accuracy": 0.9})
    lab.save()
    shown = cli("stats", "kendall", "--x", "accuracy", "--y", "dead").stdout
    assert f"labbook sweep vit --name seeds --from {vit.id} --seeds 6\n" in shown


@pytest.mark.parametrize("words", ["ttest --metric dead", "--metric dead"])
def test_a_wrong_or_missing_test_gets_the_list(cli, words):
    assert "mannwhitney" in cli("stats", *words.split(), code=2).stderr


@pytest.mark.parametrize("words", ["mannwhitney --by wd --metric", "kendall --x wd --y"])
def test_several_metrics_are_one_holm_family(lab, cli, words):
    lab.study()
    command = ["stats", *words.split()]
    dead, l0 = (cli(*command, metric, "--json").json for metric in ("dead", "l0"))
    both = cli(*command, "dead,l0", "--json").json
    assert [(test["p"], test["family"]) for test in both] == [(t["p"], 1) for t in dead + l0]
    adjusted = multipletests([test["p"] for test in both], method="holm")[1]
    assert [test["p_holm"] for test in both] == pytest.approx(adjusted)
    assert "all 2 tables together" in cli(*command, "dead,l0").stdout
    assert "gini: Nothing to test yet" in cli(*command, "dead,gini").stdout


def test_a_diverged_parent_is_named_whichever_sweep_is_asked_for(lab, cli):
    lost = lab.run("vit", sweep="wd", status="diverged", wd=0.1, lr=1e-3, seed=9)
    lab.run("vit", sweep="other", status="diverged", wd=0.1, lr=1e-3, seed=10)
    lab.study()
    for sweep in ("wd", "wd-sae"):
        for words in (COMMAND, ["stats", "kendall", "--x", "l0", "--y", "dead"]):
            tests = cli(*words, "--sweep", sweep, "--json").json
            assert [test["left_out"] for test in tests] == [{"vit diverged": [lost.id]}] * 2
    assert f"1 run ({lost.id}): vit diverged" in cli("table", "--metric", "dead").stdout


def test_means_over_unlike_layers_are_pointed_out(lab, cli):
    lab.study()
    assert "different values of layer" not in prose(cli(*COMMAND, "--over", "layer"))
    lab.run(
        "sae",
        {"dead": 1},
        parent=lab.run("vit", sweep="wd", wd=0.1, lr=1e-3, seed=9),
        layer=3,
        lr=1e-4,
    )
    lab.save()
    assert "different values of layer" in prose(cli(*COMMAND, "--over", "layer"))
