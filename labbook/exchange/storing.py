"""Adds a batch to a lab book in one transaction: what is new, and what has gone on since."""

from __future__ import annotations

from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from labbook.errors import UsageError
from labbook.exchange.batch import Batch, content
from labbook.exchange.draft import Draft
from labbook.formats import describe_at
from labbook.grouping import grouped
from labbook.query.columns import LAYER
from labbook.registry import imports, labels, queries, recording
from labbook.registry.database import Database
from labbook.registry.records import RunRecord, Status, canonical, digest, new_id


@dataclass
class Outcome:
    """Ids in the lab book."""

    runs: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)


def store(book: Database, batch: Batch, sweep: str | None) -> Outcome:
    with book.write() as db:
        return _Import(db, batch, queries.runs(db, book.files)).write(sweep)


class _Import:
    def __init__(self, db: Any, batch: Batch, stored: dict[str, RunRecord]) -> None:
        self.db = db
        self.batch = batch
        self.stored = stored
        self.sources = imports.sources(db)
        self.local: dict[str, str] = {}
        """For each run of the batch that is here already, its id here."""

    def write(self, sweep: str | None) -> Outcome:
        db, batch = self.db, self.batch
        self._match()
        new = [run for run in batch.runs.values() if run.id not in self.local]
        for run in batch.runs.values():
            run.parent_id = self.local.get(run.parent_id or "", run.parent_id)
        self._refuse_split_units(new)
        self._supersede(new)
        recording.add_runs(db, new)
        for run in new:
            self._write_values(run, run.id)
        updated = [here for each, here in self.local.items() if self._update(each, here)]
        former_parents = {self.stored[run_id].parent_id for run_id in updated}
        imports.remove_if_childless(db, list(filter(None, former_parents)))
        members: dict[str, list[str]] = {}
        for run in batch.runs.values():
            for name in filter(None, [*run.sweeps, sweep]):
                members.setdefault(name, []).append(self.local.get(run.id, run.id))
        for name, ids in members.items():
            recording.add_to_sweep(db, name, ids)
            for note in batch.sweep_notes.get(name, ()):
                labels.add_sweep_note(db, name, note.text, note.written)
        every = [self.local.get(run_id, run_id) for run_id in batch.runs]
        return Outcome(every, [run.id for run in new], updated)

    def _match(self) -> None:
        for run_id, draft in self.batch.drafts.items():
            # An export may be imported into the lab book that it came from, which has those runs
            # under their former ids.
            for candidate in [run_id, draft.former_id, *map(new_id, draft.keys)]:
                if candidate in self.stored:
                    self.local[run_id] = candidate
                    break
        taken = set(self.local.values())
        by_opening = grouped(self.sources, lambda run_id: self.sources[run_id].get("opening"))
        for run_id, draft in self.batch.drafts.items():
            if run_id not in self.local and draft.opening:
                for candidate in by_opening.get(draft.opening, ()):
                    if candidate not in taken and self._shared_points_agree(draft, candidate):
                        self.local[run_id] = candidate
                        taken.add(candidate)
                        break

    def _shared_points_agree(self, draft: Draft, run_id: str) -> bool:
        for name, curve in draft.curves.items():
            points = imports.points_from(self.db, run_id, name, curve.steps[0], len(curve.steps))
            values = array("d", (value for _, value in points))
            if any(a != b and a == a for a, b in zip(values, curve.values, strict=False)):
                return False
        return True

    def _fingerprint(self, run: RunRecord) -> str:
        draft = self.batch.drafts[run.id]
        settings = None if draft.named_by_path else [run.params, run.parent_id]
        return digest([content(draft), settings, run.status, run.tags, draft.note])

    def _update(self, run_id: str, here: str) -> bool:
        """Bring a stored run up to date. Returns whether it has changed."""
        run, draft, old = self.batch.runs[run_id], self.batch.drafts[run_id], self.stored[here]
        if not old.imported:
            return False
        if not (draft.keys or draft.curves):
            # A row's id comes from its values. Only the reading of them can have changed.
            if run.status == Status.DIVERGED and old.status == Status.DONE:
                recording.update_run(self.db, here, status=run.status)
                return True
            return False
        if not self.batch.backend_is_stated:
            run.backend = old.backend
        changed = run.params != old.params or run.parent_id != old.parent_id
        restated = run.backend != old.backend or (changed and self.batch.params_are_stated)
        if not restated:
            if self.sources.get(here, {}).get("content") == self._fingerprint(run):
                return False
            count = sum(len(curve.steps) for curve in draft.curves.values())
            is_behind = count < sum(imports.curve_lengths(self.db, [here]).values())
            if is_behind and self._shared_points_agree(draft, here):
                return False  # an older copy
        if restated or (changed and not draft.named_by_path):
            imports.replace_settings(self.db, here, run)
        recording.clear(self.db, here)
        labels.add_tags(self.db, [here], run.tags)
        facts = {"status": run.status, "progress": run.progress, "wall_seconds": run.wall_seconds}
        recording.update_run(self.db, here, display_name=old.name or run.name, **facts)
        self._write_values(run, here)
        return True

    def _write_values(self, run: RunRecord, here: str) -> None:
        db, draft = self.db, self.batch.drafts[run.id]
        recording.add_results(db, {here: draft.results()})
        for name, curve in draft.curves.items():
            imports.add_curve(db, here, name, zip(curve.steps, curve.values, strict=True))
        known = labels.run_notes(db, [here])[here] if here in self.stored else []
        for note in self.batch.user_notes.get(run.id, ()):
            if all(note.text != each.text for each in known):
                labels.add_run_note(db, here, note.text, note.written)
        source = {"imported_from": self.batch.file, "former_id": draft.former_id}
        if draft.keys or draft.curves:
            source |= {"content": self._fingerprint(run), "opening": draft.opening}
        source = {name: value for name, value in source.items() if value is not None}
        provenance = {"git": {"commit": draft.commit}} if draft.commit else {}
        recording.update_run(db, here, notes=source, provenance=provenance)

    def _refuse_split_units(self, new: list[RunRecord]) -> None:
        """A parameter can be constant in one file and vary in the next. The unit would then own
        it only once, and one model would become two samples."""
        unit = self.batch.unit
        if not unit or any(draft.keys for draft in self.batch.drafts.values()):
            return

        def named(run: RunRecord) -> str:
            return canonical([run.backend, *(run.params.get(name) for name in unit)])

        backends = {run.backend for run in new if run.parent_id}
        children = [run for run in self.stored.values() if run.imported and run.backend in backends]
        earlier = {named(self.stored[run.parent_id]): run for run in children if run.parent_id}
        for run in new:
            if run.parent_id is None and named(run) in earlier:
                old = self.stored[earlier[named(run)].parent_id or ""]
                shared = run.params.keys() & old.params.keys() - {LAYER}
                if all(run.params[name] == old.params[name] for name in shared):
                    model = describe_at({name: run.params[name] for name in unit})
                    parents = dict.fromkeys(each.parent_id or "" for each in earlier.values())
                    raise UsageError(
                        f"The unit with {model} was imported before with other rows, and would "
                        "count twice. Remove the earlier import, then import all of its rows from "
                        f"one file: {_removal([*(each.id for each in children), *parents])}"
                    )

    def _supersede(self, new: list[RunRecord]) -> None:
        """Make a corrected row a repeat of the faulty one, where no seed or id does so.

        Another file of the same name holds other samples. So a file counts as corrected only if it
        has kept other rows, or if it only adds results to this row.
        """
        batch = self.batch
        if any(draft.keys for draft in batch.drafts.values()):
            return
        kept = {run.identity for run in batch.runs.values()}
        kept |= {self.stored[run_id].identity for run_id in self.local.values()}
        earlier = [k for k, source in self.sources.items() if source["imported_from"] == batch.file]
        stale = [self.stored[k] for k in earlier if self.stored[k].identity not in kept]
        results = queries.results(self.db, [run.id for run in stale])
        is_corrected = any(batch.drafts[run_id].results() for run_id in self.local)

        def settings(run: RunRecord) -> str:
            return canonical([run.backend, run.params, run.parent_id])

        waiting = grouped(stale, settings)
        for run in new:
            draft = batch.drafts[run.id]
            if draft.former_id is None and settings(run) in waiting:
                own, candidates = draft.results(), waiting[settings(run)]
                same = (old for old in candidates if all(r in own for r in results[old.id]))
                if old := next(same, candidates[0] if is_corrected and candidates else None):
                    run.identity = old.identity
                    kept.add(old.identity)
                    candidates.remove(old)
        stale = [run for run in stale if run.identity not in kept]
        if stale:
            stale.sort(key=lambda run: run.parent_id is None)
            batch.notes.append(
                f"{len(stale)} of the runs imported earlier from a file called {batch.file} are "
                "not in this one, and still count in statistics. If this file replaces that one: "
                + _removal(run.id for run in stale)
            )


def _removal(ids: Iterable[str]) -> str:
    every = list(ids)
    return " ".join(["labbook rm", *every[:100], *(["..."] if every[100:] else [])])
