"""The runs that a file describes, and adding them to a lab book in one transaction."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from labbook.exchange.parse_values import whole
from labbook.registry import queries
from labbook.registry.database import Database
from labbook.registry.records import ResultRecord, RunRecord, Status, digest, new_id

IMPORTED = 0
"""The version of an imported run. No backend has it, so none mistakes such a run for its own."""


@dataclass
class Batch:
    """Runs by id, parents first. An id comes from a run's content, so it is the same each time."""

    file: str
    runs: dict[str, RunRecord] = field(default_factory=dict)
    results: dict[str, list[ResultRecord]] = field(default_factory=dict)
    former_ids: dict[str, str] = field(default_factory=dict)
    """What a run was called where it was trained."""
    notes: list[str] = field(default_factory=list)
    now: float = field(default_factory=time.time)

    def add(
        self,
        backend: str,
        params: dict[str, Any],
        parent: RunRecord | None,
        sample: object = None,
        results: Collection[ResultRecord] = (),
        status: str = Status.DONE,
        former_id: str | None = None,
    ) -> RunRecord:
        """Add a run. Those with equal settings and `sample` are repeats, which count once."""
        identity = digest(
            ["imported", backend, _normalized(params), parent and parent.identity, sample]
        )
        content = sorted(
            digest([r.name.lower(), _normalized(r.at), r.value + 0.0]) for r in results
        )
        run_id = new_id(digest([identity, parent and parent.id, status, former_id, content]))
        data = str(params["data"]) if "data" in params else parent and parent.data_name
        self.results[run_id] = list(results)
        if former_id is not None:
            self.former_ids[run_id] = former_id
        run = RunRecord(
            id=run_id,
            backend=backend,
            version=IMPORTED,
            identity=identity,
            parent_id=parent.id if parent else None,
            status=str(status),
            data_name=data or None,
            data_fingerprint=digest(["imported", data]) if data else None,
            synthetic=False,
            created=self.now,
            progress=float(status == Status.DONE),
            params=params,
        )
        return self.runs.setdefault(run_id, run)


def _normalized(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: whole(value) for name, value in values.items()}


def store(book: Database, batch: Batch, sweep: str | None) -> list[str]:
    """Add the runs that the lab book lacks, and return their ids."""
    from labbook.registry import recording

    with book.write() as db:
        present = set(queries.run_ids(db))
        # An export may be imported into the lab book that it came from, which has those runs
        # under their former ids.
        local_ids = {new: old for new, old in batch.former_ids.items() if old in present}
        new = [run for run in batch.runs.values() if local_ids.get(run.id, run.id) not in present]
        for run in new:
            if run.parent_id in local_ids:
                run.parent_id = local_ids[run.parent_id]
        batch.notes += _note_earlier_import(queries.imported_from(db, batch.file), batch)
        recording.add_runs(db, new)
        recording.add_results(db, {run.id: batch.results[run.id] for run in new})
        former_ids = {run.id: batch.former_ids.get(run.id) for run in new}
        recording.mark_imported(db, batch.file, former_ids)
        members: dict[str, list[str]] = {}
        for run in batch.runs.values():
            for name in filter(None, [*run.sweeps, sweep]):
                members.setdefault(name, []).append(local_ids.get(run.id, run.id))
        for name, ids in members.items():
            recording.add_to_sweep(db, name, ids)
    return [run.id for run in new]


def _note_earlier_import(earlier: Mapping[str, str], batch: Batch) -> list[str]:
    """A corrected file adds runs beside the faulty ones, unless they are repeats of them."""
    identities = {run.identity for run in batch.runs.values()}
    stale = [run_id for run_id, identity in earlier.items() if identity not in identities]
    if not stale:
        return []
    shown = stale if len(stale) <= 20 else [*stale[:20], "..."]
    return [
        f"{len(stale)} of the runs imported earlier from a file called {batch.file} are not in "
        "this one, and still count in statistics. If this file replaces that one: "
        f"labbook rm {' '.join(shown)}"
    ]
