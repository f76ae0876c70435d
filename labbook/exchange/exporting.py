"""Runs as a table or as JSON, whole and at full precision."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

from labbook.errors import LabbookError
from labbook.exchange import roundtrip
from labbook.formats import Table, escape_formula, exact
from labbook.grouping import grouped
from labbook.query.columns import placed
from labbook.query.frame import as_table, own_columns, wide
from labbook.query.snapshot import Node
from labbook.registry import queries
from labbook.registry.database import Database

XLSX_ROWS, XLSX_COLUMNS, XLSX_CHARACTERS = 1_048_576, 16_384, 32_767


def runs_table(nodes: Sequence[Node]) -> Table:
    """One row for each run, with what it inherits, in a form that `import` reads back."""
    grid = wide(nodes)
    by_name = grouped((each for each in grid if "[" in each), lambda each: each.partition("[")[0])
    for row, node in enumerate(nodes):
        # Beside its own results of one name, a value inherited at other coordinates would pass
        # for the run's.
        for name in {result.name for result in node.results if result.at}:
            if any(name in ancestor.lineage.results for ancestor in node.chain[:-1]):
                own = {placed(name, result.at) for result in node.records(name)}
                for heading in set(by_name.get(name, ())) - own:
                    grid[heading][row] = None
    return as_table(grid | {roundtrip.COLUMN: [roundtrip.describe(node) for node in nodes]})


def curves_table(book: Database, nodes: Sequence[Node]) -> Table:
    with book.read() as db:
        curves = queries.curves(db, [node.run.id for node in nodes])
    rows = [
        (node.run.id, name, step, value)
        for node in nodes
        for name, points in curves[node.run.id].items()
        for step, value in points
    ]
    return Table(["id", "curve", "step", "value"], rows)


def runs_json(book: Database, nodes: Sequence[Node]) -> list[dict[str, Any]]:
    """All that the lab book knows of each run, but for checkpoints and arrays."""
    ids = [node.run.id for node in nodes]
    with book.read() as db:
        curves, remarks = queries.curves(db, ids), queries.remarks(db, ids)
    objects = []
    for node in nodes:
        facts = asdict(node.run)
        facts["parent"] = facts.pop("parent_id")
        results = []
        for result in node.results:
            results.append(result.as_object())
            if result.reason:
                results[-1]["reason"] = result.reason
        inherited = {
            f"{ancestor.run.backend}.{name}": value
            for ancestor in node.chain[:-1]
            for name, value in _own_values(ancestor).items()
        }
        extras = {"inherited": inherited, "results": results, "curves": curves[node.run.id]}
        objects.append(facts | extras | remarks[node.run.id])
    return objects


def _own_values(node: Node) -> dict[str, Any]:
    return {name: values[0] for name, values in own_columns([node]).items()}


def to_xlsx(table: Table, title: str) -> bytes:
    from openpyxl import Workbook
    from openpyxl.writer.excel import ExcelWriter

    if len(table.rows) >= XLSX_ROWS or len(table.columns) > XLSX_COLUMNS:
        raise LabbookError(
            f"{len(table.rows):,} rows by {len(table.columns):,} columns don't fit in a sheet. "
            "Export to CSV or JSON, or choose fewer runs with --where."
        )
    workbook = Workbook()
    sheet = workbook.worksheets[0]
    sheet.title, sheet.freeze_panes = title, "B2"
    for line, row in enumerate([table.columns, *table.rows], 1):
        for column, value in enumerate(row, 1):
            if value is not None:
                _fill(sheet.cell(line, column), value)
    content = io.BytesIO()
    with ZipFile(content, "w", ZIP_DEFLATED) as archive:  # `save` leaves it open on a full disk
        ExcelWriter(workbook, archive).save()
    return content.getvalue()


def _fill(cell: Any, value: Any) -> None:
    """Set the type by hand: openpyxl would make "=1+1" a formula, and drop the 17th digit."""
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    if isinstance(value, bool):
        cell.value = value
        return
    text = exact(value)
    if len(text) > XLSX_CHARACTERS or ILLEGAL_CHARACTERS_RE.search(text):
        raise LabbookError(
            f"The text {text[:40]!r} is too long for xlsx, or has control characters. "
            "Export to CSV or JSON."
        )
    is_number = (isinstance(value, float) and math.isfinite(value)) or (
        isinstance(value, int) and abs(value) < 10**15  # spreadsheets would round a longer seed
    )
    cell.value = text
    cell.data_type = "n" if is_number else "s"
    if not is_number and escape_formula(text) != text:
        cell.quotePrefix = True  # so that it stays text when someone edits the cell
