"""From a table that was written anywhere to runs: one for each row, and one for each unit."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import filterfalse
from typing import Any

from labbook.errors import UsageError
from labbook.exchange.batch import Batch
from labbook.exchange.column_roles import STATUSES, Layout
from labbook.exchange.parse_values import MISSING, SUMMARIES, Reader, moment
from labbook.exchange.sheets import Sheet, lines
from labbook.query.columns import absent, loosely
from labbook.registry.records import ResultRecord, RunRecord, Status, canonical

BACKEND_NAME = re.compile(r"[^\W\d][\w-]*")


@dataclass(slots=True)
class ParsedRow:
    """A row's values. Empty cells are absent."""

    line: int
    params: dict[str, Any]
    at: dict[str, Any]
    metrics: dict[str, float]
    status: str
    run_id: str | None
    started: str | None

    def results(self) -> list[ResultRecord]:
        return [ResultRecord(name, self.at, value) for name, value in self.metrics.items()]


def to_batch(sheet: Sheet, layout: Layout, backend: str | None, mark: str | None) -> Batch:
    """Check every row, and describe the runs. Nothing is written yet."""
    if backend is None or not BACKEND_NAME.fullmatch(backend) or backend == "at":
        raise UsageError(
            "Name the kind of model with --backend, as one word of your choice such as my_sae."
        )
    rows = _read_rows(sheet, layout, mark)
    _check_rows(sheet, layout, rows)
    batch = Batch(sheet.file, notes=sheet.notes)
    parents = _add_units(batch, sheet, rows, layout, backend) if layout.unit else {}
    seen: Counter[str] = Counter()
    first_line: dict[str, int] = {}
    repeats = []
    for group in _by_run(sheet, layout, rows):
        row, parent = group[0], parents.get(group[0].line)
        params = {k: v for k, v in row.params.items() if not (parent and k in parent.params)}
        results = [result for each in group for result in each.results()]
        sample: object = None if "seed" in params else row.run_id
        if "seed" not in params and row.run_id is None:
            # Nothing names this replicate, so its values do. Equal rows are numbered.
            sample = [sorted((r.name.lower(), canonical(r.at), r.value) for r in results)]
            key = canonical([row.params, sample])
            seen[key] += 1
            sample = [sample, seen[key]]
        run = batch.add(backend, params, parent, sample, results, row.status, row.run_id)
        run.created = moment(row.started) or run.created
        if row.status == Status.DONE and first_line.setdefault(run.identity, row.line) != row.line:
            repeats.append(row.line)
    if repeats:
        batch.notes.append(
            f"These repeat the parameters and seed of an earlier row, and statistics count only "
            f"the newest: {lines(repeats)}. If they are separate samples, add --ignore seed."
        )
    return batch


def _read_rows(sheet: Sheet, layout: Layout, mark: str | None) -> list[ParsedRow]:
    reader = Reader(sheet, mark)
    as_text = dict.fromkeys(layout.labels, reader.labels)
    if len(layout.unit) == 1 and layout.unit != ["seed"]:
        as_text.setdefault(layout.params[layout.unit[0]], reader.names)
    typed = [i for i in [*layout.params.values(), *layout.at.values()] if i not in as_text]
    reader.find_mark([*layout.metrics.values(), *typed])

    def settings(columns: dict[str, int]) -> dict[str, list[Any]]:
        return {name: as_text.get(i, reader.settings)(i) for name, i in columns.items()}

    def optional(index: int | None) -> list[str | None]:
        return [None] * len(sheet.rows) if index is None else reader.labels(index)

    metrics = {name: reader.results(index) for name, index in layout.metrics.items()}
    groups = [settings(layout.params), settings(layout.at), metrics]
    run_ids, started = optional(layout.run_id), optional(layout.started)
    rows = []
    for index, (line, cells) in enumerate(sheet.rows):
        status = STATUSES.get(
            "done" if layout.status is None else loosely(str(cells[layout.status]))
        )
        if status is None:
            cause = "this is no known status. Use done, failed, diverged or interrupted."
            raise sheet.fault(line, layout.status, cause)
        params, at, results = (_values_at(group, index) for group in groups)
        rows.append(ParsedRow(line, params, at, results, status, run_ids[index], started[index]))
    return rows


def _values_at(columns: dict[str, list[Any]], index: int) -> dict[str, Any]:
    return {name: values[index] for name, values in columns.items() if values[index] is not None}


