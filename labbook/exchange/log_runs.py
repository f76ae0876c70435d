"""The runs and curves of a table that `logs.find` has found to be a log."""

from __future__ import annotations

import re

from labbook.exchange import logs, names
from labbook.exchange.draft import Draft
from labbook.exchange.logs import Log, Rows
from labbook.exchange.parse_values import SUMMARIES
from labbook.exchange.typed_table import Table, described, same_place
from labbook.formats import counted
from labbook.query.columns import loosely


def logged_runs(table: Table, log: Log, is_log: bool) -> list[Draft]:
    kept = [name for name in table.params if name in log.settings or name in table.layout.stated]
    drafts = []
    for rows in log.runs:
        draft = described(table, rows)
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
    _note_reading(table, log, kept, len(drafts), is_log)
    return drafts


def _note_reading(table: Table, log: Log, kept: list[str], count: int, is_log: bool) -> None:
    notes = table.sheet.notes
    if is_log:
        notes.clear()  # they name options that only tables have
    else:
        notes.append(
            f'Read as a log by "{log.step}": {counted(count, "run")}, each with its last '
            f"values as results. If each row was trained by itself, add --params {log.step}."
        )
    if log.epoch:
        notes.append(
            f'Read "{log.step}" as the steps within each {log.epoch}. If it is a setting, give it '
            "a setting's name, such as batch_size."
        )
    if unread := [name for name in table.params if name not in [*kept, log.step, log.series]]:
        notes.append(f"Left out, as they change within a run: {', '.join(unread)}.")


def _check_stray_rows(table: Table, log: Log) -> None:
    """A sum, or a row whose label has a slip or is empty, would pass for a run of one step."""
    for name in log.settings:
        gaps = [row for row, value in enumerate(table.params[name]) if value is None]
        if len(gaps) == 1 and gaps in log.runs and len(log.runs) > 1:
            cause = "the cell is empty, so the row belongs to no run. Fill it in or delete the row."
            raise table.sheet.fault(table.line(gaps[0]), table.layout.params[name], cause)
    lone_rows = [rows[0] for rows in log.runs if len(rows) == 1]
    if not lone_rows:
        return
    for values in table.params.values():
        if logs.is_numeric(values):
            continue
        usual = {str(values[rows[0]]) for rows in log.runs if len(rows) > 1}
        letters = {re.sub(r"\W", "", label) for label in usual}
        for row in lone_rows:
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
        is_counter = loosely(heading) in names.STEPS or heading == log.epoch
        for step, row in counted_rows:
            if values[row] is None:
                continue
            name = heading if is_counter else _curve_name(table, log, heading, row)
            before, other = latest.get(name, (None, row))
            if before == step and is_counter:
                continue
            if before == step and not is_log:
                raise same_place(table, row, other, log.step)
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
