"""Runs and sweeps as lists and differences, for JSON and for people."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from labbook.formats import Table
from labbook.query import frame
from labbook.query.columns import FACTS, LABELS, MAIN_FACTS, Names, hashable, listed
from labbook.query.selection import values_of
from labbook.query.snapshot import Node, Snapshot, differing
from labbook.registry.records import Status


def varying_params(nodes: Sequence[Node]) -> frame.Grid:
    """The parameters that differ among runs of one lineage, the inherited ones first."""
    lineage = nodes[0].lineage
    found = {}
    for level in lineage.chain:
        members = [node.chain[level.depth] for node in nodes]
        for name in differing(members):
            qualify = level is not lineage or name in MAIN_FACTS
            label = f"{level.backend}.{name}" if qualify else name
            found[label] = [node.run.params.get(name) for node in members]
    return found


def label_columns(nodes: Sequence[Node]) -> frame.Grid:
    """The names, tags and notes, if any of the runs has such."""
    found = {}
    for name, label in LABELS.items():
        values = list(map(label, nodes))
        if any(values):
            lineage = nodes[0].lineage
            taken = name in lineage.params or name in lineage.results
            found[f"run.{name}" if taken else name] = values
    return found


def chosen_columns(nodes: Sequence[Node], names: Names) -> frame.Grid:
    return {name: values_of(nodes, name, "--columns") for name in ["id", *listed(names)]}


def sweep_table(snapshot: Snapshot, nodes: Sequence[Node]) -> Table:
    """Each sweep that has any of these runs, with their counts by status."""
    chosen = {node.run.id: node.run for node in nodes}
    rows = []
    for name, ids in snapshot.sweeps.items():
        if runs := [chosen[run_id] for run_id in ids if run_id in chosen]:
            counts = Counter(run.status for run in runs)
            backends = ",".join(dict.fromkeys(run.backend for run in runs))
            rows.append([name, backends, len(runs), *(counts[status] for status in Status)])
            rows[-1].append(" / ".join(n.text for n in snapshot.sweep_notes.get(name, ())) or None)
    return Table(["sweep", "backend", "runs", *map(str, Status), "note"], rows)


def differences(first: Node, second: Node, everything: bool = False) -> Table:
    """The columns in which two runs differ, with the change where both are results."""
    rows = []
    for name, (a, b) in frame.wide([first, second]).items():
        same = hashable(a) is hashable(b) or a == b
        if name == "id" or (a, b) == (None, None) or (same and not everything):
            continue
        if name.removeprefix("run.") in FACTS:
            rows.append([name, "run", a, b, None])
        elif _is_param(name, first, second):
            rows.append([name, "param", a, b, None])
        else:
            rows.append([name, "result", a, b, None if a is None or b is None else b - a])
    rows.sort(key=lambda row: ("param", "result", "run").index(row[1]))
    return Table(["name", "kind", "a", "b", "change"], rows)


def _is_param(label: str, *nodes: Node) -> bool:
    return any(
        label in (name, f"param.{name}", f"{each.run.backend}.{name}")
        for node in nodes
        for each in node.chain
        for name in each.run.params
    )
