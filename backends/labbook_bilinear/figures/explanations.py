"""Figures that explain one test image by the eigenvectors that it activates."""

from dataclasses import dataclass
from typing import Any

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from torch import Tensor

from labbook.backend import StoredRun
from labbook.errors import DataNotFound, Unavailable
from labbook.style import new_figure
from labbook_bilinear.attack_example import AttackExample, attack_example, pattern_for
from labbook_bilinear.config import config_of
from labbook_bilinear.figures.drawing import (
    NEGATIVE,
    POSITIVE,
    check_option,
    set_heading,
    short,
    show_pixels,
    show_signed,
)
from labbook_bilinear.loading import load_holdout, load_model
from labbook_bilinear.model import model_input
from labbook_bilinear.stored_arrays import class_names

BARS = 10


@dataclass(frozen=True)
class Panels:
    """Draws eigenvectors and their activations under their names."""

    values: Tensor
    names: list[str]

    def tag(self, label: int, index: int) -> str:
        """An eigenvector's name: +1 has the most positive eigenvalue, −1 the most negative."""
        values = self.values[label]
        return f"+{len(values) - index}" if values[index] > 0 else f"−{index + 1}"

    def activations(self, panel: Axes, terms: Tensor, label: int) -> None:
        """Draw a class's largest activations."""
        top = _largest(terms[label])
        title = f"Class {self.names[label]}: logit {terms[label].sum():.3g}"
        _bars(panel, terms[label, top], [self.tag(label, index) for index in top], title)
        panel.set(xlabel="eigenvector", ylabel="activation")

    def pattern(self, panel: Axes, pattern: NDArray[Any], label: int, index: int) -> None:
        """Draw one eigenvector in pixel space."""
        show_signed(panel, pattern)
        panel.set_title(
            f"Class {self.names[label]}, eigenvector {self.tag(label, index)}", fontsize=9
        )

    def changes(self, by_class: Axes, by_vector: Axes, change: Tensor, always: set[int]) -> None:
        """Draw the largest changes of logits, with those of `always`, and of single activations."""
        labels = sorted(always.union(_largest(change.sum(1))))
        names = [short(self.names[label], 14) for label in labels]
        _bars(by_class, change.sum(1)[labels], names, "Change of logits")
        by_class.set(xlabel="class", ylabel="change")
        top = _largest(change.flatten())
        pairs = [divmod(each, change.shape[1]) for each in top]
        names = [f"{short(self.names[label], 14)}: {self.tag(label, at)}" for label, at in pairs]
        _bars(by_vector, change.flatten()[top], names, "Largest changes of activations")
        by_vector.set(xlabel="class: eigenvector")


def explanation(run: StoredRun, image: int) -> Figure:
    """Rows for the clean image, the attacked one, and the difference between them."""
    example, config = _example(run, image), config_of(run)
    panels = Panels(example.values, [short(name) for name in class_names(run)])
    figure, axes = new_figure(3, 3, (9, 7.6))
    for row, title in enumerate(["Clean", "Attacked"]):
        terms, label = example.terms[row], example.labels[row]
        guess = panels.names[int(terms.sum(1).argmax())]
        axes[row, 0].set_title(f"{title}: predicted {guess}", fontsize=9)
        panels.activations(axes[row, 1], terms, label)
        panels.pattern(axes[row, 2], example.patterns[row], label, int(terms[label].argmax()))
    eps = config.test_pgd_eps or config.eps
    axes[2, 0].set_title(f"Perturbation: PGD, ε = {eps:g}", fontsize=9)
    if example.pixels is None:
        for panel in axes[:, 0]:
            panel.set_axis_off()
            panel.text(0.5, 0.5, "needs the checkpoint\nand the data", ha="center", fontsize=8)
    else:
        clean, attacked = example.pixels.numpy()
        show_pixels(axes[0, 0], clean)
        show_pixels(axes[1, 0], attacked)
        show_signed(axes[2, 0], (attacked - clean) / eps)
    before, after = example.terms
    panels.changes(axes[2, 1], axes[2, 2], after - before, set(example.labels))
    truth = panels.names[example.labels[0]]
    set_heading(figure, run, f"Test image {example.image}, of class {truth}")
    return figure


def contributions(run: StoredRun, image: int) -> Figure:
    """A row for each of the three highest logits: its activations, and its two extreme patterns."""
    model = load_model(run)
    decomposition, test, shape = model.decompose(), load_holdout(run), model.image_shape.tolist()
    panels = Panels(decomposition.values, [short(name) for name in class_names(run)])
    check_option("image", image, 0, len(test.labels) - 1)
    pixels, labels = test.take(torch.tensor([image]))
    inputs = model_input(pixels, model.center)
    terms = decomposition.terms(inputs)[0]
    leaders = terms.sum(1).argsort(descending=True)[:3].tolist()
    figure, axes = new_figure(len(leaders), 4, (11, 2.3 * len(leaders) + 0.3))
    show_pixels(axes[0, 0], pixels.reshape(shape).numpy())
    axes[0, 0].set_title(f"Class {panels.names[int(labels)]}", fontsize=9)
    for panel in axes[1:, 0]:
        panel.set_axis_off()
    for row, label in zip(axes, leaders, strict=True):
        panels.activations(row[1], terms, label)
        extremes = [int(terms[label].argmax()), int(terms[label].argmin())]
        for panel, index in zip(row[2:], extremes, strict=True):
            pattern = pattern_for(decomposition, inputs[0], label, index)
            panels.pattern(panel, pattern.reshape(shape), label, index)
    set_heading(figure, run, f"For and against the highest logits of test image {image}")
    return figure


def _example(run: StoredRun, image: int) -> AttackExample:
    """From the checkpoint and the data, or without them from what the lab book keeps."""
    try:
        model, test = load_model(run), load_holdout(run)
    except (Unavailable, DataNotFound):
        kept = AttackExample.kept(run)
        if kept is None or image not in (-1, kept.image):
            raise
        return kept
    check_option("image", image, -1, len(test.labels) - 1)
    return attack_example(run, model, test, None if image < 0 else image)


def _largest(values: Tensor) -> list[int]:
    return values.abs().topk(min(BARS, len(values))).indices.tolist()


def _bars(panel: Axes, heights: Tensor, names: list[str], title: str) -> None:
    colours = [POSITIVE if height > 0 else NEGATIVE for height in heights]
    panel.bar(range(len(names)), heights.numpy(), color=colours)
    panel.axhline(0, color="black", linewidth=0.7)
    upright = max(map(len, names)) > 3
    panel.set_xticks(range(len(names)), names, fontsize=7, rotation=90 if upright else 0)
    panel.set_title(title, fontsize=9)
