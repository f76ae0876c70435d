"""Ordinary designs that fool a plain test, simulated through the command line.

Each experiment has a data set of its own, so that one command tests them all, each alone.
With `-s`, the slow tests print the table of docs/statistics.md.
"""

import itertools
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

FALSE_STARS = 0.07


def unbalanced(lab, rng, data, effect):
    """wd × lr with 30, 15, 15 and 25 runs. The best test ranks within each lr."""
    blocks = {0: ([], []), 1: ([], [])}
    for (wd, lr), count in zip(itertools.product((0, 1), (0, 1)), (30, 15, 15, 25), strict=True):
        for seed in range(count):
            blocks[lr][wd].append(rng.normal(3 * lr + 0.65 * effect * wd))
            lab.run("net", {"score": blocks[lr][wd][-1]}, data=data, wd=wd, lr=lr, seed=seed)
    return van_elteren(blocks.values())


def van_elteren(blocks):
    total = variance = 0
    for first, second in blocks:
        m, n = len(first), len(second)
        total += (stats.mannwhitneyu(second, first).statistic - m * n / 2) / (m + n + 1)
        variance += m * n / (12 * (m + n + 1))
    return 2 * stats.norm.sf(abs(total) / variance**0.5)


def worst_fail(lab, rng, data, effect):
    """The worst 8 of 16 fail at one level. With a real effect, the worst 2 fail at the better
    level. The best test knows to rank them last."""
    first, second = rng.normal(1.2 * effect, 1, 16), np.sort(rng.normal(0, 1, 16))
    failures = 2 if effect else 8
    for seed in range(16):
        lab.run("net", {"score": -first[seed]}, data=data, wd=0, seed=seed)
        results = {} if seed < failures else {"score": second[seed]}
        lab.run("net", results, data=data, status="done" if results else "failed", wd=1, seed=seed)
    return stats.mannwhitneyu(-first, [-99] * failures + list(second[failures:])).pvalue


def nested_seeds(lab, rng, data, effect):
    """Five SAEs on each of 3 v 3 ViTs, or for a real effect 5 v 5, as flat runs with two seeds."""
    vits = rng.normal(0, 1, (2, 5 if effect else 3)) + np.array([[0], [2.4 * effect]])
    scores = vits[..., None] + rng.normal(0, 0.6, (*vits.shape, 5))
    for (wd, vit, sae), score in np.ndenumerate(scores):
        lab.run("net", {"score": float(score)}, data=data, wd=wd, vit_seed=vit, sae_seed=sae)
    return stats.mannwhitneyu(*scores.mean(2)).pvalue


def effect_varies_by_seed(lab, rng, data, effect):
    """Six seeds across a 2 × 2 grid of other settings."""
    own = rng.normal(1.8 * effect, 1, 6)
    scores = rng.normal(0, 0.4, (2, 2, 2, 6)) + np.array([0, 1])[:, None, None, None] * own
    for (wd, lr, batch, seed), score in np.ndenumerate(scores):
        lab.run("net", {"score": float(score)}, data=data, wd=wd, lr=lr, batch=batch, seed=seed)
    return stats.wilcoxon((scores[1] - scores[0]).mean((0, 1))).pvalue


def same_weights(lab, rng, data, effect):
    """Five models a side, each under four values of a setting that changes no weight."""
    scores = rng.normal(0, 1, (2, 5)) + np.array([[0], [2.2 * effect]])
    for (wd, seed), score in np.ndenumerate(scores):
        for eps in range(4):
            run = lab.run("net", {"score": float(score)}, data=data, wd=wd, seed=seed, eps=eps)
            lab.weights[run.id] = f"{data}x{wd}x{seed}"
    return stats.mannwhitneyu(*scores).pvalue


def edited_code(lab, rng, data, effect):
    """An edit that raises the score falls between the levels. Real effect: it falls between the
    seeds, and each level has runs from before and after it."""
    blocks = {"old": ([], []), "new": ([], [])}
    for wd, seed in itertools.product((0, 1), range(12)):
        code = "new" if (seed >= 8 - 4 * wd if effect else wd) else "old"
        blocks[code][wd].append(rng.normal(3 * (code == "new") + 1.5 * effect * wd))
        facts = {"code": code}
        lab.run("net", {"score": blocks[code][wd][-1]}, data=data, facts=facts, wd=wd, seed=seed)
    return van_elteren(blocks.values()) if effect else 1


