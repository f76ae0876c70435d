"""The last column of an export, and reading such a file back with its types and ancestry.

The other columns are for people. They don't show which run of a lineage owns a value, whether it
is a parameter or a result, or whether "12" is text, so each row says that once more, as JSON.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from labbook.exchange.batch import Batch
from labbook.exchange.draft import Draft
from labbook.exchange.parse_values import Reader, moment
from labbook.exchange.sheets import CellValue, Sheet, names_in
from labbook.query.columns import MAIN_FACTS, placed
from labbook.query.snapshot import Node
from labbook.registry.records import ResultRecord, RunRecord, Status, UserNote, digest

COLUMN = "labbook_lineage"
_COSTS = {"wall_seconds": float, "cpu_seconds": float, "peak_memory": int}


class LineageEntry(BaseModel):
    """One run of a row's lineage."""

    id: str
    backend: str
    identity: str
    data: tuple[str, str] | None = None
    """Name and fingerprint."""
    synthetic: bool = False
    sweeps: list[str] = []
    code: str | None = None
    name: str | None = None
    tags: list[str] = []
    notes: list[UserNote] = []
    sweep_notes: dict[str, list[UserNote]] = {}
    """Only in the first row that is in the sweep."""
    text: list[str] = []
    """The parameters that hold text."""
    params: list[str] = []
    results: list[str] = []
    """Spelt `result.name` where a parameter has the name."""
    placed: list[str] = []
    """The results that have coordinates, which their headings give."""
    spelt_out: list[tuple[str, dict[str, Any]]] = []
    """Those with coordinates that a heading can't give back, such as a name with "=" in it."""


_LINEAGE = TypeAdapter(list[LineageEntry])


Notes = dict[str, list[UserNote]]


def describe(nodes: Iterable[Node], notes: Notes, sweep_notes: Notes) -> Iterator[str]:
    """The cell for each run: its first ancestor, and so on down to itself."""
    unwritten = dict(sweep_notes)
    for node in nodes:
        lineage = [_entry(each, notes, unwritten) for each in node.chain]
        yield _LINEAGE.dump_json(lineage, exclude_defaults=True).decode()


def _entry(node: Node, notes: Notes, sweep_notes: Notes) -> LineageEntry:
    run = node.run
    params = {name: value for name, value in run.params.items() if name != "data"}
    spelt = {}
    for result in node.results:
        is_also_param = result.name in node.lineage.params
        spelt[result.name] = f"result.{result.name}" if is_also_param else result.name
    at_places = [(spelt[each.name], each.at) for each in node.results if each.at]
    unclear = {name for name, at in at_places if _parse_heading(placed(name, at)) != (name, at)}
    return LineageEntry(
        id=run.id,
        backend=run.backend,
        identity=run.identity,
        data=(run.data_name, run.data_fingerprint or "") if run.data_name else None,
        synthetic=run.synthetic,
        sweeps=run.sweeps,
        code=run.code,
        name=run.name,
        tags=run.tags,
        notes=notes.get(run.id, []),
        sweep_notes={name: sweep_notes.pop(name) for name in run.sweeps if name in sweep_notes},
        text=[name for name, value in params.items() if isinstance(value, str)],
        params=[name for name, value in params.items() if not isinstance(value, str)],
        results=sorted({spelt[each.name] for each in node.results if not each.at}),
        placed=sorted({name for name, _ in at_places} - unclear),
        spelt_out=[(name, at) for name, at in at_places if name in unclear],
    )


def restore(sheet: Sheet, mark: str | None) -> Batch:
    """The runs of an export. An ancestor without a row is made from the inherited columns."""
    cells = _ExportReader(sheet, mark)
    batch = Batch(sheet.file, notes=sheet.notes)
    chains = [cells.lineage(row) for row in range(len(sheet.rows))]
    made: dict[str, RunRecord] = {}
    for row in sorted(range(len(chains)), key=lambda row: len(chains[row])):
        parent = None
        for entry in chains[row]:
            batch.sweep_notes |= entry.sweep_notes
            if entry.id not in made:
                made[entry.id] = _add(batch, cells, row, entry, parent, entry is chains[row][-1])
            parent = made[entry.id]
    return batch


