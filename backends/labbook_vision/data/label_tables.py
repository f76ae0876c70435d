"""Labelling a folder's images from tables, as Kaggle, Hugging Face and Tiny-ImageNet have them."""

import os
import re
import unicodedata
from dataclasses import dataclass, field, replace
from pathlib import Path

from labbook.errors import UsageError
from labbook.formats import join_words
from labbook_vision.data.folder_names import PARTS, is_generic, part_in, words
from labbook_vision.data.image_finder import ImageFinder
from labbook_vision.data.label_columns import (
    GROUP_COLUMNS,
    PART_COLUMNS,
    clean_label,
    column_named,
    label_column,
    labels_in,
)
from labbook_vision.data.listing import TABLES, Folder, is_image
from labbook_vision.data.raw import TEST, TRAIN, file_name
from labbook_vision.data.table_files import FILE_COLUMN, Line, TextTable, column_key, read_table

LABEL_TABLE_WORDS = {
    "metadata",
    "data",
    "label",
    "labels",
    "annotations",
    "classes",
    "truth",
    *PARTS,
}
NOT_LABEL_TABLE_WORDS = {"submission", "prediction", "predictions", "preds", "results"}


@dataclass(slots=True)
class ImageLabel:
    name: str
    table: str
    line: int
    group: str | None
    parts: tuple[int, ...] = ()
    """The parts that tables put the image in."""


