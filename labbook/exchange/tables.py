"""From a table that was written anywhere to runs: one for each row, or for each log in it."""

from __future__ import annotations

import re
from typing import Any

from labbook import logged
from labbook.errors import UsageError
from labbook.exchange import logs, names
from labbook.exchange.column_roles import Layout
from labbook.exchange.draft import Draft
from labbook.exchange.log_runs import logged_runs
from labbook.exchange.logs import Columns, Log, Rows
from labbook.exchange.parse_values import MISSING, SUMMARIES
from labbook.exchange.sheets import Sheet, lines
from labbook.exchange.typed_table import Table, described, read_columns, same_place
from labbook.grouping import grouped
from labbook.query.columns import hashable, loosely
from labbook.registry.records import ResultRecord, Status, canonical
from labbook.stats.units import is_seed


def read_runs(sheet: Sheet, layout: Layout, mark: str | None, is_log: bool = False) -> list[Draft]:
    """Check every row, and describe the runs. What was decided goes into the sheet's notes."""
    table = read_columns(sheet, layout, mark)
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
    if not is_log and not layout.unit:
        _note_counting(table, log)
    if log is not None:
        return logged_runs(table, log, is_log)
    if is_log:
        return []
    drafts = [_draft(table, rows) for rows in _by_run(table)]
    _check_rows(table, drafts)
    return drafts


def _note_counting(table: Table, log: Log | None) -> None:
    """A step by an unknown name can't be told from a swept setting, so say what it became."""
    for name, values in table.undecided().items():
        is_known = names.SETTING_WORD.search(loosely(name)) or _numbers_runs(name)
        if is_known or (log and name not in log.settings) or not logs.counts_evenly(values):
            continue
        rest = [v for k, v in table.params.items() if k != name and not _measured(v)]
        if len(set(_cells(table, rest))) <= len(values) / 3:
            fix = "rename it step" if log else f"rename it step, or add --at {name}"
            table.sheet.notes.append(
                f'"{name}" counts up through rows that are otherwise equal. It was read as a '
                f"setting, with a run for each value. If it counts within one training, {fix}."
            )


def _numbers_runs(name: str) -> bool:
    return is_seed(name) or names.NUMBERING.fullmatch(loosely(name)) is not None


def _cells(table: Table, columns: list[list[Any]]) -> list[tuple[Any, ...]]:
    return [tuple(hashable(each[row]) for each in columns) for row in range(len(table.sheet.rows))]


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
    """Unless its few values recur, as the levels of a setting `kl_loss` do."""
    filled = [value for value in values if value is not None]
    most_levels = len(filled) / 2 if logged.is_loss(name) else min(len(filled) / 2, 3)
    return names.is_result(name) and _measured(values) and len(set(filled)) > most_levels


def _varying_by_seed(table: Table) -> list[str]:
    """In a grid with seeds, a setting recurs with each seed. What hardly recurs was measured."""
    seeds = [name for name in table.params if is_seed(name)]
    count = len(table.sheet.rows)
    # If each row has a seed of its own, it may be a search.
    if not seeds or count < 4 or any(len(set(table.params[name])) == count for name in seeds):
        return []
    seed_of = _cells(table, [table.params[name] for name in seeds])
    by_seed = grouped(range(count), lambda row: seed_of[row]).values()
    fractions, counts = [], []
    for name, values in table.undecided().items():
        if not logs.is_numeric(values) or names.SETTING_WORD.search(loosely(name)):
            continue
        filled = [value for value in values if value is not None]
        if _measured(values):
            if len(set(filled)) > max(len(filled) / 2, 3):
                fractions.append(name)
        elif not _numbers_runs(name):
            # Counts recur by chance. But they change within a seed, and no seed has them all.
            most = max(len({values[row] for row in rows} - {None}) for rows in by_seed)
            if 1 < most < len(set(filled)):
                counts.append(name)
    for found, share in ((fractions + counts, 1 if counts else 0.75), (fractions, 0.75)):
        rest = [v for k, v in (table.params | table.at).items() if k not in found]
        if len(set(_cells(table, rest))) >= share * count:  # else they are what tells rows apart
            return found
    return []


def _without_total(values: list[Any]) -> list[Any]:
    """Epochs that are written 3/8, as 3."""
    found = [
        re.fullmatch(r"(\d{1,18}) ?/ ?\d+", each) if isinstance(each, str) else None
        for each in values
    ]
    return [int(match[1]) if match else each for match, each in zip(found, values, strict=True)]


def _find_log(table: Table, is_log: bool, has_unlisted: bool) -> Log | None:
    columns = table.undecided()
    fixed = {k: v for k, v in table.params.items() if k not in columns}
    fixed |= {f"fact {k}": v for k, v in table.facts.items() if k in ("id", "name")}
    if any(loosely(name) not in names.STEPS for name in table.at):
        return None
    for name, values in columns.items():
        if loosely(name) in names.COUNTERS or names.INNER_STEP.fullmatch(loosely(name)):
            columns[name] = _without_total(values)
    log = logs.find(columns | table.at, table.metrics, fixed, is_log)
    if log and table.at and not has_unlisted and not log.curves:
        return None  # the user has given every column its role, and wants a result at each epoch
    is_settled = is_log or table.at or any(map(is_seed, table.params))
    if log and not is_settled and logs.may_count_replicates(log, table.metrics):
        raise UsageError(
            f'"{log.step}" may count the steps of one training, or separate trainings. Add '
            f"--at {log.step} if they are steps, or --ignore {log.step} if they are samples."
        )
    if log:
        table.params |= columns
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
            raise same_place(table, row, other, "coordinates")
    return list(grouped(every, run).values())


def _at(columns: Columns, row: int) -> dict[str, Any]:
    return {name: values[row] for name, values in columns.items() if values[row] is not None}


def _draft(table: Table, rows: Rows) -> Draft:
    draft = described(table, rows)
    draft.params = _at(table.params, rows[0])
    for row in rows:
        if at := _at(table.at, row):
            draft.placed += [ResultRecord(k, at, v) for k, v in _at(table.metrics, row).items()]
        else:
            draft.summary = _at(table.metrics, row)
    return draft


def _check_rows(table: Table, drafts: list[Draft]) -> None:
    """Refuse sums and footnotes, which would pass for runs, and tell of empty cells."""
    sheet = table.sheet
    usual = max(len(draft.params) for draft in drafts)
    done = [draft for draft in drafts if draft.status in (None, Status.DONE)]
    for draft in done:
        if draft.former_id not in (None, *MISSING):
            continue
        words = [str(value).lower() for value in draft.params.values()]
        only_summary_words = len(words) < usual and all(word in SUMMARIES for word in words)
        closing_total = draft is drafts[-1] and words[:1] in (["total"], ["grand total"])
        is_sum = (only_summary_words or closing_total) and not draft.placed
        is_sum |= (draft.name or "").lower() in SUMMARIES and draft.started is None
        is_note = usual > 1 and len(words) <= 1 and not draft.results()
        lacks_unit = (table.params.keys() & table.layout.unit) - draft.params.keys()
        if (is_sum or is_note) and not lacks_unit:  # which has a message of its own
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
