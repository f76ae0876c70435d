"""Figures that explain one test image by the eigenvectors that it activates."""

from dataclasses import dataclass

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from labbook.backend import StoredRun
from labbook.errors import Unavailable
from labbook.style import new_figure
from labbook_bilinear.attacks import attack
from labbook_bilinear.backprop import Backprop
from labbook_bilinear.config import config_of
from labbook_bilinear.decomposition import Decomposition
from labbook_bilinear.figures.drawing import (
    NEGATIVE,
    POSITIVE,
    check_option,
    set_heading,
    short,
    show_pixels,
    show_signed,
)
from labbook_bilinear.images import Images
from labbook_bilinear.loading import load_holdout, load_model
from labbook_bilinear.model import BilinearMLP, model_input
from labbook_bilinear.stored_arrays import class_names, to_unit_peak

BARS = 10


@dataclass(frozen=True)
class Explainer:
    """A model and its eigenvectors, and the panels that can be drawn from them."""

    model: BilinearMLP
    decomposition: Decomposition
    names: list[str]

    def terms(self, pixels: Tensor) -> Tensor:
        """One image's activations, [classes, width]."""
        return self.decomposition.terms(model_input(pixels, self.model.center))[0]

    def tag(self, label: int, index: int) -> str:
        """An eigenvector's name: +1 has the most positive eigenvalue, −1 the most negative."""
        values = self.decomposition.values[label]
        return f"+{len(values) - index}" if values[index] > 0 else f"−{index + 1}"

    def image(self, panel: Axes, pixels: Tensor, title: str) -> None:
        """Draw an image."""
        show_pixels(panel, pixels.reshape(self.model.image_shape.tolist()).numpy())
        panel.set_title(title, fontsize=9)

    def activations(self, panel: Axes, terms: Tensor, label: int) -> None:
        """Draw a class's largest activations."""
        top = _largest(terms[label])
        title = f"Class {self.names[label]}: logit {terms[label].sum():.3g}"
        _bars(panel, terms[label, top], [self.tag(label, index) for index in top], title)
        panel.set(xlabel="eigenvector", ylabel="activation")

    def pattern(self, panel: Axes, pixels: Tensor, label: int, index: int) -> None:
        """Draw one eigenvector in pixel space, with the sign that agrees with an image."""
        decomposition = self.decomposition.of_classes([label]).aligned_with(
            model_input(pixels, self.model.center)
        )
        pattern = decomposition.vectors[0, index] @ decomposition.embed
        show_signed(panel, to_unit_peak(pattern.numpy()).reshape(self.model.image_shape.tolist()))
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
    explainer, test = _open(run)
    config = config_of(run)
    eps, steps = config.test_pgd_eps or config.eps, config.attack_steps
    backprop = Backprop.of(explainer.model).folded()
    check_option("image", image, -1, len(test.labels) - 1)
    if image < 0:
        image, attacked = first_fooled(backprop, test, eps, steps)
    else:
        attacked = attack(backprop, *test.take(torch.tensor([image])), eps, steps)
    clean, labels = test.take(torch.tensor([image]))
    before, after = explainer.terms(clean), explainer.terms(attacked)
    rival = int(after.sum(1).index_fill(0, labels, -torch.inf).argmax())

    figure, axes = new_figure(3, 3, (9, 7.6))
    rows = [("Clean", clean, before, int(labels)), ("Attacked", attacked, after, rival)]
    for panels, (title, pixels, terms, label) in zip(axes, rows, strict=False):
        guess = explainer.names[int(terms.sum(1).argmax())]
        explainer.image(panels[0], pixels, f"{title}: predicted {guess}")
        explainer.activations(panels[1], terms, label)
        explainer.pattern(panels[2], pixels, label, int(terms[label].argmax()))
    change = ((attacked - clean) / eps).reshape(explainer.model.image_shape.tolist())
    show_signed(axes[2, 0], change.numpy())
    axes[2, 0].set_title(f"Perturbation: PGD, ε = {eps:g}", fontsize=9)
    explainer.changes(axes[2, 1], axes[2, 2], after - before, {int(labels), rival})
    set_heading(figure, run, f"Test image {image}, of class {explainer.names[int(labels)]}")
    return figure


def contributions(run: StoredRun, image: int) -> Figure:
    """A row for each of the three highest logits: its activations, and its two extreme patterns."""
    explainer, test = _open(run)
    check_option("image", image, 0, len(test.labels) - 1)
    pixels, labels = test.take(torch.tensor([image]))
    terms = explainer.terms(pixels)
    leaders = terms.sum(1).argsort(descending=True)[:3].tolist()
    figure, axes = new_figure(len(leaders), 4, (11, 2.3 * len(leaders) + 0.3))
    explainer.image(axes[0, 0], pixels, f"Class {explainer.names[int(labels)]}")
    for panel in axes[1:, 0]:
        panel.set_axis_off()
    for panels, label in zip(axes, leaders, strict=True):
        explainer.activations(panels[1], terms, label)
        explainer.pattern(panels[2], pixels, label, int(terms[label].argmax()))
        explainer.pattern(panels[3], pixels, label, int(terms[label].argmin()))
    set_heading(figure, run, f"For and against the highest logits of test image {image}")
    return figure


def first_fooled(backprop: Backprop, test: Images, eps: float, steps: int) -> tuple[int, Tensor]:
    """The first image that is right before PGD and wrong after it, and its attacked pixels."""
    for indices in torch.arange(len(test.labels)).split(64):
        pixels, labels = test.take(indices)
        attacked = attack(backprop, pixels, labels, eps, steps)
        right_before = backprop.logits(pixels).argmax(1) == labels
        fooled = right_before & (backprop.logits(attacked).argmax(1) != labels)
        if fooled.any():
            return int(indices[fooled][0]), attacked[fooled][:1]
    raise Unavailable(f"PGD at {eps:g} turns no right answer into a wrong one. Try --set image=0.")


def _open(run: StoredRun) -> tuple[Explainer, Images]:
    model = load_model(run)
    explainer = Explainer(model, model.decompose(), [short(name) for name in class_names(run)])
    return explainer, load_holdout(run)


def _largest(values: Tensor) -> list[int]:
    return values.abs().topk(min(BARS, len(values))).indices.tolist()


def _bars(panel: Axes, heights: Tensor, names: list[str], title: str) -> None:
    colours = [POSITIVE if height > 0 else NEGATIVE for height in heights]
    panel.bar(range(len(names)), heights.numpy(), color=colours)
    panel.axhline(0, color="black", linewidth=0.7)
    upright = max(map(len, names)) > 3
    panel.set_xticks(range(len(names)), names, fontsize=7, rotation=90 if upright else 0)
    panel.set_title(title, fontsize=9)
