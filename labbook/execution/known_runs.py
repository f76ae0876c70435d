"""A backend's runs in a lab book, read in the terms of the fields that the backend has today.

A run that lacks a field gets its value written once, so that queries, which need no backend, see
what planning saw, and a later change of the default changes nothing.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_jsonable_python

from labbook import plugins
from labbook.execution import settings
from labbook.execution.planned_runs import PlanningCache
from labbook.formats import counted
from labbook.query.snapshot import collector_paused
from labbook.registry import amendments, queries
from labbook.registry.database import Database, Transaction
from labbook.registry.identity import identity
from labbook.registry.records import RunRecord, canonical, digest


@dataclass(slots=True)
class Reading:
    """What one run's settings mean today."""

    run: RunRecord
    """As first read. Only its settings and identity stay true."""
    key: str | None
    """The identity that it would be planned under; None if it is of another version."""
    lacking: dict[str, Any]
    """The values that have yet to be written into it."""
    assumed: list[str]
    """The fields whose value only a default has supplied, now or earlier."""
    gone: dict[str, Any]
    """Its values of fields that the backend has dropped without declaring it."""


class BackendRuns:
    """One backend's runs, by the identity that each would be planned under."""

    def __init__(self, name: str) -> None:
        self.name, self.backend = name, plugins.backend(name)
        self._fields = set(self.backend.model_fields)
        self._added = settings.added(self.backend)
        self._defaults = settings.defaults(self.backend)
        self._removed = to_jsonable_python(dict(self.backend.removed))
        self._extent: object = None
        self.readings: dict[str, Reading] = {}
        self._index()

    def refresh(self, book: Database, db: Transaction) -> None:
        """Read the runs that have come since the last call, and forget those that have gone."""
        if (extent := amendments.extent(db)) == self._extent:
            return
        self._extent, ids = extent, amendments.trained_by(db, self.name)
        if self.readings.keys() == set(ids):
            return
        new = queries.runs(db, book.files, [each for each in ids if each not in self.readings])
        parents = amendments.identities(
            db, {run.parent_id for run in new.values() if run.parent_id}
        )
        assumed = amendments.assumed(db, new)
        for run in new.values():
            parent = parents.get(run.parent_id or "")
            self.readings[run.id] = self._read(run, parent, assumed.get(run.id, []))
        oldest_first = sorted(ids, key=lambda each: self.readings[each].run.created)
        self.readings = {each: self.readings[each] for each in oldest_first}
        self._index()

    def _read(self, run: RunRecord, parent: str | None, assumed: list[str]) -> Reading:
        # A declaration also puts right what was assumed before it.
        lacking = {
            name: value
            for name, value in self._added.items()
            if name not in run.params or name in assumed
        }
        assumed = [name for name in assumed if name not in lacking]
        if run.version != self.backend.version:
            return Reading(run, None, lacking, assumed, {})
        params, gone = run.params | lacking, {}
        if params.keys() != self._fields:
            for name in sorted(self._defaults.keys() - params.keys()):
                lacking[name] = params[name] = self._defaults[name]
                assumed.append(name)
            for name in sorted(params.keys() - self._fields):
                if name in self._removed and params[name] != self._removed[name]:
                    continue  # it stays in the key, which no planned run can then have
                value = params.pop(name)
                if name not in self._removed and name not in assumed:
                    gone[name] = value
        key = identity(self.name, run.version, params, run.data_fingerprint, parent)
        return Reading(run, key, lacking, assumed, gone)

    def _index(self) -> None:
        self.by_key: dict[str, list[Reading]] = defaultdict(list)
        self._recorded: set[str] = set()
        """The fields that any run has a value for."""
        for reading in self.readings.values():
            self._recorded.update(reading.run.params)
            if reading.key is not None:
                self.by_key[reading.key].append(reading)
        current = [each for each in self.readings.values() if each.key is not None]
        gone = {name for each in current for name in each.gone}
        self.in_doubt = {name for name in gone if _differ_in(name, current)}
        """The dropped fields for which nothing shows the value that the backend has now."""
        self._fills = self._find_fills()
        self._identities = self._find_identities(current)

    def is_in_doubt(self, reading: Reading) -> bool:
        return not self.in_doubt.isdisjoint(reading.gone)

    def _find_fills(self) -> dict[str, dict[str, Any]]:
        removed = {name: value for name, value in self._removed.items() if name in self._recorded}
        fills = {}
        for run_id, reading in self.readings.items():
            values = reading.lacking
            if self.is_in_doubt(reading):  # the new field may be the old one, renamed
                values = {name: values[name] for name in values if name not in reading.assumed}
            if removed and reading.key is not None:
                values = values | {k: v for k, v in removed.items() if k not in reading.run.params}
            if values:
                fills[run_id] = values
        return fills

    def _find_identities(self, current: list[Reading]) -> dict[str, str]:
        """New identities, by id, so that the same experiment has one and no other shares it."""
        chosen: dict[tuple[str | None, str], str] = {}
        owners: dict[str, tuple[str | None, str]] = {}
        changes = {}
        for reading in current:
            experiment = reading.key, canonical(reading.gone) if reading.gone else ""
            if experiment not in chosen:
                # A repeat of a run with a dropped field lacks that field, and stays its repeat.
                owner = experiment if self.is_in_doubt(reading) else (reading.key, "")
                own = reading.run.identity
                chosen[experiment] = (
                    own if owners.setdefault(own, owner) == owner else digest(owner)
                )
            if chosen[experiment] != reading.run.identity:
                changes[reading.run.id] = chosen[experiment]
        return changes

    @property
    def misleads_queries(self) -> bool:
        """Whether runs that are alike look different, as when only some have a setting."""
        filled = {name for values in self._fills.values() for name in values}
        return bool(self._identities or filled & self._recorded)

    def assumptions(self) -> list[str]:
        """What `amend` would take from defaults, for the user."""
        counts: Counter[str] = Counter()
        for run_id, values in self._fills.items():
            counts.update(name for name in values if name in self.readings[run_id].assumed)
        return [
            f"{settings.flag(name)} is new, so its default, {self._defaults[name]}, is taken to "
            f"hold for {counted(count, f'earlier {self.name} run')}. If that is wrong, give the "
            f'true value in the backend: added = {{"{name}": VALUE}}'
            for name, count in counts.items()
        ]

    def amend(self, db: Transaction) -> tuple[bool, list[str]]:
        """Write what the runs lack. Returns whether any changed, and those with a new identity."""
        for run_id, values in self._fills.items():
            reading = self.readings[run_id]
            known = reading.run.params.keys() | values.keys()
            amendments.fill_in(db, run_id, values, [n for n in reading.assumed if n in known])
        amendments.set_identities(db, self._identities)
        return bool(self._fills or self._identities), list(self._identities)


