"""Recognising which layout a path holds."""

from pathlib import Path

from labbook.errors import UsageError
from labbook_vision.data.arrays import find_idx, find_npz
from labbook_vision.data.cifar import find_cifar
from labbook_vision.data.collection import Layout, entries, subfolders
from labbook_vision.data.folders import find_class_folders
from labbook_vision.data.gtsrb import find_gtsrb

# GTSRB's folders would also pass for class folders, so those come last.
FINDERS = (find_npz, find_idx, find_cifar, find_gtsrb, find_class_folders)
ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".7z", ".rar")
WRAPPERS = 3


def find_layout(path: Path) -> Layout:
    """The data set at a path, or inside the lone folders that unpacking leaves around it."""
    if not path.exists():
        raise UsageError(f"There is no file or folder {path}. Check the path.")
    inner = path
    for _ in range(WRAPPERS + 1):
        for find in FINDERS:
            if layout := find(inner):
                return layout
        if not inner.is_dir() or len(folders := subfolders(inner)) != 1:
            break
        inner = folders[0]
    raise not_recognised(path)


def not_recognised(path: Path) -> UsageError:
    """Say why a path holds no data set."""
    files = [Path(each) for each in entries(path)] if path.is_dir() else [path]
    if archives := [file for file in files if file.name.lower().endswith(ARCHIVES)]:
        return UsageError(f"{archives[0]} is an archive. Unpack it, and give the folder.")
    return UsageError(
        f"{path} holds no data set that labbook knows. Give a folder with a folder of images for "
        "each of two or more classes, a folder of IDX files, an .npz file, or CIFAR, GTSRB or "
        "ZOD crops as they come."
    )
