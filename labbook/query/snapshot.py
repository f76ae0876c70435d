"""All runs and results in memory, each run linked to its ancestors."""

from __future__ import annotations

import gc
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from labbook.errors import unknown
from labbook.formats import format_param
from labbook.registry import labels, queries, weights
from labbook.registry.database import Database
from labbook.registry.records import ResultRecord, RunRecord, UserNote

At = Mapping[str, Any]
"""Coordinates by name."""


class Lineage:
    """The runs whose ancestors have the same backends, such as every sae on a vit."""

    def __init__(self, backend: str, parent: Lineage | None) -> None:
        self.backend = backend
        self.chain: tuple[Lineage, ...] = (*(parent.chain if parent else ()), self)
        self.depth = len(self.chain) - 1
        self.nodes: list[Node] = []

    @cached_property
    def params(self) -> dict[str, None]:
        """The parameters that any of the runs has, in order. `data` is a column of its own."""
        names = set[str]().union(*(node.run.params for node in self.nodes))
        return dict.fromkeys(sorted(names - {"data"}))

    @cached_property
    def varying(self) -> list[str]:
        """The parameters that are not the same in all the runs."""
        return differing(self.nodes)

    @cached_property
    def code_varies(self) -> bool:
        """Whether the runs are known to come from different code."""
        return len({node.run.code for node in self.nodes} - {None}) > 1

    @cached_property
    def results(self) -> dict[str, list[At]]:
        """Each result that any of the runs has, with the coordinates at which it occurs."""
        distinct = {(r.name, id(r.at)): r for node in self.nodes for r in node.results}
        found: dict[str, list[At]] = defaultdict(list)
        for record in distinct.values():
            found[record.name].append(record.at)
        return dict(sorted(found.items()))


class Node:
    """A run with its results. `chain` leads from its first ancestor down to itself."""

    def __init__(
        self, run: RunRecord, results: Sequence[ResultRecord], lineage: Lineage, parent: Node | None
    ) -> None:
        self.run = run
        self.results = results
        self.lineage = lineage
        self.chain: tuple[Node, ...] = (*parent.chain, self) if parent else (self,)
        self.notes: Sequence[UserNote] = ()
        self.model = run.identity
        """The same for all runs that are one trained model."""
        self.data: Any = (
            run.data_name or run.params.get("data") or (parent.data if parent else None)
        )
        self.data_set: Any = self.data
        """A name that tells data sets apart by content."""
        self.data_names: tuple[str, ...] = ()
        """All the names of that content, where it has several."""
        self._records: dict[str, list[ResultRecord]] = {}
        self._indexes: dict[str, dict[tuple[str, ...], dict[tuple[Any, ...], ResultRecord]]] = {}

    @property
    def data_label(self) -> str:
        """The data set's name for people, such as "signs (synthetic)"; empty if it has none."""
        name = "" if self.data_set is None else format_param(self.data_set)
        return f"{name} (synthetic)".strip() if self.run.synthetic else name

    def records(self, name: str) -> list[ResultRecord]:
        if name not in self._records:
            self._records[name] = [record for record in self.results if record.name == name]
        return self._records[name]

    def record(self, name: str, at: At) -> ResultRecord | None:
        """The result whose coordinates are all among `at`; of several, the most specific."""
        if name not in self._indexes:
            index = self._indexes[name] = {}
            for each in sorted(self.records(name), key=lambda record: -len(record.at)):
                index.setdefault(tuple(each.at), {})[tuple(each.at.values())] = each
        for keys, records in self._indexes[name].items():
            if found := records.get(tuple(map(at.get, keys))):
                return found
        return None


