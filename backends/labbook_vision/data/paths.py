"""Where the cache and the list of named data sets are, and writing to them safely."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock
from platformdirs import user_cache_path, user_config_path
from pydantic import BaseModel, TypeAdapter

from labbook.errors import LabbookError, UsageError
from labbook.formats import escape_terminal

RULES = 2
"""The version of the rules by which files are read. 1 is labbook 0.1, whose runs still need it."""
LIMIT_VARIABLE = "LABBOOK_DATA_CACHE_GB"
DEFAULT_LIMIT_GB = 20


class Location(BaseModel):
    """Where a data set lies, and its fingerprint when it was last read."""

    path: str
    fingerprint: str
    rules: int = 1
    """By which it was last read."""
    first_fingerprint: str | None = None
    """What rules 1 last gave."""
    revised: bool = False
    """Whether rules 1 may give another fingerprint."""


said: set[str] = set()


def say(message: str, topic: str | None = None) -> None:
    """Tell the user something on stderr: once for each topic, however many runs a sweep has."""
    if (topic or message) in said:
        return
    said.add(topic or message)
    print("\n".join(map(escape_terminal, message.split("\n"))), file=sys.stderr, flush=True)


def cache_folder() -> Path:
    """The folder of decoded images."""
    return user_cache_path("labbook") / "data"


def cached_files() -> dict[Path, os.stat_result]:
    """The files that count toward the cache's limit."""
    files = {}
    for pattern in ("?" * 64 + "/*.npy", "unpacked/*.bin"):
        for file in cache_folder().glob(pattern):
            with suppress(FileNotFoundError):  # just evicted by another process
                files[file] = file.stat()
    return files


def cache_limit() -> float:
    """The most bytes that the cache should hold."""
    text = os.environ.get(LIMIT_VARIABLE) or str(DEFAULT_LIMIT_GB)
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise UsageError(f'${LIMIT_VARIABLE} is "{text}". Set it to a number of gigabytes, such as 20.')


def download_folder(name: str) -> Path:
    """Where a downloaded data set is kept."""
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
