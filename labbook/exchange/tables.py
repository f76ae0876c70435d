"""From a table that was written anywhere to runs: one for each row, or for each log in it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from labbook.errors import UsageError
from labbook.exchange import logs, names
from labbook.exchange.column_roles import STATUSES, Layout
from labbook.exchange.draft import Draft
from labbook.exchange.logs import Columns, Log, Rows
from labbook.exchange.parse_values import SUMMARIES, Reader, moment
from labbook.exchange.sheets import Sheet, lines
from labbook.exchange.units import NO_UNIT
from labbook.formats import counted
from labbook.grouping import grouped
from labbook.query.columns import hashable, loosely
from labbook.registry.records import ResultRecord, Status, canonical
from labbook.stats.units import is_seed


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


def read_runs(sheet: Sheet, layout: Layout, mark: str | None, is_log: bool = False) -> list[Draft]:
    """Check every row, and describe the runs. What was decided goes into the sheet's notes."""
    table = _read_columns(sheet, layout, mark)
    _check_words_among_results(table)
    found = table.make_metrics([k for k, v in table.undecided().items() if _named_result(k, v)])
    log = _find_log(table, is_log, bool(found))
    if log is None:
        found += table.make_metrics(_varying_by_seed(table))
    else:
        found += table.make_metrics([name for name in log.curves if name in table.params])
    if not table.metrics and not is_log:
        raise UsageError(
            f"Say which columns hold results, with --metrics a,b. {sheet.file} has: "
            f"{', '.join(filter(None, sheet.header[:30]))}. If each column holds one method's "
            "values of one result, name that result with --wide."
        )
    if found := [name for name in found if loosely(name) not in names.STEPS]:
        sheet.notes.append(
            f"Also read as results: {', '.join(found)}. If one is a setting, name it in --params."
        )
    if log is not None:
        return _logged_runs(table, log, is_log)
    if is_log:
        return []
    drafts = [_draft(table, rows) for rows in _by_run(table)]
    _check_rows(table, drafts)
    return drafts


def _read_columns(sheet: Sheet, layout: Layout, mark: str | None) -> Table:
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


def _measured(values: list[Any]) -> bool:
    """Numbers with fractions: a `precision` of 16 or 32 was set."""
    return logs.is_numeric(values) and any(isinstance(value, float) for value in values)


def _check_words_among_results(table: Table) -> None:
    """One word, as in a row of units, would turn a whole column of results into a setting."""
    for name, values in table.undecided().items():
        words = [row for row, v in enumerate(values) if isinstance(v, str) and v != "None"]
        if words and names.is_result(name) and any(isinstance(v, float) for v in values):
            cause = f'"{values[words[0]]}" is not a number. Correct it, or add --params "{name}".'
            raise table.sheet.fault(table.line(words[0]), table.layout.params[name], cause)


def _named_result(name: str, values: list[Any]) -> bool:
    return names.is_result(name) and _measured(values)


def _varying_by_seed(table: Table) -> list[str]:
    """In a grid with seeds, a setting recurs with each seed. What hardly recurs was measured."""
    seeds = [name for name in table.params if is_seed(name)]
    count = len(table.sheet.rows)
    if not seeds or count < 4:
        return []
    found = []
    for name, values in table.undecided().items():
        filled = [value for value in values if value is not None]
        is_varied = len(set(filled)) > max(len(filled) / 2, 3)
        if is_varied and _measured(values) and not names.SETTING_WORD.search(loosely(name)):
            found.append(name)
    rest = [v for k, v in (table.params | table.at).items() if k not in found]
    cells = [tuple(hashable(values[row]) for values in rest) for row in range(count)]
    seeds_recur = all(len(set(table.params[name])) < count for name in seeds)
    # If the rest doesn't tell the rows apart, or each has a seed of its own, it may be a search.
    return found if seeds_recur and len(set(cells)) >= 0.75 * count else []


def _find_log(table: Table, is_log: bool, has_unlisted: bool) -> Log | None:
    columns = table.undecided()
    fixed = {k: v for k, v in table.params.items() if k not in columns}
    fixed |= {f"fact {k}": v for k, v in table.facts.items() if k in ("id", "name")}
    if any(loosely(name) not in names.STEPS for name in table.at):
        return None
    log = logs.find(columns | table.at, table.metrics, fixed, is_log)
    if log and table.at and not has_unlisted and not log.curves:
        return None  # the user has given every column its role, and wants a result at each epoch
    is_settled = is_log or table.at or any(map(is_seed, table.params))
    if log and not is_settled and logs.may_count_replicates(log, table.metrics):
        raise UsageError(
            f'"{log.step}" may count the steps of one training, or separate trainings. Add '
            f"--at {log.step} if they are steps, or --ignore {log.step} if they are samples."
        )
    return log


def _by_run(table: Table) -> list[Rows]:
    """With coordinates, rows that agree in all else are one run."""
    every = range(len(table.sheet.rows))
    if not table.at:
        return [[row] for row in every]

    def run(row: int) -> str:
        return canonical([_at(table.params, row), table.fact("id", row), table.fact("status", row)])

    first: dict[tuple[str, str], int] = {}
    for row in every:
        if (other := first.setdefault((run(row), canonical(_at(table.at, row))), row)) != row:
            raise _same_place(table, row, other, "coordinates")
    return list(grouped(every, run).values())


def _same_place(table: Table, row: int, other: int, what: str) -> Exception:
    cause = (
        f"the parameters and {what} are those of line {table.line(other)}. "
        "Add a seed column that tells the runs apart."
    )
    return table.sheet.fault(table.line(row), None, cause)


