"""The images of several runs' figures side by side, so that the eye can compare them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from labbook import style

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from matplotlib.image import AxesImage

CELL = 1.25
"""Inches."""


def images(figure: Figure) -> list[AxesImage]:
    return [image for axes in figure.axes for image in axes.images]


def draw(figures: Sequence[Figure], labels: Sequence[str]) -> Figure:
    """A column for each figure, under its label. Each image keeps its colours and its caption."""
    columns = [images(each) for each in figures]
    rows = max(map(len, columns))
    size = (CELL * len(columns) + 0.4, (CELL + 0.15) * rows + 0.4)
    figure, grid = style.new_figure(rows, len(columns), size)
    for cell in grid.flat:
        cell.set(xticks=[], yticks=[], frame_on=False)
    for cells, own, label in zip(grid.T, columns, labels, strict=True):
        cells[0].set_title(label, fontsize=9)
        for cell, image in zip(cells, own, strict=False):
            cell.imshow(image.get_array(), image.get_cmap(), image.norm, interpolation="nearest")
            cell.set_xlabel(image.axes.get_xlabel(), fontsize=8)
    for cell, image in zip(grid[:, 0], columns[0], strict=False):
        cell.set_ylabel(image.axes.get_ylabel(), fontsize=9)
    return figure
