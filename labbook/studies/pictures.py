"""A study's exhibits of backends' own pictures: one for each run, or side by side in one figure."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from labbook.errors import Unavailable
from labbook.formats import counted, describe_at, format_param, number
from labbook.plotting import montage
from labbook.query import selection
from labbook.query.columns import listed, order_all
from labbook.query.snapshot import Node
from labbook.registry.records import Status
from labbook.report import figures_section
from labbook.report.context import ReportContext
from labbook.report.document import Behind, Block, Folded, Gallery, Paragraph, Picture, Terms
from labbook.report.figures_section import Failure
from labbook.studies.definition import Exhibit
from labbook.studies.evidence import Evidence

MAX_PICTURED = 24


def exhibit_pictures(evidence: Evidence, exhibit: Exhibit) -> list[Block]:
    """Of the first finished run at each level of `by`, or of `columns`."""
    context, by = evidence.context, listed(exhibit.columns or exhibit.by)
    nodes = selection.select(context.snapshot, exhibit.where, [evidence.sweep])
    nodes = [node for node in nodes if node.run.status == Status.DONE]
    if not nodes:
        raise Unavailable("No finished run matches.")
    columns = [selection.values_of(nodes, name, "by") for name in by]
    first: dict[tuple[object, ...], Node] = {}
    for node, *levels in zip(nodes, *columns, strict=True):
        first.setdefault(tuple(levels), node)
    drawn: dict[tuple[object, ...], list[Picture]] = {}
    failures: list[Failure] = []
    for key in sorted(first, key=order_all)[:MAX_PICTURED]:
        made = [_of_run(context, first[key], exhibit, name) for name in exhibit.figures]
        failures += [each for each in made if isinstance(each, Failure)]
        if pictures := [each for each in made if isinstance(each, Picture)]:
            drawn[key] = pictures
    if exhibit.columns and drawn and all(montage.images(p.draw()) for [p] in drawn.values()):
        labels = [_column_label(by, key, first[key], exhibit.metric) for key in drawn]
        blocks = _side_by_side([each for [each] in drawn.values()], labels, exhibit)
    else:
        places = [describe_at(dict(zip(by, key, strict=True))) for key in drawn]
        blocks = _one_by_one(list(drawn.values()), places, [first[key] for key in drawn], exhibit)
    if len(first) > MAX_PICTURED:
        blocks.append(Paragraph(f"And {counted(len(first) - MAX_PICTURED, 'more run')}.", "faint"))
    if drawn:
        blocks.append(Terms(evidence.terms(*by)))
    offers = figures_section.offered(context, next(iter(first.values())))
    return blocks + figures_section.not_drawn(failures) + offers


def _one_by_one(
    drawn: Sequence[list[Picture]], places: Sequence[str], nodes: Sequence[Node], exhibit: Exhibit
) -> list[Block]:
    folds: list[Block] = []
    for pictures, place, node in zip(drawn, places, nodes, strict=True):
        label = ", ".join(filter(None, [place, *_results(node, exhibit.metric)]))
        if exhibit.folded:
            folds.append(Folded(label or node.run.id, [Gallery(pictures)]))
        elif label:
            for picture in pictures:
                picture.caption = f"{label}. {picture.caption}"
    if exhibit.folded or not drawn:
        return folds
    return [Gallery([picture for pictures in drawn for picture in pictures])]


def _side_by_side(
    pictures: Sequence[Picture], labels: Sequence[str], exhibit: Exhibit
) -> list[Block]:
    first, runs = pictures[0], [run for each in pictures for run in each.behind.runs]
    caption = f"{first.caption} Each column is one run, and the command draws the first."
    draw = partial(montage.draw, [each.draw() for each in pictures], labels)
    behind = Behind(runs, [*listed(exhibit.columns), *listed(exhibit.metric)])
    gallery = Gallery([Picture(draw, caption, first.command, behind, raster=True)])
    return [Folded("Ours", [gallery]) if exhibit.folded else gallery]


def _column_label(by: Sequence[str], key: Sequence[object], node: Node, metrics: str) -> str:
    levels = [f"{name} {format_param(level)}" for name, level in zip(by, key, strict=True)]
    return "\n".join([*levels, *_results(node, metrics)])


def _results(node: Node, names: str) -> list[str]:
    found = (node.record(name, {}) for name in listed(names))
    return [f"{each.name} {number(each.value)}" for each in found if each]


def _of_run(context: ReportContext, node: Node, exhibit: Exhibit, name: str) -> Picture | Failure:
    """Options may need a checkpoint where the plain picture needs only the database."""
    options = {key: str(value) for key, value in exhibit.options.items()}
    made = figures_section.portrait(context, node, name, options)
    if isinstance(made, Failure) and options:
        made = figures_section.portrait(context, node, name, {})
        if isinstance(made, Picture):
            asked = " ".join(map("=".join, options.items()))
            made.caption += f" With the defaults, since {asked} can't be drawn here."
    return made