def _at(columns: Columns, row: int) -> dict[str, Any]:
    return {name: values[row] for name, values in columns.items() if values[row] is not None}


def _described(table: Table, rows: Rows) -> Draft:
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


def _draft(table: Table, rows: Rows) -> Draft:
    draft = _described(table, rows)
    draft.params = _at(table.params, rows[0])
    for row in rows:
        if at := _at(table.at, row):
            draft.placed += [ResultRecord(k, at, v) for k, v in _at(table.metrics, row).items()]
        else:
            draft.summary = _at(table.metrics, row)
    return draft


def _logged_runs(table: Table, log: Log, is_log: bool) -> list[Draft]:
    kept = [name for name in table.params if name in log.settings or name in table.layout.stated]
    drafts = []
    for rows in log.runs:
        draft = _described(table, rows)
        for name in kept:
            for row in rows:
                if table.params[name][row] is not None:
                    draft.params[name] = table.params[name][row]
                    break
        _add_points(draft, table, log, rows, is_log)
        if len(draft.curves) > 1 and _epochs_count_on(draft):
            draft.order_curves()
        for training in draft.trainings():
            if loosely(log.step) == "epoch":
                training.epoch = training.last_step()
            drafts.append(training)
    _check_stray_rows(table, log)
    table.sheet.notes.append(
        f'Read as a log by "{log.step}": {counted(len(drafts), "run")}, each with its last values '
        f"as results. If each row was trained by itself, add --params {log.step}."
    )
    if unread := [name for name in table.params if name not in [*kept, log.step, log.series]]:
        table.sheet.notes.append(f"Left out, as they change within a run: {', '.join(unread)}.")
    return drafts


def _check_stray_rows(table: Table, log: Log) -> None:
    """A sum, or a row whose label has a slip, would pass for a run of one step."""
    labels = [values for values in table.params.values() if not logs.is_numeric(values)]
    for values in labels if any(len(rows) == 1 for rows in log.runs) else ():
        usual = {str(values[rows[0]]) for rows in log.runs if len(rows) > 1}
        letters = {re.sub(r"\W", "", label) for label in usual}
        for [row] in (rows for rows in log.runs if len(rows) == 1):
            label = str(values[row])
            if label not in usual and (
                label.lower() in SUMMARIES or re.sub(r"\W", "", label) in letters
            ):
                cause = f'"{label}" is on no other row. If it is a sum, delete it; else correct it.'
                raise table.sheet.fault(table.line(row), None, cause)


def _epochs_count_on(draft: Draft) -> bool:
    """If so, steps that start over are an epoch's batches, and no new training."""
    epochs = [list(each.values) for name, each in draft.curves.items() if loosely(name) == "epoch"]
    return bool(epochs) and epochs[0] == sorted(epochs[0]) and epochs[0][0] < epochs[0][-1]


def _add_points(draft: Draft, table: Table, log: Log, rows: Rows, is_log: bool) -> None:
    counted_rows = [(step, row) for row in rows if (step := log.steps[row]) is not None]
    steps = [step for step, _ in counted_rows]
    if steps == sorted(steps, reverse=True):  # newest first
        counted_rows.sort()
    for heading, values in table.metrics.items():
        latest: dict[str, tuple[int, int]] = {}
        is_counter = loosely(heading) in names.STEPS
        for step, row in counted_rows:
            if values[row] is None:
                continue
            name = heading if is_counter else _curve_name(table, log, heading, row)
            before, other = latest.get(name, (None, row))
            if before == step and is_counter:
                continue
            if before == step and not is_log:
                raise _same_place(table, row, other, log.step)
            latest[name] = step, row
            draft.curves[name].add(step, values[row])
        for row in rows:
            if log.steps[row] is None and values[row] is not None:
                name = _curve_name(table, log, heading, row)
                if name in latest:
                    cause = f"the row has no {log.step}. If it sums up the others, delete it."
                    raise table.sheet.fault(table.line(row), None, cause)
                draft.summary[name] = values[row]


def _curve_name(table: Table, log: Log, heading: str, row: int) -> str:
    series = log.series and table.params[log.series][row]
    if not series:
        return heading
    return str(series) if loosely(heading) == "value" else f"{series}/{heading}"


def _check_rows(table: Table, drafts: list[Draft]) -> None:
    """Refuse sums and footnotes, which would pass for runs, and tell of empty cells."""
    sheet = table.sheet
    usual = max(len(draft.params) for draft in drafts)
    done = [draft for draft in drafts if draft.status in (None, Status.DONE)]
    for draft in done if "id" not in table.facts else ():
        words = [str(value).lower() for value in draft.params.values()]
        only_summary_words = len(words) < usual and all(word in SUMMARIES for word in words)
        closing_total = draft is drafts[-1] and words[:1] in (["total"], ["grand total"])
        is_sum = (only_summary_words or closing_total) and not draft.placed
        is_note = usual > 1 and len(words) == 1 and not draft.results()
        if (
            is_sum or is_note
        ) and table.layout.params.keys() & table.layout.unit <= draft.params.keys():
            cause = "this looks like a sum or a note rather than a run. Delete it or fill it in."
            raise sheet.fault(draft.line, None, cause)
    for name in table.params:
        empty = [draft.line for draft in done if name not in draft.params]
        if 0 < len(empty) < len(done):
            sheet.notes.append(f'"{name}" is empty on {lines(empty)}.')
    for name, values in table.metrics.items():
        empty = [draft.line for draft in done if name not in draft.summary]
        if empty and (not table.at or set(values) == {None}):
            sheet.notes.append(f'"{name}" is missing on {lines(empty)}.')
