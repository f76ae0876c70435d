"""The table of GTSRB's test labels, as published or as a spreadsheet saved it again."""

import csv
import re
from pathlib import Path, PureWindowsPath

from labbook.errors import LabbookError
from labbook_vision.data.limits import MAX_TABLE_BYTES, check_limit
from labbook_vision.data.listing import is_image
from labbook_vision.data.names import GTSRB_CLASSES


def read_labels(table: Path) -> dict[str, int]:
    """Class numbers by file stem. Rows that name no image, such as titles, are passed over."""
    check_limit(table.stat().st_size, MAX_TABLE_BYTES, "bytes", table)
    # All that is read is ASCII, so this drops only byte-order marks and the zeros of UTF-16.
    lines = table.read_bytes().decode("ascii", "ignore").replace("\0", "").splitlines()
    labels: dict[str, int] = {}
    try:
        separator, file_column, class_column = find_header(lines, table)
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        for row in rows:
            cells = {column: cell.strip() for column, cell in enumerate(row)}
            if not is_image(file := cells.get(file_column, "")):
                continue
            where = f"Line {rows.line_num} of {table}"
            number = class_number(cells.get(class_column, ""), where)
            if labels.setdefault(PureWindowsPath(file).stem, number) != number:
                raise LabbookError(f"{where} gives {file} a second class. Remove the wrong row.")
    except csv.Error as error:
        raise LabbookError(f"{table} is damaged ({error}). Get a fresh copy.") from error
    return labels


def find_header(lines: list[str], table: Path) -> tuple[str, int, int]:
    """The separator, and the columns of the file and of the class."""
    for line in lines[:100]:
        for separator in ",;\t":
            cells = next(csv.reader([line], delimiter=separator), [])
            names = [re.sub("[^a-z]", "", cell.lower()) for cell in cells]
            files = [column for column, name in enumerate(names) if name in ("path", "filename")]
            if files and "classid" in names:
                return separator, files[0], names.index("classid")
    raise LabbookError(
        f"{table} has no header with ClassId and either Path or Filename. "
        "Use GT-final_test.csv from GTSRB_Final_Test_GT.zip, or Kaggle's Test.csv."
    )


def class_number(cell: str, where: str) -> int:
    """A class, which a spreadsheet may have written as 33.0."""
    match = re.fullmatch(r"(\d{1,5})([.,]0{1,2})?", cell)
    if not match or int(match[1]) >= len(GTSRB_CLASSES):
        raise LabbookError(
            f'{where} has the ClassId "{cell}". '
            f"Make it a whole number from 0 to {len(GTSRB_CLASSES) - 1}."
        )
    return int(match[1])
