"""Taking out of a listing what only looks like more images: masks, and copies of the data set."""

import filecmp
import re
from itertools import starmap
from pathlib import Path

from labbook.errors import UsageError
from labbook_vision.data.class_folders import unwrapped
from labbook_vision.data.folder_names import (
    MASK_WORDS,
    is_generic,
    names_masks,
    part_in,
    part_named,
    words,
)
from labbook_vision.data.listing import Folder
from labbook_vision.data.raw import file_name

MASK_FILE = re.compile(r"(?P<image>.+)[ _.-](mask|seg|segmentation|gt)([ _-]?\d+)?", re.I)


def stem(file: str) -> str:
    return file_name(file).rpartition(".")[0]


def remove_masks(root: Folder) -> list[str]:
    """Remove folders of masks, and files such as 7_mask.png beside 7.png. Return their paths."""
    removed = []
    top = unwrapped(root)
    for folder in root.walk():
        has_classes = folder is top or part_in(folder.name) is not None or is_generic(folder.name)
        for masks in mask_folders(folder, has_classes):
            folder.folders.remove(masks)
            removed.append(masks.path)
        for masks in masks_of_classes(folder):
            folder.folders.remove(masks)
            removed.append(masks.path)
        stems = {stem(file) for file in folder.images}
        kept = []
        for file in folder.images:
            match = MASK_FILE.fullmatch(stem(file))
            if match and match["image"] in stems:
                removed.append(file)
            else:
                kept.append(file)
        folder.images = kept
    return removed


def mask_folders(parent: Folder, has_classes: bool) -> list[Folder]:
    """The subfolders that hold masks. Beside gloves/ and gowns/, masks/ is a class."""
    suspects = [each for each in parent.folders if names_masks(each.name)]
    if not suspects:
        return []
    others = [each for each in parent.folders if not names_masks(each.name)]
    if others and all(
        is_generic(each.name) or part_named(each.name) is not None for each in others
    ):
        return suspects
    if not others and len(parent.images) > 1:
        return suspects
    if len(others) == 1 and has_classes:  # two classes may just number their files alike
        return []
    images = list(parent.images)
    for each in others:
        images += each.all_images()
    stems = sorted(map(stem, images))
    return [each for each in suspects if image_stems(each.all_images()) == stems]


def masks_of_classes(parent: Folder) -> list[Folder]:
    """cat_masks/ beside cat/. But face/ and face_mask/, with no other class, are two classes."""
    by_words = {tuple(words(each.name)): each for each in parent.folders}
    found = []
    for masks in parent.folders:
        rest = tuple(word for word in words(masks.name) if word not in {"seg", *MASK_WORDS})
        images = by_words.get(rest)
        if not rest or images is None or rest == tuple(words(masks.name)):
            continue
        named, stems = image_stems(masks.all_images()), sorted(map(stem, images.all_images()))
        if named == stems or (names_masks(masks.name) and set(named) <= set(stems)):
            found.append(masks)
    return found if len(parent.folders) - len(found) > 1 else []


def image_stems(masks: list[str]) -> list[str]:
    """The names of the images that these masks would be for, sorted."""
    names = []
    for file in masks:
        match = MASK_FILE.fullmatch(stem(file))
        names.append(match["image"] if match else stem(file))
    return sorted(names)


def remove_nested_copies(root: Folder) -> list[str]:
    """Remove subfolders that repeat the folders beside them, and return their paths."""
    siblings = {each.name: each for each in root.folders}
    removed = []
    for inner in list(root.folders):
        twins = [
            (each, siblings[each.name])
            for each in inner.folders
            if each.name != inner.name
            and each.name in siblings
            and each.names() == siblings[each.name].names()
        ]
        if len(twins) < 2 or part_in(inner.name) is not None:
            continue
        # Beside train/ and test/, other folders are left out whatever they hold.
        beside_parts = any(part_named(each.name) is not None for each, _ in twins)
        if not (
            beside_parts or (len(twins) == len(inner.folders) and all(starmap(is_copy, twins)))
        ):
            raise UsageError(
                f'{inner.path} has folders named like those beside it, such as "{twins[0][0].name}"'
                ", but other files, so it is neither a class nor a copy. Move it out of "
                f"{root.path}, or give it as the data."
            )
        root.folders.remove(inner)
        removed.append(inner.path)
    return removed


def is_copy(copy: Folder, original: Folder) -> bool:
    """Whether `original` has each image of `copy`, under the same name."""
    for file in copy.all_images():
        twin = Path(original.path + file.removeprefix(copy.path))
        if not (twin.is_file() and filecmp.cmp(file, twin, shallow=False)):
            return False
    return True
