"""Pictures of the outermost eigenvectors, in pixel space."""

from itertools import product
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from labbook.backend import StoredRun
from labbook.style import new_figure
from labbook_bilinear.config import config_of
from labbook_bilinear.figures.drawing import (
    check_option,
    check_panels,
    chosen_classes,
    set_heading,
    short,
    show_signed,
    stored_arrays,
)
from labbook_bilinear.stored_arrays import LEVELS, SIGNS, class_names, outermost

PANEL_SIZE = 0.95
"""Inches."""
VIEWS = {
    1: {"": slice(0, 1)},
    3: {"colour": slice(0, 3), "red": slice(0, 1), "green": slice(1, 2), "blue": slice(2, 3)},
}
"""By the number of channels: the pictures of one pattern."""


def eigenvectors(run: StoredRun, classes: str, top: int) -> Figure:
    """A grid of classes against eigenvectors, and for colour images against channels too."""
    stored, names = stored_arrays(run, "spectrum"), class_names(run)
    labels = chosen_classes(classes, names) if classes else stored["classes"].tolist()
    check_option("top", top, 1, min(20, config_of(run).hidden // 2))
    views = VIEWS[stored["patterns"].shape[3]]
    kinds = list(product(range(len(SIGNS)), range(top), views))
    check_panels(len(labels) * len(kinds))
    if run.arrays("all_patterns/classes"):
        stored = stored_arrays(run, "all_patterns")
    values, patterns = _patterns(run, stored, labels, top)

    across = len(views) == 1  # classes run across for grey images, and down for colour
    rows, columns = (len(kinds), len(labels)) if across else (len(labels), len(kinds))
    figure, axes = new_figure(
        rows, columns, (max(PANEL_SIZE * columns + 1.3, 4), (PANEL_SIZE + 0.17) * rows + 0.6)
    )
    for (place, kind), panel in np.ndenumerate(axes.T if across else axes):
        side, rank, view = kinds[kind]
        shown = show_signed(panel, patterns[place, side, rank, views[view]])
        if view == next(iter(views)):
            panel.set_xlabel(f"λ = {values[place, side, rank]:.2g}", fontsize=7, labelpad=2)
    class_titles = [fill(short(names[label], 28), 14) for label in labels]
    kind_titles = [f"{list(SIGNS)[side]} {rank + 1}\n{view}".strip() for side, rank, view in kinds]
    if across:
        _title_edges(axes, rows=kind_titles, columns=class_titles)
    else:
        _title_edges(axes, rows=class_titles, columns=kind_titles)
    bar = figure.colorbar(shown, ax=axes, ticks=[-1, 0, 1], shrink=min(1, 1.6 / rows), pad=0.01)
    bar.set_label("weight / peak", fontsize=8)
    bar.ax.tick_params(labelsize=8)
    set_heading(figure, run, "Eigenvectors")
    return figure


def _patterns(
    run: StoredRun, stored: dict[str, NDArray[Any]], labels: list[int], top: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Eigenvalues and patterns from the database if it has them, and else from the checkpoint."""
    kept = stored["classes"].tolist()
    if top == 1 and set(labels) <= set(kept):
        places = [kept.index(label) for label in labels]
        return stored["values"][places], stored["patterns"][places] / LEVELS
    from labbook_bilinear.loading import load_holdout, load_model  # only this way needs torch

    model = load_model(run)
    sums = load_holdout(run).class_sums(model.head.out_features, model.center)
    return outermost(model.decompose(), sums, labels, top, model.image_shape.tolist())


def _title_edges(axes: NDArray[Any], rows: list[str], columns: list[str]) -> None:
    for panel, title in zip(axes[:, 0], rows, strict=True):
        panel.set_ylabel(title, fontsize=8)
    for panel, title in zip(axes[0], columns, strict=True):
        panel.set_title(title, fontsize=8)
