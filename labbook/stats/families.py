"""Runs a test in every stratum, and gathers the results into the families that Holm adjusts."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from labbook.errors import UsageError
from labbook.formats import counted, describe_at, join_words
from labbook.query.columns import LAYER, Names, Row, listed, order_all, run_ids
from labbook.stats import dropouts, exclusions, ranktests, redundant_columns
from labbook.stats.findings import ALPHA, Family, Findings, TestResult
from labbook.stats.notes import Kind, Note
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
        self._notes: list[Note] = []

    def add(
        self, population: Population, design: Design, test: Callable[[Stratum], list[TestResult]]
    ) -> None:
        samples = collect(population, design)
        if samples.unused:
            self._notes.append(Note(_unused_note(population, design, samples.unused), Kind.SKIPPED))
        for found in samples.groups:
            self._add_group(population, design, found, test)

    def findings(self) -> Findings:
        for family in self._families.values():
            family.tests.sort(key=lambda test: order_all(test.at.values()))
            _adjust([family])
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
        in_rows = row_labels(found)
        redundant = redundant_columns.find(places, settings)
        untested: dict[str, list[Row]] = defaultdict(list)
        reported: set[int] = set()
        for stratum in sorted(found.strata, key=lambda each: order_all(map(each.at.get, labels))):
            try:
                results = test(stratum)
            except NoTest as why:
                untested[str(why)] += rows_of(stratum.samples)
                if stratum.dropouts and design.factors:
                    counts = dropouts.tally(stratum.samples, stratum.dropouts)
                    self._notes.append(Note(dropouts.describe(stratum, counts), Kind.DROPOUTS))
                continue
            reported.update(map(id, stratum.exclusions))
            at = {name: value for name, value in stratum.at.items() if name not in in_rows}
            family = self._family(population, found.group, at)
            family.redundant = redundant
            family.synthetic |= any(row.node.run.synthetic for row in rows_of(stratum.samples))
            for result in results:
                result.at = {name: value for name, value in stratum.at.items() if name not in at}
                family.tests.append(result)
        apart = [name for name in labels if redundant_columns.differs(places, name)]
        for reason, rows in untested.items():
            self._notes.append(Note(_untested_note(found.group, reason, rows, apart), Kind.SKIPPED))
        rest = exclusions.by_reason(each for each in found.exclusions if id(each) not in reported)
        self._notes += map(Note, exclusions.describe(rest, found.group.of))

    def _family(self, population: Population, group: SweepGroup, at: dict[str, Any]) -> Family:
        new = Family(population.lineage.backend, group.name, group.words, at)
        return self._families.setdefault((population.lineage, group.name, *at.items()), new)


def for_each(
    metrics: Names, ask: Callable[[str], Findings], margin: float | None = None
) -> Findings:
    """The findings for several results. Holm's method adjusts across all of them."""
    if margin is not None and not 0 < margin < math.inf:
        raise UsageError("--margin is the largest difference that counts as none, such as 0.01.")
    found = {metric: ask(metric) for metric in listed(metrics)}
    if not found:
        raise UsageError("No result is named. Give one, such as accuracy.")
    merged = Findings(joint=len(found) > 1, margin=margin)
    for metric, part in found.items():
        merged.families += part.families
        merged.commands = merged.commands or part.commands
        for note in part.notes:
            if not all(note in other.notes for other in found.values()):
                note = note._replace(text=f"{metric}: {note.text}")
            if note not in merged.notes:
                merged.notes.append(note)
    if merged.joint:
        _adjust([family for family in merged.families if not family.untestable])
    return merged


def _adjust(families: Sequence[Family]) -> None:
    """Holm's adjustment over all the tests of these tables."""
    tests = [test for family in families for test in family.tests]
    for test, p in zip(tests, ranktests.holm([test.outcome.p for test in tests]), strict=True):
        test.p_holm = p
    best = ranktests.holm([test.outcome.smallest_p for test in tests])
    for family in families:
        if min(best) >= ALPHA and not family.untestable:
            family.notes = [
                f"Too few runs for {len(best)} tests at once: no Holm p could be below 0.05. "
                "Add seeds, or ask for fewer tests with --where."
            ]


def row_labels(found: GroupSamples) -> list[str]:
    """What makes rows of one table. A penalty that was tuned for each layer must not give each
    layer a table of its own, and so spare it Holm's adjustment."""
    if not found.strata:
        return []
    population, within = found.strata[0].population, found.strata[0].design.within
    labels = [column.label for column in found.columns if column.name == LAYER or column in within]
    places = [stratum.at for stratum in found.strata]
    settings = unasked_settings(population, [c for c in found.columns if c not in within])
    return labels + [name for name in settings if redundant_columns.fixes(places, labels, [name])]


def _unused_note(population: Population, design: Design, rows: Sequence[Row]) -> str:
    count = counted(len(run_ids(rows)), f"{population.lineage.backend} run")
    if not design.factors:
        owner = population.backend(design.owner or 0)
        return f"Skipped {count}: their sweep has no other {owner} to compare with."
    factor = design.factors[0]
    levels = {factor.value(row) for row in rows} - {None}
    if not levels:
        return f"Skipped {count}: they have no {factor.label}."
    if len(levels) == 1:
        shared = describe_at({factor.label: levels.pop()})
        return f"Skipped {count}: they all have {shared}, so there is nothing to compare."
    return (
        f"Skipped {count}: {factor.label} doesn't vary within their sweeps. "
        "To compare across sweeps, name them with --sweep a,b, or use --pool."
    )


def _untested_note(group: SweepGroup, why: str, rows: Sequence[Row], apart: Sequence[str]) -> str:
    ids = run_ids(rows)
    note = f"No test for {counted(len(ids), 'run')}{group.of} ({join_words(ids, 3)}): {why}."
    if apart:
        note += f" Runs are compared at equal {join_words(apart)}. To ignore one, add --over NAME."
    return note
