"""Class folders as labbook 0.1 read them, faults included, so that its runs find their data.

Only `search` asks for this, and uses the result only if it has the fingerprint of a stored run.
"""

import re
from pathlib import Path

from labbook_vision.data.folder_names import PARTS
from labbook_vision.data.listing import Folder, list_folder, path_order
from labbook_vision.data.raw import TRAIN, Layout, RawDataset, class_order, from_rows
from labbook_vision.data.zod import is_zod, read_zod


def find_class_folders(path: Path) -> Layout | None:
    """Every folder in `path`, or in its train/, val/ and test/, is a class."""
    if not path.is_dir():
        return None
    root = list_folder(path)
    parts = {}
    for folder in subfolders(root):
        inner = subfolders(folder)
        is_wrapper = [each.name for each in inner] == [folder.name]
        for word in re.findall("[a-z]+", folder.name.lower()):
            if word in PARTS and (inner or PARTS[word] != TRAIN):
                parts[PARTS[word]] = inner[0] if is_wrapper else folder
    if TRAIN not in parts:
        parts = {TRAIN: root}
    if not parts[TRAIN].folders or (parts[TRAIN] is root and len(subfolders(root)) < 2):
        return None
    if is_zod(path, parts):
        return Layout(root.all_images(), lambda: read_zod(parts))
    return Layout(root.all_images(), lambda: read_classes(parts))


def subfolders(folder: Folder) -> list[Folder]:
    return folder.folders + folder.imageless


def read_classes(parts: dict[int, Folder]) -> RawDataset:
    rows = []
    for part, folder in sorted(parts.items()):
        by_name = {each.name: each for each in folder.folders}
        for name in class_order(parts[TRAIN].names()):
            files = by_name[name].all_images() if name in by_name else []
            rows += [(file, name, part) for file in sorted(files, key=path_order)]
    return from_rows(rows, parts[TRAIN].path)
