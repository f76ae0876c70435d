"""Runs as a table or as JSON, whole and at full precision."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict
from itertools import chain, starmap
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZipFile

from labbook.errors import LabbookError
from labbook.exchange import roundtrip
from labbook.formats import Table, escape_formula, exact, plain, render
from labbook.grouping import grouped
from labbook.query.columns import placed
from labbook.query.frame import as_table, own_columns, wide
from labbook.query.snapshot import Node
from labbook.registry import imports, labels, queries
from labbook.registry.database import Database

XLSX_ROWS, XLSX_COLUMNS, XLSX_CHARACTERS = 1_048_576, 16_384, 32_767
POINTS_AT_ONCE, RUNS_AT_ONCE = 100_000, 50
CURVE_COLUMNS = ("id", "curve", "step", "value")
Curves = Mapping[str, Iterable[list[tuple[int, float]]]]
"""A run's curves by name, each in parts."""


def runs_table(book: Database, nodes: Sequence[Node]) -> Table:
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
    with book.read() as db:
        notes = labels.run_notes(db), labels.sweep_notes(db)
    return as_table(grid | {roundtrip.COLUMN: list(roundtrip.describe(nodes, *notes))})


def _points(book: Database, run_id: str, name: str) -> Iterator[list[tuple[int, float]]]:
    """A curve in parts. Each is a read of its own, so that training never waits for an export."""
    step = -(2**63)
    while True:
        with book.read() as db:
            part = imports.points_from(db, run_id, name, step, POINTS_AT_ONCE)
        if part:
            yield part
        if len(part) < POINTS_AT_ONCE:
            return
        step = part[-1][0] + 1


def _curves(book: Database, nodes: Sequence[Node]) -> Iterator[tuple[Node, Curves]]:
    """Each run with its curves, which must be used up before the next run is asked for."""
    with book.read() as db:
        lengths = imports.curve_lengths(db, [node.run.id for node in nodes])
    by_run = grouped(lengths, lambda key: key[0])
    for start in range(0, len(nodes), RUNS_AT_ONCE):
        group = nodes[start : start + RUNS_AT_ONCE]
        ids = [node.run.id for node in group]
        size = sum(lengths[key] for run_id in ids for key in by_run.get(run_id, ()))
        if size <= POINTS_AT_ONCE:  # a read for each of many short curves would be slow
            with book.read() as db:
                short = queries.curves(db, ids)
            for node in group:
                yield node, {name: [points] for name, points in short[node.run.id].items()}
        else:
            for node in group:
                yield node, {key[1]: _points(book, *key) for key in by_run.get(node.run.id, ())}


def write_curves(book: Database, nodes: Sequence[Node], kind: str, file: IO[bytes]) -> int:
    """Write a row for each point, with only a part in memory. Returns the number of rows."""
    with book.read() as db:
        count = sum(imports.curve_lengths(db, [node.run.id for node in nodes]).values())
    parts = (
        (node.run.id, name, part)
        for node, curves in _curves(book, nodes)
        for name, points in curves.items()
        for part in points
    )
    if kind == "xlsx":
        rows = ((run_id, name, *point) for run_id, name, part in parts for point in part)
        write_xlsx(CURVE_COLUMNS, rows, count, "curves", file)
    elif kind == "json":
        _write_list(file, (_json_points(*each) for each in parts))
    else:
        file.write(",".join(CURVE_COLUMNS).encode() + b"\n")
        for run_id, name, part in parts:
            start = render(Table([run_id, name], []), "csv")
            file.write("".join(f"{start},{at},{exact(value)}\n" for at, value in part).encode())
    return count


def _json(value: Any) -> str:
    return json.dumps(plain(value), allow_nan=False)


def _number(value: float) -> str:
    return repr(value) if math.isfinite(value) else _json(value)


def _json_points(run_id: str, name: str, part: list[tuple[int, float]]) -> Iterable[str]:
    start = _json({"id": run_id, "curve": name}).removesuffix("}")
    return [",\n".join(f'{start}, "step": {at}, "value": {_number(value)}}}' for at, value in part)]


def _write_list(file: IO[bytes], items: Iterable[Iterable[str]]) -> None:
    """A JSON list, of items that each come in pieces."""
    before = b"[\n"
    for pieces in items:
        file.write(before)
        file.writelines(piece.encode() for piece in pieces)
        before = b",\n"
    file.write(b"\n]\n" if before == b",\n" else b"[]\n")


def write_json(book: Database, nodes: Sequence[Node], file: IO[bytes]) -> None:
    """All that the lab book knows of each run, but for checkpoints and arrays."""
    ids = [node.run.id for node in nodes]
    with book.read() as db:
        remarks, notes = queries.remarks(db, ids), labels.run_notes(db, ids)
        sweep_notes = labels.sweep_notes(db)

    def pieces(node: Node, curves: Curves) -> Iterator[str]:
        run = node.run
        written = {"user_notes": [note._asdict() for note in notes.get(run.id, ())]}
        for name in run.sweeps:
            written["user_notes"] += [
                n._asdict() | {"sweep": name} for n in sweep_notes.get(name, ())
            ]
        yield _json(_as_object(node) | remarks.get(run.id, {}) | written).removesuffix("}")
        yield ', "curves": {'
        for index, (name, parts) in enumerate(curves.items()):
            yield f"{', ' if index else ''}{_json(name)}: ["
            for number, part in enumerate(parts):
                points = ", ".join(f"[{step}, {_number(value)}]" for step, value in part)
                yield f", {points}" if number else points
            yield "]"
        yield "}}"

    _write_list(file, starmap(pieces, _curves(book, nodes)))


def _as_object(node: Node) -> dict[str, Any]:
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
    return facts | {"inherited": inherited, "results": results}


def _own_values(node: Node) -> dict[str, Any]:
    return {name: values[0] for name, values in own_columns([node]).items()}


def write_table(table: Table, kind: str, file: IO[bytes]) -> int:
    if kind == "xlsx":
        write_xlsx(table.columns, table.rows, len(table.rows), "runs", file)
    else:
        file.write(f"{render(table, kind)}\n".encode())
    return len(table.rows)


def write_xlsx(
    columns: Sequence[str], rows: Iterable[Sequence[Any]], count: int, title: str, file: IO[bytes]
) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.writer.excel import ExcelWriter

    if count >= XLSX_ROWS or len(columns) > XLSX_COLUMNS:
        raise LabbookError(
            f"{count:,} rows by {len(columns):,} columns don't fit in a sheet. "
            "Export to CSV or JSON, or choose fewer runs with --where."
        )
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet(title)
    sheet.freeze_panes = "B2"
    with closing(sheet):
        for row in chain([columns], rows):
            sheet.append([v if v is None else _filled(WriteOnlyCell(sheet), v) for v in row])
    with ZipFile(file, "w", ZIP_DEFLATED) as archive:  # `save` leaves it open on a full disk
        ExcelWriter(workbook, archive).save()


def _filled(cell: Any, value: Any) -> Any:
    """Set the type by hand: openpyxl would make "=1+1" a formula, and drop the 17th digit."""
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    if isinstance(value, bool):
        cell.value = value
        return cell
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
    return cell
