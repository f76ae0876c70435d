"""Runs a test in every stratum, and gathers the results into the families that Holm adjusts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from labbook.formats import counted, describe_at, join_words
from labbook.query.columns import LAYER, Row, order_all, run_ids
from labbook.stats import exclusions, ranktests, redundant_columns
from labbook.stats.findings import ALPHA, Family, Findings, TestResult
from labbook.stats.population import Population
from labbook.stats.samples import Design, GroupSamples, Stratum, collect, rows_of
from labbook.stats.strata import unasked_settings
from labbook.stats.sweep_groups import SweepGroup


class NoTest(Exception):
    """A stratum gives no test. The message says why, as the end of a sentence."""


class Families:
    """Collects the tests of several factors and lineages."""

    def __init__(self) -> None:
        self._families: dict[Any, Family] = {}
        self._notes: list[str] = []

    def add(
        self, population: Population, design: Design, test: Callable[[Stratum], list[TestResult]]
    ) -> None:
        samples = collect(population, design)
        if samples.unused:
            self._notes.append(_unused_note(population, design, samples.unused))
        for found in samples.groups:
            self._add_group(population, design, found, test)

    def findings(self) -> Findings:
        for family in self._families.values():
            family.tests.sort(key=lambda test: order_all(test.at.values()))
            adjusted = ranktests.holm([test.outcome.p for test in family.tests])
            for test, p in zip(family.tests, adjusted, strict=True):
                test.p_holm = p
            best = ranktests.holm([test.outcome.smallest_p for test in family.tests])
            if min(best) >= ALPHA and not family.untestable:
                family.notes.append(
                    f"With {len(best)} tests, n is too small for any Holm-adjusted p below 0.05. "
                    "Add seeds, or test fewer with --where."
                )
        return Findings(list(self._families.values()), list(dict.fromkeys(self._notes)))

    def _add_group(
        self,
        population: Population,
        design: Design,
        found: GroupSamples,
        test: Callable[[Stratum], list[TestResult]],
    ) -> None:
        labels = [column.label for column in found.columns]
        places = [{name: each.at.get(name) for name in labels} for each in found.strata]
        settings = unasked_settings(population, set(found.columns) - set(design.within))
        row_labels = _row_labels(found, design, places, settings)
        redundant = redundant_columns.find(places, settings)
        untested: dict[str, list[Row]] = defaultdict(list)
        reported: set[int] = set()
        for stratum in sorted(found.strata, key=lambda each: order_all(map(each.at.get, labels))):
            try:
                results = test(stratum)
            except NoTest as why:
                untested[str(why)] += rows_of(stratum.samples)
                continue
            reported.update(map(id, stratum.exclusions))
            at = {name: value for name, value in stratum.at.items() if name not in row_labels}
            family = self._family(population, found.group, at)
            family.redundant = redundant
            family.synthetic |= any(row.node.run.synthetic for row in rows_of(stratum.samples))
            for result in results:
                result.at = {name: value for name, value in stratum.at.items() if name not in at}
                family.tests.append(result)
        apart = [name for name in labels if redundant_columns.differs(places, name)]
        for reason, rows in untested.items():
            self._notes.append(_untested_note(found.group, reason, rows, apart))
        rest = exclusions.by_reason(each for each in found.exclusions if id(each) not in reported)
        self._notes += exclusions.describe(rest, found.group.of)

    def _family(self, population: Population, group: SweepGroup, at: dict[str, Any]) -> Family:
        new = Family(population.lineage.backend, group.name, group.words, at)
        return self._families.setdefault((population.lineage, group.name, *at.items()), new)


def _row_labels(
    found: GroupSamples, design: Design, places: redundant_columns.Places, settings: list[str]
) -> list[str]:
    """What makes rows of one table. A penalty that was tuned for each layer must not give each
    layer a table of its own, and so spare it Holm's adjustment."""
    labels = [c.label for c in found.columns if c.name == LAYER or c in design.within]
    return labels + [name for name in settings if redundant_columns.fixes(places, labels, [name])]


def _unused_note(population: Population, design: Design, rows: Sequence[Row]) -> str:
    count = counted(len(run_ids(rows)), f"{population.lineage.backend} run")
    if not design.factors:
        owner = population.backend(design.owner or 0)
        return f"Not used: {count}, with no other {owner} in their sweep."
    factor = design.factors[0]
    levels = {factor.value(row) for row in rows} - {None}
    if not levels:
        return f"Not used: {count} without {factor.label}."
    if len(levels) == 1:
        return f"Not used: {count} among which {describe_at({factor.label: levels.pop()})} only."
    return (
        f"Not used: {count} in sweeps where {factor.label} doesn't vary. "
        "To compare across sweeps, name them with --sweep a,b, or use --pool."
    )


def _untested_note(group: SweepGroup, why: str, rows: Sequence[Row], apart: Sequence[str]) -> str:
    ids = run_ids(rows)
    note = f"No test for {counted(len(ids), 'run')}{group.of} ({join_words(ids, 3)}): {why}."
    if apart:
        note += f" Runs are compared at equal {join_words(apart)}; --over NAME averages over one."
    return note
