"""Remembering what some files were read as, for as long as none of them changes."""

import os
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

from pydantic import BaseModel

from labbook_vision.data.cache import VERSION
from labbook_vision.data.paths import RULES, cache_folder, replacing
from labbook_vision.data.ranges import Ranges


class Reading(BaseModel):
    """What came of reading some files."""

    fingerprint: str
    ranges: Ranges = {}
    notes: list[str] = []
    revised: bool = False
    """Whether labbook 0.1 may have read the same files as other data."""


def stamp_file(files: Sequence[str | Path], rules: int = RULES) -> Path:
    """A name that changes when any file does: ctime moves even where a copy keeps the mtime."""
    stamp = sha256(VERSION + f"rules {rules}".encode())
    for file in files:
        try:
            status = os.stat(file)  # noqa: PTH116 (a Path for each of a million files is slow)
        except OSError:  # a broken link, which reading names along with all other damage
            stamp.update(repr(file).encode())
            continue
        stamp.update(repr((file, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
    return cache_folder() / "stamps" / stamp.hexdigest()


def read_stamp(stamp: Path) -> Reading | None:
    try:
        return Reading.model_validate_json(stamp.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def write_stamp(stamp: Path, reading: Reading) -> None:
    text = reading.model_dump_json()
    with replacing(stamp) as file:
        file.write(text.encode())
