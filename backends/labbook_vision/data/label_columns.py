"""Which of a table's columns hold the label, the part and the group, and what their cells mean."""

import re
import unicodedata
from collections.abc import Sequence

from labbook.errors import UsageError
from labbook.formats import join_words
from labbook_vision.data.table_files import TextTable, column_key

LABEL_COLUMNS = (
    ("label", "labels"),
    ("labelname", "classname", "categoryname", "finelabel"),
    ("class", "classes", "classlabel", "category", "target"),
    ("labelid", "classid", "categoryid", "classindex"),
    ("dx", "diagnosis", "breed", "species"),
)
"""Headings, the surest first."""
PART_COLUMNS = ("split", "set", "subset", "partition", "dataset", "usage", "phase")
GROUP_COLUMNS = ("groupid", "patientid", "patient", "subjectid", "lesionid")
"""The widest group first."""
CAPTION_COLUMNS = ("text", "caption", "prompt", "description", "url")
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "?")
WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0{1,2}|(-?\d+)\.0+")


def column_named(keys: Sequence[str], names: Sequence[str]) -> int | None:
    """The position of the first of `names` among a header's keys."""
    return next((keys.index(name) for name in names if name in keys), None)


def label_column(header: Sequence[str], where: str) -> int | None:
    """The column whose heading says that it holds the labels."""
    for names in LABEL_COLUMNS:
        found = [column for column, name in enumerate(header) if column_key(name) in names]
        if len(found) > 1:
            headings = join_words([f'"{header[column]}"' for column in found])
            raise UsageError(
                f"In {where}, the labels may be in {headings}. "
                'Call the right column "label", and no other.'
            )
        if found:
            return found[0]
    return None


def clean_label(cell: str) -> str | None:
    """A class name, or None for a missing one. A spreadsheet may have written 3 as 3.0."""
    if cell in MISSING:
        return None
    if match := WHOLE_NUMBER.fullmatch(cell):
        return match[1] or match[2]
    return unicodedata.normalize("NFC", " ".join(cell.split()))


def labels_in(table: TextTable, file_column: int) -> list[str | None] | None:
    """Each row's class, or None if the table has no column of classes."""
    if table.header is None:
        return labels_at(table, file_column + 1, guessed=True)
    if (column := label_column(table.header, table.path)) is not None:
        return labels_at(table, column, guessed=False)
    not_labels = ("", "unnamed0", "index", "id", *PART_COLUMNS, *GROUP_COLUMNS, *CAPTION_COLUMNS)
    others = [
        column
        for column, name in enumerate(table.header)
        if column != file_column and column_key(name) not in not_labels
    ]
    if len(others) == 1:
        return labels_at(table, others[0], guessed=True)
    return one_hot_labels(table, table.header, others)


def labels_at(table: TextTable, column: int, guessed: bool) -> list[str | None] | None:
    cells = [row[column] if column < len(row) else "" for _, row in table.rows]
    cleaned = {cell: clean_label(cell) for cell in set(cells)}
    names = {name for name in cleaned.values() if name is not None}
    if names <= {"-1"}:  # as Hugging Face marks a test set whose labels are secret
        return None
    is_measured = any(re.fullmatch(r"-?\d*[.,]\d+(e-?\d+)?", name) for name in names)
    if (guessed or is_measured) and len(names) > max(len(cells) / 2, 5):
        return None  # captions or measurements
    return [cleaned[cell] for cell in cells]


def one_hot_labels(
    table: TextTable, header: list[str], columns: list[int]
) -> list[str | None] | None:
    """Labels from a column of 0 and 1 for each class, if no row has two."""
    labels: list[str | None] = []
    for _, row in table.rows:
        values = [clean_label(row[column]) or "0" for column in columns]
        if not set(values) <= {"0", "1"} or values.count("1") > 1:
            return None
        labels.append(header[columns[values.index("1")]] if "1" in values else None)
    return labels if any(labels) else None
