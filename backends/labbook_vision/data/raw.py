"""What every layout is read into, and the folder listing that the layouts share."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
Indices = NDArray[np.int64]

TRAIN, VAL, TEST = range(3)
"""The parts into which a data set's makers divided it."""
ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".7z", ".rar")


@dataclass(frozen=True)
class RawDataset:
    """Labelled images in the source's order."""

    images: Pixels | list[str]
    """An array [images, height, width, channels], or the paths of image files."""
    labels: Indices
    parts: Indices
    class_names: Sequence[str]
    groups: Sequence[str] | None = None
    """Images of one group stay in one split. Without groups, identical images do."""


@dataclass(frozen=True)
class Layout:
    """A data set that has been recognised, but not read."""

    files: Sequence[str | Path]
    """All that `read` depends on: while these are unchanged, the cache is used."""
    read: Callable[[], RawDataset]


def entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """What a folder holds, by name, less what operating systems and editors leave there."""
    with os.scandir(folder) as found:
        kept = [each for each in found if not each.name.startswith((".", "__MACOSX", "@eaDir"))]
    return sorted(kept, key=lambda each: each.name)


def subfolders(folder: Path) -> list[Path]:
    """The folders in a folder, by name."""
    return [Path(each) for each in entries(folder) if each.is_dir()]


def files_at(path: Path) -> list[Path]:
    """The files in a folder, or the file itself."""
    return [Path(each) for each in entries(path) if each.is_file()] if path.is_dir() else [path]


def files_in(path: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """The files at a path that have one of the suffixes."""
    return [file for file in files_at(path) if file.name.lower().endswith(suffixes)]


def file_name(path: str) -> str:
    """A file's own name."""
    return path.rpartition(os.sep)[2]
