"""Shifts, stratified tests, adjusted means, effects and power, each against an outside answer."""

import itertools
import shlex

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.stats.contingency_tables import StratifiedTable

import labbook
from labbook.stats import power_curves, shifts, stratified
from labbook.stats.tests import MANN_WHITNEY, WILCOXON

# Hollander and Wolfe's examples, as in the help page of R's wilcox.test.
TERM = [0.80, 0.83, 1.89, 1.04, 1.45, 1.38, 1.91, 1.64, 0.73, 1.46]
EARLY = [1.15, 0.88, 0.90, 0.74, 1.21]
BEFORE = [1.83, 0.50, 1.62, 2.48, 1.68, 1.88, 1.55, 3.06, 1.30]
AFTER = [0.878, 0.647, 0.598, 2.05, 1.06, 1.29, 1.06, 3.14, 1.29]


def test_shifts_equal_the_published_ones():
    assert shifts.two_samples(EARLY, TERM, 0.95) == pytest.approx((0.305, -0.15, 0.76))
    assert shifts.paired(AFTER, BEFORE, 0.95) == pytest.approx((0.46, 0.01, 0.786))


@pytest.mark.parametrize("seed", range(30))
def test_a_shifts_interval_holds_what_the_test_does_not_reject(seed):
    rng = np.random.default_rng(seed)
    first, second = rng.lognormal(0, 2, rng.integers(6, 15)), rng.normal(1, 1, rng.integers(6, 15))
    estimate, low, high = shifts.two_samples(first, second, 0.95)
    assert estimate == pytest.approx(np.median(np.subtract.outer(second, first)))
    for bound, outward in ((low, -1e-9), (high, 1e-9)):
        inside, outside = (
            stats.mannwhitneyu(first, second - bound - step, method="exact").pvalue
            for step in (-outward, outward)
        )
        assert outside < 0.05 <= inside
    counts = rng.poisson(2, (2, 20))
    halves = (counts[1] - counts[0]) / 2
    walsh = np.add.outer(halves, halves)[np.triu_indices(20)]
    assert shifts.paired(*counts.tolist(), 0.95).estimate == np.median(walsh)


def blocked(rng, sizes, shift=0.0, by_seed=0.0):
    x = np.concatenate([[0] * a + [1] * b for a, b in sizes])
    block = np.concatenate([[index] * (a + b) for index, (a, b) in enumerate(sizes)])
    seed = np.concatenate([[*range(a), *range(b)] for a, b in sizes])
    y = rng.normal(3 * block + (shift + rng.normal(0, by_seed, 40)[seed]) * x)
    return stratified.Blocked(x, y, block, seed if by_seed else None)


def test_van_elteren_in_one_block_is_the_plain_test():
    data = blocked(np.random.default_rng(0), [(30, 25)], 0.5)
    data.y = data.y.round(1)
    first, second = data.y[:30], data.y[30:]
    plain = stats.mannwhitneyu(first, second, use_continuity=False, method="asymptotic")
    found = stratified.mannwhitney(data)
    assert (found.statistic, found.p) == pytest.approx(plain)
    data.x = np.arange(55) % 3
    groups = [data.y[data.x == level] for level in range(3)]
    assert stratified.kruskal(data).p == pytest.approx(stats.kruskal(*groups).pvalue)


def test_blocks_with_one_run_of_each_level_give_friedmans_test():
    y = np.random.default_rng(0).normal([0, 0.3, 0.6], 1, (20, 3))
    data = stratified.Blocked(np.tile(range(3), 20), y.ravel(), np.repeat(range(20), 3))
    found = stratified.kruskal(data)
    assert (found.statistic, found.p) == pytest.approx(stats.friedmanchisquare(*y.T))


def test_zeros_and_ones_in_equal_blocks_give_the_mantel_haenszel_test():
    data = blocked(np.random.default_rng(0), [(30, 10), (15, 25), (20, 20)], 0.6)
    data.y = (data.y > 3 * data.block).astype(float)
    tables = [pd.crosstab(data.x[own], data.y[own]).to_numpy() for own in data.members()]
    expected = StratifiedTable(tables).test_null_odds(correction=False).pvalue
    assert stratified.mannwhitney(data).p == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        *(("plain", size) for size in (4, 10, 60)),
        *(("paired", size) for size in (6, 12, 60)),
        ("blocks", [(30, 15), (15, 25)]),
        ("blocks", [(5, 3), (2, 6), (1, 1)]),
        ("seeds", [(12, 8), (8, 12), (10, 10)]),
    ],
)
def test_shift_intervals_cover(name, size):
    rng, covered = np.random.default_rng(0), []
    for _ in range(600):
        if name in ("plain", "paired"):
            first, second = rng.lognormal(0, 1, (2, size))
            estimate = shifts.two_samples if name == "plain" else shifts.paired
            _, low, high = estimate(first, second + 0.7, 0.95)
        else:
            _, low, high = shifts.within_blocks(blocked(rng, size, 0.7, name == "seeds"), 0.95)
        covered.append(low <= 0.7 <= high)
    print(f"{name} {size}: {np.mean(covered):.1%}")
    assert np.mean(covered) >= 0.93


