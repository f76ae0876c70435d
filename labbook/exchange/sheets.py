"""Finds the table in a CSV or xlsx file: its header, and its rows with their line numbers."""

from __future__ import annotations

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from labbook.errors import LabbookError, UsageError, unknown
from labbook.formats import unescape_formula

if TYPE_CHECKING:
    from openpyxl.worksheet.worksheet import Worksheet

MAX_BYTES = 100 * 2**20
"""Of a CSV file, or of an xlsx file once unpacked."""
MAX_ROWS = 1_000_000
MAX_CELLS = 20_000_000
HEADER_DEPTH = 50
"""The header is among this many first rows that are not empty."""
DELIMITERS = ",;\t|"
WORKBOOKS = (".xlsx", ".xlsm")

Cell = str | bool | int | float
"""Text, or from a workbook a number or a truth value. An empty cell is ""."""
Row = tuple[int, list[Cell]]
"""The line on which a row starts, and its cells."""
IsHeader = Callable[[list[str]], bool]


@dataclass
class Sheet:
    """A table whose rows are all as long as its header."""

    file: str
    header: list[str]
    rows: list[Row]
    notes: list[str] = field(default_factory=list)
    """What the user should know about how it was read."""

    def column(self, index: int) -> list[tuple[int, Cell]]:
        return [(line, cells[index]) for line, cells in self.rows]

    def fault(self, line: int, index: int | None, cause: str) -> LabbookError:
        column = "" if index is None else f', column "{self.header[index]}"'
        return _fault(self.file, f"line {line}{column}", cause)


def _fault(file: str, place: str, cause: str) -> LabbookError:
    return LabbookError(f"{file}, {place}: {cause} Nothing was imported.")


def loosely(name: str) -> str:
    """A column's name without regard to letter case, or to how its words are joined."""
    return re.sub(r"[\s_\-]+", "_", name.strip()).casefold()


def read_sheet(path: Path, is_header: IsHeader, encoding: str, sheet_name: str | None) -> Sheet:
    """The table under the row that `is_header` accepts, or else under the widest early row."""
    if not path.is_file():
        raise UsageError(f"There is no file {path}.")
    if path.suffix.lower() in (".xls", ".ods", ".numbers", ".json", ".parquet", ".db"):
        raise UsageError(
            f"{path.name} is not CSV or xlsx. Save it as one of those, or if it is a lab book, "
            "use `labbook merge`."
        )
    _check_size(path, path.stat().st_size)
    rows: Iterable[Row]
    if path.suffix.lower() in WORKBOOKS:
        rows = _workbook_rows(path, is_header, sheet_name)
    elif sheet_name is not None:
        raise UsageError(f"--sheet is for xlsx files, and {path.name} is not one.")
    else:
        rows = _csv_rows(path, is_header, encoding)
    return _table(path.name, rows, is_header)


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise LabbookError(
            f"{path.name} holds {size / 2**20:.0f} MB, and the limit is {MAX_BYTES // 2**20} MB. "
            "Split it, and import each part."
        )


def _check_shape(file: str, rows: int, columns: int) -> None:
    if rows > MAX_ROWS or rows * columns > MAX_CELLS:
        raise LabbookError(
            f"{file} is over the limit of {MAX_ROWS:,} rows or {MAX_CELLS:,} cells. "
            "Split it, and import each part."
        )


def names_in(cells: Sequence[Cell]) -> list[str]:
    return [" ".join(str(cell).replace("\ufeff", "").split()) for cell in cells]


def _filled(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if any(str(cell).strip() for cell in row[1]))


def _is_comment(cells: Sequence[Cell]) -> bool:
    return str(cells[0]).lstrip().startswith("# ")


def _likeness(row: Row, is_header: IsHeader) -> tuple[bool, bool, int]:
    """Sorts the likeliest header last. Width tells it from a title that names a metric."""
    names = names_in(row[1])
    return is_header(names), not _is_comment(names), sum(map(bool, names))


def _table(file: str, every_row: Iterable[Row], is_header: IsHeader) -> Sheet:
    rows = _filled(every_row)
    top = list(islice(rows, HEADER_DEPTH))
    if not top:
        raise LabbookError(f"{file} is empty.")
    start = max(range(len(top)), key=lambda index: _likeness(top[index], is_header))
    sheet = Sheet(file, names_in(top[start][1]), [])
    skipped = [line for line, _ in top[:start]]
    for source in (top[start + 1 :], rows):
        for line, cells in source:
            if _is_comment(cells) or (
                str(cells[-1]).strip() == sheet.header[-1] and names_in(cells) == sheet.header
            ):
                skipped.append(line)
            else:
                sheet.rows.append((line, _fitted(sheet, line, cells)))
                _check_shape(file, len(sheet.rows), len(sheet.header))
    if not sheet.rows:
        raise LabbookError(f"{file} has no rows below its header, line {top[start][0]}.")
    if skipped:
        sheet.notes.append(f"Skipped as titles, comments or repeated headers: {lines(skipped)}.")
    return sheet


