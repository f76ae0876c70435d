"""A sheet's columns as values, each with the role that it has so far."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from labbook.exchange.column_roles import STATUSES, Layout
from labbook.exchange.draft import Draft
from labbook.exchange.logs import Columns, Rows
from labbook.exchange.parse_values import Reader, moment
from labbook.exchange.sheets import Sheet
from labbook.exchange.units import NO_UNIT
from labbook.query.columns import loosely


@dataclass
class Table:
    """A sheet's columns as values, by their roles."""

    sheet: Sheet
    layout: Layout
    params: Columns
    at: Columns
    metrics: Columns
    facts: Columns
    """By the names in `Layout.facts`."""

    def fact(self, name: str, row: int) -> Any:
        return self.facts[name][row] if name in self.facts else None

    def line(self, row: int) -> int:
        return self.sheet.rows[row][0]

    def undecided(self) -> Columns:
        """The parameters that are such only for want of another role."""
        return {k: v for k, v in self.params.items() if k not in self.layout.stated}

    def make_metrics(self, chosen: list[str]) -> list[str]:
        """Returns their headings, which keep their capitals as a result's name."""
        headings = [self.sheet.header[self.layout.params[name]] for name in chosen]
        for name, heading in zip(chosen, headings, strict=True):
            values = self.params.pop(name)
            self.metrics[heading] = [None if isinstance(v, str | None) else v + 0.0 for v in values]
        return headings


def read_columns(sheet: Sheet, layout: Layout, mark: str | None) -> Table:
    reader = Reader(sheet, mark)
    as_text = dict.fromkeys(layout.labels, reader.labels)
    if len(layout.unit) == 1 and layout.unit not in (["seed"], [NO_UNIT]):
        as_text.setdefault(layout.params[layout.unit[0]], reader.names)
    typed = [i for i in [*layout.params.values(), *layout.at.values()] if i not in as_text]
    reader.find_mark([*layout.metrics.values(), *typed])

    def settings(columns: dict[str, int]) -> Columns:
        return {name: as_text.get(i, reader.settings)(i) for name, i in columns.items()}

    metrics: Columns = {name: reader.results(index) for name, index in layout.metrics.items()}
    facts: Columns = {name: reader.labels(index) for name, index in layout.facts.items()}
    for row, word in enumerate(facts.get("status", ())):
        if loosely(word or "") not in STATUSES:
            cause = "this is no known status. Use done, failed, diverged or interrupted."
            raise sheet.fault(sheet.rows[row][0], layout.facts["status"], cause)
        facts["status"][row] = STATUSES[loosely(word)]
    return Table(sheet, layout, settings(layout.params), settings(layout.at), metrics, facts)


def same_place(table: Table, row: int, other: int, what: str) -> Exception:
    cause = (
        f"the settings and {what} are those of line {table.line(other)}. "
        "Add a seed column that tells the runs apart."
    )
    return table.sheet.fault(table.line(row), None, cause)


def described(table: Table, rows: Rows) -> Draft:
    """A run with its facts, and no values yet."""
    row, note = rows[0], table.fact("note", rows[0])
    return Draft(
        line=table.line(row),
        status=table.fact("status", rows[-1]),
        former_id=table.fact("id", row),
        started=moment(table.fact("started", row)),
        name=table.fact("name", row),
        tags=(table.fact("tags", row) or "").split(","),
        note=None if note == "-" else note,  # wandb's word for none
    )
