"""A folder of image files, labelled by its subfolders, by tables, or not at all."""

import os
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

from labbook.errors import LabbookError, UsageError
from labbook.formats import join_words
from labbook_vision.data.class_folders import FilesByClass, Structure, read_structure, unwrapped
from labbook_vision.data.folder_names import part_in, part_named
from labbook_vision.data.image_finder import ImageFinder
from labbook_vision.data.label_columns import LABEL_COLUMNS
from labbook_vision.data.label_tables import (
    TableLabels,
    find_tables,
    is_named_for_labels,
    read_labels,
)
from labbook_vision.data.listing import (
    HEIC,
    UNREAD_IMAGES,
    WORKBOOKS,
    Folder,
    normalize_name,
    path_order,
)
from labbook_vision.data.masks_and_copies import remove_masks, remove_nested_copies
from labbook_vision.data.raw import ARCHIVES, TRAIN, Layout, RawDataset, class_order, from_rows
from labbook_vision.data.zod import is_zod, read_zod

LabelledFile = tuple[str, str, int]
"""An image's path, class and part."""


def folder_layout(root: Folder, table: Path | None = None) -> Layout:
    """The images below `root`. If a `table` is given, it alone labels them."""
    tables = [str(table)] if table else find_tables(root)
    unread = root.all_others((*ARCHIVES, *UNREAD_IMAGES, *WORKBOOKS))
    files = [*root.all_images(), *tables, *unread]
    # Reading takes masks and copies out of the listing, so it must happen only once.
    return Layout(files, cache(lambda: read_folder(root, tables, only_tables=table is not None)))


def read_folder(root: Folder, tables: list[str], only_tables: bool) -> RawDataset:
    if zod := zod_parts(root):
        return read_zod(zod)
    notes: list[str] = []
    note_left_out(notes, root, "masks or thumbnails", remove_masks(root))
    note_left_out(notes, root, "a copy of the rest", remove_nested_copies(unwrapped(root)))
    note_left_out(notes, root, "not unpacked", root.all_others(ARCHIVES))
    note_left_out(notes, root, "a format that labbook can't read", root.all_others(UNREAD_IMAGES))
    raw = label_images(root, tables, only_tables, notes)
    if heic := [str(file) for file in raw.images if str(file).lower().endswith(HEIC)]:
        raise LabbookError(
            f"labbook can't read HEIC images, and found {len(heic):,}, such as {heic[0]}. "
            "Convert them to JPEG or PNG, and move the originals out of the folder."
        )
    if not raw.class_names:
        reason = "to use it for labels, save it as CSV"
        note_left_out(notes, root, reason, root.all_others(WORKBOOKS))
    return replace(raw, notes=notes)


def zod_parts(root: Folder) -> dict[int, Folder] | None:
    top = unwrapped(root)
    parts = {part: each for each in top.folders if (part := part_named(each.name)) is not None}
    if not parts and part_named(top.name) == TRAIN and top is not root:
        return {TRAIN: top} if is_zod(Path(top.path).parent, {TRAIN: top}) else None
    parts = parts or {TRAIN: top}
    return parts if TRAIN in parts and is_zod(Path(top.path), parts) else None


def label_images(
    root: Folder, tables: list[str], only_tables: bool, notes: list[str]
) -> RawDataset:
    """Take the labels from the folders or from the tables, whichever holds the classes."""
    structure, refusal = Structure(), None
    if not only_tables:
        try:
            structure = read_structure(unwrapped(root))
        except UsageError as error:  # a table may yet make sense of these folders
            refusal = error
    if structure.labelled:
        tables = tables_beside_classes(root, tables, structure, notes)
    finder = ImageFinder(root if tables else Folder(root.path, root.name))
    labels = read_labels(tables, finder, root)
    if structure.labelled and not overrules_folders(labels, structure.labelled):
        return from_folders(root, structure, labels, notes)
    if labels.faults:
        raise labels.faults[0]
    if labels.images:
        return from_tables(root, labels, finder, notes)
    if only_tables:
        raise UsageError(
            f"{tables[0]} labels none of the images in {root.path}. "
            'It needs a column "file" with their names, and a column "label".'
        )
    if refusal:
        raise refusal
    notes += labels.notes
    return without_labels(root, structure, notes)


def tables_beside_classes(
    root: Folder, tables: list[str], structure: Structure, notes: list[str]
) -> list[str]:
    """The tables that may add to class folders or overrule them. Others at most get a note."""
    kept: list[str] = []
    others: list[str] = []
    for table in tables:
        if table.lower().endswith(".txt") and part_in(os.path.relpath(table, root.path)) is None:
            continue  # a list of classes or boxes
        (kept if is_named_for_labels(table) else others).append(table)
    if others:
        labels = read_labels(others, ImageFinder(root), root)
        classes = structure.labelled[TRAIN]
        for table, heading in labels.headings.items():
            names = {label.name for label in labels.images.values() if label.table == table}
            if heading and names != classes.keys():
                notes.append(f"{table} has other labels. To use them, give its path as the data.")
    return kept


