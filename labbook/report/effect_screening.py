"""Tests every result of an experiment against every factor, and allows for how many that is."""

from __future__ import annotations

import gc
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from labbook.query.columns import LAYER, Column, split, varies
from labbook.report.experiment import Experiment
from labbook.stats import ranktests
from labbook.stats.comparisons import MAX_LEVELS, add_comparison
from labbook.stats.correlation import add_correlation
from labbook.stats.families import Families
from labbook.stats.findings import ALPHA, Findings, TestResult
from labbook.stats.terms import is_slope
from labbook.stats.tests import EFFECTS, KENDALL, KRUSKAL, MANN_WHITNEY, WILCOXON, Layout, Test
from labbook.stats.units import count_units, depth_of_parents

MAX_METRICS = 40
MAX_FACTORS = 12
FEW_LEVELS = 8
MANY_PAIRS = 16
"""With fewer, the smallest p of a signed-rank test is too large to survive many tests."""


@dataclass
class Question:
    """Does this factor move this result? It has a test for each layer, data set and so on."""

    metric: str
    factor: Column
    findings: Findings
    command: str
    holding: list[TestResult] = field(default_factory=list)
    """The tests that stay significant when adjusted for all the others of the experiment."""
    bend: bool = False
    """Whether it asks only if the result is highest or lowest at the factor's middle values."""

    @property
    def label(self) -> str:
        return f"{self.factor.label}^2" if self.bend else self.factor.label

    @property
    def asked(self) -> list[TestResult]:
        return [test for test in self.findings.tests if test.bend or not self.bend]

    @property
    def tests(self) -> list[TestResult]:
        """Without those that could not have been significant, which can't be false alarms."""
        return [test for test in self.asked if not test.untestable]

    @property
    def leads(self) -> list[TestResult]:
        """Significant within their own table."""
        return [test for test in self.tests if test.significant]

    @property
    def p(self) -> float:
        """The smallest, as adjusted within its own table."""
        return min((test.p_holm for test in self.tests), default=math.inf)

    @property
    def powerless(self) -> bool:
        """Whether no table has the runs for a significant test, however the values fall."""
        return not any(could_hold(family.tests) for family in self.findings.families)

    @property
    def constant(self) -> bool:
        tests = self.asked
        return bool(tests) and all(test.outcome.constant for test in tests)

    @property
    def confounded(self) -> bool:
        return bool(self.tests) and all(test.confounded for test in self.tests)

    @property
    def direction(self) -> int:
        """1 if the result rises with the factor in every significant test, -1 if it falls."""
        tests = self.holding or self.leads
        ordered = all(
            test.test.layout != Layout.ALL_LEVELS
            and not test.bend
            and all(isinstance(v, int | float) for v in test.levels)
            for test in tests
        )
        signs = {int(math.copysign(1, test.outcome.effect)) for test in tests}
        return signs.pop() if ordered and len(signs) == 1 else 0

    @property
    def strength(self) -> tuple[int, float]:
        """Sorts the best evidence first."""
        return (0 if self.holding else 1 if self.leads else 2), self.p


def could_hold(tests: Sequence[TestResult]) -> bool:
    """Whether any would survive adjustment for all, if the groups separated completely."""
    return min(ranktests.holm([test.outcome.smallest_p for test in tests]), default=1) < ALPHA


def screen(experiment: Experiment) -> list[Question]:
    factors = {
        factor: test_for(experiment, factor) for factor in experiment.questioned[:MAX_FACTORS]
    }
    # Kendall's test sees only a trend, and a random search looks for an optimum.
    drawn = [f for f, test in factors.items() if test is KENDALL and _is_drawn(experiment, f)]
    questions = []
    for metric in experiment.testable[:MAX_METRICS]:
        for factor, kind in factors.items():
            questions.append(_ask(experiment, metric, factor, kind))
            if factor in drawn:
                questions.append(replace(_ask(experiment, metric, factor, EFFECTS), bend=True))
    pairs = [(question, test) for question in questions for test in question.tests]
    adjusted = ranktests.holm([test.outcome.p for _, test in pairs])
    for (question, test), p in zip(pairs, adjusted, strict=True):
        if p < ALPHA and test.significant:
            question.holding.append(test)
    return questions


def test_for(experiment: Experiment, factor: Column) -> Test:
    """The design alone chooses the test: results have no say, or p would mean nothing."""
    levels = experiment.levels(factor)
    numeric = all(isinstance(level, int | float) for level in levels)
    if matched := _matched_test(experiment, factor):
        return matched
    if depth_of_parents(experiment.rows, factor.depth) < factor.depth:
        return KENDALL if numeric and len(levels) > 2 else WILCOXON  # within each parent
    if len(levels) == 2:
        return MANN_WHITNEY
    # Kendall's test would miss an optimum in the middle, as a learning rate has.
    replicated = len(levels) <= min(MAX_LEVELS, count_units(experiment.rows, factor.depth) / 3)
    return KENDALL if numeric and not replicated else KRUSKAL


def _is_drawn(experiment: Experiment, factor: Column) -> bool:
    """Whether it has so many values that `stats effects` gives it a slope and a bend."""
    return is_slope([factor.value(row) for row in experiment.rows])


def _matched_test(experiment: Experiment, factor: Column) -> Test | None:
    """In a factorial sweep, pooling would hide a small effect behind the others' large ones."""
    population, levels = experiment.population, experiment.levels(factor)
    others = [each for each in experiment.factors if each != factor and each.depth == factor.depth]
    by_parent = depth_of_parents(experiment.rows, factor.depth) < factor.depth
    if by_parent or len(levels) > FEW_LEVELS or not any(each.name != LAYER for each in others):
        return None
    blocks = split(experiment.rows, others).values()
    if not all(varies(factor, rows) for rows in blocks):
        return None
    seeds = len(split(experiment.rows, population.seeds(factor.depth)))
    layers = len(split(experiment.rows, [each for each in others if each.name == LAYER]))
    pairs = seeds if seeds >= WILCOXON.fewest else seeds * len(blocks) // layers
    return WILCOXON if len(levels) == 2 and pairs >= MANY_PAIRS else EFFECTS


def _forget_samples(test: TestResult) -> None:
    """Hundreds of tests would each hold a row for every run. Only their ids are shown, and a
    significant bend's values."""
    test.at_extremes, test.extremes = list, []  # p has allowed for them already
    if test.runs and not (test.bend and test.significant):  # `runs` is cached by reading it
        test.samples = []


def _ask(experiment: Experiment, metric: str, factor: Column, test: Test) -> Question:
    column, pool, families = experiment.column(metric), experiment.sweep is None, Families()
    if test.layout == Layout.POINTS:
        add_correlation(families, experiment.population, test, factor, column, pool)
        flags = {"x": factor.label, "y": column.label}
    else:
        add_comparison(families, experiment.population, test, column, [factor], pool)
        flags = {"metric": column.label, "by": factor.label}
    found = families.findings()
    for each in found.tests:
        _forget_samples(each)
    gc.collect(0)  # the collector is paused, and a question's samples lie in cycles
    words = ["stats", test.name]
    if pool:
        words.append("--pool")
        for family in found.families:
            family.source = "outside sweeps"
    command = experiment.context.command(*words, options=experiment.options, **flags)
    return Question(metric, factor, found, command)
