"""Decoded images on disk: a folder for each fingerprint, with an index and a file for each size."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import TypeVar
from zipfile import BadZipFile

import numpy as np

from labbook.errors import UsageError
from labbook.formats import join_words
from labbook_vision.data.decode import decode, resized, shared_shape
from labbook_vision.data.limits import (
    MAX_CACHE_BYTES,
    MAX_CLASSES,
    MAX_IMAGES,
    MAX_SIZE,
    check_limit,
)
from labbook_vision.data.paths import cache_folder, locked, replacing, say
from labbook_vision.data.raw import Indices, Layout, Pixels, RawDataset
from labbook_vision.data.splits import SPLITS, assign_splits, shuffle_keys

VERSION = b"1"
"""Part of every fingerprint. Raise it when decoding, resizing or splitting changes."""
DEFAULT_SIZE = 32
THREADED_BYTES = 50_000
Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Index:
    """All about a data set but its pixels."""

    fingerprint: str
    class_names: list[str]
    channels: int
    side: int | None
    """The side of the images if they are all one square, and so are cached without loss."""
    labels: Indices
    splits: Indices
    shuffle_keys: Indices

    def split_sizes(self) -> dict[str, int]:
        """The number of images in each split."""
        return dict(zip(SPLITS, np.bincount(self.splits).tolist(), strict=True))

    def summary(self) -> str:
        """The sizes, and the classes that some split lacks, to tell the user."""
        sizes = ", ".join(f"{split} {count:,}" for split, count in self.split_sizes().items())
        text = f"{len(self.labels):,} images of {len(self.class_names):,} classes ({sizes})."
        present = np.zeros((len(self.class_names), len(SPLITS)), dtype=bool)
        present[self.labels, self.splits] = True
        incomplete = [f'"{self.class_names[label]}"' for label in np.flatnonzero(~present.all(1))]
        if incomplete:
            text += f" Some splits have no image of {join_words(incomplete)}."
        return text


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
        # A writable map, even a private one, is refused if it is larger than the memory.
        images: Pixels = np.load(images_file(fingerprint, size), mmap_mode="r")
    except (FileNotFoundError, ValueError, EOFError):
        return None
    return images


def images_file(fingerprint: str, size: int) -> Path:
    """Where the images of one size are cached."""
    return cache_folder() / fingerprint / f"{size}.npy"


def index_of(layout: Layout, where: Path, size: int | None = None) -> Index:
    """A layout's index. Its files are decoded only if they changed, or `size` is not cached."""
    stamp = cache_folder() / "stamps" / stamp_of(layout.files)
    with locked(stamp):
        index = read_index(stamp.read_text()) if stamp.exists() else None
        if index is None or (size and read_images(index.fingerprint, size) is None):
            index = store(layout.read(), where, stamp.with_suffix(".npy"), size)
            with replacing(stamp) as file:
                file.write(index.fingerprint.encode())
    return index


