"""Tables that don't have a column for each setting and result, brought into that shape."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from labbook import logged
from labbook.errors import UsageError, unknown
from labbook.exchange.draft import numbers_in
from labbook.exchange.parse_values import MISSING
from labbook.exchange.sheets import CellValue, Sheet, check_shape
from labbook.query.columns import loosely

CHART_RUN = "chart run"
"""The heading of the run's name, in a chart's table once it is reshaped."""


def from_records(file: str, records: Iterable[tuple[int, Mapping[str, Any]]]) -> Sheet:
    """A table of dicts, with their lines. A `config` beside a `summary` gives their roles."""
    flat = [(line, dict(_cells(record))) for line, record in records]
    header = list(dict.fromkeys(name for _, record in flat for name in record))
    check_shape(file, len(flat), len(flat) * len(header))
    return Sheet(file, header, [(n, [each.get(name, "") for name in header]) for n, each in flat])


def _cells(record: Mapping[str, Any], prefix: str = "") -> Iterable[tuple[str, CellValue]]:
    config, summary = record.get("config"), record.get("summary")
    if isinstance(config, dict) and isinstance(summary, dict):
        settings = logged.settings({k: v for k, v in config.items() if not k.startswith("_")})
        yield from _cells(settings, "params.")
        yield from numbers_in(summary, "metrics.")
        record = {k: v for k, v in record.items() if k not in ("config", "summary")}
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _cells(value, f"{prefix}{name}.")
        elif value is not None:
            yield prefix + name, value if isinstance(value, CellValue) else json.dumps(value)


def reshape(sheet: Sheet) -> Sheet:
    """The table itself, unless it is what wandb's API or one of its charts exports."""
    keys = [loosely(name) for name in sheet.header]
    if "config" in keys and "summary" in keys:
        if str(sheet.rows[0][1][keys.index("config")]).lstrip().startswith("{"):
            shaped = from_records(sheet.file, _api_records(sheet, keys))
            shaped.notes = sheet.notes
            return shaped
    elif any(" - " in name and name.upper().endswith("__MIN") for name in sheet.header):
        return _unstack_chart(sheet)
    return sheet


def _api_records(sheet: Sheet, keys: list[str]) -> Iterable[tuple[int, dict[str, Any]]]:
    for line, cells in sheet.rows:
        record: dict[str, Any] = {key: cell for key, cell in zip(keys, cells, strict=True) if key}
        for key in ("config", "summary"):
            record[key] = python_value(str(record[key]).strip())
            if not isinstance(record[key], dict):
                raise sheet.fault(line, keys.index(key), "this is not a dict as Python prints it.")
        yield line, record


class _NamedNumbers(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(float(node.id)) if node.id in ("nan", "inf") else node


def python_value(text: str) -> Any:
    """What `str` was called on, if that was a number, list, dict or the like; else the text."""
    if re.fullmatch(r"[0-9]+[eE][0-9]{2,}", text):  # a hash such as 3e563
        return text
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    if re.match(r"[\[({]|(True|False|None)$", text):
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return ast.literal_eval(_NamedNumbers().visit(ast.parse(text, mode="eval")))
    return text


def _unstack_chart(sheet: Sheet) -> Sheet:
    """A chart has the step first, then for each run "NAME - METRIC", with its __MIN and __MAX."""
    position = {name.lower(): index for index, name in enumerate(sheet.header)}
    step = next(i for i, name in enumerate(sheet.header) if name and " - " not in name)
    records = []
    for index, heading in enumerate(sheet.header):
        run, _, metric = heading.rpartition(" - ")
        if not run or metric.startswith("_") or metric.upper().endswith(("__MIN", "__MAX")):
            continue
        if sheet.header.count(heading) > 1:
            raise UsageError(f'Two runs in {sheet.file} are called "{run}". Rename one.')
        lowest = position.get(f"{heading}__min".lower(), index)
        highest = position.get(f"{heading}__max".lower(), index)
        for line, cells in sheet.rows:
            if str(cells[lowest]).strip() != str(cells[highest]).strip():
                cause = "this is a mean over runs. Ungroup the chart, and export it again."
                raise sheet.fault(line, index, cause)
            if str(cells[index]).strip():
                value = {f"metrics.{metric}": cells[index]}
                records.append((line, {CHART_RUN: run, "step": cells[step], **value}))
    shaped = from_records(sheet.file, records)
    shaped.notes = sheet.notes
    return shaped


def stack(sheet: Sheet, result: str, methods: Sequence[str], kept: Sequence[str]) -> Sheet:
    """A row for each cell of the `methods` columns: by default, all but `kept` ones and seeds."""
    position = {loosely(name): index for index, name in enumerate(sheet.header)}
    for name in methods:
        if loosely(name) not in position:
            raise unknown(f"column in {sheet.file} called", name, sheet.header)
    others = {"", "unnamed:_0", "seed", "fold", *map(loosely, kept)}
    stacked = [position[loosely(name)] for name in methods]
    stacked = stacked or [index for key, index in position.items() if key not in others]
    shared = [
        i for key, i in position.items() if i not in stacked and key not in ("", "unnamed:_0")
    ]
    shaped = Sheet(sheet.file, [*(sheet.header[i] for i in shared), "method", result], [])
    for line, cells in sheet.rows:
        for index in stacked:
            if str(cells[index]).strip().lower() not in MISSING:
                row = [*(cells[i] for i in shared), sheet.header[index], cells[index]]
                shaped.rows.append((line, row))
    if not shaped.rows:
        raise UsageError(f"{sheet.file} has no values for --wide. Name its columns with --metrics.")
    shaped.notes = [*sheet.notes, 'Each cell is a run, with its heading as "method".']
    return shaped
