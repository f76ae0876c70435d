"""What every layout is read into, and the folder listing that the layouts share."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from labbook.errors import UsageError

Pixels = NDArray[np.uint8]
Indices = NDArray[np.int64]

TRAIN, VAL, TEST = range(3)
"""The parts into which a data set's makers divided it."""
NO_LABEL = -1
ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".7z", ".rar")


@dataclass(frozen=True, slots=True)
class EmbeddedImage:
    """An image file that is stored inside another file."""

    container: str
    row: int
    copy: NDArray[np.uint8]
    """The bytes of all the container's images."""
    start: int
    end: int

    @property
    def content(self) -> NDArray[np.uint8]:
        return self.copy[self.start : self.end]

    def __str__(self) -> str:
        return f"{self.container}, row {self.row}"


ImageFile = str | EmbeddedImage
"""A path, or the file's content."""


@dataclass(frozen=True)
class RawDataset:
    """Images in the source's order, not yet decoded or split."""

    images: Pixels | Sequence[ImageFile]
    """An array [images, height, width, channels], or image files."""
    labels: Indices
    parts: Indices
    class_names: Sequence[str]
    """Empty if the images have no labels."""
    groups: Sequence[str] | None = None
    """Images of one group stay in one split. Without groups, identical images do."""
    official: bool = False
    """A benchmark, whose division is kept even where it has an image on both sides."""
    notes: list[str] = field(default_factory=list)
    """What the user should know about how it was read."""
    revised: bool = False
    """Whether labbook 0.1 may have made other pixels of the same files."""


@dataclass(frozen=True)
class Layout:
    """A data set that has been recognised, but not read."""

    files: Sequence[str | Path]
    """All that `read` depends on: while these are unchanged, the cache is used."""
    read: Callable[[], RawDataset]


def class_order(names: Iterable[str]) -> list[str]:
    """Classes in the order of their names, or of their numbers if all are numbers."""
    ordered = sorted(names)
    return sorted(ordered, key=int) if "".join(ordered).isdecimal() else ordered


def from_rows(rows: Sequence[tuple[ImageFile, str | None, int]], where: object) -> RawDataset:
    """A data set from each image's (file, class, part). Either all have a class, or none."""
    if not any(part == TRAIN for _, _, part in rows):  # only a test set: divide it like any other
        rows = [(file, name, TRAIN) for file, name, _ in rows]
    names = class_order({name for _, name, part in rows if name is not None and part == TRAIN})
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(names)}
    for file, name, _ in rows:
        if name is not None and name not in numbers:
            raise UsageError(
                f'{file} has the class "{name}", which no training image in {where} has. '
                "Mend its label, or remove it."
            )
    return RawDataset(
        [file for file, _, _ in rows],
        np.array([numbers.get(name, NO_LABEL) for _, name, _ in rows], dtype=np.int64),
        np.array([part for _, _, part in rows], dtype=np.int64),
        names,
    )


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
