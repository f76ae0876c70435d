"""A folder of images for each class, with or without train/, val/ and test/; and ZOD's crops."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from labbook.errors import UsageError
from labbook.formats import join_words
from labbook_vision.data.decode import image_files, is_image
from labbook_vision.data.limits import MAX_CLASSES, MAX_IMAGES, check_limit
from labbook_vision.data.paths import say
from labbook_vision.data.raw import (
    ARCHIVES,
    TEST,
    TRAIN,
    VAL,
    Layout,
    RawDataset,
    entries,
    file_name,
    files_in,
    subfolders,
)

PARTS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation"), VAL),
    **dict.fromkeys(("test", "testing"), TEST),
}
ZOD_CROP = re.compile(r"\d+_[\w-]+\.png")
ZOD_NOT_CLASSES = ("NotListed", "unclear")
ZOD_CLASSES = 17

FilesByClass = dict[int, dict[str, list[str]]]
"""Image files by part and class."""


def find_class_folders(path: Path) -> Layout | None:
    """Class folders, directly in `path` or in its train/, val/ and test/."""
    if not path.is_dir():
        return None
    folders = part_folders(path)
    if not folders and len(subfolders(path)) < 2:
        return None
    folders = folders or {TRAIN: path}
    tree = {part: class_files(folder) for part, folder in folders.items()}
    if not tree[TRAIN]:
        return None
    files: list[str] = []
    for classes in tree.values():
        files.extend(chain.from_iterable(classes.values()))
    like_zod = (path / "dataset.json").is_file() or ZOD_NOT_CLASSES[0] in tree[TRAIN]
    if like_zod and any(ZOD_CROP.fullmatch(file_name(file)) for file in files):
        say(f"{path} holds ZOD crops: up to {ZOD_CLASSES} classes are used, the largest.")
        return Layout(files, lambda: read_zod(tree))
    if unused := left_out(path, folders, tree):
        say(f"Left out of {path} (not a class folder with images): {join_words(unused)}.")
    if packed := [each for top in {path, *folders.values()} for each in files_in(top, ARCHIVES)]:
        names = sorted(normalize_name(str(each.relative_to(path))) for each in packed)
        say(
            f"Left out of {path} (not unpacked): {join_words(names)}. "
            "Unpack any that holds a class."
        )
    return Layout(files, lambda: read_classes(tree, folders))


def normalize_name(name: str) -> str:
    """A name as valid text with composed accents: macOS stores them decomposed."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def part_folders(path: Path) -> dict[int, Path]:
    """The folders for training, validation and testing, named as in "Train" or "seg_train"."""
    named = []
    for folder in subfolders(path):
        for word in re.findall("[a-z]+", folder.name.lower()):
            if word in PARTS:
                named.append((PARTS[word], folder))
    # "train" and "test tube" may be classes: then they hold images, not folders.
    if not any(part == TRAIN and subfolders(folder) for part, folder in named):
        if sum(folder.name.lower() in PARTS for _, folder in named) > 1:
            raise UsageError(
                f"{path} has no train/ with class folders in it. "
                "Sort the images as train/<class>/<image>."
            )
        return {}
    if len(dict(named)) < len(named):
        names = ", ".join(folder.name for _, folder in named)
        raise UsageError(f"{path} has two folders for one purpose among {names}. Keep one.")
    return {part: unwrapped(folder) for part, folder in sorted(named)}


def unwrapped(folder: Path) -> Path:
    """train/train for train, where unpacking made the former."""
    return folder / folder.name if subfolders(folder) == [folder / folder.name] else folder


def class_files(folder: Path) -> dict[str, list[str]]:
    """The images of each class folder that has any."""
    folders = subfolders(folder)
    check_limit(len(folders), MAX_CLASSES, "class folders", folder)
    classes: dict[str, list[str]] = {}
    count = 0
    for each in folders:
        if files := image_files(each):
            classes.setdefault(normalize_name(each.name), []).extend(files)
            count += len(files)
            check_limit(count, MAX_IMAGES, "images", folder)
    return classes


def left_out(path: Path, folders: dict[int, Path], tree: FilesByClass) -> list[str]:
    """The folders and images that belong to no class, relative to `path`."""
    used = {folder: set(tree[part]) for part, folder in folders.items()}
    if path not in used:
        used[path] = {normalize_name(folder.relative_to(path).parts[0]) for folder in used}
    return [
        normalize_name(os.path.relpath(each, path))
        for folder, names in used.items()
        for each in entries(folder)
        if normalize_name(each.name) not in names and (each.is_dir() or is_image(each.name))
    ]


def read_classes(tree: FilesByClass, folders: dict[int, Path]) -> RawDataset:
    """Classes in the order of their names, or of their numbers if all are numbers."""
    for part, classes in tree.items():
        if extra := sorted(classes.keys() - tree[TRAIN].keys()):
            raise UsageError(
                f'{folders[part]} has the class "{extra[0]}", which {folders[TRAIN]} lacks. '
                "Rename that folder or remove it."
            )
    names = sorted(tree[TRAIN])
    return from_tree(tree, sorted(names, key=int) if "".join(names).isdecimal() else names)


def read_zod(tree: FilesByClass) -> RawDataset:
    """The largest classes that have training crops, grouped by the frame they were cut from."""
    sizes: Counter[str] = Counter()
    for name in sorted(tree[TRAIN].keys() - set(ZOD_NOT_CLASSES)):
        sizes[name] = sum(len(classes.get(name, ())) for classes in tree.values())
    largest = sorted(name for name, _ in sizes.most_common(ZOD_CLASSES))
    return from_tree(tree, largest, lambda file: file_name(file).partition("_")[0])


def from_tree(
    tree: FilesByClass, names: Sequence[str], group_of: Callable[[str], str] | None = None
) -> RawDataset:
    """The images of the named classes, by part, class and path, in one order on every system."""
    rows = [
        (file, label, part)
        for part, classes in tree.items()
        for label, name in enumerate(names)
        for file in sorted(
            classes.get(name, ()), key=lambda f: normalize_name(f).replace(os.sep, "/")
        )
    ]
    files = [file for file, _, _ in rows]
    return RawDataset(
        files,
        np.array([label for _, label, _ in rows], dtype=np.int64),
        np.array([part for _, _, part in rows], dtype=np.int64),
        names,
        [group_of(file) for file in files] if group_of else None,
    )