def _differ_in(name: str, oldest_first: list[Reading]) -> bool:
    """Whether the runs have several values of a field. To lack it counts as one, except after it
    was dropped."""
    values, lacked = set(), False
    for reading in oldest_first:
        if name not in reading.run.params:
            lacked = True
        elif lacked:
            return True
        else:
            values.add(canonical(reading.run.params[name]))
    return len(values) > 1


class KnownRuns:
    """Keeps each backend's runs for a whole command, so that no sweep reads them all again."""

    def __init__(self, book: Database) -> None:
        self.book = book
        self.cache = PlanningCache()
        self._by_backend: dict[str, BackendRuns] = {}

    def of(self, db: Transaction, backend: str) -> BackendRuns:
        if backend not in self._by_backend:
            self._by_backend[backend] = BackendRuns(backend)
        with collector_paused():
            self._by_backend[backend].refresh(self.book, db)
        return self._by_backend[backend]

    def amend(self, db: Transaction, backend: str) -> list[str]:
        """Complete a backend's runs in the caller's write. Returns what the user should know."""
        runs = self.of(db, backend)
        notices = runs.assumptions()
        changed, renamed = runs.amend(db)
        if changed:
            self._by_backend.clear()
        # A child's identity holds its parent's.
        for child in amendments.child_backends(db, renamed):
            if plugins.usable(child):
                notices += self.amend(db, child)
        return notices


def amend_after_merge(book: Database) -> list[str]:
    """Make runs from two lab books comparable, as far as their backends are installed to tell."""
    known, notices = KnownRuns(book), []
    with book.read() as db:
        usable = [name for name in queries.backends(db) if plugins.usable(name)]
        uneven = [name for name in usable if known.of(db, name).misleads_queries]
    for name in uneven:
        with book.write() as db:
            notices += known.amend(db, name)
    return notices
