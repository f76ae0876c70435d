"""What `labbook stats` prints: each answer above its table, then all that could not be tested."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from labbook import plugins
from labbook.display import finding_tables
from labbook.display.answers import direction
from labbook.formats import (
    NumericText,
    Table,
    counted,
    describe_at,
    duration,
    format_param,
    join_words,
    number,
    prefixed,
)
from labbook.grouping import grouped
from labbook.stats import redundant_columns
from labbook.stats.findings import Family, Findings
from labbook.stats.notes import Kind, texts

if TYPE_CHECKING:
    from labbook.stats.power import Plan

MANY_TABLES = 12


def tables(findings: Findings, full: bool, brief: bool) -> list[Table]:
    """The last has no rows, and holds the closing notes."""
    shown = [family for family in findings.families if full or not family.untestable]
    several = len(shown) > 1
    quiet = [Kind.PAIRS_EXIST] if several else []
    first = _separating(shown)
    found = [finding_tables.bare_table(f, findings.margin, brief, quiet, first) for f in shown]
    tests = [test for family in shown for test in family.tests]
    notes = [*_definitions(shown), finding_tables.legend(tests)] if tests else []
    if several and any(note.kind == Kind.PAIRS_EXIST for test in tests for note in test.notes):
        notes.append("Some runs form pairs that differ in nothing else: see `stats wilcoxon`.")
    hidden = sorted({name for family in shown for name in family.redundant.names})
    fixed_by = dict.fromkeys(name for family in shown for name in family.redundant.fixed_by)
    notes += redundant_columns.Redundant(hidden, list(fixed_by)).notes
    notes += _holm_notes(findings, shown)
    notes += _untested(findings, shown, full)
    if len(found) == 1:
        found[0].notes = [*found[0].notes, *notes, *_commands(findings)]
        return found
    return [*found, Table([], [], notes=[*notes, *_commands(findings)])]


def closing(findings: Findings) -> list[str]:
    """What concerns no single test, to go beside JSON or CSV."""
    testable = [family for family in findings.families if not family.untestable]
    return [*texts(findings.notes), *_holm_notes(findings, testable), *_commands(findings)]


def _definitions(families: Sequence[Family]) -> list[str]:
    """What the tested results mean, in their backend's words."""
    found = {}
    for family in families:
        metric = family.tests[0].metric
        if meaning := plugins.declared(family.backend).terms.get(metric):
            found[metric] = f"{metric}: {meaning}"
    return list(found.values())


def _places(families: Sequence[Family]) -> list[dict[str, Any]]:
    return [each.shown_at | {"sweep": each.sweep} for each in families]


def _separating(families: Sequence[Family]) -> list[str]:
    """The names that set the tables apart. If results are opposite, one that separates those."""
    places = _places(families)
    names = list(dict.fromkeys(name for place in places for name in place))
    names = [name for name in names if redundant_columns.differs(places, name)]
    # Words say more than numbers do, and a sweep's name says least.
    names.sort(key=lambda n: (n == "sweep", not any(isinstance(p.get(n), str) for p in places)))
    ways = [p | {"": direction(f.tests)} for p, f in zip(places, families, strict=True)]
    if redundant_columns.differs(ways, ""):
        separating = [name for name in names if redundant_columns.fixes(ways, [name], [""])]
        names = separating[:1] or names
    if len(names) > 1 and "sweep" in names:
        names.remove("sweep")
    return names[:3]


def _holm_notes(findings: Findings, shown: Sequence[Family]) -> list[str]:
    if len(shown) < 2:
        return []
    if findings.joint:
        return [f"Holm's correction counts the tests of all {len(shown)} tables together."]
    if len(shown) <= MANY_TABLES and not any(test.significant for test in findings.tests):
        return []
    places = _places(shown)
    names = dict.fromkeys(name for place in places for name in place if name != "sweep")
    apart = [name for name in names if redundant_columns.differs(places, name)] or ["sweep"]
    note = (
        f"There are {len(shown)} tables, since runs that differ in {join_words(apart)} are not "
        "mixed. Holm corrects each table by itself."
    )
    if len(shown) > MANY_TABLES:
        note += " For fewer tables, choose runs with --where, or ignore a column with --over."
    return [note]


