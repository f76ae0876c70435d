"""A study's tables and figures, drawn from the lab book, each beside the paper's own numbers."""

from __future__ import annotations

import re

from labbook.errors import LabbookError, Unavailable
from labbook.formats import NumericText, Table, counted, describe_at, number
from labbook.plotting import results
from labbook.query import frame, selection
from labbook.query.columns import listed, order_all
from labbook.query.snapshot import Node
from labbook.registry.records import Status
from labbook.report import figures_section, sections, sweep_figures, sweeps
from labbook.report.context import ReportContext
from labbook.report.document import Block, Folded, Gallery, Heading, Numbers, Paragraph, Picture
from labbook.report.experiment import Experiment
from labbook.stats.tests import TESTS
from labbook.studies.definition import Exhibit
from labbook.studies.evidence import Evidence
from labbook.studies.instance import StudyInstance

MAX_PICTURED = 24
SHORT_TABLE = 13
_NUMBER = re.compile(r"[-+]?[\d.]+(e-?\d+)?%?")


def exhibit_blocks(
    context: ReportContext, instance: StudyInstance, exhibit: Exhibit, pictures: bool
) -> list[Block]:
    blocks: list[Block] = [Heading(exhibit.title)]
    if exhibit.note:
        blocks.append(Paragraph(exhibit.note))
    try:
        ours = _ours(context, instance, exhibit, pictures)
    except LabbookError as error:
        ours = [Paragraph(f"Not shown. {error}", "faint")]
    if exhibit.folded and exhibit.kind != "pictures":
        ours = [Folded("Ours", ours)]
    return blocks + ours + _published(exhibit)


def _ours(
    context: ReportContext, instance: StudyInstance, exhibit: Exhibit, pictures: bool
) -> list[Block]:
    if exhibit.kind == "text":
        return []
    if exhibit.kind == "cost":
        return sections.cost_by_sweep(context, instance.sweeps)
    evidence = Evidence(context, instance, exhibit)
    if exhibit.kind in TESTS:
        return evidence.tests(exhibit.kind)[1]
    if exhibit.kind == "table":
        return evidence.means(exhibit.columns)[1]
    if exhibit.kind == "plot":
        return [Gallery([_plot(evidence, exhibit, name) for name in listed(exhibit.metric)])]
    if exhibit.kind == "design":
        kinds = frame.by_lineage(evidence.nodes).values()
        return [
            b for nodes in kinds for b in sweeps.varied(Experiment(context, evidence.sweep, nodes))
        ]
    if not pictures:
        raise Unavailable("This report was written with --pictures none.")
    return _pictures(evidence, exhibit)


def _published(exhibit: Exhibit) -> list[Block]:
    if not (rows := exhibit.published_rows()):
        return []
    cells = [[NumericText(c) if _NUMBER.fullmatch(c) else c for c in row] for row in rows[1:]]
    if len(cells) > SHORT_TABLE:
        return [Folded("In the paper", [Numbers(Table(rows[0], cells))])]
    return [Numbers(Table(rows[0], cells, "In the paper"))]


def _plot(evidence: Evidence, exhibit: Exhibit, metric: str) -> Picture:
    context, options = evidence.context, evidence.options
    chart = results.means_chart(context.snapshot, exhibit.x, [metric], exhibit.by, options)
    command = context.command("plot", y=metric, x=exhibit.x, by=exhibit.by, options=options)
    return sweep_figures.chart_picture(chart, f"{metric} against {exhibit.x}.", command)


def _pictures(evidence: Evidence, exhibit: Exhibit) -> list[Block]:
    """A backend's pictures of the first finished run at each level of `by`."""
    context, by = evidence.context, listed(exhibit.by)
    nodes = selection.select(context.snapshot, exhibit.where, [evidence.sweep])
    nodes = [node for node in nodes if node.run.status == Status.DONE]
    if not nodes:
        raise Unavailable("No finished run matches.")
    columns = [selection.values_of(nodes, name, "by") for name in by]
    first: dict[tuple[object, ...], Node] = {}
    for node, *levels in zip(nodes, *columns, strict=True):
        first.setdefault(tuple(levels), node)
    drawn: list[Picture] = []
    blocks: list[Block] = []
    for key in sorted(first, key=order_all)[:MAX_PICTURED]:
        node, place = first[key], describe_at(dict(zip(by, key, strict=True)))
        label = ", ".join(filter(None, [place, *_results(node, exhibit.metric)]))
        pictures, notes = _of_run(context, node, exhibit, "" if exhibit.folded else label)
        if exhibit.folded:
            blocks.append(Folded(label or node.run.id, [Gallery(pictures), *notes]))
        else:
            drawn += pictures
            blocks += notes
    if len(first) > MAX_PICTURED:
        blocks.append(Paragraph(f"And {counted(len(first) - MAX_PICTURED, 'more run')}.", "faint"))
    return [Gallery(drawn), *blocks] if drawn else blocks


def _results(node: Node, names: str) -> list[str]:
    found = (node.record(name, {}) for name in listed(names))
    return [f"{each.name} {number(each.value)}" for each in found if each]


def _of_run(
    context: ReportContext, node: Node, exhibit: Exhibit, label: str
) -> tuple[list[Picture], list[Block]]:
    """Options may need a checkpoint where the plain picture needs only the database."""
    options = {name: str(value) for name, value in exhibit.options.items()}
    pictures: list[Picture] = []
    notes: list[Block] = []
    for name in exhibit.figures:
        made = figures_section.portrait(context, node, name, options)
        if isinstance(made, Paragraph) and options:
            made = figures_section.portrait(context, node, name, {})
            if isinstance(made, Picture):
                asked = " ".join(map("=".join, options.items()))
                made.caption += f" With the defaults, since {asked} can't be drawn here."
        if isinstance(made, Picture):
            if label:
                made.caption = f"{label}. {made.caption}"
            pictures.append(made)
        else:
            notes.append(made)
    return pictures, notes
