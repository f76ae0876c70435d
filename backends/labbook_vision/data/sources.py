"""From what the user typed to a data set, and from a run's fingerprint back to its images."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from labbook.backend import Data
from labbook.errors import LabbookError, Unavailable, UsageError
from labbook_vision.data.limits import MAX_SIZE
from labbook_vision.data.locations import absolute, path_of, register_path
from labbook_vision.data.names import BUILT_IN, SIGNS
from labbook_vision.data.paths import RULES, cache_folder, explaining_file_errors, locations, say

if TYPE_CHECKING:
    from labbook_vision.data.cache import Index
    from labbook_vision.data.imageset import ImageSet
    from labbook_vision.data.originals import Originals
    from labbook_vision.data.raw import ImageFile, Layout, Pixels
    from labbook_vision.data.reading import Contents


@dataclass(frozen=True)
class DatasetInfo:
    """A data set that has been found and checked."""

    data: Data
    class_names: list[str]
    channels: int
    native_size: int | None
    """The side of the images, or None if they are not all one square."""

    @property
    def labelled(self) -> bool:
        return bool(self.class_names)


@explaining_file_errors()
def identify(name_or_path: str, need_labels: bool = True) -> DatasetInfo:
    """Find and check a data set, and remember a path so that the name works from then on."""
    local = absolute(name_or_path) if name_or_path else None
    is_local = local is not None and local.exists()
    if is_local and name_or_path in BUILT_IN:
        say(f'"{name_or_path}" is built in. For the folder here, use --data ./{name_or_path}.')
    if name_or_path == SIGNS:
        from labbook_vision.data.signs import signs_index

        return info_of(SIGNS, signs_index())
    if local and is_local and name_or_path not in BUILT_IN:
        info = identify_path(local)
    else:
        info = identify_path(path_of(name_or_path), name_or_path)
    if need_labels and not info.labelled:
        raise UsageError(
            f'This backend needs labels, and "{info.data.name}" has none. Sort the images into a '
            'folder for each class, or add a labels.csv with the columns "file" and "label". '
            "A frozen model needs no labels: see `labbook run pretrained --help`."
        )
    return info


@explaining_file_errors()
def add(name: str, path: Path) -> Contents:
    """Check the data at `path`, and give it a name."""
    from labbook_vision.data.reading import read_path

    if name == SIGNS or not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise UsageError(
            f'"{name}" can\'t name a data set. Use up to 64 letters, digits, ".", "-" and "_", '
            f'and not "{SIGNS}".'
        )
    contents = read_path(absolute(str(path)))
    register_path(contents.path, contents.index.fingerprint, contents.reading.revised, name)
    return contents


@explaining_file_errors()
def find_name(data: Data) -> str | None:
    """This user's name for the data with a run's fingerprint, whatever the run calls it."""
    if data.synthetic:
        return None
    known = sorted(locations().items(), key=lambda item: item[0] != data.name)
    for name, location in known:
        if location.fingerprint == data.fingerprint:
            with suppress(LabbookError, FileNotFoundError):
                contents = read_once(Path(location.path), cache_folder())
                if contents.index.fingerprint == data.fingerprint:
                    return name
    return None


@explaining_file_errors()
def load(data: Data, size: int | None = None) -> ImageSet:
    """The images that a run's `data` stands for, `size` pixels a side (by default their own)."""
    from labbook_vision.data.imageset import ImageSet

    if size is not None and not 1 <= size <= MAX_SIZE:
        raise UsageError(f"Images can't be {size} pixels a side. Use 1 to {MAX_SIZE}.")
    for _ in range(3):  # another process may evict the images before this one has mapped them
        if found := cached(data, size):
            index, images = found
            columns = index.labels, index.class_names, index.splits, index.shuffle_keys
            return ImageSet(*columns, images)
        rebuild_cache(data, size)
    raise Unavailable(f'The images of "{data.name}" changed while they were read. Try again.')


@explaining_file_errors()
def load_originals(data: Data) -> Originals:
    """The images that a run's `data` stands for, each at its own size and shape."""
    from labbook_vision.data.cache import read_images, read_index
    from labbook_vision.data.originals import Originals

    sources: Pixels | Sequence[ImageFile]
    if data.synthetic:
        rebuild_cache(data, None)
    index = read_index(data.fingerprint)
    squares = read_images(data.fingerprint, index.side) if index and index.side else None
    if index and squares is not None:
        sources, ranges = squares.transpose(0, 2, 3, 1), {}
    else:
        layout, contents = search(data)
        index, sources, ranges = contents.index, layout.read().images, contents.reading.ranges
    columns = index.labels, index.class_names, index.splits, index.shuffle_keys
    return Originals(*columns, sources, ranges)


