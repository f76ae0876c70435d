"""Removing runs, and the files that no run refers to."""

from __future__ import annotations

import shutil
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from sqlite3 import Connection

from sqlmodel import Session, col, delete, select

from labbook.errors import LabbookError
from labbook.registry import queries, tables
from labbook.registry.database import Database, driver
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
    book: Database, session: Session, ids: Collection[str], sweeps: Collection[str] = ()
) -> None:
    """Delete runs with all their rows, and sweeps that are named or left empty. Files stay."""
    if live := [run_id for run_id in ids if book.files.is_held(run_id)]:
        raise LabbookError(f"Run {live[0]} is running. Stop it first; nothing was removed.")
    if submitted := [run_id for run_id in ids if book.files.job(run_id).exists()]:
        raise LabbookError(
            f"Run {submitted[0]} was sent to Slurm. Cancel its job and run `labbook gc`, or run "
            "its sweep again to collect it; nothing was removed."
        )
    if children := descendants(queries.runs(driver(session), book.files), ids):
        raise LabbookError(f"Run {children[0]} was trained on one of these; nothing was removed.")
    where, arguments = queries.among(id=ids)
    driver(session).execute("PRAGMA secure_delete = ON")  # or the rows' bytes stay in the file
    driver(session).execute(f"DELETE FROM run {where}", arguments)
    name = col(tables.Sweep.name)
    session.exec(
        delete(tables.Sweep).where(name.in_(sweeps) | name.not_in(select(tables.Member.sweep)))
    )


def collect_garbage(book: Database, dry_run: bool = False) -> tuple[int, int]:
    """Delete unreferenced files. Returns how many, and their bytes."""
    if dry_run:
        with book.read() as db:
            return _total(_garbage(book.files, db))
    # Checkpoints move into place inside a write, so within ours none is there without its row.
    with book.write() as session:
        garbage = _garbage(book.files, driver(session))
        total = _total(garbage)
        for path in garbage:
            _delete(book.files, path)
    return total


def _garbage(files: Files, db: Connection) -> list[Path]:
    used = {sha256 for (sha256,) in db.execute("SELECT sha256 FROM checkpoint")}
    ids = {run_id for (run_id,) in db.execute("SELECT id FROM run")}
    find = files.folder.glob
    checkpoints = [path for path in find("checkpoints/*.safetensors") if path.stem not in used]
    leftovers = [*find("staging/*"), *([] if any(find("jobs/*")) else find("slurm"))]
    leftovers += [path for path in find("locks/*") if path.name not in ids]
    return checkpoints + [path for path in leftovers if not files.is_held(path.name)]


def _delete(files: Files, path: Path) -> None:
    if path.parent.name == "checkpoints":
        path.unlink(missing_ok=True)
        return
    # The rest is named after a lock, which a process may have taken since we looked.
    with files.hold(path.name) as ours:
        if ours:
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def _total(paths: list[Path]) -> tuple[int, int]:
    """How many files that are not empty lie at or under these paths, and their bytes."""
    found = (each for path in paths for each in [path, *path.rglob("*")] if each.is_file())
    sizes = [size for each in found if (size := each.stat().st_size)]
    return len(sizes), sum(sizes)
