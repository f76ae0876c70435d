"""Reading a CSV, TSV or JSON Lines file into columns, as people and spreadsheets save them."""

import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from labbook.errors import UsageError
from labbook_vision.data.limits import MAX_TABLE_BYTES, check_limit
from labbook_vision.data.listing import is_image

DELIMITERS = ",;\t| "
HEADER_DEPTH = 50
FILE_COLUMN = re.compile(r".*(file|path|image|img|photo|picture).*|id|idcode|name|fname|uid|guid")
Line = tuple[int, list[str]]
"""A row's line number, and its cells."""


@dataclass
class TextTable:
    path: str
    header: list[str] | None
    rows: list[Line]
    """No row is empty, and all are at least as long as the header."""


def column_key(name: str) -> str:
    """A heading without its case, spaces and punctuation: "Class ID" is "classid"."""
    return re.sub(r"[\W_]", "", name.lower())


def read_table(path: str) -> TextTable:
    """The rows below the header, less titles, comments, empty rows and repeated headers."""
    check_limit(Path(path).stat().st_size, MAX_TABLE_BYTES, "bytes", path)
    try:
        text = Path(path).read_bytes().decode("utf-8-sig")
    except UnicodeError:
        raise not_utf8(path) from None
    if "\0" in text:
        raise not_utf8(path)
    if path.lower().endswith(".jsonl"):
        return read_json_lines(path, text)

    def fit(delimiter: str) -> tuple[bool, int, int]:
        top: list[Line] = []
        with suppress(UsageError):  # quotes make no sense under the wrong delimiter
            top.extend(islice(split(path, text, delimiter), HEADER_DEPTH))
        header = header_position(top)
        wide = [cells for _, cells in top if len(cells) > 1]
        named = sum(any(map(is_file_name, cells)) for cells in wide)
        # Spaces also occur in titles and in cells, so they count only where nothing else does.
        if delimiter == " ":
            return False, 0, min(len(wide), 1)
        return header is not None, named, 2 * len(wide)

    rows = list(split(path, text, max(DELIMITERS, key=fit)))
    start = header_position(rows[:HEADER_DEPTH])
    if start is None:
        return TextTable(path, None, rows)
    header = rows[start][1]
    table = TextTable(path, header, [])
    for line, cells in rows[start + 1 :]:
        if any(cells[len(header) :]):
            raise UsageError(
                f"Line {line} of {path} has more cells than the header. "
                "Put quotes around any cell that holds the separator."
            )
        if cells != header:
            cells.extend("" for _ in range(len(header) - len(cells)))
            table.rows.append((line, cells))
    return table


def not_utf8(path: str) -> UsageError:
    return UsageError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".')


def is_file_name(cell: str) -> bool:
    return is_image(cell) and not re.search(r"[,;\t|]", cell)


def split(path: str, text: str, delimiter: str) -> Iterator[Line]:
    source = io.StringIO(text, newline="")
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.replace("\ufeff", "").strip() for cell in row]
            if any(cells) and not (cells[0].startswith("# ") and not is_image(cells[0])):
                yield reader.line_num, cells
    except csv.Error as error:
        raise UsageError(
            f"Line {reader.line_num} of {path} is not valid CSV ({error}). Check its quotes."
        ) from error


def header_position(top: list[Line]) -> int | None:
    """The widest row with a heading for files, or else the row above the first image's."""
    best, best_width = None, 1
    for position, (_, cells) in enumerate(top):
        if any(map(is_image, cells)):
            if best is None and position and sum(map(bool, top[position - 1][1])) > 1:
                return position - 1
            break
        width = sum(map(bool, cells))
        headings = [column_key(cell) for cell in cells if not re.search(r"\d\d", cell)]
        if width > best_width and any(map(FILE_COLUMN.fullmatch, headings)):
            best, best_width = position, width
    return best


def read_json_lines(path: str, text: str) -> TextTable:
    """Hugging Face's metadata.jsonl: an object on each line."""
    records = []
    for line, content in enumerate(io.StringIO(text, newline=None), 1):
        if not content.strip():
            continue
        try:
            records.append((line, dict(json.loads(content))))
        except (ValueError, TypeError, RecursionError) as error:
            raise UsageError(f"Line {line} of {path} is not a JSON object. Mend it.") from error
    header = list({key: None for _, record in records for key in record})
    check_limit(len(header) * len(records), MAX_TABLE_BYTES, "cells", path)
    rows = []
    for line, record in records:
        values = map(record.get, header)
        rows.append((line, ["" if value is None else str(value).strip() for value in values]))
    return TextTable(path, header, rows)
