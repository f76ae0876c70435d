"""The runs that a run is compared with, read once for a whole pass over a sweep."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable

from labbook import plugins
from labbook.execution.settings import added, defaults
from labbook.registry import queries, stages
from labbook.registry.database import Database
from labbook.registry.records import RunRecord, canonical, digest


class Peers:
    """The finished runs of each sweep, as they stood when they were first asked for."""

    def __init__(self) -> None:
        self._groups: dict[Hashable, PeerGroup] = {}

    def of(self, book: Database, run: RunRecord) -> PeerGroup:
        key = frozenset(run.sweeps), run.backend, run.version, run.data_fingerprint
        if key not in self._groups:
            with book.read() as db:
                found = queries.runs(db, book.files, stages.finished_alongside(db, run))
            self._groups[key] = PeerGroup(run.backend, list(found.values()))
        return self._groups[key]


class PeerGroup:
    """Runs that are each other's peers, unless they are repeats of one another."""

    def __init__(self, backend: str, runs: list[RunRecord]) -> None:
        self._defaults = defaults(plugins.backend(backend)) | added(plugins.backend(backend))
        self._newest = list({run.identity: run for run in runs}.values())
        self._by_settings: dict[frozenset[str], dict[str, list[RunRecord]]] = {}
        self.key = digest(sorted(run.id for run in runs))
        """Stored with a comparison, which is computed again once this changes."""

    def peers_of(self, run: RunRecord, differing: Collection[str] | None) -> list[RunRecord]:
        """The run's peers, or those whose settings differ from its own only in `differing`."""
        members = self._newest if differing is None else self._alike(run, frozenset(differing))
        return [each for each in members if each.identity != run.identity]

    def _alike(self, run: RunRecord, free: frozenset[str]) -> list[RunRecord]:
        def fixed_settings(each: RunRecord) -> str:
            params = self._defaults | each.params
            return canonical({name: value for name, value in params.items() if name not in free})

        if free not in self._by_settings:
            self._by_settings[free] = defaultdict(list)
            for each in self._newest:
                self._by_settings[free][fixed_settings(each)].append(each)
        return self._by_settings[free][fixed_settings(run)]