def _check_rows(sheet: Sheet, layout: Layout, rows: list[ParsedRow]) -> None:
    """Refuse sums and footnotes, which would pass for runs, and tell of empty cells."""
    usual = max(len(row.params) for row in rows)
    for row in rows:
        for name in layout.unit:
            if name not in row.params:
                raise sheet.fault(row.line, layout.params[name], "the row names no unit.")
        if layout.run_id is not None or row.status != Status.DONE:
            continue
        words = [str(value).lower() for value in row.params.values()]
        only_summary_words = len(words) < usual and all(word in SUMMARIES for word in words)
        closing_total = row is rows[-1] and words[:1] in (["total"], ["grand total"])
        is_sum = (only_summary_words or closing_total) and not row.at
        is_note = usual > 1 and len(words) == 1 and not row.metrics
        if is_sum or is_note:
            cause = "this looks like a sum or a note rather than a run. Delete it or fill it in."
            raise sheet.fault(row.line, None, cause)
    done = [row for row in rows if row.status == Status.DONE]
    for name in layout.params:
        empty = [row.line for row in done if name not in row.params]
        if 0 < len(empty) < len(done):
            sheet.notes.append(f'"{name}" is empty on {lines(empty)}.')
    for name in layout.metrics:
        empty = [row.line for row in done if name not in row.metrics]
        if empty and (not layout.at or len(empty) == len(done)):
            sheet.notes.append(f'"{name}" is missing on {lines(empty)}.')


def _by_run(sheet: Sheet, layout: Layout, rows: list[ParsedRow]) -> list[list[ParsedRow]]:
    """With coordinates, rows that agree in all else are one run."""
    if not layout.at:
        return [[row] for row in rows]
    runs: dict[str, dict[str, ParsedRow]] = defaultdict(dict)
    for row in rows:
        run = runs[canonical([row.params, row.run_id, row.status])]
        if (other := run.setdefault(canonical(row.at), row)) is not row:
            cause = (
                f"the parameters and coordinates are those of line {other.line}. "
                "Add a seed column that tells the runs apart."
            )
            raise sheet.fault(row.line, None, cause)
    return [list(run.values()) for run in runs.values()]


def _add_units(
    batch: Batch, sheet: Sheet, rows: list[ParsedRow], layout: Layout, backend: str
) -> dict[int, RunRecord]:
    """Each line's parent: its unit, which owns the parameters that vary within no unit."""
    units: dict[str, list[ParsedRow]] = defaultdict(list)
    for row in rows:
        units[canonical([row.params[name] for name in layout.unit])].append(row)
    # A run that failed early may not have logged its parameters, so finished ones decide.
    deciding_rows = []
    for unit in units.values():
        deciding_rows.append([row for row in unit if row.status == Status.DONE] or unit)
    owned = [name for name in layout.params if _belongs_to_unit(sheet, layout, name, deciding_rows)]
    kind = layout.unit[0]
    if layout.unit[1:] or kind in (backend, "seed", "at") or not BACKEND_NAME.fullmatch(kind):
        kind = "unit" if backend != "unit" else "model"
    parents: dict[int, RunRecord] = {}
    for unit, (first, *_) in zip(units.values(), deciding_rows, strict=True):
        parent = batch.add(kind, {k: v for k, v in first.params.items() if k in owned}, None)
        parents |= dict.fromkeys((row.line for row in unit), parent)
    shared = [name for name in owned if name not in layout.unit]
    varying = [name for name in layout.params if name not in owned]
    batch.notes.append(
        f'{len(units)} units became "{kind}" runs. Constant within each: '
        f"{', '.join(shared) or 'nothing'}. Varying within them: {', '.join(varying) or 'nothing'}."
    )
    return parents


def _belongs_to_unit(sheet: Sheet, layout: Layout, name: str, units: list[list[ParsedRow]]) -> bool:
    """Whether a parameter is constant within every unit. One that misses by an empty cell or a
    slip would be the rows', and a test of it would count rows in place of units."""

    def distinct(rows: Iterable[ParsedRow]) -> set[str]:
        return {repr(row.params.get(name)) for row in rows}

    uneven = [unit for unit in units if len(distinct(unit)) > 1]
    if not uneven:
        return True

    def is_gap(row: ParsedRow) -> bool:
        value = row.params.get(name)
        return absent(value) or str(value).lower() in MISSING

    filled = [distinct(filterfalse(is_gap, unit)) for unit in units]
    constants = {min(values) for values in filled if len(values) == 1}
    if len(constants) < 2:
        return False
    if all(len(values) <= 1 for values in filled):
        gap = next(filter(is_gap, uneven[0]))
        cause = (
            "the value is missing, unlike in other rows of this unit. Fill it in, "
            'or write "none" if the parameter does not apply to this row.'
        )
        raise sheet.fault(gap.line, layout.params[name], cause)
    if 2 * len(uneven) < sum(len(unit) > 1 for unit in units):
        sheet.notes.append(
            f'"{name}" is constant within most units, but not on '
            f"{lines([row.line for row in uneven[0]])}. Unless that is corrected, a test of it "
            "counts rows, not units."
        )
    return False