@dataclass
class TableLabels:
    """What the tables say. Their faults matter only if their labels get used."""

    images: dict[str, ImageLabel] = field(default_factory=dict)
    headings: dict[str, str | None] = field(default_factory=dict)
    """Each table's heading for labels; None if the column was only the likeliest."""
    faults: list[UsageError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def is_named_for_labels(table: str) -> bool:
    return bool(LABEL_TABLE_WORDS & set(words(file_name(table))))


def find_tables(folder: Folder, depth: int = 3) -> list[str]:
    """The tables in a folder, and in those below it that are not classes."""
    tables = []
    for file in folder.others:
        name = file_name(file).lower()
        if not name.endswith(TABLES) or NOT_LABEL_TABLE_WORDS & set(words(file_name(file))):
            continue
        if is_named_for_labels(file) or not name.endswith(".txt"):
            tables.append(file)
    for each in (*folder.folders, *folder.imageless):
        is_wrapper = folder.folders == [each]
        if depth and (is_wrapper or is_generic(each.name) or is_named_for_labels(each.name)):
            tables += find_tables(each, depth - 1)
    return tables


def file_column(table: TextTable, finder: ImageFinder) -> int | None:
    """The column that names images: best with their suffix, or under a heading that says so."""
    sample = table.rows[:: len(table.rows) // 200 + 1]
    scores = {}
    for column, heading in enumerate(table.header or ["file"]):
        found = {row[column] for _, row in sample if finder.knows(row[column])}
        has_suffix = any(map(is_image, found))
        key = column_key(heading)
        if found and (has_suffix or FILE_COLUMN.fullmatch(key)):
            scores[column] = has_suffix, len(found), bool(re.search("file|path|im", key))
    return max(scores, key=scores.__getitem__, default=None)


def read_labels(tables: list[str], finder: ImageFinder, root: Folder) -> TableLabels:
    """Join every table with the images."""
    result = TableLabels()
    for path in tables:
        try:
            table = read_table(path)
            if (column := file_column(table, finder)) is not None:
                add_table(table, column, finder, root, result)
            elif is_named_for_labels(path):
                result.notes.append(f"{path} is not used, as no column in it names these images.")
        except UsageError as error:
            result.faults.append(error)
    by_name: dict[str, ImageLabel] = {}
    for label in result.images.values():
        by_name.setdefault(label.name, label)
    spellings: dict[str, ImageLabel] = {}
    for label in by_name.values():
        spelling = unicodedata.normalize("NFKC", label.name).casefold().rstrip(".")
        first = spellings.setdefault(spelling, label)
        if first is not label and len(spelling) > 1:  # "A" and "a" are two letters
            result.faults.append(
                UsageError(
                    f'Line {label.line} of {label.table} has the label "{label.name}", and line '
                    f'{first.line} of {first.table} has "{first.name}". Spell them alike if they '
                    "are one class, and otherwise rename one."
                )
            )
            break
    return result


def add_table(
    table: TextTable, column: int, finder: ImageFinder, root: Folder, result: TableLabels
) -> None:
    """Label the images that `column` names."""
    name = os.path.relpath(table.path, root.path)
    table_part = part_in(name)
    table.rows = rows_with_files(table, column, finder)
    labels = labels_in(table, column)
    if labels is None:
        if table_part in (None, TRAIN):
            result.notes.append(f'{name} has no column of classes. If it has, call that "label".')
        return
    if table_part == TEST and len(labels) > 1 and len(set(labels)) == 1:
        result.notes.append(f"{name} is not used: one label for all images is a placeholder.")
        return
    keys = [column_key(heading) for heading in table.header or []]
    headed = label_column(table.header or [], table.path)
    result.headings[table.path] = None if headed is None else keys[headed]
    group_column = column_named(keys, GROUP_COLUMNS)
    parts = parts_in(table, keys, default=table_part)
    rows = []
    for (line, row), label, part in zip(table.rows, labels, parts, strict=True):
        if label is not None:
            group = None if group_column is None else clean_label(row[group_column])
            rows.append((row[column], ImageLabel(label, table.path, line, group), part))
    if missing := add_rows(rows, finder, str(Path(table.path).parent), result):
        raise UsageError(
            f"{table.path} lists images that are not in {root.path}: {join_words(missing)}. "
            "Unpack all the images, or remove those rows."
        )


def add_rows(
    rows: list[tuple[str, ImageLabel, int | None]],
    finder: ImageFinder,
    beside: str,
    result: TableLabels,
) -> list[str]:
    """Label the images of each (cell, label, part), and return the cells that name none."""
    missing = []
    shared_names: set[str] = set()
    for cell, label, part in rows:
        # A name that many files share would otherwise cost their number for each of its rows.
        if cell in shared_names and result.faults:
            continue
        files = finder.find(cell, part, beside)
        if not files:
            missing.append(f"{cell} (line {label.line})")
        if len(files) > 1:
            shared_names.add(cell)
            label.group = label.group or file_name(files[0])  # they may be one picture at two sizes
        for file in files:
            add_label(result, file, label if len(files) == 1 else replace(label), part)
    return missing


def rows_with_files(table: TextTable, column: int, finder: ImageFinder) -> list[Line]:
    """All rows but totals, units and remarks. A row for a missing image is kept, to be named."""
    has_suffixes = any(is_image(row[column]) for _, row in table.rows)
    rows = []
    for line, row in table.rows:
        cell = row[column]
        like_a_name = is_image(cell) if has_suffixes else re.search(r"\d", cell)
        if like_a_name or finder.knows(cell):
            rows.append((line, row))
    return rows


def parts_in(table: TextTable, keys: list[str], default: int | None) -> list[int | None]:
    """Each row's part, if a column such as "split" gives it."""
    for column, key in enumerate(keys):
        if key not in PART_COLUMNS:
            continue
        parts = {cell: part_in(cell) for cell in {row[column] for _, row in table.rows}}
        if set(parts.values()) == {None}:
            continue
        for line, row in table.rows:
            if parts[row[column]] is None:
                raise UsageError(
                    f'Line {line} of {table.path} puts its image in "{row[column]}". '
                    "Write train, val or test."
                )
        return [parts[row[column]] for _, row in table.rows]
    return [default for _ in table.rows]


def add_label(result: TableLabels, file: str, label: ImageLabel, part: int | None) -> None:
    first = result.images.setdefault(file, label)
    if part is not None and part not in first.parts:
        first.parts += (part,)
    if first.name == label.name or result.faults:
        return
    advice = "labbook takes one class for each image, so remove the wrong row."
    if first.table != label.table:
        advice = "Remove one table, or give the path of the right one as the data."
    result.faults.append(
        UsageError(
            f'{file} is "{first.name}" on line {first.line} of {first.table}, but '
            f'"{label.name}" on line {label.line} of {label.table}. {advice}'
        )
    )
