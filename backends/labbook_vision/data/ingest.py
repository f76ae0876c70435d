"""From a data set as it was read to its fingerprint, its splits and its decoded images."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

import numpy as np

from labbook.errors import LabbookError, UsageError
from labbook.formats import join_words
from labbook_vision.data import cache
from labbook_vision.data.decode import UnreadableImage, decode, resized, shared_shape
from labbook_vision.data.limits import MAX_CLASSES, MAX_IMAGES, MAX_SIZE, check_limit
from labbook_vision.data.names import is_whole_cifar
from labbook_vision.data.paths import say
from labbook_vision.data.ranges import Extremes, Ranges, range_note
from labbook_vision.data.raw import TRAIN, ImageFile, Indices, Pixels, RawDataset
from labbook_vision.data.splits import (
    HOLDOUT,
    SPLITS,
    assign_splits,
    copies_of_holdout,
    shuffle_keys,
    without_copies,
)

THREADED_BYTES = 20_000


@dataclass(frozen=True)
class Ingested:
    index: cache.Index
    ranges: Ranges
    notes: list[str]
    revised: bool
    """Whether its pixels or splits are not those that labbook 0.1 made of the same images."""


@dataclass
class DecodingPass:
    """One pass over all images, and what it finds."""

    images: Pixels | Sequence[ImageFile]
    channels: int
    size: int
    ranges: Ranges
    digests: list[bytes] = field(default_factory=list)
    """A hash of each image's own pixels."""
    extremes: dict[int, Extremes] = field(default_factory=lambda: defaultdict(Extremes))
    with_more_frames: int = 0

    def write(self, path: Path) -> None:
        shape = (len(self.images), self.channels, self.size, self.size)
        if isinstance(self.images, np.ndarray):
            cache.write_images(path, shape, map(self.from_array, self.images))
        else:
            cache.write_images(path, shape, self.from_files(self.images))

    def from_array(self, pixels: Pixels) -> Pixels:
        self.digests.append(digest_of(pixels.shape, pixels.tobytes()))
        return resized(pixels, self.size)

    def from_files(self, files: Sequence[ImageFile]) -> Iterator[Pixels]:
        unreadable = []
        for result in map_files(self.convert, files):
            if isinstance(result, str):
                unreadable.append(result)
                continue
            digest, pixels, depth, has_more_frames = result
            self.digests.append(digest)
            self.with_more_frames += has_more_frames
            if depth:
                self.extremes[depth[0]] += depth[1]
            if not unreadable:
                yield pixels
        if len(unreadable) == 1:
            raise LabbookError(f"An image can't be read. Replace it or remove it:\n{unreadable[0]}")
        if unreadable:
            heading = f"{len(unreadable):,} images can't be read. Replace them or remove them:"
            raise LabbookError("\n".join([heading, *unreadable]))

    def convert(
        self, file: ImageFile
    ) -> tuple[bytes, Pixels, tuple[int, Extremes] | None, bool] | str:
        """What to keep of a file, or why it can't be read. This may run in a thread."""
        try:
            decoded = decode(file, self.channels, self.ranges)
        except UnreadableImage as error:
            return error.line
        image = decoded.image
        digest = digest_of((image.height, image.width, self.channels), image.tobytes())
        return digest, resized(image, self.size), decoded.depth, decoded.has_more_frames

    def ranges_used(self) -> Ranges:
        """The ranges to scale by, for each format whose own range would lose grey levels."""
        ranges = {white: extremes.range(white) for white, extremes in self.extremes.items()}
        return {white: used for white, used in ranges.items() if used}


def digest_of(shape: tuple[int, ...], pixels: bytes) -> bytes:
    digest = sha256(repr(shape).encode())
    digest.update(pixels)
    return digest.digest()


def map_files[Result](
    work: Callable[[ImageFile], Result], files: Sequence[ImageFile]
) -> Iterator[Result]:
    """Map over files in order, with bounded memory. Threads pay only where files are large."""
    with ThreadPoolExecutor(decoding_threads()) as pool:
        for start in range(0, len(files), 256):
            batch = files[start : start + 256]
            large = is_large(batch[0])
            if len(files) > (200 if large else 2000):
                say(f"Decoding {len(files):,} images into the cache.")
            yield from pool.map(work, batch) if large else map(work, batch)


def decoding_threads() -> int:
    return min(os.cpu_count() or 1, 8)


def is_large(file: ImageFile) -> bool:
    if isinstance(file, str):
        return Path(file).is_file() and Path(file).stat().st_size > THREADED_BYTES
    return len(file.content) > THREADED_BYTES