def test_the_stratified_delta_covers():
    rng, true = np.random.default_rng(0), 2 * stats.norm.cdf(0.7 / 2**0.5) - 1
    found = [stratified.mannwhitney(blocked(rng, [(30, 15), (15, 25)], 0.7)) for _ in range(400)]
    assert np.mean([low <= true <= high for low, high in (f.interval for f in found)]) >= 0.93


def test_a_margin_tests_equivalence(lab, cli):
    first, second = np.random.default_rng(0).normal(100, 10, (2, 20))
    for wd, scores in enumerate([first, second]):
        for seed, score in enumerate(scores):
            lab.run("net", {"score": score, "dead": 0}, wd=wd, seed=seed)
    lab.save()
    for margin in (3, 6, 9, 12):
        above = stats.mannwhitneyu(second + margin, first, alternative="greater", method="exact")
        below = stats.mannwhitneyu(second - margin, first, alternative="less", method="exact")
        tests = labbook.open().mannwhitney("score,dead", "wd", margin=margin)
        assert list(tests.equivalent) == [max(above.pvalue, below.pvalue) < 0.05, None]
    command = ["stats", "mannwhitney", "--metric", "score", "--by", "wd", "--margin"]
    assert cli(*command, "12").stdout.startswith("wd 1 and wd 0 differ by less than 12")
    assert "--margin" in cli(*command, "0", code=2).stderr


def grid(lab, rng, data, sizes, by_seed=0.0, shared_seeds=True):
    """score = 2 a + b + 3 a b, so the main effects are 3.5 and 2.5."""
    rows, own = [], rng.normal(0, by_seed, 40)
    for (a, b), size in zip(itertools.product((0, 1), (0, 1)), sizes, strict=True):
        for index in range(size):
            seed = index if shared_seeds else len(rows)
            score = rng.normal((2 + own[index]) * a + b + 3 * a * b)
            rows.append({"a": a - 0.5, "b": b - 0.5, "seed": seed, "score": score})
            lab.run("net", {"score": score}, data=data, a=a, b=b, seed=seed)
    return pd.DataFrame(rows)


def effects(cli, by="a,b"):
    return cli("stats", "effects", "--metric", "score", "--by", by, "--json").json


def test_effects_equal_the_published_analysis_of_variance(lab, cli):
    """Montgomery, Design and Analysis of Experiments, section 6.2: a chemical process's yield."""
    yields = {
        (0, 0): (28, 25, 27),
        (1, 0): (36, 32, 32),
        (0, 1): (18, 19, 23),
        (1, 1): (31, 30, 29),
    }
    seeds = itertools.count()
    for (a, b), scores in yields.items():
        for score in scores:
            lab.run("net", {"score": score}, a=a, b=b, seed=next(seeds))
    lab.save()
    terms = effects(cli)
    assert [term["term"] for term in terms] == ["a", "b", "a:b"]
    assert [term["statistic"] ** 2 for term in terms] == pytest.approx(
        [53.19, 19.15, 2.13], abs=0.05
    )
    # The book halves an interaction.
    assert [term["estimate"] for term in terms] == pytest.approx([8.33, -5, 2 * 1.67], abs=0.01)


def test_effects_take_recurring_seeds_as_the_unit(lab, cli, folder):
    rows = grid(lab, np.random.default_rng(0), "mnist", [6] * 4, by_seed=1)
    lab.save()
    own = rows.groupby("seed").apply(lambda each: smf.ols("score ~ a * b", each).fit().params)
    for term in effects(cli):
        expected = stats.ttest_1samp(own[term["term"]], 0)
        assert (term["p"], term["n"]) == (pytest.approx(expected.pvalue), 6)
        assert (term["low"], term["high"]) == pytest.approx(expected.confidence_interval())
    cli("stats", "effects", "--metric", "score", "--by", "a,b", "--out", "effects.svg")
    assert "effect on score" in (folder / "effects.svg").read_text()


