"""Labelling a folder's images from tables, as Kaggle, Hugging Face and Tiny-ImageNet have them."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from labbook.errors import UsageError
from labbook.formats import join_words
from labbook_vision.data.folder_names import PARTS, is_generic, part_in, words
from labbook_vision.data.label_columns import (
    GROUP_COLUMNS,
    PART_COLUMNS,
    clean_label,
    column_named,
    label_column,
    labels_in,
)
from labbook_vision.data.listing import TABLES, Folder, is_image, normalize_name, path_order
from labbook_vision.data.raw import TRAIN, file_name
from labbook_vision.data.table_files import FILE_COLUMN, TextTable, column_key, read_table

LABEL_TABLE_WORDS = {"metadata", "label", "labels", "annotations", "classes", "truth", *PARTS}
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


class ImageFinder:
    """Finds the images that a cell names: by path, by file name, or by that without its suffix."""

    def __init__(self, root: Folder) -> None:
        self.part_of: dict[str, int] = {}
        """For the images below a folder such as train_images/."""
        self.by_name: dict[str, list[str]] = defaultdict(list)
        self.add(root, None)

    def add(self, folder: Folder, part: int | None) -> None:
        for file in folder.images:
            key = name_key(file_name(file))
            self.by_name[key].append(file)
            self.by_name[f"{folder.name.lower()}/{key}"].append(file)
            if part is not None:
                self.part_of[file] = part
        for each in folder.folders:
            self.add(each, part_in(each.name) if part is None else part)

    def find(self, cell: str, part: int | None = None, beside: str = "") -> list[str]:
        """The best matches, for a row of `part` in a table in the folder `beside`."""
        *folders, name = normalize_name(cell).replace("\\", "/").split("/")
        key = name_key(name)
        files = self.by_name.get(f"{folders[-1].lower()}/{key}") if folders else None
        files = files or self.by_name.get(key, [])
        if len(files) < 2:
            return files

        def closeness(file: str) -> tuple[int, bool, bool, bool]:
            *its_folders, its_name = path_order(file).split("/")
            shared = 0
            while shared < len(folders) and its_folders[-shared - 1 :] == folders[-shared - 1 :]:
                shared += 1
            exact = name in (its_name, its_name.rpartition(".")[0])
            in_part = self.part_of.get(file, TRAIN) == (part or TRAIN)
            return shared, file.startswith(beside + os.sep), in_part, exact

        scores = [closeness(file) for file in files]
        best = max(scores)
        return [file for file, score in zip(files, scores, strict=True) if score == best]


def name_key(name: str) -> str:
    """A file's name without case or suffix, and a number as a spreadsheet would show it."""
    stem = name.rpartition(".")[0] if is_image(name) else name.removesuffix(".0")
    return (stem.lstrip("0") or "0") if stem.isdecimal() else stem.lower()


def file_column(table: TextTable, finder: ImageFinder) -> int | None:
    """The column that names images: best with their suffix, or under a heading that says so."""
    sample = table.rows[:: len(table.rows) // 200 + 1]
    scores = {}
    for column, heading in enumerate(table.header or ["file"]):
        found = {row[column] for _, row in sample if row[column] and finder.find(row[column])}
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
    spellings: dict[str, ImageLabel] = {}
    for label in result.images.values():
        first = spellings.setdefault(label.name.lower(), label)
        if first.name != label.name and len(label.name) > 1:  # "A" and "a" are two letters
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
    has_suffixes = any(is_image(row[column]) for _, row in table.rows)
    if has_suffixes:  # any other row is a title, a total or a remark
        table.rows = [each for each in table.rows if names_a_file(each[1][column], finder)]
    labels = labels_in(table, column)
    if labels is None:
        if table_part in (None, TRAIN):
            result.notes.append(f'{name} has no column of classes. If it has, call that "label".')
        return
    keys = [column_key(heading) for heading in table.header or []]
    headed = label_column(table.header or [], table.path)
    result.headings[table.path] = None if headed is None else keys[headed]
    group_column = column_named(keys, GROUP_COLUMNS)
    beside, missing = str(Path(table.path).parent), []
    parts = parts_in(table, keys, default=table_part)
    for (line, row), label, part in zip(table.rows, labels, parts, strict=True):
        if label is None or not row[column]:
            continue
        files = finder.find(row[column], part, beside)
        if not files:
            missing.append(f"{row[column]} (line {line})")
        group = None if group_column is None else clean_label(row[group_column])
        if group is None and len(files) > 1:  # they may be one picture at two sizes
            group = file_name(files[0])
        for file in files:
            add_label(result, file, ImageLabel(label, table.path, line, group), part)
    if missing:
        raise UsageError(
            f"{table.path} lists images that are not in {root.path}: {join_words(missing)}. "
            "Unpack all the images, or remove those rows."
        )


def names_a_file(cell: str, finder: ImageFinder) -> bool:
    return is_image(cell) or bool(cell and finder.find(cell))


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
