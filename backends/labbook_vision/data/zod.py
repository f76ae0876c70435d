"""The Zenseact Open Dataset's traffic signs, as `zod generate tsr-patches` writes them."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from labbook_vision.data.listing import Folder, path_order
from labbook_vision.data.raw import TRAIN, RawDataset, file_name, from_rows

CROP = re.compile(r"\d+_[\w-]+\.png")
NOT_CLASSES = ("NotListed", "unclear")
CLASSES = 17


def is_zod(root: Path, parts: dict[int, Folder]) -> bool:
    """Whether the class folders of these parts hold ZOD's crops."""
    train = parts[TRAIN]
    if not (root / "dataset.json").is_file() and NOT_CLASSES[0] not in train.names():
        return False
    return any(CROP.fullmatch(file_name(file)) for file in train.all_images())


def read_zod(parts: dict[int, Folder]) -> RawDataset:
    """The largest classes that have training crops, grouped by the frame they were cut from."""
    rows = []
    for part, folder in sorted(parts.items()):
        for each in sorted(folder.folders, key=lambda each: each.name):
            rows += [(file, each.name, part) for file in sorted(each.all_images(), key=path_order)]
    sizes = Counter(dict.fromkeys(sorted(parts[TRAIN].names() - set(NOT_CLASSES)), 0))
    sizes.update(name for _, name, _ in rows if name in sizes)
    largest = dict(sizes.most_common(CLASSES))
    rows = [row for row in rows if row[1] in largest]
    frames = [file_name(file).partition("_")[0] for file, _, _ in rows]
    note = f"These are ZOD crops: up to {CLASSES} classes are used, the largest."
    return replace(from_rows(rows, parts[TRAIN].path), groups=frames, notes=[note])
