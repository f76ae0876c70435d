"""From what the user typed to a data set, and from a run's fingerprint back to its images."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING
from unicodedata import normalize

from labbook.backend import Data
from labbook.errors import LabbookError, Unavailable, UsageError, unknown
from labbook_vision.data.limits import MAX_SIZE
from labbook_vision.data.names import BUILT_IN, DOWNLOADS, SIGNS
from labbook_vision.data.paths import (
    Location,
    cache_folder,
    download_folder,
    editing_locations,
    explaining_file_errors,
    locations,
    say,
)

if TYPE_CHECKING:
    from labbook_vision.data.cache import Index
    from labbook_vision.data.imageset import ImageSet
    from labbook_vision.data.raw import Pixels


@dataclass(frozen=True)
class DatasetInfo:
    """A data set that has been found and checked."""

    data: Data
    class_names: list[str]
    channels: int
    native_size: int | None
    """The side of the images, or None if they are not all one square."""


@explaining_file_errors()
def identify(name_or_path: str) -> DatasetInfo:
    """Find and check a data set, and remember a path so that the name works from then on."""
    local = absolute(name_or_path) if name_or_path else None
    if local and local.exists():
        if name_or_path not in BUILT_IN:
            return identify_path(local)
        say(f'"{name_or_path}" is built in. For the folder here, use --data ./{name_or_path}.')
    if name_or_path == SIGNS:
        from labbook_vision.data.signs import signs_index

        return info_of(SIGNS, signs_index())
    return identify_path(path_of(name_or_path), name_or_path)


@explaining_file_errors()
def add(name: str, path: Path) -> Index:
    """Check the data at `path`, and give it a name."""
    if name == SIGNS or not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise UsageError(
            f'"{name}" can\'t name a data set. Use up to 64 letters, digits, ".", "-" and "_", '
            f'and not "{SIGNS}".'
        )
    path = absolute(str(path))
    index = read(path)
    register_path(path, index.fingerprint, name)
    return index


@explaining_file_errors()
def load(data: Data, size: int | None = None) -> ImageSet:
    """The images that a run's `data` stands for, `size` pixels a side (by default their own)."""
    from labbook_vision.data.imageset import ImageSet

    if size is not None and not 1 <= size <= MAX_SIZE:
        raise UsageError(f"Images can't be {size} pixels a side. Use 1 to {MAX_SIZE}.")
    index, images = cached(data, size) or rebuild_cache(data, size)
    names = info_of(data.name, index).class_names
    return ImageSet(images, index.labels, names, index.splits, index.shuffle_keys)


def identify_path(path: Path, name: str | None = None) -> DatasetInfo:
    """Read and remember a path. If the data there is new or has changed, say what it holds."""
    index = read_once(path, cache_folder())
    before = {each.fingerprint for each in locations().values() if each.path == str(path)}
    name = register_path(path, index.fingerprint, name)
    if not before:
        say(f"Found {index.summary()} From now on, --data {name} names this data.")
    elif index.fingerprint not in before:
        say(
            f'"{name}" has changed, and now has {index.summary()} Earlier runs count as runs on '
            "other data. To measure them again, keep a copy of the data as it was."
        )
    return info_of(name, index)


def info_of(name: str, index: Index) -> DatasetInfo:
    """Describe an index. Drawn signs stand for photographs of many sizes."""
    data = Data(name, index.fingerprint, synthetic=name == SIGNS)
    return DatasetInfo(
        data, index.class_names, index.channels, None if data.synthetic else index.side
    )


def absolute(path: str) -> Path:
    """A typed path in full. pathlib would raise on an unknown ~user or a loop of links."""
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111


