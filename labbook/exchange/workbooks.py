"""The rows of an xlsx file. It is streamed: loaded whole, a file of a few kilobytes with one large
merged or linked area would fill the memory."""

from __future__ import annotations

import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import iterparse

import openpyxl
from openpyxl.worksheet.cell_range import CellRange

from labbook.errors import LabbookError, UsageError, unknown
from labbook.exchange import sheets
from labbook.exchange.sheets import CellValue, IsHeader, SheetRow

Merged = Mapping[int, list[CellRange]]
"""Merged areas by their first row."""
LAST_ROW = 2**20
"""A spreadsheet's. It is often formatted, though empty."""


def workbook_rows(path: Path, is_header: IsHeader, name: str | None) -> list[SheetRow]:
    """The filled rows, all of one length, of the named sheet or else the one with the header."""
    try:
        with zipfile.ZipFile(path) as archive:
            sheets.check_size(path.name, sum(member.file_size for member in archive.infolist()))
        with (
            warnings.catch_warnings(action="ignore"),  # about styles, which we don't read
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
        ):
            sheet = _choose(path.name, {s.title: s for s in book.worksheets}, is_header, name)
            rows = list(_rows(path.name, sheet, _survey(path.name, sheet)))
    except LabbookError:
        raise
    except Exception as error:  # openpyxl has no error class of its own for a damaged file
        raise LabbookError(
            f"{path.name} is damaged, locked with a password, or not an xlsx file ({error}). "
            "Save it again as xlsx or CSV."
        ) from None
    width = max((len(cells) for _, cells in rows), default=0)
    sheets.check_shape(path.name, len(rows) - 1, len(rows) * width)
    return [(line, cells + [""] * (width - len(cells))) for line, cells in rows]


def _choose(file: str, by_name: dict[str, Any], is_header: IsHeader, name: str | None) -> Any:
    if name is not None:
        if name not in by_name:
            raise unknown("sheet", name, by_name)
        return by_name[name]
    fits = {
        title: sheets.best_header_score(
            islice(_rows(file, sheet, {}), sheets.HEADER_DEPTH), is_header
        )
        for title, sheet in by_name.items()
    }
    if len(fitting := [title for title, fit in fits.items() if fit[0]]) > 1:
        raise UsageError(
            f"{len(fitting)} sheets of {file} have these metrics: {', '.join(fitting)}. "
            "Choose one with --sheet."
        )
    return by_name[max(fits, key=fits.__getitem__)]


def _survey(file: str, sheet: Any) -> Merged:
    """Streaming, openpyxl tells neither merged areas, nor an uncomputed formula from no value."""
    merged = defaultdict(list)
    with sheet._get_source() as source:
        for _, element in iterparse(source):
            tag = element.tag.rpartition("}")[2]
            if tag == "mergeCell":
                area = CellRange(element.attrib["ref"])
                merged[area.min_row].append(area)
            elif tag == "c" and element.get("t", "n") == "n":
                if element.find("{*}f") is not None and not element.findtext("{*}v"):
                    cause = (
                        "this formula has no stored value. "
                        "Open the file in a spreadsheet and save it."
                    )
                    raise sheets.fault(file, f"cell {element.get('r')}", cause)
            elif tag == "row":
                element.clear()
    return merged


def _rows(file: str, sheet: Any, merged: Merged) -> Iterator[SheetRow]:
    """A cell merged down a column belongs to each row that it covers."""
    sheet.reset_dimensions()  # the size that a sheet states can be wrong either way
    above: list[tuple[CellRange, CellValue]] = []
    count = characters = 0
    for line, row in enumerate(sheet.rows, 1):
        cells = {at: _value(cell) for at, cell in enumerate(row, 1) if cell.value is not None}
        above = [(area, value) for area, value in above if line <= area.max_row]
        cells |= {area.min_col: value for area, value in above}
        above += [(a, cells[a.min_col]) for a in merged.get(line, ()) if a.min_col in cells]
        width = max(cells, default=0)
        count += max(len(row), width, len(above))
        characters += sum(len(cell) for cell in cells.values() if isinstance(cell, str))
        sheets.check_shape(file, line if line > LAST_ROW else 0, count)
        sheets.check_size(file, characters)  # cells can share one text
        if sheets.is_filled(cells.values()):
            yield line, [cells.get(at, "") for at in range(1, width + 1)]


def _value(cell: Any) -> CellValue:
    value = cell.value
    if type(value) is int and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))  # a label such as 007, as it is shown
    if isinstance(value, CellValue):
        return value
    return str(value).removesuffix(" 00:00:00")  # a date or a time