DESIGNS = [unbalanced, worst_fail, nested_seeds, effect_varies_by_seed, same_weights, edited_code]


def simulate(lab, cli, design, effect, experiments):
    """The share that labbook stars, in the right direction if there is one, and the best test's."""
    rng = np.random.default_rng(0)
    best = [design(lab, rng, f"d{index}", effect) < 0.05 for index in range(experiments)]
    lab.save()
    test = "wilcoxon" if design is effect_varies_by_seed else "mannwhitney"
    tests = cli("stats", test, "--metric", "score", "--by", "wd", "--json").json
    assert len(tests) == experiments
    starred = [t["significant"] and (not effect or t["shift"] > 0) for t in tests]
    return np.mean(starred), np.mean(best)


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS)
def test_a_design_without_an_effect_is_seldom_starred(lab, cli, capsys, design):
    share, _ = simulate(lab, cli, design, 0, 500)
    with capsys.disabled():
        print(f"\n{design.__name__}, no effect: {share:.1%}")
    assert share <= FALSE_STARS


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS)
def test_a_real_effect_is_found_nearly_as_often_as_by_the_best_test(lab, cli, capsys, design):
    share, best = simulate(lab, cli, design, 1, 300)
    with capsys.disabled():
        print(f"\n{design.__name__}, real effect: {share:.1%}, best test {best:.1%}")
    assert best > 0.6
    assert share >= best - 0.07


@pytest.mark.slow
@pytest.mark.parametrize(("effect", "experiments"), [(0, 500), (1, 300)])
def test_an_import_with_nested_seeds(cli, capsys, folder, effect, experiments):
    rng, rows = np.random.default_rng(0), []
    table = SimpleNamespace(run=lambda _, results, **settings: rows.append(settings | results))
    best = [nested_seeds(table, rng, f"d{index}", effect) < 0.05 for index in range(experiments)]
    pd.DataFrame(rows).to_csv(folder / "saes.csv", index=False)
    cli("import", "saes.csv", "--backend", "net", "--metrics", "score")
    tests = cli("stats", "mannwhitney", "--metric", "score", "--by", "wd", "--json").json
    assert len(tests) == experiments
    share = np.mean([test["significant"] for test in tests])
    with capsys.disabled():
        print(f"\nimport, effect {effect}: {share:.1%}, best {np.mean(best):.1%}")
    assert share >= np.mean(best) - 0.07 if effect else share <= FALSE_STARS


@pytest.mark.slow
@pytest.mark.parametrize("effect", [0, 1])
def test_ten_metrics_in_one_command(lab, cli, capsys, effect):
    rng, starred, best = np.random.default_rng(0), [], []
    names = [f"m{index}" for index in range(10)]
    for experiment in range(200):
        scores = rng.normal(0, 1, (2, 12, 10))
        scores[1, :, 0] += 1.7 * effect
        for wd, seed in itertools.product((0, 1), range(12)):
            results = dict(zip(names, scores[wd, seed].tolist(), strict=True))
            lab.run("net", results, sweep="now", data=f"d{experiment}", wd=wd, seed=seed)
        lab.save()
        tests = cli(
            "stats", "mannwhitney", "--metric", ",".join(names), "--by", "wd", "--json"
        ).json
        starred.append(any(test["significant"] for test in (tests[:1] if effect else tests)))
        best.append(stats.mannwhitneyu(*scores[..., 0], method="exact").pvalue < 0.005)
        cli("rm", "now", "--yes")
    with capsys.disabled():
        print(f"\nten metrics, effect {effect}: {np.mean(starred):.1%}, best {np.mean(best):.1%}")
    assert np.mean(starred) >= np.mean(best) if effect else np.mean(starred) <= FALSE_STARS


