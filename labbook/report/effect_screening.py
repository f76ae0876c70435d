"""Tests every result of an experiment against every factor, and allows for how many that is."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from labbook.errors import UsageError
from labbook.query.columns import Column
from labbook.report.experiment import Experiment
from labbook.stats import ranktests
from labbook.stats.comparisons import compare
from labbook.stats.correlation import correlate
from labbook.stats.findings import ALPHA, Findings, Test
from labbook.stats.units import unit_of

MAX_METRICS = 40
MAX_FACTORS = 12
FEW_LEVELS = 8


@dataclass
class Question:
    """Does this factor move this result? It has a test for each layer, data set and so on."""

    metric: str
    factor: Column
    findings: Findings
    command: str
    holding: list[Test] = field(default_factory=list)
    """The tests that stay significant when adjusted for all the others of the experiment."""

    @property
    def tests(self) -> list[Test]:
        """Without those that could not have been significant, which can't be false alarms."""
        return [test for test in self.findings.tests if not test.hopeless]

    @property
    def leads(self) -> list[Test]:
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
        tests = self.findings.tests
        return bool(tests) and all(test.outcome.constant for test in tests)

    @property
    def confounded(self) -> bool:
        return any("confounded" in note for test in self.leads for note in test.notes)

    @property
    def direction(self) -> int:
        """1 if the result rises with the factor in every significant test, -1 if it falls."""
        tests = self.holding or self.leads
        ordered = all(
            test.name != "kruskal" and all(isinstance(v, int | float) for v in test.levels)
            for test in tests
        )
        signs = {int(math.copysign(1, test.outcome.effect)) for test in tests}
        return signs.pop() if ordered and len(signs) == 1 else 0

    @property
    def strength(self) -> tuple[int, float]:
        """Sorts the best evidence first."""
        return (0 if self.holding else 1 if self.leads else 2), self.p


def could_hold(tests: Sequence[Test]) -> bool:
    """Whether any would survive adjustment for all, if the groups separated completely."""
    return min(ranktests.holm([test.outcome.smallest_p for test in tests]), default=1) < ALPHA


def screen(experiment: Experiment) -> list[Question]:
    factors = {
        factor: test_for(experiment, factor) for factor in experiment.questioned[:MAX_FACTORS]
    }
    questions = [
        _ask(experiment, metric, factor, test)
        for metric in experiment.testable[:MAX_METRICS]
        for factor, test in factors.items()
    ]
    pairs = [(question, test) for question in questions for test in question.tests]
    adjusted = ranktests.holm([test.outcome.p for _, test in pairs])
    for (question, test), p in zip(pairs, adjusted, strict=True):
        if p < ALPHA and test.significant:
            question.holding.append(test)
    return questions


def test_for(experiment: Experiment, factor: Column) -> str:
    """The design alone chooses the test: results have no say, or p would mean nothing."""
    levels = experiment.levels(factor)
    numeric = all(isinstance(level, int | float) for level in levels)
    if experiment.population.unit(experiment.rows, factor.depth, climb=True) < factor.depth:
        return "kendall" if numeric and len(levels) > 2 else "wilcoxon"  # within each parent
    if len(levels) == 2:
        return "mannwhitney"
    units = len({unit_of(row, factor.depth) for row in experiment.rows})
    replicated = len(levels) <= min(FEW_LEVELS, units / 3)
    return "kendall" if numeric and not replicated else "kruskal"


def _ask(experiment: Experiment, metric: str, factor: Column, test: str) -> Question:
    source, options = experiment.source, experiment.options
    name, pool = experiment.name(metric), experiment.sweep is None
    words = ["stats", test, *["--pool"] * pool]
    try:
        if test == "kendall":
            command = source.command(*words, x=factor.label, y=name, options=options)
            found = correlate(source.snapshot, factor.label, name, None, options, pool)
        else:
            command = source.command(*words, metric=name, by=factor.label, options=options)
            found = compare(source.snapshot, test, name, [factor.label], options, pool)
    except UsageError as error:  # such as a name that means two things in another lineage
        found = Findings(notes=[str(error)])
    own = set(experiment.runs)
    families = [
        replace(family, source="outside sweeps") if pool else family
        for family in found.families
        if family.tests[0].runs[0] in own
    ]
    return Question(metric, factor, replace(found, families=families), command)
