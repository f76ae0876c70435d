"""A script's run as the lab book has it: a new record, one to resume, and its parents."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from labbook import logged
from labbook.errors import UsageError, unknown
from labbook.registry import labels, live, queries, script_books
from labbook.registry.database import Database
from labbook.registry.records import NO_BACKEND, SETTLED, RunRecord, Status, digest, new_id

RESUME_MODES = ("allow", "must", "never", "auto")


def new_record(run_id: str, project: str, group: str | None) -> RunRecord:
    """With no settings yet. Its identity comes with them, from `settings_columns`."""
    record = RunRecord(
        run_id, project, NO_BACKEND, "", None, Status.QUEUED, None, None, False, time.time()
    )
    record.sweeps = [group] if group else []
    return record


def settings_columns(
    record: RunRecord, params: Mapping[str, Any], parent: RunRecord | None
) -> dict[str, Any]:
    """What follows from a run's settings: its identity, and the name of its data.

    The group counts, since it is often all that tells a baseline from the script's next version.
    """
    values = {
        name: float(each) if type(each) is int and abs(each) < 2**53 else each
        for name, each in params.items()
    }
    sample = logged.sample(params, record.id)
    parent_identity = parent.identity if parent else None
    columns = {"identity": digest([record.backend, record.sweeps, values, parent_identity, sample])}
    if "data" in params:
        data = str(params["data"])
        return columns | {"data_name": data, "data_fingerprint": digest(["imported", data])}
    if parent:
        return columns | {
            "data_name": parent.data_name,
            "data_fingerprint": parent.data_fingerprint,
        }
    return columns


def placeholder(record: RunRecord) -> RunRecord:
    """What stands for a parent in a lab book that lacks it. A merge prefers the real one."""
    return replace(
        record, status=Status.QUEUED, heartbeat=None, finished=None, progress=0.0, tags=[]
    )


@dataclass
class Past:
    """What a resumed run had recorded."""

    last_points: dict[str, tuple[int, float]] = field(default_factory=dict)
    results: dict[str, float] = field(default_factory=dict)
    note: str | None = None

    @classmethod
    def read(cls, book: Database, run_id: str) -> Past:
        with book.read() as db:
            results = {each.name: each.value for each in queries.results(db, [run_id])[run_id]}
            notes = labels.run_notes(db, [run_id])[run_id]
            return cls(live.last_points(db, run_id), results, notes[-1].text if notes else None)


class KnownRuns:
    """The runs that a script can name: the lab book's, and those of jobs yet to be collected."""

    def __init__(self, book: Database) -> None:
        self.runs: dict[str, RunRecord] = {}
        self.books: dict[str, Database] = {}
        for each in script_books.readable(book):
            with each.read() as db:
                found = queries.runs(db, each.files)
            for run in found.values():
                if run.id not in self.runs or run.heartbeat is not None:
                    self.runs[run.id], self.books[run.id] = run, each

    def lineage(self, run_id: str) -> list[RunRecord]:
        """The run's ancestors, oldest first, and then itself."""
        return queries.lineage(self.runs, run_id)[::-1]

    def parent(self, name: str) -> RunRecord:
        """By its id, the id that its script gave it, the start of its id, or its name."""
        runs = self.runs.values()
        for project in {run.backend for run in runs}:
            if own := self._given_id(project, name)[0]:
                return own
        found = [run for run in runs if len(name) >= 4 and run.id.startswith(name)]
        found = found or [run for run in runs if run.name == name]
        if not found:
            raise unknown("parent run", name, self.runs)
        if len(found) > 1:
            raise UsageError(f'{len(found)} runs answer to "{name}". Give the parent\'s whole id.')
        return found[0]

    def resolve(self, project: str, given_id: str, resume: str | None) -> RunRecord | str:
        """The run to resume under the id that a script gives, or else the id for a new one."""
        found, free_id = self._given_id(project, given_id)
        if found is None and resume == "must":
            raise UsageError(
                f'The project {project} has no run "{given_id}" to resume. Check the id, or give '
                'resume="allow" to start it.'
            )
        if found and resume == "never":
            raise UsageError(f'The project {project} has a run "{given_id}". Give another id.')
        if found is None or resume is None:
            return free_id
        if not found.imported:
            raise UsageError(f"Run {found.id} is a backend's. Repeat its command to resume it.")
        return found

    def _given_id(self, project: str, given_id: str) -> tuple[RunRecord | None, str]:
        """The newest run under an id of the script's choosing, and the id for the next one."""
        found, attempt = self.runs.get(given_id), 0
        if found and found.backend != project:
            found = None
        while (run_id := new_id(f"{project} {given_id} {attempt}")) in self.runs:
            found, attempt = self.runs[run_id], attempt + 1
        return found, run_id

    def unfinished(self, wanted: RunRecord) -> RunRecord | None:
        """For resume="auto": the newest run of this project and group that was cut off, and
        that has these settings."""
        for run in reversed(self.runs.values()):
            same = run.imported and (run.backend, run.sweeps) == (wanted.backend, wanted.sweeps)
            cut_off = run.status not in (*SETTLED, Status.RUNNING)
            if same and cut_off and wanted.params.items() <= run.params.items():
                return run
        return None
