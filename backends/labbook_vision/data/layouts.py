"""Recognising which layout a path holds."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from labbook.errors import UsageError
from labbook_vision.data.arrays import find_idx, find_npz
from labbook_vision.data.cifar import find_cifar
from labbook_vision.data.first_rules import find_class_folders
from labbook_vision.data.folders import folder_layout
from labbook_vision.data.gtsrb import find_gtsrb
from labbook_vision.data.listing import TABLES, UNREAD_IMAGES, list_folder
from labbook_vision.data.parquet import parquet_layout
from labbook_vision.data.paths import RULES
from labbook_vision.data.raw import ARCHIVES, Layout, files_in, subfolders

WRAPPERS = 3
MOST_ILLUSTRATIONS = 4
"""So few images can't fill the splits. Beside other files, they belong to a README."""


def find_layout(path: Path, rules: int = RULES) -> Layout:
    """The data set at a path, or inside the lone folders that unpacking leaves around it."""
    if not path.exists():
        raise UsageError(f"There is no file or folder {path}. Check the path.")
    if not (path.is_file() or path.is_dir()):
        raise UsageError(f"{path} is a pipe or a device. Save the data to a file first.")
    finders: list[Callable[[Path], Layout | None]]
    finders = [partial(find_npz, as_in_0_1=rules == 1), find_idx, find_cifar, find_gtsrb]
    if rules == 1:
        finders.append(find_class_folders)
    inner = path
    for _ in range(WRAPPERS + 1):
        for find in finders:
            if layout := find(inner):
                return layout
        if not inner.is_dir() or files_in(inner, (".npz",)) or len(subfolders(inner)) != 1:
            break
        inner = subfolders(inner)[0]
    # GTSRB's folders would also pass for class folders, so image files in general come last.
    if rules > 1 and (layout := find_image_files(path)):
        return layout
    raise not_recognised(path)


def find_image_files(path: Path) -> Layout | None:
    """Image files in folders or in Parquet files, or a table that labels those around it."""
    if path.is_file():
        if path.suffix.lower() == ".parquet":
            return parquet_layout(path, [str(path)])
        return folder_layout(list_folder(path.parent), path) if files_in(path, TABLES) else None
    root = list_folder(path)
    if len(root.all_images()) <= MOST_ILLUSTRATIONS:
        if parquet_files := root.all_others((".parquet",)):
            return parquet_layout(path, parquet_files)
        if unread := root.all_others(UNREAD_IMAGES):
            raise UsageError(
                f"labbook can't read the format of {unread[0]}. Convert the images to PNG or TIFF."
            )
        if not root.all_images() or files_in(path, (".npz", *ARCHIVES)):
            return None
    return folder_layout(root)


def not_recognised(path: Path) -> UsageError:
    """Say why a path holds no data set."""
    if arrays := files_in(path, (".npz",)):
        return UsageError(f"{path} is a folder. Give one .npz file, such as {arrays[0]}.")
    if archives := files_in(path, ARCHIVES):
        return UsageError(f"{archives[0]} is an archive. Unpack it, and give the folder.")
    return UsageError(
        f"{path} holds no data set that labbook knows. Give a folder of images, Parquet files or "
        "IDX files, an .npz file, or CIFAR, GTSRB or ZOD crops as they come."
    )
