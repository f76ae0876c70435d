"""Files that no run needs, and those that only seem so.

git swaps the database but not the folder beside it. So a checkpoint that no row names may belong
to another branch or a stash, and is garbage only if it was released here.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from sqlite3 import Connection

from labbook.registry import queries, stages
from labbook.registry.database import Database
from labbook.registry.files import Files

RELEASED = "released"
"""The folder with an empty marker for each released checkpoint, dated like the checkpoint."""


@dataclass(frozen=True)
class Collected:
    files: int
    """How many were deleted, or would be."""
    size: int
    unknown: list[Path]
    """The checkpoints that were left, since nothing says whose they are."""


def release(files: Files, db: Connection, hashes: Collection[str]) -> int:
    """Let `collect` delete these checkpoints, unless a row still names them. Returns their size."""
    where, arguments = queries.among(sha256=hashes)
    used = {sha256 for (sha256,) in db.execute(f"SELECT sha256 FROM checkpoint {where}", arguments)}
    size = 0
    for sha256 in set(hashes) - used:
        if (path := files.checkpoint(sha256)).exists():
            marker, facts = files.make(RELEASED) / sha256, path.stat()
            marker.touch()
            os.utime(marker, ns=(facts.st_atime_ns, facts.st_mtime_ns))
            size += facts.st_size
    return size


def reclaim(files: Files, hashes: Iterable[str]) -> None:
    """Take back the release of checkpoints that a run has again."""
    for marker in (files.folder / RELEASED / sha256 for sha256 in hashes):
        if marker.exists():
            marker.unlink()


def collect(book: Database, dry_run: bool = False, also: Collection[Path] = ()) -> Collected:
    """Delete released checkpoints, what dead processes left, and the unknown files in `also`."""
    files, chosen = book.files, set(also)
    # Checkpoints move into place inside a write, and no write begins while we read.
    with book.read() as db:
        used = stages.hashes(db, None)
        garbage, unknown = _leftovers(files, set(queries.run_ids(db))), []
        for path in sorted(files.folder.glob("checkpoints/*.safetensors")):
            if path.stem in used:
                continue
            if path in chosen or _is_released(files, path):
                garbage.append(path)
            else:
                unknown.append(path)
        collected = Collected(*_total(garbage), unknown)
        if not dry_run:
            for path in garbage:
                _delete(files, path)
            shutil.rmtree(files.folder / RELEASED, ignore_errors=True)
    return collected


def _is_released(files: Files, path: Path) -> bool:
    """A file that was written again since, by a run with the same weights, is not."""
    marker = files.folder / RELEASED / path.stem
    return marker.exists() and marker.stat().st_mtime_ns == path.stat().st_mtime_ns


def _leftovers(files: Files, ids: set[str]) -> list[Path]:
    find = files.folder.glob
    leftovers = list(find("staging/*"))
    if not any(find("jobs/*")):
        leftovers += find("slurm")
    leftovers += [path for path in find("locks/*") if path.name not in ids]
    return [path for path in leftovers if not files.is_held(path.name)]


def _delete(files: Files, path: Path) -> None:
    if path.parent.name == "checkpoints":
        path.unlink(missing_ok=True)
        return
    # The rest is named after a lock, which a process may have taken since we looked.
    with files.hold(path.name) as ours:
        if ours and path.is_dir():
            shutil.rmtree(path)
        elif ours:
            path.unlink(missing_ok=True)


def _total(paths: list[Path]) -> tuple[int, int]:
    """How many files that are not empty lie at or under these paths, and their bytes."""
    sizes = []
    for path in paths:
        for each in [path, *path.rglob("*")]:
            if each.is_file() and (size := each.stat().st_size):
                sizes.append(size)
    return len(sizes), sum(sizes)