def ingest(
    raw: RawDataset,
    where: object,
    scratch: Path,
    size: int | None = None,
    fingerprint: str | None = None,
    as_in_0_1: bool = False,
) -> Ingested:
    """Decode, hash, split and cache a data set. The caller holds a lock on `scratch`."""
    check_counts(raw, where)
    channels, side = shape_of(raw.images)
    size = size or cache.lossless_side(len(raw.labels), channels, side) or cache.DEFAULT_SIZE
    try:
        decoded = DecodingPass(raw.images, channels, size, {})
        decoded.write(scratch)
        if not as_in_0_1 and (ranges := decoded.ranges_used()):  # known only after a first pass
            decoded = DecodingPass(raw.images, channels, size, ranges)
            decoded.write(scratch)
        digests = groups = decoded.digests
        if raw.groups is not None:
            groups = [
                sha256(group.encode(errors="backslashreplace")).digest() for group in raw.groups
            ]
        splits = assign_splits(raw.labels, raw.parts, groups)
        copies = copies_of_holdout(splits, digests)
        official = raw.official or is_whole_cifar(raw.class_names, raw.parts.tolist())
        dropping = False
        if not (official or as_in_0_1):
            check_classes_differ(raw, digests, where)
            dropping = bool(copies.any())
        if dropping:
            splits = without_copies(raw.labels, raw.parts, groups, splits, copies)
        check_splits(splits, int(copies.sum()) if dropping else 0, where)
        fingerprint = fingerprint or fingerprint_of(raw, digests, groups, dropping)
        names, keys = list(raw.class_names), shuffle_keys(groups)
        index = cache.Index(fingerprint, names, channels, side, raw.labels, splits, keys)
        cache.publish(index, scratch, size)
    finally:
        scratch.unlink(missing_ok=True)
    notes = [*raw.notes, *decoding_notes(decoded), *copy_notes(int(copies.sum()), dropping)]
    return Ingested(index, decoded.ranges, notes, revised=dropping or bool(decoded.ranges))


def decoding_notes(decoded: DecodingPass) -> list[str]:
    notes = [range_note(*used) for used in decoded.ranges.values()]
    if count := decoded.with_more_frames:
        notes.append(f"Files with several frames or pages: {count:,}. Only the first is used.")
    return notes


def copy_notes(count: int, dropped: bool) -> list[str]:
    if not count:
        return []
    fact = f"{count:,} training images are copies of holdout images"
    if count == 1:
        fact = "1 training image is a copy of a holdout image"
    if dropped:
        return [f"{fact}: dropped from training."]
    return [f"{fact}. The official division is kept, so that results compare with published ones."]


def check_counts(raw: RawDataset, where: object) -> None:
    """Refuse too many images or classes, and a single class."""
    check_limit(len(raw.labels), MAX_IMAGES, "images", where)
    check_limit(len(raw.class_names), MAX_CLASSES, "classes", where)
    if len(raw.class_names) == 1:
        raise UsageError(
            f'{where} has only one class, "{raw.class_names[0]}". A classifier needs at least two.'
        )


def check_classes_differ(raw: RawDataset, digests: list[bytes], where: object) -> None:
    """Refuse a class that only repeats others' images, as a folder "cat copy" or "all" does."""
    if isinstance(raw.images, np.ndarray) or len(set(digests)) == len(digests):
        return
    training = np.flatnonzero(raw.parts == TRAIN).tolist()
    pairs = {(digests[image], int(raw.labels[image])) for image in training}
    classes_with = Counter(digest for digest, _ in pairs)
    sizes = Counter(label for _, label in pairs)
    shared = Counter(label for digest, label in pairs if classes_with[digest] > 1)
    repeats = [label for label in sorted(shared) if shared[label] >= max(0.9 * sizes[label], 2)]
    if repeats:
        names = join_words([f'"{raw.class_names[label]}"' for label in repeats], most=8)
        raise UsageError(
            f"In {where}, the images of {names} are also in another class. "
            "Remove whatever is a copy, so that each image has one class."
        )


def check_splits(splits: Indices, dropped: int, where: object) -> None:
    """No split may be empty."""
    empty = [name for split, name in enumerate(SPLITS) if split not in splits]
    if empty and dropped:
        raise UsageError(
            f"{dropped:,} of the {(splits != HOLDOUT).sum():,} training images of {where} are "
            "copies of holdout images, which leaves too few to train on. "
            "Give the training images alone, and labbook sets a holdout aside."
        )
    if empty:
        raise UsageError(
            f"{where} has too few different images to fill five splits: none is left for "
            f"{', '.join(empty)}. Give each class at least five."
        )


def shape_of(images: Pixels | Sequence[ImageFile]) -> tuple[int, int | None]:
    """The number of channels, and the side if all images are one square that a model can take."""
    if isinstance(images, np.ndarray):
        _, height, width, channels = images.shape
        side = height if height == width else None
    else:
        channels, side = shared_shape(images)
    if side is not None and side > MAX_SIZE:
        side = None
    return channels, side


def fingerprint_of(
    raw: RawDataset, digests: list[bytes], groups: list[bytes], dropping: bool
) -> str:
    """A hash of pixels, labels, parts and groups: not of paths, file formats or times."""
    content = sha256(cache.VERSION + json.dumps(list(raw.class_names)).encode())
    content.update(np.stack([raw.labels, raw.parts]).astype("<i8").tobytes())
    content.update(b"".join(digests))
    content.update(b"".join(groups))
    if dropping:  # labbook 0.1 trained on the copies, so its runs had other data
        content.update(b"without copies of the holdout")
    return content.hexdigest()