def _add(
    batch: Batch,
    cells: _ExportReader,
    row: int,
    entry: LineageEntry,
    parent: RunRecord | None,
    own: bool,
) -> RunRecord:
    prefix = "" if own else f"{entry.backend}."

    def heading(name: str) -> str:
        return f"param.{name}" if own and name in MAIN_FACTS else prefix + name

    params = {name: str(cells.get(row, heading(name))) for name in entry.text}
    params |= {name: cells.setting(row, heading(name)) for name in entry.params}
    columns: list[tuple[str, str, dict[str, Any]]]
    columns = [(name, heading(name), {}) for name in entry.results]
    for name in entry.placed:
        columns += [(name, column, at) for column, at in cells.placed(prefix + name)]
    columns += [(name, placed(prefix + name, at), at) for name, at in entry.spelt_out]
    results = [
        ResultRecord(name.removeprefix("result."), at, value)
        for name, column, at in columns
        if (value := cells.result(row, column)) is not None
    ]
    status = cells.status(row) if own else Status.DONE
    draft = Draft(params, placed=results, status=status, former_id=entry.id)
    draft.name, draft.tags = entry.name, entry.tags
    run = batch.add(entry.backend, draft, parent, entry.identity)
    batch.user_notes[run.id] = entry.notes
    if entry.data:
        run.data_name, run.data_fingerprint = entry.data[0], digest(["imported", entry.data[1]])
    run.synthetic, run.sweeps, run.code = entry.synthetic, entry.sweeps, entry.code
    if own:
        run.created = moment(str(cells.fact(row, "created"))) or run.created
        for name, kind in _COSTS.items():
            if isinstance(value := cells.fact(row, name), int | float):
                setattr(run, name, kind(value))
    return run


class _ExportReader:
    """An export's cells by row and heading. It may have been through a spreadsheet since."""

    def __init__(self, sheet: Sheet, mark: str | None) -> None:
        self.sheet = sheet
        self.reader = Reader(sheet, mark)
        self.index = {name: index for index, name in enumerate(sheet.header)}
        self.places: dict[str, list[tuple[str, dict[str, Any]]]] = defaultdict(list)
        for name in self.index:
            if found := _parse_heading(name):
                self.places[found[0]].append((name, found[1]))
        self._plain = cache(lambda name: names_in([name])[0])
        measured = {
            name for row in range(len(sheet.rows)) for name in self.lineage(row)[-1].results
        }
        self.reader.find_mark(
            i for name, i in self.index.items() if name in measured or "[" in name
        )

    def get(self, row: int, heading: str) -> CellValue:
        line, cells = self.sheet.rows[row]
        if self._plain(heading) not in self.index:
            raise self.sheet.fault(line, None, f'the exported column "{heading}" is gone.')
        return cells[self.index[self._plain(heading)]]

    def lineage(self, row: int) -> list[LineageEntry]:
        with suppress(ValidationError):
            if lineage := _LINEAGE.validate_json(str(self.get(row, COLUMN))):
                return lineage
        cause = "this is not as labbook wrote it. Delete the column to import a plain table."
        raise self.sheet.fault(self.sheet.rows[row][0], self.index[COLUMN], cause)

    def status(self, row: int) -> str:
        """A run that was under way elsewhere will never go on here."""
        status = str(self.get(row, "status")).strip().lower()
        if status not in list(Status):
            line = self.sheet.rows[row][0]
            raise self.sheet.fault(line, self.index["status"], "this is no known status.")
        ended = status in (Status.DONE, Status.FAILED, Status.DIVERGED)
        return status if ended else Status.INTERRUPTED

    def fact(self, row: int, name: str) -> Any:
        heading = next((each for each in (f"run.{name}", name) if each in self.index), None)
        return self.setting(row, heading) if heading else None

    def setting(self, row: int, heading: str) -> Any:
        cell = self.get(row, heading)
        if not isinstance(cell, str):
            return cell
        with suppress(ValueError):
            return json.loads(cell.lower() if cell in ("TRUE", "FALSE") else cell or "null")
        line, index = self.sheet.rows[row][0], self.index[self._plain(heading)]
        number = self.reader.number(line, index, cell)
        return cell if number is None else number

    def placed(self, name: str) -> list[tuple[str, dict[str, Any]]]:
        """The headings and coordinates of a result's columns."""
        return self.places[self._plain(name)]

    def result(self, row: int, heading: str) -> float | None:
        cell = self.get(row, heading)
        return self.reader.result(self.sheet.rows[row][0], self.index[self._plain(heading)], cell)


@lru_cache(maxsize=2**14)
def _parse_heading(heading: str) -> tuple[str, dict[str, Any]] | None:
    """The name and coordinates in `spectral_mass[class=3,order=positive]`."""
    if not (found := re.fullmatch(r"(.+?)\[([^=]+=.*)\]", heading)):
        return None
    at = {}
    for pair in re.split(r",(?=[^,=]+=)", found[2]):
        key, _, value = pair.partition("=")
        at[key] = value
        with suppress(ValueError):
            if json.dumps(typed := json.loads(value)) == value:  # so 3e563 stays a label
                at[key] = typed
    return found[1], at
