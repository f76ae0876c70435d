"""A report as one HTML file that loads nothing else."""

from __future__ import annotations

import base64
import gzip
import io
import json
from collections.abc import Sequence
from typing import Any

import jinja2
from markupsafe import Markup, escape

from labbook import formats
from labbook.plotting.files import encode
from labbook.report.document import Behind, Link, Picture, Report, RunList
from labbook.report.run_list import spelt
from labbook.style import PlainTextFigure

PIXELS_PER_INCH = 96
RASTER_DPI = 130


def to_html(report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("labbook.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"cells": _cells, "link": _link, "image": _image}
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.globals["page_data"] = PageData(report)
    return environment.get_template("report.html").render(report=report)


class PageData:
    """What the page's script works from: the runs, and those behind each number."""

    def __init__(self, report: Report) -> None:
        blocks = (block for section in report.sections for block in section.blocks)
        self.lists = [block for block in blocks if isinstance(block, RunList)]
        self.sets: dict[frozenset[str], int] = {}
        """Each different set of runs is held once, however often it is cited."""
        self.cited: list[dict[str, Any]] = []

    def link(self, behind: Behind) -> Markup:
        number = self.sets.setdefault(ids := frozenset(behind.runs), len(self.sets))
        places = list(map(spelt, behind.places))
        self.cited.append({"set": number, "columns": list(behind.columns), "places": places})
        return _link(Link(formats.counted(len(ids), "run"), f"set-{len(self.cited) - 1}"))

    def packed(self) -> str:
        """Lines of JSON, gzipped, in base 64: a tenth of the size, and never taken for markup."""
        content = io.BytesIO()
        with gzip.open(content, "wt", compresslevel=6, encoding="utf-8") as lines:
            print(
                json.dumps({"sets": list(map(sorted, self.sets)), "cited": self.cited}), file=lines
            )
            for block in self.lists:
                for record in block.records():
                    print(json.dumps(record, separators=(",", ":")), file=lines)
        return base64.b64encode(content.getvalue()).decode()


def _link(link: Link) -> Markup:
    tone = "" if link.tone == "plain" else f' class="{link.tone}"'
    small = f"<small>{escape(link.small)}</small>" if link.small else ""
    return Markup(f'<a href="#{escape(link.anchor)}"{tone}>{escape(link.text)}{small}</a>')


def _cells(row: Sequence[Any], numeric: Sequence[bool], labels: Sequence[str] | None) -> Markup:
    """In Python, since a template's loop is slow over thousands of cells."""
    cells = []
    for index, (value, right) in enumerate(zip(row, numeric, strict=True)):
        content = _link(value) if isinstance(value, Link) else escape(formats.text(value))
        attributes = ' class="n"' if right else ""
        if labels:
            attributes += f' data-label="{escape(labels[index])}"'
        cells.append(f"<td{attributes}>{content}</td>")
    return Markup("".join(cells))


def _image(picture: Picture) -> dict[str, Any]:
    figure = picture.draw()
    if isinstance(figure, PlainTextFigure):
        figure.fix_layout()
    width, height = (round(side * PIXELS_PER_INCH) for side in figure.get_size_inches())
    if picture.raster:
        kind, content = "png", encode(figure, "png", RASTER_DPI)
    else:
        kind, content = "svg+xml", encode(figure, "svg", live_text=True)
    address = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    return {"src": address, "width": width, "height": height}