def random_design(lab, rng, data):
    """Cells of any size, some missing; large effects of all but wd; parents with several children;
    seeds that move every run that has them; and failures among the worst runs of one level."""
    shape = rng.integers(2, 4), rng.integers(1, 4)
    cells, seeds = rng.normal(0, 3, shape), rng.normal(0, rng.choice([0, 1]), 20)
    cut = rng.choice([-np.inf, -1])
    for (lr, batch), level in np.ndenumerate(cells):
        for wd in (0, 1):
            for seed in range(rng.choice([0, 1, 2, 5, 9])):
                own = rng.normal(seeds[seed])
                status = "diverged" if wd and own < cut else "done"
                settings = {"wd": wd, "lr": lr, "batch": batch, "seed": seed}
                parent = lab.run("net", data=data, sweep=data, status=status, **settings)
                for child in range(rng.integers(1, 4) if status == "done" else 0):
                    lab.run(
                        "sae", {"score": rng.normal(level + own, 0.3)}, parent=parent, seed=child
                    )


@pytest.mark.parametrize("experiments", [25, pytest.param(500, marks=pytest.mark.slow)])
def test_random_unbalanced_nested_and_incomplete_designs(lab, cli, capsys, experiments):
    rng = np.random.default_rng(experiments)
    for index in range(experiments):
        random_design(lab, rng, f"d{index}")
    lab.save()
    for command in (
        "mannwhitney --by wd --metric",
        "kruskal --by wd --metric",
        "wilcoxon --by wd --metric",
        "effects --by wd --metric",
        "kendall --x wd --y",
    ):
        tests = cli("stats", *command.split(), "score", "--json").json
        assert len(tests) > experiments / 2
        share = sum(test["significant"] for test in tests) / len(tests)
        assert share <= (FALSE_STARS if experiments > 100 else 0.2), command
        assert not any(test["significant"] for test in tests if test["confounded"])


@pytest.mark.parametrize("kind", ["drawn", "with seeds", "from other ranges"])
def test_a_random_search_keeps_the_plain_test_but_is_not_fooled(lab, cli, kind):
    rng, scores = np.random.default_rng(1), {}
    for data, draw in itertools.product(range(60), range(30)):
        wd = draw % 2
        lr = rng.uniform(0, 1) + (0.5 * wd if kind == "from other ranges" else 0)
        settings = {"wd": wd, "lr": lr, "batch": int(rng.choice([32, 64, 128]))}
        own = rng.normal(6 * lr, 1, 3 if kind == "with seeds" else 1)
        scores.setdefault(f"d{data}", ([], []))[wd].append(own.mean())
        for seed, score in enumerate(own):
            lab.run("net", {"score": score}, data=f"d{data}", seed=seed, **settings)
    lab.save()
    tests = cli("stats", "mannwhitney", "--metric", "score", "--by", "wd", "--json").json
    plain_share = np.mean([test["method"] == "exact" for test in tests])
    assert plain_share < 0.1 if kind == "from other ranges" else plain_share > 0.9
    assert {tuple(test["n"]) for test in tests} == {(15, 15)}
    for command in (["stats", "effects", "--by", "wd"], ["table", "--rows", "wd"]):
        found = cli(*command, "--metric", "score", "--json").json
        assert {each["n"] for each in found} == {15 if command[0] == "table" else 30}
    plain = [stats.mannwhitneyu(*scores[t["at"]["data"]], method="exact").pvalue for t in tests]
    assert [test["p_plain"] for test in tests] == pytest.approx(plain)
    assert sum(test["significant"] for test in tests) <= 6
    assert (np.mean(np.array(plain) < 0.05) > 0.8) == (kind == "from other ranges")


def test_diverged_runs_are_counted_tested_and_keep_a_trend_out_of_the_report(lab, cli, folder):
    rng = np.random.default_rng(0)
    for lr, lost in {1: 0, 2: 31}.items():
        for seed, score in enumerate(np.sort(rng.normal(0, 1, 40))):
            results, status = ({}, "diverged") if seed < lost else ({"score": score}, "done")
            lab.run("net", results, sweep="s", status=status, lr=lr, seed=seed)
    lab.save()
    command = ["stats", "mannwhitney", "--metric", "score", "--by", "lr"]
    [test] = cli(*command, "--json").json
    assert (test["dropouts"], test["significant"], test["p_plain"] < 0.01) == ([0, 31], False, True)
    assert test["dropout_p"] == pytest.approx(stats.fisher_exact([[0, 40], [31, 9]]).pvalue)
    assert cli(*command).stdout.startswith("No answer: the runs that dropped out")
    assert cli(*command, "--where", "status = done", "--json").json[0]["significant"]
    cells = cli("table", "--metric", "score", "--rows", "lr", "--json")
    assert [cell["dropouts"] for cell in cells.json] == [0, 31]
    assert "31 of 40 at lr = 2" in cells.stderr
    cli("report", "--out", "report.md")
    assert "rises with" not in (folder / "report.md").read_text()


