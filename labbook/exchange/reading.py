"""Opens a file for import, and reads the rows of a CSV file."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from labbook.errors import LabbookError, UsageError
from labbook.exchange import sheets
from labbook.exchange.sheets import HeaderScore, IsHeader, Sheet, SheetRow
from labbook.formats import unescape_formula

DELIMITERS = ",;\t|"
WORKBOOKS = (".xlsx", ".xlsm")
ENCODINGS = (
    "Name its encoding: --encoding utf-16 for Excel's Unicode Text, --encoding cp1252 for "
    "Western European Windows. If it is a workbook, end its name in .xlsx."
)


def read_sheet(path: Path, is_header: IsHeader, encoding: str, sheet_name: str | None) -> Sheet:
    """The table under the row that `is_header` accepts, or else under the widest early row."""
    if not path.is_file():
        raise UsageError(f"There is no file {path}.")
    if path.suffix.lower() in (".xls", ".ods", ".numbers", ".json", ".parquet", ".db"):
        raise UsageError(
            f"{path.name} is not CSV or xlsx. Save it as one of those, or if it is a lab book, "
            "use `labbook merge`."
        )
    sheets.check_size(path.name, path.stat().st_size)
    rows: Iterable[SheetRow]
    if path.suffix.lower() in WORKBOOKS:
        from labbook.exchange.workbooks import workbook_rows

        rows = workbook_rows(path, is_header, sheet_name)
    elif sheet_name is not None:
        raise UsageError(f"--sheet is for xlsx files, and {path.name} is not one.")
    else:
        rows = _csv_rows(path.name, _text(path, encoding), is_header)
    return sheets.find_table(path.name, rows, is_header)


def _text(path: Path, encoding: str) -> str:
    try:
        return path.read_bytes().decode(encoding)
    except LookupError:
        raise UsageError(f'There is no encoding "{encoding}". {ENCODINGS}') from None
    except UnicodeError:
        raise _not_text(path.name) from None


def _not_text(file: str) -> LabbookError:
    return LabbookError(f"{file} is not text, or is in another encoding. {ENCODINGS}")


def _csv_rows(file: str, text: str, is_header: IsHeader) -> Iterator[SheetRow]:
    """Split at the delimiter that gives the likeliest header. A title would mislead csv.Sniffer."""
    if "\0" in text:
        raise _not_text(file)
    lines = max(map(text.count, "\r\n"))
    sheets.check_shape(file, lines - 1, lines + max(map(text.count, DELIMITERS)))

    def fit(delimiter: str) -> HeaderScore:
        top: list[SheetRow] = []
        with suppress(LabbookError):  # quotes make no sense under the wrong separator
            top.extend(islice(_split(file, text, delimiter), sheets.HEADER_DEPTH))
        return sheets.best_header_score(top, is_header)

    return _split(file, text, max(DELIMITERS, key=fit))


def _split(file: str, text: str, delimiter: str) -> Iterator[SheetRow]:
    source = io.StringIO(text, newline="")
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if sheets.is_filled(cells):
                yield line, [unescape_formula(cell) for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        cause = f"this row is not valid CSV ({error}). Check that its quotes open and close cells."
        raise sheets.fault(file, f"line {line}", cause) from None
