"""The sections that every report has: overview, cost and the run list."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from labbook.display import listing
from labbook.formats import NumericText, Table, counted, format_param, join_words, number, unrounded
from labbook.plugins import by_importance
from labbook.query import frame
from labbook.query.columns import FACTS, MAIN_FACTS, hashable
from labbook.query.snapshot import Node
from labbook.registry import costs, user_sql
from labbook.registry.records import Status
from labbook.report.context import ReportContext, data_labels
from labbook.report.document import (
    Block,
    Bullets,
    Heading,
    Link,
    Numbers,
    Paragraph,
    RunList,
    Section,
    run_link,
)
from labbook.report.sweeps import sweep_anchor

NEWEST = 6
MAX_HIGHLIGHTS = 10


def overview(context: ReportContext, highlights: Sequence[Link]) -> Section:
    nodes = context.nodes
    if not nodes:
        words = "This lab book has no runs yet. Train one, or bring in results from elsewhere."
        commands = ["labbook run vit", "labbook import results.csv --backend NAME --metrics a,b"]
        return Section("overview", "Overview", [Paragraph(words, commands=commands)])
    kinds = Counter(node.run.backend for node in reversed(nodes))
    words = join_words([counted(n, f"{backend} run") for backend, n in kinds.items()], 8)
    sweeps = len(context.only or context.snapshot.sweeps)
    words += f", with {counted(sweeps, 'sweep')}." if sweeps else "."
    if unfinished := Counter(n.run.status for n in nodes if n.run.status != Status.DONE):
        words += (
            f" Not done: {join_words([f'{n} {status}' for status, n in unfinished.items()], 7)}."
        )
    if data := data_labels(nodes):
        words += f" Data: {join_words(data, 8)}."
    blocks: list[Block] = [Paragraph(words)]
    if synthetic := sum(node.run.synthetic for node in nodes):
        share = "Every run" if synthetic == len(nodes) else f"{synthetic} of the runs"
        warning = f"{share} learnt from synthetic data. What holds there may not on real data."
        blocks.append(Paragraph(warning, "warning"))
    blocks += [Heading("Newest runs"), _newest(context)]
    if highlights:
        blocks += [Heading("Findings"), Bullets(highlights[:MAX_HIGHLIGHTS])]
    if more := highlights[MAX_HIGHLIGHTS:]:
        blocks.append(Paragraph(f"The sections below have {len(more)} more.", "faint"))
    if context.sweeps:
        blocks += [Heading("Sweeps"), _sweeps(context)]
    return Section("overview", "Overview", blocks)


def _newest(context: ReportContext) -> Numbers:
    nodes = sorted(context.nodes, key=lambda node: node.run.status == Status.QUEUED)[:NEWEST]
    rows = [
        [
            run_link(node.run.id),
            node.run.backend,
            node.run.status,
            _main_results(node),
            _unusual(node),
            node.data_label,
            _created(node),
        ]
        for node in nodes
    ]
    columns = ["run", "backend", "status", "results", "settings", "data", "started (UTC)"]
    return Numbers(Table(columns, rows), context.command("show", nodes[0].run.id))


def _created(node: Node) -> str:
    return NumericText(str(FACTS["created"](node))[:16].replace("T", " "))


def _main_results(node: Node) -> str:
    plain = {result.name: result.value for result in node.results if not result.at}
    names = by_importance(node.run.backend, plain)[:3]
    return ", ".join(f"{name}\u00a0{number(plain[name])}" for name in names)


def _unusual(node: Node) -> str:
    """The few settings that best tell a run from others of its kind."""
    rarity = {}
    for each in node.chain:
        peers = each.lineage.nodes
        for name, value in each.run.params.items():
            key = hashable(value)
            share = sum(hashable(p.run.params.get(name)) == key for p in peers) / len(peers)
            if share < 1 and name != "data":
                label = name if each is node else f"{each.run.backend}.{name}"
                rarity[f"{label}={_brief(value)}"] = (name == "seed", share)
    return ", ".join(sorted(rarity, key=rarity.__getitem__)[:4])


def _brief(value: object) -> str:
    words = number(value) if isinstance(value, float) else format_param(value)
    return words if len(words) <= 24 else f"{words[:23]}…"


def _sweeps(context: ReportContext) -> Numbers:
    rows, runs = [], []
    for name in context.sweeps:
        runs.append(context.snapshot.sweeps[name])
        nodes = [context.snapshot.nodes[run_id] for run_id in runs[-1]]
        varied = {
            p: 0 for each in frame.by_lineage(nodes).values() for p in listing.varying_params(each)
        }
        rows.append(
            [
                Link(name, sweep_anchor(context, name)),
                ", ".join(dict.fromkeys(node.run.backend for node in nodes)),
                join_words(list(varied), 8),
                join_words(data_labels(nodes)),
                sum(node.run.status == Status.DONE for node in nodes),
            ]
        )
    return Numbers(Table(["sweep", "backend", "varied", "data", "done"], rows), runs=runs)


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
        blocks.append(Numbers(table, context.command("sql", query), runs))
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
    return [Numbers(table, context.command("sql", query), runs)]


def _timed(context: ReportContext) -> list[Node]:
    return [node for node in context.nodes if node.run.wall_seconds is not None]


def _has_energy(nodes: Sequence[Node]) -> bool:
    return any(node.run.energy_kwh is not None for node in nodes)


def run_list(context: ReportContext) -> list[Section]:
    tables = [_runs_of_a_kind(nodes) for nodes in frame.by_lineage(context.nodes).values()]
    return [Section("runs", "All runs", [RunList(tables)])] if tables else []


def _runs_of_a_kind(nodes: Sequence[Node]) -> Table:
    """Settings that all the runs share go below the table."""
    backend = nodes[0].run.backend
    varying = listing.varying_params(nodes)
    results = frame.own_results(nodes, placed_results=False)
    columns = [
        ("run", [node.run.id for node in nodes]),
        ("status", [node.run.status for node in nodes]),
        *listing.label_columns(nodes).items(),
        *((name, list(map(unrounded, values))) for name, values in varying.items()),
        *((name, results[name]) for name in by_importance(backend, results)),
        ("data", [node.data_label or None for node in nodes]),
        ("sweep", list(map(MAIN_FACTS["sweep"], nodes))),
        ("parent", [node.run.parent_id and run_link(node.run.parent_id) for node in nodes]),
        ("wall_seconds", [node.run.wall_seconds for node in nodes]),
        ("started (UTC)", list(map(_created, nodes))),
    ]
    names, cells = zip(*(c for c in columns if any(v is not None for v in c[1])), strict=True)
    shared = [
        f"{name}={format_param(values[0])}"
        for name, values in frame.own_params(nodes).items()
        if len(set(map(hashable, values))) == 1
    ]
    notes = [f"In all of them: {', '.join(shared)}."] if shared else []
    return Table(
        names, list(zip(*cells, strict=True)), counted(len(nodes), f"{backend} run"), notes
    )
