"""Keeps apart the runs of `exp1/train.py:train` and `exp2/train.py:train`."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from labbook import plugins
from labbook.code_fingerprint import fingerprint
from labbook.file_plugins import FilePoint, as_name, named
from labbook.registry import queries
from labbook.registry.database import Database
from labbook.registry.records import digest
from labbook.tracking.not_kept import say_once

FACT = "source"


@dataclass
class _Backend:
    """What the runs under one name say of the code that trained them."""

    sources: set[str] = field(default_factory=set)
    codes: set[str | None] = field(default_factory=set)


def source(file: Path, function: str, book: Database) -> str:
    """A file's place, seen from the lab book. Outside its folder, only a hash of the way there."""
    way = Path(os.path.relpath(file.resolve(), book.path.resolve().parent))
    place = f"#{digest(way.as_posix())[:12]}" if ".." in way.parts else way.as_posix()
    return f"{place}:{function}"


def name_in(book: Database, name: str, taken: Collection[str] = ()) -> str:
    """The name of a file's backend in this lab book: its usual one, unless another file has that.

    `taken` are names that other files are about to use.
    """
    point = plugins.installed().get(name)
    if not isinstance(point, FilePoint) or not point.path.is_file():
        return name
    if not hasattr(plugins.backend(name), "function"):  # a class's runs don't record their file
        return name
    usual = point.usual_name
    known = _known(book, usual)
    own = _own_name(book, point, {k: v for k, v in known.items() if k not in taken})
    if own is None:
        used = {*known, *taken}
        longer = as_name(f"{point.path.resolve().parent.name}_{usual}")
        if point.path.resolve().parent == Path.home():
            longer = f"home_{usual}"
        numbered = [f"v{number}_{usual}" for number in range(2, len(used) + 2)]
        own = next(each for each in (usual, longer, *numbered) if each not in used)
    if own != usual:
        say_once(f'Another file\'s runs are called "{usual}", so this one\'s are "{own}".')
    if own == name:
        return name
    inherited = any(each.value == point.value for each in named())
    return plugins.register(replace(point, alias=own), inherited)


def _known(book: Database, usual: str) -> dict[str, _Backend]:
    """The backends that have this name, or one made from it."""
    known: dict[str, _Backend] = defaultdict(_Backend)
    if not book.exists():
        return known
    with book.read() as db:
        runs = queries.runs(db, book.files, with_params=False)
        ids = [run.id for run in runs.values() if run.version and run.backend.endswith(usual)]
        for run_id, remarks in queries.remarks(db, ids).items():
            backend = known[runs[run_id].backend]
            backend.codes.add(runs[run_id].code)
            if FACT in remarks["notes"]:
                backend.sources.add(remarks["notes"][FACT])
    return known


def _own_name(book: Database, point: FilePoint, known: dict[str, _Backend]) -> str | None:
    here, code = source(point.path, point.attribute, book), fingerprint(point.path)
    for name, backend in known.items():
        if here in backend.sources:
            return name
    for name, backend in known.items():
        places = [each.rpartition(":") for each in backend.sources]
        if code not in backend.codes or not (places or name == point.usual_name):
            continue
        # The same code, from a file that is gone: it was moved. Queued runs name no file yet.
        if all(
            function == point.attribute and not (book.path.parent / file).exists()
            for file, _, function in places
        ):
            return name
    return None
