"""A run in the lab book, as a backend reads it."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ValidationError

from labbook import plugins
from labbook.backend import Backend, Data, Scalar, StoredRun
from labbook.errors import LabbookError, RunRemoved, Unavailable
from labbook.execution import settings
from labbook.execution.peers import Peers
from labbook.registry import queries, stages, tensors
from labbook.registry.database import Database
from labbook.registry.records import SETTLED, RunRecord, Status

if TYPE_CHECKING:
    from numpy.typing import NDArray


def open_run(book: Database, run_id: str) -> BookRun:
    return BookRun(book, read_run(book, run_id))


def read_run(book: Database, run_id: str) -> RunRecord:
    with book.read() as db:
        found = queries.runs(db, book.files, [run_id])
    if not found:
        raise RunRemoved(run_id)
    return found[run_id]


def all_runs(book: Database) -> dict[str, RunRecord]:
    if not book.exists():
        return {}
    with book.read() as db:
        return queries.runs(db, book.files)


def runs_of_sweep(book: Database, sweep: str | None) -> list[RunRecord]:
    if sweep is None or not book.exists():
        return []
    with book.read() as db:
        return list(queries.runs(db, book.files, queries.members(db, sweep)).values())


class BookRun(StoredRun):
    def __init__(self, book: Database, record: RunRecord, peers: Peers | None = None) -> None:
        self.book = book
        self._peers = peers
        self.record = record
        self.id = record.id
        self.data = None
        if record.data_name is not None and record.data_fingerprint is not None:
            self.data = Data(record.data_name, record.data_fingerprint, record.synthetic)

    @cached_property
    def config(self) -> Backend:
        if self.record.imported:
            raise LabbookError(
                f"Run {self.id} came from a script or was imported, so no backend can build its "
                "model."
            )
        if self.record.backend not in plugins.installed():
            raise LabbookError(
                f'Run {self.id} needs the backend "{self.record.backend}". Install its package, '
                "or if it is in a file, name that: LABBOOK_BACKENDS=train.py:train labbook ..."
            )
        backend = plugins.backend(self.record.backend)
        try:
            return backend.model_validate(settings.for_today(backend, self.record))
        except ValidationError as error:
            fault = error.errors()[0]
            raise LabbookError(
                f"The installed {self.record.backend} backend can't read the settings of run "
                f"{self.id} ({'.'.join(map(str, fault['loc']))}: {fault['msg']})."
            ) from None

    @cached_property
    def parent(self) -> BookRun:
        if self.record.parent_id is None:
            raise LabbookError(f"Run {self.id} has no parent.")
        return open_run(self.book, self.record.parent_id)

    def peers(self, differing: Collection[str] | None = None) -> list[StoredRun]:
        group = (self._peers or Peers()).of(self.book, self.record)
        return [BookRun(self.book, record) for record in group.peers_of(self.record, differing)]

    def siblings(self, unfinished: bool = False) -> list[StoredRun]:
        with self.book.read() as db:
            ids = stages.child_ids(db, self.record.parent_id) if self.record.parent_id else []
            records = queries.runs(db, self.book.files, list({self.id, *ids})).values()
        sweeps = set(self.record.sweeps)
        found: list[StoredRun] = []
        for run in records:
            if unfinished and run.status in (*SETTLED, Status.FAILED):
                continue
            alike = (run.backend, run.version) == (self.record.backend, self.record.version)
            if run.id == self.id or (alike and not run.imported and sweeps & set(run.sweeps)):
                found.append(BookRun(self.book, run))
        return found

    def checkpoints(self) -> dict[str, str]:
        with self.book.read() as db:
            found = stages.checkpoints(db, [self.id])[self.id]
        return {name: sha256 for name, sha256 in found.items() if name != stages.RESUME_STATE}

    def has_its_files(self) -> bool:
        return all(
            self.book.files.checkpoint(each).exists() for each in self.checkpoints().values()
        )

    def weights(self, name: str = "final", framework: Literal["pt", "np"] = "pt") -> dict[str, Any]:
        sha256 = self.checkpoints().get(name)
        if sha256 is None:
            raise Unavailable(f'Run {self.id} ({self.record.status}) has no checkpoint "{name}".')
        if not (path := self.book.files.checkpoint(sha256)).exists():
            raise Unavailable(
                f"The checkpoint of run {self.id} is not in {self.book.files.folder.name}. Copy "
                f"that folder here, or train it again: labbook run {self.record.backend} "
                f"--from {self.id} --again"
            )
        return tensors.load_tensors(path, framework)

    def results(self, name: str) -> list[tuple[dict[str, Scalar], float]]:
        with self.book.read() as db:
            return [
                (each.at, each.value) for each in queries.results(db, [self.id], [name])[self.id]
            ]

    def arrays(self, prefix: str = "") -> dict[str, NDArray[Any]]:
        with self.book.read() as db:
            found = stages.arrays(db, self.id, prefix)
        return {name: tensors.load_array(content) for name, content in found.items()}
