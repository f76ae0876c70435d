"""How a report opens: what was found, and then the newest runs and the sweeps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from labbook.display import listing
from labbook.formats import NumericText, Table, counted, format_param, join_words, number
from labbook.grouping import grouped
from labbook.query import frame
from labbook.query.columns import FACTS, hashable
from labbook.query.snapshot import Node
from labbook.registry.records import Status
from labbook.report import newest_run, terms
from labbook.report.context import ReportContext, data_labels
from labbook.report.document import (
    Behind,
    Block,
    Bullets,
    Finding,
    Heading,
    Link,
    Numbers,
    Paragraph,
    Section,
    Terms,
    run_link,
)
from labbook.report.figures_section import offered
from labbook.report.sweeps import sweep_anchor

NEWEST = 6
MAX_FINDINGS = 6
"""With a figure each. The others take a line."""
MAX_LINES = 12


def opening(context: ReportContext, highlights: Sequence[Finding | Link]) -> list[Section]:
    if not context.nodes:
        words = "This lab book has no runs yet. Train one, or bring in results from elsewhere."
        commands = ["labbook run vit", "labbook import results.csv --backend NAME --metrics a,b"]
        return [Section("overview", "Overview", [Paragraph(words, commands=commands)])]
    return [_found(context, highlights), _recent(context)]


def _found(context: ReportContext, highlights: Sequence[Finding | Link]) -> Section:
    nodes = context.nodes
    links = [Link("The newest runs", "newest"), Link(f"All {counted(len(nodes), 'run')}", "runs")]
    blocks: list[Block] = [Paragraph("", "faint", links=links)]
    if synthetic := sum(node.run.synthetic for node in nodes):
        share = "Every run" if synthetic == len(nodes) else f"{synthetic} of the runs"
        warning = f"{share} learnt from synthetic data. What holds there may not on real data."
        blocks.append(Paragraph(warning, "warning"))
    findings = [each for each in highlights if isinstance(each, Finding)]
    in_full = set(map(id, sorted(findings, key=lambda each: each.rank)[:MAX_FINDINGS]))
    blocks += [each for each in findings if id(each) in in_full]
    lines = [
        Link(f.title, f.evidence.anchor, small=f.caveat) for f in findings if id(f) not in in_full
    ]
    lines += [each for each in highlights if isinstance(each, Link)]
    if not highlights:
        words = "There is nothing to compare yet: no setting varies among runs with results."
        blocks.append(Paragraph(words))
    if lines and findings:
        blocks.append(Heading("Also in this report"))
    if lines:
        blocks.append(Bullets(lines[:MAX_LINES]))
    if more := lines[MAX_LINES:]:
        blocks.append(Paragraph(f"The sections below have {len(more)} more.", "faint"))
    if not findings:
        blocks += newest_run.finding(context)
    return Section("overview", "What was found", blocks)


def _recent(context: ReportContext) -> Section:
    nodes = context.nodes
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
    trained = [node for node in nodes if not node.run.imported]
    by_backend = grouped(trained, lambda node: node.run.backend)
    blocks: list[Block] = [Paragraph(words), Terms(terms.backends(by_backend)), *_newest(context)]
    for own in by_backend.values():
        if done := next((node for node in own if node.run.status == Status.DONE), None):
            blocks += offered(context, done)
    if context.sweeps:
        blocks += [Heading("Sweeps"), _sweeps(context)]
    return Section("newest", "Newest runs", blocks)


def _newest(context: ReportContext) -> list[Block]:
    nodes = sorted(context.nodes, key=lambda node: node.run.status == Status.QUEUED)[:NEWEST]
    shown = [newest_run.main_results(node, 3) for node in nodes]
    results = [[f"{name}\u00a0{number(v)}" for name, v in each.items()] for each in shown]
    grid: frame.Grid = {
        "run": [run_link(node.run.id) for node in nodes],
        **listing.label_columns(nodes),
        "backend": [node.run.backend for node in nodes],
        "status": [node.run.status for node in nodes],
        "results": list(map(", ".join, results)),
        "settings": list(map(_unusual, nodes)),
        "data": [node.data_label for node in nodes],
        "started (UTC)": list(map(_created, nodes)),
    }
    table = frame.as_table({name: cells for name, cells in grid.items() if any(cells)})
    meanings = terms.define((node.lineage for node in nodes), (n for each in shown for n in each))
    return [Numbers(table, context.command("show", nodes[0].run.id), wordy=True), Terms(meanings)]


def _created(node: Node) -> str:
    return NumericText(str(FACTS["created"](node))[:16].replace("T", " "))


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
        varied: frame.Grid = {}
        for alike in frame.by_lineage(nodes).values():
            varied |= listing.varying_params(alike)
        rows.append(
            [
                Link(name, sweep_anchor(context, name)),
                ", ".join(dict.fromkeys(node.run.backend for node in nodes)),
                join_words(list(varied), 8),
                join_words(data_labels(nodes)),
                sum(node.run.status == Status.DONE for node in nodes),
            ]
        )
    table = Table(["sweep", "backend", "varied", "data", "done"], rows)
    if not data_labels(context.nodes):
        table = Table([*table.columns[:3], "done"], [[*row[:3], row[4]] for row in rows])
    return Numbers(table, behind=list(map(Behind, runs)), wordy=True)
