"""Removing runs, and the files that no run refers to."""

from __future__ import annotations

import shutil
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from sqlite3 import Connection

from labbook.errors import LabbookError
from labbook.registry import queries
from labbook.registry.database import Database
from labbook.registry.files import Files
from labbook.registry.records import RunRecord


def descendants(runs: Mapping[str, RunRecord], ids: Collection[str]) -> list[str]:
    """The runs below those in `ids` that are not themselves among them."""
    children = defaultdict(list)
    for run in runs.values():
        children[run.parent_id].append(run.id)
    found, open_ids = dict.fromkeys(ids), list(ids)
    while open_ids:
        new = [child for child in children[open_ids.pop()] if child not in found]
        found |= dict.fromkeys(new)
        open_ids += new
    return list(found)[len(set(ids)) :]


def remove(
    book: Database, db: Connection, ids: Collection[str], sweeps: Collection[str] = ()
) -> None:
    """Delete runs with all their rows, and sweeps that are named or left empty. Files stay."""
    if live := [run_id for run_id in ids if book.files.is_held(run_id)]:
        raise LabbookError(f"Run {live[0]} is running. Stop it first; nothing was removed.")
    if submitted := [run_id for run_id in ids if book.files.job(run_id).exists()]:
        raise LabbookError(
            f"Run {submitted[0]} was sent to Slurm. Cancel its job and run `labbook gc`, or run "
            "its sweep again to collect it; nothing was removed."
        )
    if children := descendants(queries.runs(db, book.files), ids):
        raise LabbookError(f"Run {children[0]} was trained on one of these; nothing was removed.")
    db.execute("PRAGMA secure_delete = ON")  # or the rows' bytes stay in the file
    where, arguments = queries.among(id=ids)
    db.execute(f"DELETE FROM run {where}", arguments)
    where, arguments = queries.among(name=sweeps)
    db.execute(f"DELETE FROM sweep {where} OR name NOT IN (SELECT sweep FROM member)", arguments)


def collect_garbage(book: Database, dry_run: bool = False) -> tuple[int, int]:
    """Delete unreferenced files. Returns how many, and their bytes."""
    if dry_run:
        with book.read() as db:
            return _total(_garbage(book.files, db))
    # Checkpoints move into place inside a write, so within ours none is there without its row.
    with book.write() as db:
        garbage = _garbage(book.files, db)
        total = _total(garbage)
        for path in garbage:
            _delete(book.files, path)
    return total


def _garbage(files: Files, db: Connection) -> list[Path]:
    used = {sha256 for (sha256,) in db.execute("SELECT sha256 FROM checkpoint")}
    ids = set(queries.run_ids(db))
    find = files.folder.glob
    checkpoints = [path for path in find("checkpoints/*.safetensors") if path.stem not in used]
    leftovers = list(find("staging/*"))
    if not any(find("jobs/*")):
        leftovers += find("slurm")
    leftovers += [path for path in find("locks/*") if path.name not in ids]
    return checkpoints + [path for path in leftovers if not files.is_held(path.name)]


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
