"""A report as one HTML file that loads nothing else."""

from __future__ import annotations

import base64
import math
from collections.abc import Sequence
from typing import Any

import jinja2
from markupsafe import Markup, escape

from labbook import formats
from labbook.plotting.charts import encode
from labbook.report.document import Link, Picture, Report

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
    environment.filters |= {"kind": lambda block: type(block).__name__, "counted": formats.counted}
    environment.globals["run_sets"] = RunSets()
    return environment.get_template("report.html").render(report=report)


class RunSets:
    """Numbers each different set of runs, so that the page holds it once however often it is
    cited."""

    def __init__(self) -> None:
        self.numbers: dict[frozenset[str], int] = {}

    def link(self, runs: Sequence[str]) -> Markup:
        number = self.numbers.setdefault(ids := frozenset(runs), len(self.numbers))
        return _link(Link(formats.counted(len(ids), "run"), f"set-{number}"))

    def data(self) -> list[str]:
        return [" ".join(sorted(ids)) for ids in self.numbers]


def _link(link: Link) -> Markup:
    tone = "" if link.tone == "plain" else f' class="{link.tone}"'
    small = f"<small>{escape(link.small)}</small>" if link.small else ""
    return Markup(f'<a href="#{escape(link.anchor)}"{tone}>{escape(link.text)}{small}</a>')


def _cells(row: Sequence[Any], numeric: Sequence[bool], sortable: bool = False) -> Markup:
    """In Python, since a template's loop is slow over a thousand runs."""
    cells = []
    for value, right in zip(row, numeric, strict=True):
        content = _link(value) if isinstance(value, Link) else escape(formats.text(value))
        attributes = ' class="n"' if right else ""
        if sortable and isinstance(value, float) and not math.isnan(value):
            attributes += f' title="{formats.exact(value)}"'  # all its digits, also to sort by
        cells.append(f"<td{attributes}>{content}</td>")
    return Markup("".join(cells))


def _image(picture: Picture) -> dict[str, Any]:
    figure = picture.draw()
    width, height = (round(side * PIXELS_PER_INCH) for side in figure.get_size_inches())
    if picture.raster:
        kind, content = "png", encode(figure, "png", RASTER_DPI)
    else:
        kind, content = "svg+xml", encode(figure, "svg", live_text=True)
    address = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    return {"src": address, "width": width, "height": height}