def test_a_failure_that_was_retried_is_no_dropout(lab, cli):
    lab.run("net", status="failed", wd=1, seed=0)
    for wd, seed in itertools.product((0, 1), range(4)):
        lab.run("net", {"score": wd + seed / 10}, wd=wd, seed=seed)
    lab.save()
    [test] = cli("stats", "mannwhitney", "--metric", "score", "--by", "wd", "--json").json
    assert (test["dropouts"], test["significant"]) == ([0, 0], True)


def test_equal_weights_are_one_sample_in_tests_and_tables(lab, cli):
    same_weights(lab, np.random.default_rng(0), "mnist", 0)
    lab.save()
    assert cli("stats", "kruskal", "--metric", "score", "--by", "wd", "--json").json[0]["n"] == [
        5,
        5,
    ]
    assert [c["n"] for c in cli("table", "--metric", "score", "--rows", "wd", "--json").json] == [
        5,
        5,
    ]


def test_few_seeds_are_named_as_the_limit_of_a_result(lab, cli):
    for wd, lr, seed in itertools.product((0, 1), range(3), range(2)):
        lab.run("net", {"score": 9 * wd + lr + seed / 7}, wd=wd, lr=lr, seed=seed)
    lab.save()
    for command in (
        ["stats", "mannwhitney"],
        ["stats", "wilcoxon"],
        ["stats", "effects"],
        ["table"],
    ):
        shown = cli(*command, "--metric", "score", "--by", "wd").stdout
        assert "use only the seeds 0 and 1, so other seeds may give another" in shown


def test_an_effect_is_found_in_its_own_direction_against_a_drawn_setting(lab, cli):
    rng = np.random.default_rng(0)
    for draw in range(60):
        wd, lr = draw % 2, rng.uniform(0, 1) + draw % 2 / 2
        lab.run("net", {"score": rng.normal(6 * lr - wd, 0.3)}, wd=wd, lr=lr)
    lab.save()
    [test] = cli("stats", "mannwhitney", "--metric", "score", "--by", "wd", "--json").json
    assert test["significant"]
    assert test["shift_low"] < -1 < test["shift_high"] < 0
    low, high = cli("table", "--metric", "score", "--rows", "wd", "--json").json
    assert high["mean"] - low["mean"] == pytest.approx(test["shift"])


def test_two_results_are_correlated_over_models_and_not_their_children(lab, cli):
    own = np.random.default_rng(0).normal(0, 1, (6, 2))
    for vit, sae in itertools.product(range(6), range(5)):
        results = {"a": own[vit, 0] + sae / 99, "b": own[vit, 1] - sae / 99}
        lab.run("net", results, seed_vit=vit, seed_sae=sae)
    lab.save()
    [test] = cli("stats", "kendall", "--x", "a", "--y", "b", "--json").json
    assert (test["n"], test["p"]) == (6, pytest.approx(stats.kendalltau(*own.T).pvalue))


def test_empty_cells_and_stopped_runs_are_dropouts(cli, folder):
    rows = [
        f"{wd},{seed},{seed if wd == 0 or seed > 11 else ''}" for wd in (0, 1) for seed in range(16)
    ]
    (folder / "runs.csv").write_text("\n".join(["wd,seed,score", *rows]))
    cli("import", "runs.csv", "--backend", "net", "--metrics", "score")
    [test] = cli("stats", "mannwhitney", "--metric", "score", "--by", "wd", "--json").json
    assert (test["dropouts"], test["p_plain"] < 0.05, test["significant"]) == ([0, 12], True, False)


def test_one_missing_run_leaves_five_seeds_the_unit(lab, cli):
    for wd, lr, seed in list(itertools.product((0, 1), range(4), range(5)))[1:]:
        lab.run("net", {"score": lr / 99 + wd * (seed - 0.5) + seed / 7}, wd=wd, lr=lr, seed=seed)
    lab.save()
    [test] = cli("stats", "mannwhitney", "--metric", "score", "--by", "wd", "--json").json
    assert (test["unit"], test["n"], test["significant"]) == ("seed", [5, 5], False)