def _untested(findings: Findings, shown: Sequence[Family], full: bool) -> list[str]:
    """Beside a real answer, all that can't be tested takes one line."""
    untestable = [] if full else [family for family in findings.families if family.untestable]
    skipped = texts(findings.notes, Kind.SKIPPED)
    if full or not shown or len(untestable) + len(skipped) < 2:
        return [*map(finding_tables.line, untestable), *texts(findings.notes)]
    constant = sum(all(test.outcome.constant for test in each.tests) for each in untestable)
    counts = {
        "whose result never varies": constant,
        "with too few runs": len(untestable) - constant,
        "with nothing to compare": len(skipped),
    }
    parts = [f"{count} {why}" for why, count in counts.items() if count]
    line = f"Other groups of runs gave no test: {join_words(parts)}. --full lists them."
    return [*(note.text for note in findings.notes if note.kind != Kind.SKIPPED), line]


def _commands(findings: Findings) -> list[str]:
    if not findings.commands:
        return []
    return [
        "These runs would give a test, and `stats power` can then say how many seeds you need:",
        *findings.commands,
    ]


def plan_tables(plans: Sequence[Plan], wanted: float) -> list[Table]:
    """A table for each sweep to run, led by the answer."""
    families = list(grouped(plans, lambda plan: plan.family).values())
    shared = [dict(set.intersection(*(set(plan.at.items()) for plan in each))) for each in families]
    places = [plan.at for plan in plans]
    hidden = redundant_columns.find(places, {name for place in places for name in place}).names
    found = []
    for own, at in zip(families, shared, strict=True):
        label = {
            name: at[name]
            for name in own[0].at
            if name in at and name not in hidden and redundant_columns.differs(places, name)
        }
        found.append(_plan_table(own, wanted))
        found[-1].title = prefixed(describe_at(label), found[-1].title)
    note = (
        "sd: the spread between your seeds so far. power: the chance of finding the difference. "
        "cautious: the seeds that you need if the spread is larger than it seems."
    )
    return [*found, Table([], [], notes=[note])]


def _plan_table(plans: Sequence[Plan], wanted: float) -> Table:
    first = plans[0]
    goal = f"a difference of {number(first.difference)} in {first.metric}"
    needs = [plan.seeds for plan in plans if plan.seeds is not None]
    title = f"No feasible number of seeds finds {goal}."
    if len(needs) == len(plans):
        title = (
            f"{counted(max(needs), first.unit)} for each value of {first.by} give a chance of "
            f"{wanted:.0%} to find {goal}. You have {min(p.seeds_so_far for p in plans)}."
        )
    places = [plan.at for plan in plans]
    names = list(dict.fromkeys(name for place in places for name in place))
    keys = [name for name in names if redundant_columns.differs(places, name)]
    rows = [
        [
            *(format_param(plan.at.get(name)) for name in keys),
            plan.sd,
            plan.seeds,
            NumericText(f"{plan.power:.0%}"),
            plan.seeds_high,
        ]
        for plan in plans
    ]
    origin = f"sweep {first.sweep}" if first.sweep else "these runs"
    notes = [f"For `stats {first.test}` on {origin}, at p < {number(first.alpha, 2)}."]
    if lost := max(plan.dropout_rate for plan in plans):
        notes.append(f"This allows for {lost:.0%} of the runs dropping out, as so far.")
    if first.seconds:
        notes.append(f"The missing runs take about {duration(first.seconds)}, one at a time.")
    return Table(
        [*keys, "sd", "seeds", "power", "cautious"], rows, title, notes + first.commands, len(keys)
    )
