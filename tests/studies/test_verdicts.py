"""The verdict rule, on made-up rows whose effects are known."""

import itertools
import random
import shlex
from pathlib import Path

import pytest
from scipy import stats

from labbook.report.context import ReportContext
from labbook.studies.claims import judge
from labbook.studies.definition import read
from labbook.studies.instance import StudyInstance
from notebooks import Pages

STUDY = """
title = "Mine"
data.images = { default = "real" }
scale.paper = { differs = "Not at all.", exact = true }
scale.small = { differs = "Smaller." }
scale.toy = { differs = "Tiny." }
sweep = [{ name = "a", backend = "net", data = "images" }]

[[claim]]
text = "It is so."
published = "7"
sweep = "a"
metric = "score"
"""


@pytest.fixture
def verdict(book):
    def of(claim, scale="small"):
        Path("mine.toml").write_text(STUDY + claim.replace("; ", "\n"))
        study = read(Path("mine.toml"))[scale]
        return judge(ReportContext(book), StudyInstance("mine", scale, "", study), study.claim[0])

    return of


def fill(book, slopes, seeds, levels=(0, 1), noise=1.0, scale="small", **facts):
    """score = slope × wd + noise, with a slope for each layer. Levels share their noise, so a
    slope of 0 is exactly no effect."""
    pages, draw = Pages(book), random.Random(0)
    for seed in range(seeds):
        errors = [draw.gauss(0, noise) for _ in slopes]
        for wd in levels:
            results = [("score", {"layer": n}, s * wd + errors[n]) for n, s in enumerate(slopes)]
            pages.add("net", {"wd": wd, "seed": seed}, results, sweep=f"mine/{scale}/a", **facts)
    return pages


def expecting(expect, kind="mannwhitney"):
    return f'kind = "{kind}"; by = "wd"; expect = "{expect}"'


@pytest.mark.parametrize("kind", ["mannwhitney", "wilcoxon", "kendall"])
@pytest.mark.parametrize(
    ("slope", "rises", "falls", "same"),
    [
        (5, "agrees", "disagrees", "disagrees"),
        (-5, "disagrees", "agrees", "disagrees"),
        (0, "disagrees", "disagrees", "agrees"),
    ],
)
def test_known_effects(book, verdict, kind, slope, rises, falls, same):
    fill(book, [slope], seeds=60).write()
    found = [verdict(expecting(each, kind)).verdict for each in ("rises", "falls", "same")]
    assert found == [rises, falls, same]


@pytest.mark.parametrize(("slope", "seeds"), [(0, 5), (50, 3), (-50, 2)])
def test_few_runs_decide_nothing(book, verdict, slope, seeds):
    fill(book, [slope], seeds).write()
    assert {verdict(expecting(e)).verdict for e in ("rises", "falls", "same")} == {"inconclusive"}


@pytest.mark.parametrize(
    ("kind", "margin", "expected"),
    [
        ("mannwhitney", 1.5, "agrees"),
        ("mannwhitney", 0.01, "inconclusive"),
        ("effects", 1.5, "agrees"),
    ],
)
def test_a_margin_in_the_metrics_units_tests_equivalence(book, verdict, kind, margin, expected):
    fill(book, [0], 12).write()
    claim = f'kind = "{kind}"; by = "wd"; expect = "same"; shift_margin = {margin}'
    assert verdict(claim).verdict == expected


@pytest.mark.parametrize(
    ("slope", "expected"), [(5, "inconclusive"), (0, "agrees"), (-5, "agrees")]
)
def test_an_effect_that_its_control_shows_too_gets_no_verdict(book, verdict, slope, expected):
    pages, draw = Pages(book), random.Random(0)
    for seed, wd in itertools.product(range(8), (0, 1)):
        results = [("score", {}, 5 * wd + draw.random()), ("other", {}, slope * wd + seed / 8)]
        pages.add("net", {"wd": wd, "seed": seed}, results, sweep="mine/small/a")
    pages.write()
    assert verdict(expecting("rises") + '; control = "other"').verdict == expected


@pytest.mark.parametrize(("ceiling", "expected"), [(1, "inconclusive"), (9, "agrees")])
def test_a_result_at_its_ceiling_gets_no_verdict(book, verdict, ceiling, expected):
    fill(book, [5], 10, noise=0.1).write()
    assert verdict(expecting("rises", "kendall") + f"; ceiling = {ceiling}").verdict == expected


@pytest.mark.parametrize(("half", "expected"), [(0.01, "agrees"), (0.1, "inconclusive")])
def test_a_mean_takes_its_interval_from_the_result_that_is_named(book, verdict, half, expected):
    pages = Pages(book)
    for seed in range(5):
        results = [("score", {}, 0.85 + seed / 1000), ("half", {}, half)]
        pages.add("net", {"seed": seed}, results, sweep="mine/small/a")
    pages.write()
    assert verdict('kind = "mean"; between = [0.8, 1]; half_width = "half"').verdict == expected


@pytest.mark.parametrize("expect", ["falls", "same"])
def test_a_constant_result_neither_agrees_nor_disagrees(book, verdict, expect):
    fill(book, [0], 16, noise=0).write()
    assert verdict(expecting(expect)).verdict == "can't be tested"