def identify_path(path: Path, name: str | None = None) -> DatasetInfo:
    """Read and register a path, and say what it holds: in full if that is new or has changed."""
    contents = read_once(path, cache_folder())
    index = contents.index
    before = [each for each in locations().values() if each.path == str(path)]
    name = register_path(path, index.fingerprint, contents.reading.revised, name)
    if not before:
        text = f"Found {index.summary()} From now on, --data {name} names this data."
    elif any(each.fingerprint == index.fingerprint for each in before):
        text = f"{name} has {index.contents()}"
    elif contents.reading.revised and all(each.rules < RULES for each in before):
        text = (
            f'"{name}" is read differently by this version of labbook, or has changed. It now has '
            f"{index.summary()}\nEarlier runs count as runs on other data. They can still be "
            "measured while the files stay as they were."
        )
    else:
        text = (
            f'"{name}" has changed, and now has {index.summary()}\nEarlier runs count as runs on '
            "other data. To measure them again, keep a copy of the data as it was."
        )
    say("\n".join([text, *contents.reading.notes]), topic=f"{path} {index.fingerprint}")
    return info_of(name, index)


def info_of(name: str, index: Index) -> DatasetInfo:
    """Describe an index. Drawn signs stand for photographs of many sizes."""
    data = Data(name, index.fingerprint, synthetic=name == SIGNS)
    side = None if data.synthetic else index.side
    return DatasetInfo(data, index.class_names, index.channels, side)


@cache
def read_once(path: Path, _cache: Path) -> Contents:
    """Read a path once for all the runs of a sweep."""
    from labbook_vision.data.reading import read_path

    return read_path(path)


def size_for(data: Data, index: Index, size: int | None) -> int:
    from labbook_vision.data.cache import DEFAULT_SIZE

    return size or info_of(data.name, index).native_size or DEFAULT_SIZE


def cached(data: Data, size: int | None) -> tuple[Index, Pixels] | None:
    """The index and images, if the cache alone can give them."""
    from labbook_vision.data.cache import read_images, read_index, resize_cached

    index = read_index(data.fingerprint)
    if index is None:
        return None
    size = size_for(data, index, size)
    images = read_images(data.fingerprint, size)
    if images is None and (images := resize_cached(index, size)) is not None:
        from labbook_vision.data.eviction import evict

        evict()
    return None if images is None else (index, images)


def rebuild_cache(data: Data, size: int | None) -> None:
    """Refill the cache from wherever data with this fingerprint lies."""
    from labbook_vision.data import signs
    from labbook_vision.data.reading import read_layout

    if data.fingerprint == signs.FINGERPRINT:
        signs.signs_index()
    elif data.synthetic:
        raise Unavailable(
            f'This run used the "{SIGNS}" that another version of labbook drew. Train it again.'
        )
    else:
        layout, found = search(data)
        size = found.index.cached_side or size_for(data, found.index, size)
        read_layout(layout, found.path, found.rules, size)


def search(data: Data) -> tuple[Layout, Contents]:
    """The files that have a run's fingerprint, among those that this user has named."""
    from labbook_vision.data.layouts import find_layout
    from labbook_vision.data.reading import read_layout

    for path, rules in candidates(data):
        with suppress(LabbookError, FileNotFoundError):
            layout = find_layout(path, rules)
            contents = read_layout(layout, path, rules)
            if contents.index.fingerprint == data.fingerprint:
                return layout, contents
    raise Unavailable(
        f'The data set "{data.name}" (fingerprint {data.fingerprint[:12]}) is not on this machine, '
        f"or has changed since this run. Name a copy of it as it was then, with "
        f"`labbook data add {data.name} PATH` or under any other name."
    )


def candidates(data: Data) -> Iterator[tuple[Path, int]]:
    """Paths and the rules to read them by, the likeliest first. Each try may cost a decode."""
    known = locations()
    for location in known.values():
        if location.fingerprint == data.fingerprint:
            yield Path(location.path), location.rules
        elif location.first_fingerprint == data.fingerprint:
            yield Path(location.path), 1
    if data.name in known:
        yield Path(known[data.name].path), RULES
        yield Path(known[data.name].path), 1
    for location in known.values():  # a colleague's run from labbook 0.1, under another name
        if location.revised and location.first_fingerprint is None:
            yield Path(location.path), 1
