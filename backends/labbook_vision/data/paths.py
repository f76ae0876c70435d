"""Where the cache and the list of named data sets are, and writing to them safely."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock
from platformdirs import user_cache_path, user_config_path
from pydantic import BaseModel, TypeAdapter

from labbook.errors import LabbookError


class Location(BaseModel):
    """Where a data set lies, and its fingerprint when it was last read."""

    path: str
    fingerprint: str


@cache
def say(message: str) -> None:
    """Tell the user something on stderr, once however many runs a sweep has."""
    print(message, file=sys.stderr, flush=True)


def cache_folder() -> Path:
    """The folder of decoded images."""
    return user_cache_path("labbook") / "data"


def download_folder(name: str) -> Path:
    """Where torchvision keeps a data set."""
    return user_cache_path("labbook") / "downloads" / name


def locations_file() -> Path:
    """The file that maps names to paths, which a lab book never holds."""
    return user_config_path("labbook") / "data.json"


def locations() -> dict[str, Location]:
    """The data sets that this user has named or used."""
    file = locations_file()
    if not file.exists():
        return {}
    try:
        return TypeAdapter(dict[str, Location]).validate_python(json.loads(file.read_bytes()))
    except ValueError as error:
        raise LabbookError(
            f"The list of data sets, {file}, is damaged. "
            "Delete it, and name them again with `labbook data add NAME PATH`."
        ) from error


@contextmanager
def editing_locations() -> Iterator[dict[str, Location]]:
    """The locations, to change; other processes wait their turn."""
    with locked(locations_file()):
        known = locations()
        yield known
        plain = {name: each.model_dump() for name, each in known.items()}
        with replacing(locations_file()) as file:
            file.write(json.dumps(plain, indent=2).encode())


def locked(path: Path) -> FileLock:
    """A lock between processes on making `path`. The system frees it if its holder dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(f"{path}.lock")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file that appears whole or not at all. The caller holds a lock."""
    partial = Path(f"{path}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def explaining_file_errors() -> Iterator[None]:
    """Turn a full disk or memory, a missing file or a lack of permission into a message."""
    try:
        yield
    except MemoryError as error:
        raise LabbookError(
            "Reading the data ran out of memory. Free some, or use a smaller part of the data. "
            "Folders of image files need far less than arrays, which are read whole."
        ) from error
    except OSError as error:
        raise LabbookError(
            f"Can't use {error.filename or cache_folder()}: {error.strerror or error}. "
            "Check that it exists, its permissions and the free space, then try again."
        ) from error