def without_labels(root: Folder, structure: Structure, notes: list[str]) -> RawDataset:
    names = sorted(name for name in unwrapped(root).names() if part_in(name) is None)
    if len(names) > 1:
        notes.append(f"Not taken for classes: {join_words(names)}.")
    note_left_out(notes, root, "in no part", structure.left_out)
    rows = []
    for part, files in structure.unlabelled.items():
        rows += [(file, None, part) for file in sorted(files, key=path_order)]
    return from_rows(rows, root.path)


def overrules_folders(labels: TableLabels, classes: FilesByClass) -> bool:
    """Whether the tables label most training images, and not as their folders do."""
    pairs: Counter[tuple[str, str]] = Counter()
    for name, files in classes[TRAIN].items():
        pairs.update((name, labels.images[file].name) for file in files if file in labels.images)
    if pairs.total() <= sum(map(len, classes[TRAIN].values())) / 2:
        return False
    in_folders, in_tables = {name for name, _ in pairs}, {name for _, name in pairs}
    if len(pairs) == len(in_folders) == len(in_tables):  # the same classes, perhaps as numbers
        return False
    for name, files in classes[TRAIN].items():
        for file in files:
            label = labels.images.get(file)
            if label is None or label.name == name:
                continue
            heading = labels.headings[label.table]
            if heading in LABEL_COLUMNS[0] and not in_folders & in_tables:
                return True
            divides_folders = len(pairs) == len(in_tables)  # as breeds do cats and dogs
            if heading is None or labels.faults or divides_folders:
                return False
            raise UsageError(
                f'{file} is in the folder "{name}", but line {label.line} of {label.table} '
                f'calls it "{label.name}". To go by the table, give its path as the data. '
                "To go by the folders, move the table out."
            )
    return False


def from_folders(
    root: Folder, structure: Structure, labels: TableLabels, notes: list[str]
) -> RawDataset:
    """Classes from the folders. A table may label a part that has none, as in Tiny-ImageNet."""
    rows: list[LabelledFile] = []
    for part, classes in structure.labelled.items():
        for name, files in classes.items():
            rows += [(file, name, part) for file in files]
    unlabelled = []
    for part, files in structure.unlabelled.items():
        found = [(file, labels.images[file].name, part) for file in files if file in labels.images]
        if found and labels.faults:
            raise labels.faults[0]
        rows += found
        unlabelled += [file for file in files if file not in labels.images]
    notes += structure.notes
    if unlabelled:
        notes += labels.notes
    notes += [f"The classes are those of the folders. {fault}" for fault in labels.faults]
    note_left_out(notes, root, "not a class folder with images", structure.left_out)
    note_left_out(notes, root, "no label", unlabelled)
    return in_order(rows, root)


def from_tables(
    root: Folder, labels: TableLabels, finder: ImageFinder, notes: list[str]
) -> RawDataset:
    rows: list[LabelledFile] = []
    for file, label in labels.images.items():
        for part in label.parts or [finder.part_of.get(file, TRAIN)]:
            rows.append((file, label.name, part))
    tables = {label.table for label in labels.images.values()}
    used = sorted(os.path.relpath(table, root.path) for table in tables)
    notes += [f"The labels are from {join_words(used)}.", *labels.notes]
    rows_used = Counter((label.table, label.line) for label in labels.images.values())
    if shared := sum(count > 1 for count in rows_used.values()):
        notes.append(
            f"{shared:,} rows name files in several folders. All those files get the row's "
            "label; to choose one, write its folder in the table too."
        )
    unlabelled = [file for file in root.all_images() if file not in labels.images]
    note_left_out(notes, root, "no label", unlabelled)
    raw = in_order(rows, root)
    if all(label.group is None for label in labels.images.values()):
        return raw
    groups = []
    for file in map(str, raw.images):
        groups.append(labels.images[file].group or path_order(file[len(root.path) :]))
    return replace(raw, groups=groups)


def in_order(rows: list[LabelledFile], root: Folder) -> RawDataset:
    """The images by part, class and path, so that neither the system nor a table's order counts."""
    names = class_order({name for _, name, _ in rows})
    numbers = {name: number for number, name in enumerate(names)}
    rows.sort(key=lambda row: (row[2], numbers[row[1]], path_order(row[0])))
    return from_rows(rows, root.path)


def note_left_out(notes: list[str], root: Folder, reason: str, paths: list[str]) -> None:
    if paths:
        names = sorted(normalize_name(path[len(root.path) + 1 :]) for path in paths)
        notes.append(f"Left out ({reason}): {join_words(names)}.")
