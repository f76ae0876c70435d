"""Charts of what the measures recorded: spectra, truncation, stability and masks."""

import math
from itertools import cycle, product
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from labbook.backend import StoredRun
from labbook.errors import Unavailable, unknown
from labbook.style import COLORS, new_figure
from labbook_bilinear.config import config_of
from labbook_bilinear.figures.drawing import (
    NEGATIVE,
    POSITIVE,
    check_option,
    check_panels,
    chosen_classes,
    missing,
    set_heading,
    short,
    stored_arrays,
)
from labbook_bilinear.peers import comparable, no_peers
from labbook_bilinear.stored_arrays import MAX_K, SIGNS, class_names


def spectra(run: StoredRun, classes: str, top: int) -> Figure:
    """A panel for each class: the magnitudes of its eigenvalues, coloured by sign."""
    values, names = stored_arrays(run, "spectrum")["largest"], class_names(run)
    labels = chosen_classes(classes, names) if classes else list(range(len(values)))
    check_option("top", top, 1, 4096)
    check_panels(len(labels))
    if max(labels) >= len(values) or values.shape[1] < min(top, config_of(run).hidden):
        values = run.config.load(run).decompose().by_magnitude().numpy()
    values = values[labels, :top]
    columns = min(5, len(labels))
    rows = math.ceil(len(labels) / columns)
    figure, axes = new_figure(rows, columns, (max(1.75 * columns + 0.5, 4), 1.45 * rows + 0.7))
    edges = np.arange(values.shape[1] + 1) + 0.5
    for panel, label, spectrum in zip(axes.flat, labels, values, strict=False):
        panel.stairs(spectrum.clip(min=0), edges, fill=True, color=POSITIVE)
        panel.stairs((-spectrum).clip(min=0), edges, fill=True, color=NEGATIVE)
        panel.set_ylim(0, 1.05 * np.abs(values).max() or 1)
        panel.set_title(short(names[label]), fontsize=9)
        panel.tick_params(labelleft=panel in axes[:, 0])
    for panel in axes.flat[len(labels) :]:
        panel.set_axis_off()
    key = [Patch(color=POSITIVE, label="positive"), Patch(color=NEGATIVE, label="negative")]
    axes[0, -1].legend(handles=key, frameon=False, fontsize=8, handlelength=1)
    figure.supxlabel("rank by magnitude", fontsize=9)
    figure.supylabel("|eigenvalue|", fontsize=9)
    part = f" of {len(labels)} of {len(names)} classes" if len(labels) < len(names) else ""
    set_heading(figure, run, f"Spectra{part}")
    return figure


def truncation(run: StoredRun) -> Figure:
    """Accuracy by k, against the same weights with every eigenvector."""
    by_k = {int(at["k"]): value for at, value in run.results("truncated_accuracy")}
    if not by_k:
        raise missing(run, "spectrum")
    width, ks = max(by_k), sorted(k for k in by_k if k <= MAX_K)
    figure, axes = new_figure()
    panel = axes[0, 0]
    panel.plot(ks, [by_k[k] for k in ks], "o-", markersize=3, color=COLORS[0], label="truncated")
    full = f"all {width} eigenvectors: {by_k[width]:.2%}"
    panel.axhline(by_k[width], color="black", linestyle="--", linewidth=0.8, label=full)
    panel.set(xlabel="eigenvectors kept for each class, by |eigenvalue|", ylabel="test accuracy")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    panel.legend(frameon=False, fontsize=9, loc="lower right")
    set_heading(figure, run, "Truncation")
    return figure


def similarity(run: StoredRun, sign: str) -> Figure:
    """Cosine by rank within each width, signed and absolute, and from this width to the others."""
    if sign not in SIGNS:
        raise unknown("sign", sign, SIGNS)
    config, side = config_of(run), list(SIGNS).index(sign)
    if config.layers == 1 and not config.final_norm and not run.arrays("stability/"):
        raise Unavailable(no_peers(run))
    across = {int(width): each for width, each in stored_arrays(run, "stability").items()}
    within = _within_each_width(run)
    plans = [("signed", within, "Same width"), ("absolute", within, "Same width")]
    if across.keys() - {config.hidden}:
        plans.append(("absolute", across, f"Against width {config.hidden}"))
    colours = dict(zip(sorted(across | within), cycle(COLORS)))
    figure, axes = new_figure(1, len(plans), (3.5 * len(plans), 3.2))
    for panel, (kind, by_width, title) in zip(axes[0], plans, strict=True):
        for width in sorted(by_width):
            cosine = ("signed", "absolute").index(kind)
            mean, margin = by_width[width][:, cosine, side].astype(float)
            ranks, colour = np.arange(len(mean)) + 1, colours[width]
            panel.plot(ranks, mean, "o-", markersize=2.5, linewidth=1.2, color=colour, label=width)
            panel.fill_between(ranks, mean - margin, mean + margin, color=colour, alpha=0.18, lw=0)
        panel.set(xlabel=f"rank among {sign} eigenvalues", ylabel=f"{kind} cosine")
        panel.set(ylim=(-1 if kind == "signed" else 0, 1), xticks=[1, 5, 10, 15, 20])
        panel.set_title(title, fontsize=9)
    axes[0, -1].legend(title="width", frameon=False, fontsize=8, title_fontsize=8, ncols=2)
    set_heading(figure, run, "Eigenvectors of different seeds, with 90% intervals")
    return figure


def _within_each_width(run: StoredRun) -> dict[int, NDArray[Any]]:
    """The cosines between seeds of each width. Every run of a width has stored the same ones."""
    members = {width: list(seeds.values())[-1] for width, seeds in comparable(run).items()}
    members[config_of(run).hidden] = run
    within = {}
    for width, member in members.items():
        stored = member.arrays("stability/").get(f"stability/{width}")
        if stored is not None:
            within[width] = stored
    return within


def mask_effect(run: StoredRun, pixels: str) -> Figure:
    """Accuracy and targeted errors by the strength of a mask."""
    titles = {"mask_accuracy": "test accuracy", "mask_target_rate": "taken for the mask's class"}
    regions = {str(at["pixels"]) for at, _ in run.results("mask_accuracy")}
    if not regions:
        raise missing(run, "masks")
    if pixels not in regions:
        raise unknown("set of pixels", pixels, regions)
    spaces, kinds = {"hidden": COLORS[0], "pixel": COLORS[1]}, {"dual": "o-", "permuted": "o--"}
    figure, axes = new_figure(1, 2, (8, 3.2))
    for panel, (result, title) in zip(axes[0], titles.items(), strict=True):
        rows = run.results(result)
        for space, kind in product(spaces, kinds):
            wanted = {"pixels": pixels, "space": space, "mask": kind}.items()
            points = np.array(sorted((at["std"], v) for at, v in rows if wanted <= at.items()))
            label = f"{kind}, {space} space"
            panel.plot(*points.T, kinds[kind], markersize=3, color=spaces[space], label=label)
        panel.set(xlabel="standard deviation of the mask", ylabel=title, ylim=(0, 1))
        panel.yaxis.set_major_formatter(PercentFormatter(1))
    axes[0, 1].legend(frameon=False, fontsize=8, loc="upper left")
    set_heading(figure, run, f"Masks built from the weights, on {pixels} pixels")
    return figure