class Snapshot:
    """One consistent view of a lab book, read with a fixed number of queries. It holds no lock."""

    def __init__(self, book: Database) -> None:
        self.nodes: dict[str, Node] = {}
        """By id, oldest first."""
        self._lineages: dict[tuple[str, Lineage | None], Lineage] = {}
        with collector_paused():
            with book.read() as db:
                runs, results = queries.runs(db, book.files), queries.results(db)
                self.sweeps = queries.sweeps(db)
                twins, notes = weights.shared(db), labels.run_notes(db)
                self.sweep_notes = labels.sweep_notes(db)
            for run in runs.values():
                self._link(run, runs, results)
        self.nodes = {run_id: self.nodes[run_id] for run_id in runs}
        for run_id, own in notes.items():
            self.nodes[run_id].notes = own
        self._name_data_sets()
        self._join_models(twins)

    @property
    def lineages(self) -> list[Lineage]:
        return list(self._lineages.values())

    def members(self, sweeps: Iterable[str]) -> set[str]:
        """The ids of the runs in any of these sweeps."""
        for name in sweeps:
            if name not in self.sweeps:
                raise unknown("sweep", name, self.sweeps)
        return {run_id for name in sweeps for run_id in self.sweeps[name]}

    def sweeps_of(self, run: RunRecord) -> set[str]:
        """A repeat stands in for the run that it repeats, in all of that run's sweeps."""
        return self._sweeps_by_identity[run.identity]

    @cached_property
    def _sweeps_by_identity(self) -> dict[str, set[str]]:
        found = defaultdict(set)
        for node in self.nodes.values():
            found[node.run.identity].update(node.run.sweeps)
        return found

    def _link(
        self,
        run: RunRecord,
        runs: Mapping[str, RunRecord],
        results: Mapping[str, Sequence[ResultRecord]],
    ) -> Node:
        if run.id not in self.nodes:
            # After a merge between machines whose clocks differ, a child can seem the older.
            parent = self._link(runs[run.parent_id], runs, results) if run.parent_id else None
            key = (run.backend, parent.lineage if parent else None)
            if key not in self._lineages:
                self._lineages[key] = Lineage(*key)
            node = self.nodes[run.id] = Node(
                run, results.get(run.id, ()), self._lineages[key], parent
            )
            node.lineage.nodes.append(node)
        return self.nodes[run.id]

    def _join_models(self, twins: Sequence[Sequence[str]]) -> None:
        """Runs with equal final weights are one model, and so are the repeats of either."""
        joined: dict[str, str] = {}

        def model(identity: str) -> str:
            while identity in joined:
                identity = joined[identity]
            return identity

        for ids in twins:
            first, *others = dict.fromkeys(model(self.nodes[each].run.identity) for each in ids)
            joined |= dict.fromkeys(others, first)
        if joined:
            for node in self.nodes.values():
                node.model = model(node.model)

    def _name_data_sets(self) -> None:
        """Equal content gets one name, the oldest; unequal content under one name gets two."""
        names: dict[str, dict[Any, None]] = defaultdict(dict)
        nodes = [
            (n, key) for n in self.nodes.values() if (key := n.run.data_fingerprint) is not None
        ]
        for node, fingerprint in nodes:
            names[fingerprint][node.data] = None
        uses = Counter(next(iter(each)) for each in names.values())
        for node, fingerprint in nodes:
            name, *others = names[fingerprint]
            node.data_set = name if uses[name] == 1 else f"{name}#{fingerprint[:6]}"
            if others or uses[name] > 1:
                node.data_names = (node.data_set, name, *others)


def differing(nodes: Sequence[Node]) -> list[str]:
    """The names of the parameters in which these runs differ, other than `data`."""
    configs = [node.run.params for node in nodes]
    shared = dict(configs[0])
    for config in configs:
        if not shared.items() <= config.items():
            shared = {k: v for k, v in shared.items() if (k, v) in config.items()}
    return sorted(set[str]().union(*configs) - {"data", *shared})


@contextmanager
def collector_paused() -> Iterator[None]:
    """Python's cycle collector would rescan every new row many times, doubling a bulk read."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