@pytest.mark.parametrize(
    ("slopes", "expected", "tally"),
    [
        ([5, 5, 5, 5], "agrees", "Of 4: 4 agree."),
        ([5, 5, 5, -5], "disagrees", "Of 4: 3 agree and 1 disagrees."),
        ([5, 5, 5, 0], "inconclusive", "Of 4: 3 agree and 1 disagrees."),
        ([0, 0, 0, 0], "disagrees", "Of 4: 4 disagree."),
    ],
)
def test_a_claim_about_every_layer(book, verdict, slopes, expected, tally):
    fill(book, slopes, seeds=40).write()
    found = verdict(expecting("rises"))
    assert (found.verdict, found.ours[-1]) == (expected, tally)


def test_noise_seldom_agrees_with_a_direction(book, verdict):
    pages, draw = Pages(book), random.Random(1)
    for wd, seed in itertools.product([0, 1], range(10)):
        results = [("score", {"trial": n}, draw.gauss(0, 1)) for n in range(100)]
        pages.add("net", {"wd": wd, "seed": seed}, results, sweep="mine/small/a")
    pages.write()
    tally = verdict(expecting("rises")).ours[-1].split()
    agreeing = next((int(n) for n, word in itertools.pairwise(tally) if word[:5] == "agree"), 0)
    assert tally[:2] == ["Of", "100:"]
    assert agreeing <= 7  # 2.2 are expected


def test_a_mean_is_judged_by_its_t_interval(book, verdict):
    pages = fill(book, [10], seeds=6, levels=[1]).write()
    values = [results[0].value for results in pages.results.values()]
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    for between, expected in [
        ([low - 0.01, high + 0.01], "agrees"),
        ([low + 0.01, "inf"], "inconclusive"),
        ([high - 0.01, "inf"], "inconclusive"),
        ([high + 0.01, "inf"], "disagrees"),
        (["-inf", low - 0.01], "disagrees"),
    ]:
        found = verdict('kind = "mean"; between = [{}, {}]'.format(*between))
        assert found.verdict == expected
    assert f"[{low:.4g}, {high:.4g}], n = 6" in found.ours[0]


@pytest.mark.parametrize(
    ("scale", "data", "expected"),
    [
        ("paper", "real", "agrees"),
        ("paper", "sample", "inconclusive"),
        ("small", "real", "inconclusive"),
    ],
)
def test_a_papers_number_needs_its_design_and_data(book, verdict, scale, data, expected):
    fill(book, [7], seeds=1, levels=[1], noise=0, scale=scale, data_name=data).write()
    found = verdict('kind = "mean"; between = [6.9, 7.1]; exact = true', scale)
    assert (found.verdict, found.ours[0]) == (expected, "score 7, n = 1, so no interval.")


def test_no_verdict_at_toy_scale_or_before_the_sweep_ends(book, verdict):
    fill(book, [5], seeds=8, scale="toy").write()
    pages = fill(book, [5], seeds=8, data_name="real")
    pages.add("net", {"wd": 1, "seed": 99}, sweep="mine/small/a", status="queued")
    pages.write()
    for scale, why in [("toy", "toy scale"), ("small", "1 run left")]:
        found = verdict(expecting("rises"), scale)
        assert found.verdict == "inconclusive"
        assert why in found.ours[-1]


def test_no_verdict_from_runs_that_an_edited_study_no_longer_has(book, verdict, monkeypatch):
    fill(book, [5], seeds=8, levels=(0, 1, 2)).write()
    for levels, expected in [("[0, 1, 2.0]", "agrees"), ("[0, 1]", "inconclusive")]:
        edited = STUDY.replace('backend = "net"', f'backend = "net", grid.wd = {levels}')
        with monkeypatch.context() as patch:
            patch.setitem(globals(), "STUDY", edited)
            found = verdict(expecting("rises"))
        assert found.verdict == expected
    assert "still has wd = 2" in found.ours[-1]


def test_a_correlation_with_a_constant_result_cannot_be_tested(book, verdict):
    pages = Pages(book)
    for seed in range(20):
        pages.add("net", {"seed": seed}, {"score": seed, "dead": 0}, sweep="mine/small/a")
    pages.write()
    assert verdict('kind = "kendall"; by = "dead"; expect = "falls"').verdict == "can't be tested"


def test_not_run_without_the_sweep_or_the_rows(book, verdict):
    fill(book, [5], seeds=8).write()
    assert verdict(expecting("rises"), "paper").verdict == "not run"
    assert verdict(expecting("rises") + '; where = "wd > 3"').verdict == "not run"


def test_the_evidence_s_command_gives_the_same_test(book, verdict, cli):
    pages = fill(book, [1], seeds=9).write()
    found = verdict(expecting("rises"))
    [test] = cli(*shlex.split(found.evidence[-1].commands[0])[1:], "--json").json
    scores = [[pages.results[r.id][0].value for r in pages.runs[wd::2]] for wd in (0, 1)]
    assert test["p"] == pytest.approx(stats.mannwhitneyu(*scores, method="exact").pvalue)
    assert f"n = 9 v 9, p = {test['p']:.3g}" in found.ours[0]
