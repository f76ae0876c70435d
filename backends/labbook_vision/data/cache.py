"""Decoded images on disk: a folder for each fingerprint, with an index and a file for each size."""

import json
import math
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO
from zipfile import BadZipFile

import numpy as np

from labbook.errors import UsageError
from labbook.formats import join_words
from labbook_vision.data.decode import resized
from labbook_vision.data.limits import MAX_ARRAY_BYTES, MAX_CACHE_BYTES
from labbook_vision.data.paths import cache_folder, locked, replacing
from labbook_vision.data.raw import Indices, Pixels
from labbook_vision.data.splits import LEFT_OUT, SPLITS

VERSION = b"1"
"""Part of every fingerprint. Raise it when resizing or splitting changes for all data."""
MOST_CLASSES_NAMED = 10
DEFAULT_SIZE = 32


@dataclass(frozen=True, eq=False)
class Index:
    """All about a data set but its pixels."""

    fingerprint: str
    class_names: list[str]
    channels: int
    side: int | None
    """The side of the images if they are all one square."""
    labels: Indices
    splits: Indices
    shuffle_keys: Indices

    @property
    def cached_side(self) -> int | None:
        """The side at which the cache keeps the images without loss, if it does."""
        return lossless_side(len(self.labels), self.channels, self.side)

    def split_sizes(self) -> dict[str, int]:
        """The number of images in each split."""
        return {name: int((self.splits == split).sum()) for split, name in enumerate(SPLITS)}

    def contents(self) -> str:
        """The number of images, and the first few classes with their sizes."""
        used = self.splits != LEFT_OUT
        if not self.class_names:
            return f"{used.sum():,} images without labels."
        counts = np.bincount(self.labels[used], minlength=len(self.class_names))
        classes = [f"{name} ({n:,})" for name, n in zip(self.class_names, counts, strict=True)]
        named = join_words(classes, MOST_CLASSES_NAMED)
        return f"{used.sum():,} images of {len(classes):,} classes: {named}."

    def summary(self) -> str:
        """The classes, the sizes of the splits, and the classes that some split lacks."""
        sizes = ", ".join(f"{split} {count:,}" for split, count in self.split_sizes().items())
        text = self.contents()
        if len(self.class_names) > MOST_CLASSES_NAMED:
            text += " `labbook data --json` names them all."
        text += f"\nSplits: {sizes}."
        if not self.class_names:
            return text
        used = self.splits != LEFT_OUT
        present = np.zeros((len(self.class_names), len(SPLITS)), dtype=bool)
        present[self.labels[used], self.splits[used]] = True
        incomplete = [f'"{self.class_names[label]}"' for label in np.flatnonzero(~present.all(1))]
        if incomplete:
            text += f" Some splits have no image of {join_words(incomplete)}."
        return text


def lossless_side(count: int, channels: int, side: int | None) -> int | None:
    """Square images are cached at their own side, unless that takes too much disk."""
    return side if side and count * channels * side**2 <= MAX_ARRAY_BYTES else None


def read_index(fingerprint: str) -> Index | None:
    """The cached index, unless it is missing or damaged."""
    try:
        with np.load(cache_folder() / fingerprint / "index.npz") as file:
            return Index(fingerprint, *json.loads(file["facts"].item()), *file["columns"])
    except (FileNotFoundError, ValueError, EOFError, BadZipFile):
        return None


def read_images(fingerprint: str, size: int) -> Pixels | None:
    """The cached images at one size, unless they are missing or cut short."""
    try:
        with images_file(fingerprint, size).open("rb") as file:
            np.lib.format.read_magic(file)
            shape, _, _ = np.lib.format.read_array_header_1_0(file)
            return mapped(file, shape)
    except (FileNotFoundError, ValueError, EOFError):
        return None


def mapped(file: BinaryIO, shape: tuple[int, ...]) -> Pixels:
    """Map the rest of a cached file, which is then safe from eviction until the map is dropped."""
    with suppress(OSError):  # a cache that is read-only, or has no locks
        if sys.platform != "win32":  # Windows deletes no mapped file anyway
            import fcntl

            fcntl.flock(file, fcntl.LOCK_SH)  # the map holds the file open, and so the lock
        os.utime(file.name)  # the files used last are evicted last
    # A writable map, even a private one, is refused if it is larger than the memory.
    return np.memmap(file, np.uint8, "r", file.tell(), shape)


def images_file(fingerprint: str, size: int) -> Path:
    """Where the images of one size are cached."""
    return cache_folder() / fingerprint / f"{size}.npy"


def write_images(path: Path, shape: tuple[int, ...], images: Iterable[Pixels]) -> None:
    """Stream images into a .npy file. Writing to a memory map would crash on a full disk."""
    if math.prod(shape) > MAX_CACHE_BYTES:
        raise UsageError(
            f"{shape[0]:,} images of {shape[-1]} pixels a side take more than labbook's limit of "
            f"{MAX_CACHE_BYTES >> 30} GiB. Use smaller images, or fewer."
        )
    with replacing(path) as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(pixels.tobytes() for pixels in images)


def publish(index: Index, scratch: Path, size: int) -> None:
    """Move new images into their fingerprint's folder, and write the index beside them."""
    path = cache_folder() / index.fingerprint / "index.npz"
    with locked(path), replacing(path) as file:
        if read_images(index.fingerprint, size) is None:  # another run may have that one mapped
            scratch.replace(images_file(index.fingerprint, size))
        np.savez(
            file,
            facts=json.dumps([index.class_names, index.channels, index.side]),
            columns=np.stack([index.labels, index.splits, index.shuffle_keys]),
        )


def resize_cached(index: Index, size: int) -> Pixels | None:
    """Cache the images at `size`, if the cache has them without loss to resize from."""
    originals = read_images(index.fingerprint, index.side) if index.side else None
    if originals is None:
        return None
    path = images_file(index.fingerprint, size)
    with locked(path):
        if read_images(index.fingerprint, size) is None:
            shape = (len(originals), index.channels, size, size)
            by_pixel = np.asarray(originals).transpose(0, 2, 3, 1)
            write_images(path, shape, (resized(pixels, size) for pixels in by_pixel))
        return read_images(index.fingerprint, size)
