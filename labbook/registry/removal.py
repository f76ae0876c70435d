"""Removing runs, and the files that no run refers to."""

from __future__ import annotations

import shutil
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

from sqlmodel import Session, col, delete, select

from labbook.errors import LabbookError
from labbook.registry import queries, tables
from labbook.registry.book import Book, driver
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
    book: Book, session: Session, ids: Collection[str], sweeps: Collection[str] = ()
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
    driver(session).execute(f"DELETE FROM run {where}", arguments)
    name = col(tables.Sweep.name)
    session.exec(
        delete(tables.Sweep).where(name.in_(sweeps) | name.not_in(select(tables.Member.sweep)))
    )


def collect_garbage(book: Book, dry_run: bool = False) -> tuple[int, int]:
    """Delete unreferenced files. Returns how many, and their bytes."""
    folder = book.files.folder
    # Checkpoints move into place inside a write, so within ours none is there without its row.
    with book.write() as session:
        used = set(session.exec(select(tables.Checkpoint.sha256)))
        ids = set(session.exec(select(tables.Run.id)))
        garbage = [
            path for path in folder.glob("checkpoints/*.safetensors") if path.stem not in used
        ]
        garbage += [path for path in folder.glob("staging/*") if not book.files.is_held(path.name)]
        garbage += [
            path
            for path in folder.glob("locks/*")
            if path.name not in ids and not book.files.is_held(path.name)
        ]
        if not any(folder.glob("jobs/*")):
            garbage += folder.glob("slurm")
        sizes = [size for path in garbage for size in _sizes(path) if size]
        for path in [] if dry_run else garbage:
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    return len(sizes), sum(sizes)


def _sizes(path: Path) -> list[int]:
    return [each.stat().st_size for each in [path, *path.rglob("*")] if each.is_file()]