def test_effects_respect_parents(lab, cli):
    scores = np.random.default_rng(0).normal(0, 1, (2, 4, 2, 3))
    for wd, seed in itertools.product((0, 1), range(4)):
        parent = lab.run("vit", wd=wd, seed=10 * wd + seed)
        for (k, child), score in np.ndenumerate(scores[wd, seed]):
            lab.run("sae", {"score": float(score)}, parent=parent, k=k, seed=child)
    lab.save()
    wd, k, _ = effects(cli, "wd,k")
    means = scores.mean((2, 3))
    assert (wd["n"], wd["estimate"]) == (8, pytest.approx(means[1].mean() - means[0].mean()))
    assert 0 <= wd["p"] - stats.ttest_ind(*means).pvalue < 0.05  # the jackknife errs upwards
    assert k["estimate"] == pytest.approx(np.diff(scores.mean((0, 1, 3)))[0])


def test_terms_that_can_not_be_told_apart_get_no_estimate(lab, cli):
    for a, seed in itertools.product((0, 1), range(5)):
        lab.run("net", {"score": 9 * a + seed}, a=a, b=a, c=a, seed=seed)
    lab.save()
    for term in effects(cli):
        assert (term["estimate"], term["significant"]) == ("NaN", False)
    assert "c" in effects(cli, "a")[0]["confounded"]


@pytest.mark.parametrize(
    ("sizes", "by_seed", "shared"),
    [([5] * 4, 1, True), ([9, 4, 5, 8], 1, True), ([9, 3, 4, 8], 0, False)],
)
def test_the_intervals_of_effects_and_adjusted_means_cover(lab, cli, sizes, by_seed, shared):
    rng = np.random.default_rng(0)
    for index in range(250):
        grid(lab, rng, f"d{index}", sizes, by_seed, shared)
    lab.save()
    true = {"a": 3.5, "b": 2.5, "a:b": 3}
    covered = np.mean([t["low"] <= true[t["term"]] <= t["high"] for t in effects(cli)])
    share_of_b = (sizes[1] + sizes[3]) / sum(sizes)
    means = {0: share_of_b, 1: 2 + 4 * share_of_b}
    cells = cli("table", "--metric", "score", "--rows", "a", "--json").json
    adjusted = np.mean([cell["low"] <= means[cell["a"]] <= cell["high"] for cell in cells])
    print(f"{sizes}: effects {covered:.1%}, means {adjusted:.1%}")
    assert min(covered, adjusted) >= 0.93


def test_a_level_that_lacks_some_settings_gets_its_least_squares_mean(lab, cli):
    rng, rows = np.random.default_rng(0), []
    for wd, lr, _ in itertools.product(range(3), range(3), range(3)):
        if wd != lr:
            rows.append({"wd": wd, "lr": lr, "score": rng.normal(10 * lr - wd)})
            lab.run("net", {"score": rows[-1]["score"]}, wd=wd, lr=lr, seed=len(rows))
    lab.save()
    frame = pd.DataFrame(rows)
    fit = smf.ols("score ~ C(wd) + C(lr)", frame).fit()
    cells = cli("table", "--metric", "score", "--rows", "wd", "--json").json
    expected = [fit.predict(frame.assign(wd=wd)).mean() for wd in range(3)]
    assert [cell["mean"] for cell in cells] == pytest.approx(expected)


def test_tables_tests_and_plots_adjust_to_the_least_squares_means(lab, cli):
    rng, rows = np.random.default_rng(0), []
    for (wd, lr), count in zip(itertools.product((0, 1), (0, 1)), (30, 15, 15, 25), strict=True):
        for _ in range(count):
            rows.append({"wd": wd, "lr": lr, "score": rng.normal(10 * lr - wd)})
            lab.run("net", {"score": rows[-1]["score"]}, wd=wd, lr=lr, seed=len(rows))
    lab.save()
    frame = pd.DataFrame(rows)
    assert frame.groupby("wd").score.mean().diff()[1] > 0  # the plain means point the wrong way
    fit = smf.ols("score ~ wd * lr", frame).fit()
    expected = pytest.approx([fit.predict(frame.assign(wd=wd)).mean() for wd in (0, 1)])
    book = labbook.open()
    with pytest.warns(
        labbook.api.LabbookWarning, match="as if every group had the same values of lr"
    ):
        assert list(book.table("score", "wd")["mean"]) == expected
    assert book.mannwhitney("score", "wd").means[0] == expected
    drawn = cli("plot", "--y", "score", "--x", "wd", "--json").json
    assert drawn["panels"][0]["series"][0]["y"] == expected


