"""Keeping the cache within its limit, by deleting only what is idle and can be made again."""

import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
from filelock import FileLock

from labbook.errors import LabbookError
from labbook_vision.data.cache import images_file, read_index
from labbook_vision.data.layouts import find_layout
from labbook_vision.data.paths import cache_folder, cache_limit, cached_files, locations
from labbook_vision.data.signs import FINGERPRINT as SIGNS_FINGERPRINT
from labbook_vision.data.stamps import read_stamp, stamp_file

SHARED_FILE_SYSTEMS = ("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb", "panfs", "fuse.")
SHARED_IDLE_SECONDS = 30 * 24 * 3600
"""There a lock may not reach other nodes, so a file must be idle for longer than any job."""


def evict() -> None:
    """Delete the files used longest ago until the rest fit. The newest is about to be used."""
    remove_leftovers()
    files = cached_files()
    excess = sum(status.st_size for status in files.values()) - cache_limit()
    if excess <= 0:
        return
    idle_since = time.time() - SHARED_IDLE_SECONDS if is_shared(cache_folder()) else float("inf")
    source_is_intact = cache(has_intact_source)
    for file, status in sorted(files.items(), key=lambda item: item[1].st_mtime_ns)[:-1]:
        if excess <= 0 or status.st_mtime > idle_since:
            break
        fingerprint = file.parent.name
        replaceable = file.suffix == ".bin" or is_resized(file) or source_is_intact(fingerprint)
        if replaceable and delete_unless_mapped(file):
            excess -= status.st_size


def is_shared(folder: Path) -> bool:
    """Whether other machines may be using a folder."""
    real = folder.resolve()
    mounts = [
        each for each in psutil.disk_partitions(all=True) if real.is_relative_to(each.mountpoint)
    ]
    if not mounts:
        return True
    nearest = max(reversed(mounts), key=lambda each: len(each.mountpoint))
    return nearest.fstype.startswith(SHARED_FILE_SYSTEMS)


def is_resized(file: Path) -> bool:
    """Whether the cache also has the originals that a file was resized from."""
    index = read_index(file.parent.name)
    if index is None or index.side is None:
        return False
    originals = images_file(index.fingerprint, index.side)
    return file != originals and originals.exists()


def has_intact_source(fingerprint: str) -> bool:
    """Whether a named data set's files are still those that gave this fingerprint."""
    if fingerprint == SIGNS_FINGERPRINT:
        return True
    for location in locations().values():
        if location.fingerprint != fingerprint:
            continue
        with suppress(LabbookError, OSError):
            layout = find_layout(Path(location.path), location.rules)
            reading = read_stamp(stamp_file(layout.files, location.rules))
            if reading and reading.fingerprint == fingerprint:
                return True
    return False


def delete_unless_mapped(path: Path) -> bool:
    """Delete a file, unless a process holds the shared lock that comes with mapping it."""
    try:
        if sys.platform == "win32":
            path.unlink()
            return True
        import fcntl

        with path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()
    except OSError:
        return False
    return True


def remove_leftovers() -> None:
    """Delete what killed processes were writing. A live writer holds a lock, and keeps writing."""
    folder = cache_folder()
    for file in (*folder.glob("*/*.partial"), *folder.glob("stamps/*.npy")):
        target = str(file).removesuffix(".partial")
        if file.parent.name == "stamps":
            target = target.removesuffix(".npy")
        with suppress(OSError), FileLock(f"{target}.lock", timeout=0):
            if time.time() - file.stat().st_mtime > 24 * 3600:
                file.unlink()