def stamp_of(files: Sequence[str | Path]) -> str:
    """A hash that changes when any file does: ctime moves even where a copy keeps the mtime."""
    stamp = sha256(VERSION)
    for file in files:
        status = os.stat(file)  # noqa: PTH116 (a Path for each of a million files is slow)
        stamp.update(repr((file, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
    return stamp.hexdigest()


def store(
    raw: RawDataset,
    where: object,
    scratch: Path,
    size: int | None = None,
    fingerprint: str | None = None,
) -> Index:
    """Decode, hash and cache a data set in one pass. The caller holds a lock on `scratch`."""
    check_counts(raw, where)
    channels, side = shape_of(raw.images)
    size = size or side or DEFAULT_SIZE
    digests: list[bytes] = []

    def converted() -> Iterator[Pixels]:
        for digest, pixels in hashed_and_resized(raw.images, channels, size):
            digests.append(digest)
            yield pixels

    try:
        write_images(scratch, (len(raw.labels), channels, size, size), converted())
        groups = digests
        if raw.groups is not None:
            groups = [sha256(os.fsencode(group)).digest() for group in raw.groups]
        index = Index(
            fingerprint or fingerprint_of(raw, digests, groups),
            list(raw.class_names),
            channels,
            side,
            raw.labels,
            checked_splits(raw, groups, where),
            shuffle_keys(groups),
        )
        publish(index, scratch, size)
    finally:
        scratch.unlink(missing_ok=True)
    return index


def check_counts(raw: RawDataset, where: object) -> None:
    """Refuse too many images or classes, and a single class."""
    check_limit(len(raw.labels), MAX_IMAGES, "images", where)
    check_limit(len(raw.class_names), MAX_CLASSES, "classes", where)
    if len(raw.class_names) < 2:
        raise UsageError(f"{where} has only one class. A classifier needs at least two.")


def checked_splits(raw: RawDataset, groups: list[bytes], where: object) -> Indices:
    """Each image's split; no split may be empty."""
    splits = assign_splits(raw.labels, raw.parts, groups)
    if empty := [name for split, name in enumerate(SPLITS) if split not in splits]:
        raise UsageError(
            f"{where} has too few different images to fill five splits: none is left for "
            f"{', '.join(empty)}. Give each class at least five."
        )
    return splits


def shape_of(images: Pixels | list[str]) -> tuple[int, int | None]:
    """The number of channels, and the side if all images are one square that a model can take."""
    if isinstance(images, list):
        channels, side = shared_shape(images)
    else:
        _, height, width, channels = images.shape
        side = height if height == width else None
    if side is not None and side > MAX_SIZE:
        side = None
    return channels, side


def hashed_and_resized(
    images: Pixels | list[str], channels: int, size: int
) -> Iterator[tuple[bytes, Pixels]]:
    """For each image, a hash of its own pixels, and the image at `size`."""

    def convert(pixels: Pixels) -> tuple[bytes, Pixels]:
        digest = sha256(repr(pixels.shape).encode() + pixels.tobytes()).digest()
        return digest, resized(pixels, size)

    if isinstance(images, list):
        return map_files(lambda path: convert(decode(path, channels)), images)
    return map(convert, images)


def map_files(work: Callable[[str], Result], paths: list[str]) -> Iterator[Result]:
    """Map over files in order, with bounded memory. Threads pay only where files are large."""
    if len(paths) > 2000:
        say(f"Decoding {len(paths):,} images into the cache.")
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        for start in range(0, len(paths), 256):
            batch = paths[start : start + 256]
            large = Path(batch[0]).stat().st_size > THREADED_BYTES
            yield from pool.map(work, batch) if large else map(work, batch)


def fingerprint_of(raw: RawDataset, digests: list[bytes], groups: list[bytes]) -> str:
    """A hash of pixels, labels, parts and groups: not of paths, file formats or times."""
    content = sha256(VERSION + json.dumps(list(raw.class_names)).encode())
    content.update(np.stack([raw.labels, raw.parts]).astype("<i8").tobytes())
    content.update(b"".join(digests) + b"".join(groups))
    return content.hexdigest()


def write_images(path: Path, shape: tuple[int, ...], images: Iterable[Pixels]) -> None:
    """Stream images into a .npy file. Writing to a memory map would crash on a full disk."""
    if np.prod(shape) > MAX_CACHE_BYTES:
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
        scratch.replace(images_file(index.fingerprint, size))
        np.savez(
            file,
            facts=json.dumps([index.class_names, index.channels, index.side]),
            columns=np.stack([index.labels, index.splits, index.shuffle_keys]),
        )


def images_at(index: Index, size: int) -> Pixels | None:
    """The images at `size`, if the cache has them, or has the originals to resize."""
    images = read_images(index.fingerprint, size)
    if images is not None or index.side is None:
        return images
    originals = read_images(index.fingerprint, index.side)
    if originals is None:
        return None
    path = images_file(index.fingerprint, size)
    with locked(path):
        if read_images(index.fingerprint, size) is None:
            shape = (len(originals), index.channels, size, size)
            by_pixel = np.asarray(originals).transpose(0, 2, 3, 1)
            write_images(path, shape, (resized(pixels, size) for pixels in by_pixel))
    return read_images(index.fingerprint, size)
