"""The tables of some tests, each with the runs behind its rows."""

from __future__ import annotations

from labbook.display import finding_tables
from labbook.formats import describe_at, prefixed
from labbook.report import behind
from labbook.report.document import Block, Numbers, Paragraph
from labbook.stats.findings import Family, Findings


def blocks(found: Findings) -> list[Block]:
    """A table of constant values takes a line."""
    made: list[Block] = []
    for family in found.families:
        if all(test.outcome.constant for test in family.tests):
            made.append(Paragraph(finding_tables.line(family)))
            continue
        table = finding_tables.table(family, found.margin)
        table.title = prefixed(label_of(found, family), table.title)
        if (count := adjusted_with(found, family)) > 1:
            words = (
                f"Holm p allows for {count} tests here. In a table with more or fewer "
                "tests, the same test has another Holm p."
            )
            table.notes = [*table.notes, words]
        made.append(Numbers(table, behind=behind.tests(family)))
    return made


def label_of(found: Findings, family: Family) -> str:
    """What tells this table from the others."""
    apart = {}
    for name, value in family.shown_at.items():
        if any(other.shown_at.get(name) != value for other in found.families):
            apart[name] = value
    return describe_at(apart)


def adjusted_with(found: Findings, family: Family) -> int:
    """How many tests Holm's method adjusted the family's together with."""
    return len(found.tests if found.joint else family.tests)
