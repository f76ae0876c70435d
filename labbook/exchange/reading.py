"""Opens a file for import, and reads the rows of a CSV or JSON Lines file."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from labbook.errors import LabbookError, UsageError
from labbook.exchange import reshaping, sheets
from labbook.exchange.sheets import HeaderScore, IsHeader, Sheet, SheetRow
from labbook.formats import unescape_formula

DELIMITERS = ",;\t|"
JSON = (".jsonl", ".ndjson", ".json")
WORKBOOKS = (".xlsx", ".xlsm")
ENCODINGS = (
    "Name its encoding: --encoding utf-16 for Excel's Unicode Text, --encoding cp1252 for "
    "Western European Windows. If it is a workbook, end its name in .xlsx."
)


def read_sheet(path: Path, is_header: IsHeader, encoding: str, sheet_name: str | None) -> Sheet:
    """The table under the row that `is_header` accepts, or else under the widest early row."""
    if not path.is_file():
        raise UsageError(f"There is no file or folder {path}.")
    if path.suffix.lower() in (".xls", ".ods", ".numbers", ".parquet"):
        raise UsageError(f"{path.name} is not CSV, xlsx or JSON Lines. Save it as one of those.")
    sheets.check_size(path.name, path.stat().st_size)
    rows: Iterable[SheetRow]
    if path.suffix.lower() in WORKBOOKS:
        from labbook.exchange.workbooks import workbook_rows

        rows = workbook_rows(path, is_header, sheet_name)
    elif sheet_name is not None:
        raise UsageError(f"--sheet is for xlsx files, and {path.name} is not one.")
    else:
        return parse_sheet(path.name, read_text(path, encoding), is_header)
    return sheets.find_table(path.name, rows, is_header)


def parse_sheet(file: str, text: str, is_header: IsHeader) -> Sheet:
    """The table in the text of a CSV or JSON file."""
    if file.lower().endswith(JSON) or text.startswith('{"'):
        sheet = reshaping.from_records(file, json_records(file, text))
        if not sheet.rows:
            raise LabbookError(f"{file} is empty.")
        return sheet
    return sheets.find_table(file, _csv_rows(file, text, is_header), is_header)


def json_records(file: str, text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """The objects on a file's lines, or in its one list, each with its number."""
    parts = [text] if text.lstrip().startswith("[") else text.split("\n")
    for line, part in enumerate(parts, 1):
        try:
            value = json.loads(part) if part.strip() else []
        except (ValueError, RecursionError) as error:
            cause = f"this is not valid JSON ({error}). Each line must hold one whole object."
            raise sheets.fault(file, f"line {line}", cause) from None
        for number, record in enumerate(value if isinstance(value, list) else [value], line):
            if not isinstance(record, dict):
                raise sheets.fault(file, f"line {number}", "this is not a JSON object.")
            if {"identity", "inherited", "curves"} <= record.keys():
                raise UsageError(
                    f"{file} is labbook's JSON, which is for other programs. Import a CSV or xlsx "
                    "export, or use `labbook merge`."
                )
            yield number, record


def read_text(path: Path, encoding: str) -> str:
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
