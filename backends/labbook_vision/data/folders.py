"""A folder of images for each class, with or without train/, val/ and test/; and ZOD's crops."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from labbook.errors import UsageError
from labbook_vision.data.collection import TEST, TRAIN, VAL, Collection, Layout, say, subfolders
from labbook_vision.data.limits import MAX_CLASSES, MAX_IMAGES, check_limit
from labbook_vision.data.pictures import image_files

PARTS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation"), VAL),
    **dict.fromkeys(("test", "testing"), TEST),
}
ZOD_CROP = re.compile(r"(?P<frame>\d+)_[\w-]+\.png")
ZOD_NOT_CLASSES = ("NotListed", "unclear")
ZOD_CLASSES = 17

Tree = dict[int, dict[str, list[str]]]
"""Image files by part and class."""


def find_class_folders(path: Path) -> Layout | None:
    """Class folders, directly in `path` or in its train/, val/ and test/."""
    if not path.is_dir():
        return None
    folders = part_folders(path)
    if not folders and len(subfolders(path)) < 2:
        return None
    tree = {part: class_files(folder) for part, folder in (folders or {TRAIN: path}).items()}
    if not tree[TRAIN]:
        return None
    files = [file for classes in tree.values() for each in classes.values() for file in each]
    if (path / "dataset.json").is_file() and all(ZOD_CROP.fullmatch(base(f)) for f in files):
        return Layout([path / "dataset.json", *files], lambda: read_zod(tree))
    return Layout(files, lambda: read_classes(tree, folders))


def base(file: str) -> str:
    """A file's own name."""
    return file.rpartition(os.sep)[2]


def composed(name: str) -> str:
    """A name as valid text with composed accents: macOS stores them decomposed."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))


def part_folders(path: Path) -> dict[int, Path]:
    """The folders for training, validation and testing; none if there is none for training."""
    named = [folder for folder in subfolders(path) if folder.name.lower() in PARTS]
    parts = {PARTS[folder.name.lower()]: folder for folder in named}
    # "train" is also a vehicle: as a class it holds images, not folders, and has no test/ beside it
    if TRAIN not in parts or (len(named) == 1 and not subfolders(parts[TRAIN])):
        return {}
    if len(parts) < len(named):
        names = ", ".join(folder.name for folder in named)
        raise UsageError(f"{path} has two folders for one purpose among {names}. Keep one.")
    return dict(sorted(parts.items()))


def class_files(folder: Path) -> dict[str, list[str]]:
    """The images of each class folder that has any."""
    folders = subfolders(folder)
    check_limit(len(folders), MAX_CLASSES, "class folders", folder)
    classes: dict[str, list[str]] = {}
    count = 0
    for each in folders:
        if files := image_files(each):
            classes.setdefault(composed(each.name), []).extend(files)
            count += len(files)
            check_limit(count, MAX_IMAGES, "images", folder)
    return classes


def read_classes(tree: Tree, folders: dict[int, Path]) -> Collection:
    """Classes in the order of their names, with numbers in numeric order."""
    for part, classes in tree.items():
        if not classes:
            say(f"{folders[part]} has no class folders with images, so it is left out.")
        if strangers := sorted(classes.keys() - tree[TRAIN].keys()):
            raise UsageError(
                f'{folders[part]} has the class "{strangers[0]}", which {folders[TRAIN]} lacks. '
                "Rename that folder or remove it."
            )
    numbered = all(name.isdecimal() for name in tree[TRAIN])
    return from_tree(tree, sorted(tree[TRAIN], key=int) if numbered else sorted(tree[TRAIN]))


def read_zod(tree: Tree) -> Collection:
    """The largest classes that have training crops, grouped by the frame they were cut from."""
    sizes: Counter[str] = Counter()
    for name in sorted(tree[TRAIN].keys() - set(ZOD_NOT_CLASSES)):
        sizes[name] = sum(len(classes.get(name, ())) for classes in tree.values())
    largest = sorted(name for name, _ in sizes.most_common(ZOD_CLASSES))
    return from_tree(tree, largest, lambda file: base(file).partition("_")[0])


def from_tree(
    tree: Tree, names: Sequence[str], group_of: Callable[[str], str] | None = None
) -> Collection:
    """The images of the named classes, by part, class and path."""
    rows = [
        (file, label, part)
        for part, classes in tree.items()
        for label, name in enumerate(names)
        for file in sorted(classes.get(name, ()), key=lambda f: composed(f).split(os.sep))  # noqa: PTH206
    ]
    files = [file for file, _, _ in rows]
    return Collection(
        files,
        np.array([label for _, label, _ in rows], dtype=np.int64),
        np.array([part for _, _, part in rows], dtype=np.int64),
        names,
        [group_of(file) for file in files] if group_of else None,
    )