def path_of(name: str) -> Path:
    """Where a named data set lies, after downloading it if need be."""
    known = locations()
    if name in known and Path(known[name].path).exists():
        return Path(known[name].path)
    if name in known and Path(known[name].path) != download_folder(name):
        raise UsageError(
            f'The data set "{name}" is no longer at {known[name].path}. '
            f"Say where it is with `labbook data add {name} PATH`."
        )
    if name in DOWNLOADS:
        from labbook_vision.data.download import download

        return download(name)
    if Path(name).name != name or Path(name).suffix:
        raise UsageError(f"There is no file or folder {name}. Check the path given to --data.")
    nearby = get_close_matches(name, [each.name for each in Path().iterdir()])
    misspelt = unknown("data set or folder", name, [*BUILT_IN, *known, *nearby])
    raise UsageError(f"{misspelt} To give data this name, use `labbook data add NAME PATH`.")


def read(path: Path, size: int | None = None) -> Index:
    """The index of the data at a path, as it is now."""
    from labbook_vision.data.cache import index_of
    from labbook_vision.data.layouts import find_layout

    return index_of(find_layout(path), path, size)


@cache
def read_once(path: Path, _cache: Path) -> Index:
    """`read`, once for all the cells of a sweep."""
    return read(path)


def register_path(path: Path, fingerprint: str, name: str | None = None) -> str:
    """Note where a data set lies, under `name` or else one of its own; return that name."""
    location = Location(path=str(path), fingerprint=fingerprint)
    known = locations()
    usual = name or name_for(path, fingerprint, known)
    if known.get(usual) == location:  # no need to write: a cluster's nodes often can't
        return usual
    with editing_locations() as known:
        name = name or name_for(path, fingerprint, known)
        known[name] = location
    return name


def name_for(path: Path, fingerprint: str, known: dict[str, Location]) -> str:
    """The name that a path has, or its base name, with a suffix if that means other data."""
    for name, location in reversed(known.items()):
        if location.path == str(path):
            return name
    for name, location in known.items():
        if location.fingerprint == fingerprint and not Path(location.path).exists():
            return name  # it was moved
    stem = path.name if path.is_dir() else path.stem.removesuffix(".tar")
    name = re.sub(r"[^\w.-]+", "-", normalize("NFC", stem))[:56].strip(".-") or "data"
    other = known.get(name)
    taken = (
        name in BUILT_IN
        or (other is not None and other.fingerprint != fingerprint and Path(other.path).exists())
        or (Path(name).exists() and absolute(name) != path)
    )
    return f"{name}-{fingerprint[:6]}" if taken else name


def cached(data: Data, size: int | None) -> tuple[Index, Pixels] | None:
    """The index and images, if the cache alone can give them."""
    from labbook_vision.data.cache import DEFAULT_SIZE, images_at, read_index

    index = read_index(data.fingerprint)
    if index is None:
        return None
    images = images_at(index, size or info_of(data.name, index).native_size or DEFAULT_SIZE)
    return None if images is None else (index, images)


def rebuild_cache(data: Data, size: int | None) -> tuple[Index, Pixels]:
    """Refill the cache from wherever data with this fingerprint lies."""
    from labbook_vision.data import signs
    from labbook_vision.data.cache import DEFAULT_SIZE

    if data.fingerprint == signs.FINGERPRINT:
        signs.signs_index()
    elif data.synthetic:
        raise Unavailable(
            f'This run used the "{SIGNS}" that another version of labbook drew. Train it again.'
        )
    elif found := search(data):
        path, index = found
        read(path, index.side or size or DEFAULT_SIZE)
    if refilled := cached(data, size):
        return refilled
    raise Unavailable(
        f'The data set "{data.name}" (fingerprint {data.fingerprint[:12]}) is not on this machine, '
        f"or has changed since this run. Name a copy of it as it was then, with "
        f"`labbook data add {data.name} PATH` or under any other name."
    )


def search(data: Data) -> tuple[Path, Index] | None:
    """Look where this fingerprint or this name was last seen, and check what is there now."""
    for name, location in locations().items():
        if location.fingerprint == data.fingerprint or name == data.name:
            with suppress(LabbookError, FileNotFoundError):
                index = read(Path(location.path))
                if index.fingerprint == data.fingerprint:
                    return Path(location.path), index
    return None
