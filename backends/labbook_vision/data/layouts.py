"""Recognising which layout a path holds."""

from pathlib import Path

from labbook.errors import UsageError
from labbook_vision.data.arrays import find_idx, find_npz
from labbook_vision.data.cifar import find_cifar
from labbook_vision.data.folders import find_class_folders
from labbook_vision.data.gtsrb import find_gtsrb
from labbook_vision.data.raw import ARCHIVES, Layout, files_in, subfolders

# GTSRB's folders would also pass for class folders, so those come last.
FINDERS = (find_npz, find_idx, find_cifar, find_gtsrb, find_class_folders)
WRAPPERS = 3


def find_layout(path: Path) -> Layout:
    """The data set at a path, or inside the lone folders that unpacking leaves around it."""
    if not path.exists():
        raise UsageError(f"There is no file or folder {path}. Check the path.")
    if not (path.is_file() or path.is_dir()):
        raise UsageError(f"{path} is a pipe or a device. Save the data to a file first.")
    inner = path
    for _ in range(WRAPPERS + 1):
        for find in FINDERS:
            if layout := find(inner):
                return layout
        if (
            not inner.is_dir()
            or files_in(inner, (".npz",))
            or len(folders := subfolders(inner)) != 1
        ):
            break
        inner = folders[0]
    raise not_recognised(path)


def not_recognised(path: Path) -> UsageError:
    """Say why a path holds no data set."""
    if arrays := files_in(path, (".npz",)):
        return UsageError(f"{path} is a folder. Give one .npz file, such as {arrays[0]}.")
    if archives := files_in(path, ARCHIVES):
        return UsageError(f"{archives[0]} is an archive. Unpack it, and give the folder.")
    return UsageError(
        f"{path} holds no data set that labbook knows. Give a folder with a folder of images for "
        "each of two or more classes, a folder of IDX files, an .npz file, or CIFAR, GTSRB or "
        "ZOD crops as they come."
    )
