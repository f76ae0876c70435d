"""Finds the table among a file's rows: its header, and the rows below with their line numbers."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

from labbook.errors import LabbookError

MAX_BYTES = 100 * 2**20
"""Of a CSV file, or of an xlsx file once unpacked."""
MAX_ROWS = 1_000_000
MAX_CELLS = 20_000_000
HEADER_DEPTH = 50
"""The header is among this many first rows that are not empty."""

CellValue = str | bool | int | float
"""Text, or from a workbook a number or a truth value. An empty cell is ""."""
SheetRow = tuple[int, list[CellValue]]
"""The line on which a row starts, and its cells."""
IsHeader = Callable[[list[str]], bool]
HeaderScore = tuple[bool, bool, int]


@dataclass
class Sheet:
    """A table whose rows are all as long as its header."""

    file: str
    header: list[str]
    rows: list[SheetRow]
    notes: list[str] = field(default_factory=list)
    """What the user should know about how it was read."""

    def column(self, index: int) -> list[tuple[int, CellValue]]:
        return [(line, cells[index]) for line, cells in self.rows]

    def fault(self, line: int, index: int | None, cause: str) -> LabbookError:
        column = "" if index is None else f', column "{self.header[index]}"'
        return fault(self.file, f"line {line}{column}", cause)


def fault(file: str, place: str, cause: str) -> LabbookError:
    return LabbookError(f"{file}, {place}: {cause} Nothing was imported.")


def check_size(file: str, size: int) -> None:
    if size > MAX_BYTES:
        raise LabbookError(
            f"{file} holds over {MAX_BYTES >> 20} MB, the limit. Split it, and import each part."
        )


def check_shape(file: str, rows: int, cells: int) -> None:
    if rows > MAX_ROWS or cells > MAX_CELLS:
        raise LabbookError(
            f"{file} is over the limit of {MAX_ROWS:,} rows or {MAX_CELLS:,} cells, counting "
            "empty ones. Delete those, or split it and import each part."
        )


def names_in(cells: Sequence[CellValue]) -> list[str]:
    return [" ".join(str(cell).replace("\ufeff", "").split()) for cell in cells]


def is_filled(cells: Iterable[CellValue]) -> bool:
    return any(str(cell).strip() for cell in cells)


def _is_comment(cells: Sequence[CellValue]) -> bool:
    return str(cells[0]).lstrip().startswith("# ")


def _header_score(row: SheetRow, is_header: IsHeader) -> HeaderScore:
    """Sorts the likeliest header last. Its words tell it from a title, and from a row of data."""
    names = names_in(row[1])
    words = sum(not re.fullmatch(r"[-+.,;|%\deE ]*", name) for name in names)
    return is_header(names), not _is_comment(names), words


def best_header_score(rows: Iterable[SheetRow], is_header: IsHeader) -> HeaderScore:
    return max((_header_score(row, is_header) for row in rows), default=(False, False, 0))


def find_table(file: str, filled_rows: Iterable[SheetRow], is_header: IsHeader) -> Sheet:
    rows = iter(filled_rows)
    top = list(islice(rows, HEADER_DEPTH))
    if not top:
        raise LabbookError(f"{file} is empty.")
    start = max(range(len(top)), key=lambda index: _header_score(top[index], is_header))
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
                check_shape(file, len(sheet.rows), len(sheet.rows) * len(sheet.header))
    if not sheet.rows:
        raise LabbookError(f"{file} has no rows below its header, line {top[start][0]}.")
    if skipped:
        sheet.notes.append(f"Skipped as titles, comments or repeated headers: {lines(skipped)}.")
    return sheet


def _fitted(sheet: Sheet, line: int, cells: list[CellValue]) -> list[CellValue]:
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
    noun = "lines" if len(numbers) > 1 else "line"
    return f"{noun} {', '.join(map(str, numbers[:5]))}{more}"
