"""The section on what the runs cost."""

from __future__ import annotations

from collections.abc import Sequence

from labbook.query.snapshot import Node
from labbook.registry import costs, user_sql
from labbook.report.context import ReportContext
from labbook.report.document import Behind, Block, Numbers, Section


def cost(context: ReportContext) -> list[Section]:
    """Summed by the SQL that the report shows, over runs of any status."""
    if not (timed := _timed(context)):
        return []
    blocks: list[Block] = []
    if not context.only:
        query = costs.by_backend(_has_energy(timed))
        table = user_sql.query(context.book, query)
        table.title = "All runs, finished or not"
        runs = [[n.run.id for n in timed if n.run.backend == row[0]] for row in table.rows]
        blocks.append(Numbers(table, context.command("sql", query), _behind(runs)))
    return [Section("cost", "Cost", blocks + cost_by_sweep(context, context.only))]


def cost_by_sweep(context: ReportContext, sweeps: Sequence[str]) -> list[Block]:
    """Of these sweeps, or of all if none is named."""
    timed = _timed(context)
    if not any(node.run.sweeps for node in timed):
        return []
    query = costs.by_sweep(sweeps, _has_energy(timed))
    table = user_sql.query(context.book, query)
    table.title, table.notes = "By sweep", ["A run that is in two sweeps counts in both."]
    runs = [[n.run.id for n in timed if row[0] in n.run.sweeps] for row in table.rows]
    return [Numbers(table, context.command("sql", query), _behind(runs))]


def _timed(context: ReportContext) -> list[Node]:
    return [node for node in context.nodes if node.run.wall_seconds is not None]


def _has_energy(nodes: Sequence[Node]) -> bool:
    return any(node.run.energy_kwh is not None for node in nodes)


def _behind(rows: Sequence[Sequence[str]]) -> list[Behind]:
    return [Behind(runs, ["run.wall_seconds", "run.cpu_seconds"]) for runs in rows]