@pytest.mark.parametrize("test", [MANN_WHITNEY, WILCOXON])
@pytest.mark.parametrize("effect", [0.4, 0.9, 1.5, 2.5])
@pytest.mark.parametrize("shape", ["normal", "lognormal"])
def test_planned_power_is_the_simulated_power(test, effect, shape):
    rng = np.random.default_rng(1)

    def noise(*size):
        values = getattr(rng, shape)(0, 0.6, (2, *size))
        values = values[1] - values[0] if test is WILCOXON else values[0]
        return (values - values.mean()) / values.std()

    seeds, planned = power_curves.seeds_needed(
        test, effect, 0.8, 0.05, power_curves.noise_like(noise(5000))
    )
    first, second = noise(2, 2000, seeds)
    method = "exact" if seeds <= 50 else "asymptotic"
    if test is WILCOXON:
        p = stats.wilcoxon(second + effect, axis=1, method=method).pvalue
    else:
        p = stats.mannwhitneyu(first, second + effect, axis=1, method=method).pvalue
    print(f"{test.name} {shape} {effect}: {seeds} seeds, {planned:.1%} v {np.mean(p < 0.05):.1%}")
    assert planned >= 0.8
    assert planned == pytest.approx(np.mean(p < 0.05), abs=0.05)


def test_power_plans_a_sweep_that_runs_and_reuses_what_is_there(cli):
    pytest.importorskip("labbook_ridge")
    cli("sweep", "ridge", "--name", "pilot", "--alpha", "0,1", "--seeds", "3")
    errors = labbook.open().frame().groupby("alpha").test_error
    sd = errors.var().mean() ** 0.5
    asked = ["--metric", "test_error", "--by", "alpha"]
    [plan] = cli("stats", "power", *asked, "--difference", 2 * sd, "--json").json
    assert (plan["sd"], plan["seeds"], plan["seeds_so_far"]) == (pytest.approx(sd), 6, 3)
    assert plan["seconds"] == pytest.approx(labbook.open().frame().wall_seconds.sum())
    assert cli("stats", "power", *asked, "--difference", 2 * sd).stdout.startswith("6 seeds")
    for command in plan["commands"]:
        cli(*shlex.split(command)[1:])
    assert [test["n"] for test in cli("stats", "mannwhitney", *asked, "--json").json] == [[6, 6]]
    assert len(labbook.open().frame()) == 12


def test_power_on_a_grid_plans_for_the_seeds_means(lab, cli):
    rows = grid(lab, np.random.default_rng(0), "mnist", [8] * 4, by_seed=1)
    lab.save()
    means = rows.groupby(["a", "seed"]).score.mean()
    [plan] = labbook.open().power("score", "a", 1).to_dict("records")
    assert plan["sd"] == pytest.approx(means.groupby("a").var().mean() ** 0.5)
    assert "--a 0,1 --b 0,1 --seeds" in plan["commands"][0]


def test_zeros_do_not_make_levels_equivalent(lab):
    for wd, seed in itertools.product((0, 1), range(20)):
        lab.run("net", {"dead": 1000 if wd and seed < 4 else 0}, wd=wd, seed=seed)
    lab.save()
    [test] = labbook.open().mannwhitney("dead", "wd", margin=30).to_dict("records")
    assert (test["shift"], test["equivalent"]) == (0, False)


def test_a_drawn_setting_with_an_optimum_gets_a_bend(lab, cli):
    rng = np.random.default_rng(0)
    for x in [0, 1, *rng.random(30)]:
        lab.run("net", {"score": rng.normal(-8 * (x - 0.5) ** 2, 0.05)}, x=float(x))
    lab.save()
    slope, bend = effects(cli, "x")
    assert (slope["significant"], bend["term"]) == (False, "x^2")
    assert bend["low"] < -2 < bend["high"] < 0
    assert "highest at middling" in cli("stats", "effects", "--metric", "score", "--by", "x").stdout


@pytest.mark.slow
def test_a_plan_allows_for_dropouts(lab, cli):
    rng = np.random.default_rng(0)
    noise = power_curves.noise_like([])
    seeds, planned = power_curves.seeds_with_dropouts(MANN_WHITNEY, 1.5, 0.8, 0.05, noise, 0.1)
    for data, wd, seed in itertools.product(range(300), (0, 1), range(seeds)):
        results = {} if rng.random() < 0.1 else {"score": rng.normal(1.5 * wd)}
        status = "done" if results else "failed"
        lab.run("net", results, data=f"d{data}", status=status, wd=wd, seed=seed)
    lab.save()
    tests = cli("stats", "mannwhitney", "--metric", "score", "--by", "wd", "--json").json
    assert planned == pytest.approx(np.mean([test["significant"] for test in tests]), abs=0.05)
