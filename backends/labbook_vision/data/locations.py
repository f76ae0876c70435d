"""The names that a user's data sets have, and where they lie."""

import os
import re
from difflib import get_close_matches
from pathlib import Path
from unicodedata import normalize

from labbook.errors import DataNotFound, UsageError, unknown
from labbook_vision.data.names import BUILT_IN, DOWNLOADS
from labbook_vision.data.paths import (
    RULES,
    Location,
    download_folder,
    editing_locations,
    locations,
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
        raise DataNotFound(
            f'The data set "{name}" is no longer at {known[name].path}. '
            f"Say where it is with `labbook data add {name} PATH`.",
            name,
        )
    if name in DOWNLOADS:
        from labbook_vision.data.download import download

        return download(name)
    if Path(name).name != name or Path(name).suffix:
        raise UsageError(f"There is no file or folder {name}. Check the path given to --data.")
    nearby = get_close_matches(name, [each.name for each in Path().iterdir()])
    misspelt = unknown("data set or folder", name, [*BUILT_IN, *known, *nearby])
    raise DataNotFound(
        f"{misspelt} To give data this name, use `labbook data add NAME PATH`.", name
    )


def register_path(path: Path, fingerprint: str, revised: bool, name: str | None = None) -> str:
    """Note where a data set lies, under `name` or else one of its own; return that name."""
    known = locations()
    usual = name or name_for(path, fingerprint, known)
    if usual in known and known[usual] == updated(known[usual], path, fingerprint, revised):
        return usual  # no need to write: a cluster's nodes often can't
    with editing_locations() as known:
        name = name or name_for(path, fingerprint, known)
        known[name] = updated(known.get(name), path, fingerprint, revised)
    return name


def updated(before: Location | None, path: Path, fingerprint: str, revised: bool) -> Location:
    """A name's new location, which remembers what labbook 0.1 read under that name."""
    first = None
    if before:
        first = before.fingerprint if before.rules == 1 else before.first_fingerprint
    return Location(
        path=str(path),
        fingerprint=fingerprint,
        rules=RULES,
        first_fingerprint=first,
        revised=revised,
    )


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
