"""Reading the data at a path, through the cache."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from labbook.errors import LabbookError
from labbook_vision.data import cache
from labbook_vision.data.eviction import evict
from labbook_vision.data.ingest import ingest
from labbook_vision.data.layouts import find_layout
from labbook_vision.data.paths import RULES, locked
from labbook_vision.data.raw import Layout, RawDataset
from labbook_vision.data.stamps import Reading, read_stamp, stamp_file, write_stamp


@dataclass(frozen=True)
class Contents:
    """The data at a path, as it is now."""

    path: Path
    rules: int
    index: cache.Index
    reading: Reading


def read_path(path: Path) -> Contents:
    return read_layout(find_layout(path), path, RULES)


def read_layout(layout: Layout, path: Path, rules: int, size: int | None = None) -> Contents:
    """The files are decoded only if they changed, or `size` is not cached."""
    stamp = stamp_file(layout.files, rules)
    with locked(stamp):
        reading = read_stamp(stamp)
        index = cache.read_index(reading.fingerprint) if reading else None
        if reading and index and not (size and cache.read_images(index.fingerprint, size) is None):
            return Contents(path, rules, index, reading)
        raw = layout.read()
        made = ingest(raw, path, stamp.with_suffix(".npy"), size, as_in_0_1=rules == 1)
        revised = made.revised or raw.revised or (rules > 1 and has_other_images_in_0_1(raw, path))
        reading = Reading(
            fingerprint=made.index.fingerprint,
            ranges=made.ranges,
            notes=[note.encode(errors="backslashreplace").decode() for note in made.notes],
            revised=revised,
        )
        write_stamp(stamp, reading)
    evict()
    return Contents(path, rules, made.index, reading)


def has_other_images_in_0_1(raw: RawDataset, path: Path) -> bool:
    """Whether labbook 0.1 took other files or classes from this folder. Nothing is decoded."""
    if isinstance(raw.images, np.ndarray):
        return False
    try:
        first = find_layout(path, rules=1).read()
    except LabbookError:
        return False
    same_files = isinstance(first.images, list) and first.images == raw.images
    return not (same_files and first.class_names == raw.class_names)
