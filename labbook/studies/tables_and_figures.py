"""A study's tables and figures, drawn from the lab book, each beside the paper's own numbers."""

from __future__ import annotations

import re

from labbook.errors import LabbookError, Unavailable
from labbook.formats import NumericText, Table
from labbook.plotting import results
from labbook.plotting.drawing import Look
from labbook.query import frame
from labbook.query.columns import listed
from labbook.report import cost, sweep_figures, sweeps
from labbook.report.context import ReportContext
from labbook.report.document import Block, Folded, Gallery, Heading, Numbers, Paragraph, Terms
from labbook.report.experiment import Experiment
from labbook.stats.tests import TESTS
from labbook.studies.definition import Exhibit
from labbook.studies.evidence import Evidence
from labbook.studies.instance import StudyInstance
from labbook.studies.pictures import exhibit_pictures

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
        return cost.cost_by_sweep(context, instance.sweeps)
    evidence = Evidence(context, instance, exhibit)
    meanings = Terms(evidence.terms(exhibit.x, *listed(exhibit.columns)))
    if exhibit.kind in TESTS:
        return [*evidence.tests(exhibit.kind)[1], meanings]
    if exhibit.kind == "table":
        return [*evidence.means(exhibit.columns)[1], meanings]
    if exhibit.kind == "plot":
        return [*_plots(evidence, exhibit), meanings]
    if exhibit.kind == "design":
        kinds = frame.by_lineage(evidence.nodes).values()
        return [
            b for nodes in kinds for b in sweeps.varied(Experiment(context, evidence.sweep, nodes))
        ]
    if not pictures:
        raise Unavailable("This report was written with --pictures none.")
    return exhibit_pictures(evidence, exhibit)


def _published(exhibit: Exhibit) -> list[Block]:
    if not (rows := exhibit.published_rows()):
        return []
    cells = [[NumericText(c) if _NUMBER.fullmatch(c) else c for c in row] for row in rows[1:]]
    if len(cells) > SHORT_TABLE:
        return [Folded("In the paper", [Numbers(Table(rows[0], cells))])]
    return [Numbers(Table(rows[0], cells, "In the paper"))]


def _plots(evidence: Evidence, exhibit: Exhibit) -> list[Block]:
    """One that can't be drawn takes a line, and leaves the others."""
    context, options, x, by = evidence.context, evidence.options, exhibit.x, listed(exhibit.by)
    drawn, faults = [], []
    for y in listed(exhibit.metric):
        try:
            chart = results.means_chart(context.snapshot, x, [y], by, options)
            drawn.append(sweep_figures.result_picture(context, chart, y, x, by, options, Look()))
        except LabbookError as error:
            faults.append(error)
    if not drawn:
        raise faults[0]
    return [Gallery(drawn), *(Paragraph(f"Not shown. {each}", "faint") for each in faults[:1])]