def _fitted(sheet: Sheet, line: int, cells: list[Cell]) -> list[Cell]:
    """A row as long as the header. One cell more or fewer may have shifted all the others."""
    width = len(sheet.header)
    if len(cells) == width:
        return cells
    if len(cells) < width and not any(sheet.header[len(cells) :]):
        return cells + [""] * (width - len(cells))
    if len(cells) > width and not any(names_in(cells[width:])):
        return cells[:width]
    if len(cells) > width:
        hint = "Put quotes around a cell that holds the separator, such as a decimal comma."
    else:
        hint = "Give every row all its separators, and delete notes below the table."
    raise sheet.fault(line, None, f"the header has {width} cells and this row {len(cells)}. {hint}")


def lines(numbers: Sequence[int]) -> str:
    """Line numbers for a message."""
    more = f" and {len(numbers) - 5} more" if numbers[5:] else ""
    return f"line{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:5]))}{more}"


def _csv_rows(path: Path, is_header: IsHeader, encoding: str) -> Iterator[Row]:
    advice = (
        "Name its encoding: --encoding utf-16 for Excel's Unicode Text, --encoding cp1252 for "
        "Western European Windows. If it is a workbook, end its name in .xlsx."
    )
    try:
        text = path.read_bytes().decode(encoding)
    except LookupError:
        raise UsageError(f'There is no encoding "{encoding}". {advice}') from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise LabbookError(f"{path.name} is not {encoding.removesuffix('-sig')} text. {advice}")

    def fit(delimiter: str) -> tuple[bool, bool, int]:
        best = (False, False, 0)
        with suppress(LabbookError):  # quotes make no sense under the wrong separator
            for row in islice(_filled(_split(path.name, text, delimiter)), HEADER_DEPTH):
                best = max(best, _likeness(row, is_header))
        return best

    return _split(path.name, text, max(DELIMITERS, key=fit))


def _split(file: str, text: str, delimiter: str) -> Iterator[Row]:
    source = io.StringIO(text, newline="")
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, [unescape_formula(cell) for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        cause = f"this row is not valid CSV ({error}). Check that its quotes open and close cells."
        raise _fault(file, f"line {line}", cause) from None


def _workbook_rows(path: Path, is_header: IsHeader, name: str | None) -> list[Row]:
    sheets = _worksheets(path, values=False)
    if name is not None and name not in sheets:
        raise unknown("sheet", name, sheets)
    if name is None:
        tops = {
            title: [_likeness(row, is_header) for row in islice(_cells(each), HEADER_DEPTH)]
            for title, each in sheets.items()
        }
        fitting = [title for title, top in tops.items() if top and max(top)[0]]
        if len(fitting) > 1:
            raise UsageError(
                f"{len(fitting)} sheets of {path.name} have these metrics: {', '.join(fitting)}. "
                "Choose one with --sheet."
            )
        name = max(tops, key=lambda title: max(tops[title], default=(False, False, 0)))
    sheet = sheets[name]
    formulas = [cell.coordinate for row in sheet.rows for cell in row if cell.data_type == "f"]
    if formulas:
        sheet = _worksheets(path, values=True)[name]
    for place in formulas:
        if sheet[place].value is None and sheet[place].data_type == "n":
            cause = "this formula has no stored value. Open the file in a spreadsheet and save it."
            raise _fault(path.name, f"cell {place}", cause)
    return list(_cells(sheet))


def _worksheets(path: Path, values: bool) -> dict[str, Worksheet]:
    """The sheets by name, with formulas or else with their stored values."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(path, sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings(action="ignore"):  # about styles, which we don't read
            sheets = openpyxl.load_workbook(path, data_only=values).worksheets
    except LabbookError:
        raise
    except Exception as error:  # openpyxl has no error class of its own for a damaged file
        raise LabbookError(
            f"{path.name} is damaged, locked with a password, or not an xlsx file ({error}). "
            "Save it again as xlsx or CSV."
        ) from None
    for sheet in sheets:
        _check_shape(path.name, sheet.max_row, sheet.max_column)
    return {sheet.title: sheet for sheet in sheets}


def _cells(sheet: Worksheet) -> Iterator[Row]:
    """A sheet's filled rows. A cell merged down a column belongs to each row that it covers."""
    below = {
        (row, area.min_col): sheet.cell(area.min_row, area.min_col)
        for area in sheet.merged_cells.ranges
        for row in range(area.min_row + 1, area.max_row + 1)
    }
    return _filled(
        (line, [_value(below.get((line, column), cell)) for column, cell in enumerate(row, 1)])
        for line, row in enumerate(sheet.rows, 1)
    )


def _value(cell: Any) -> Cell:
    value = cell.value
    if type(value) is int and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))  # a label such as 007, as it is shown
    if isinstance(value, Cell):
        return value
    return "" if value is None else str(value).removesuffix(" 00:00:00")  # a date or a time
