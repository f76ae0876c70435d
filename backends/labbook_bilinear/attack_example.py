"""One test image, clean and attacked, in terms of the eigenvectors that it activates."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from labbook.backend import Run, StoredRun
from labbook.errors import NotApplicable
from labbook_bilinear.attacks import attack
from labbook_bilinear.backprop import Backprop
from labbook_bilinear.config import config_of
from labbook_bilinear.decomposition import Decomposition
from labbook_bilinear.images import Images
from labbook_bilinear.model import BilinearMLP, model_input
from labbook_bilinear.stored_arrays import to_unit_peak

PREFIX = "attack_example/"


@dataclass(frozen=True)
class AttackExample:
    """Where a first axis has two entries, they are for the clean and the attacked image."""

    image: int
    labels: list[int]
    """The true class, and the strongest other one after the attack."""
    values: Tensor  # [classes, width]
    terms: Tensor  # [2, classes, width]
    patterns: NDArray[Any]  # [2, channels, height, width]: each label's most active eigenvector
    pixels: Tensor | None = None  # [2, channels, height, width]

    def keep(self, run: Run) -> None:
        """Store all but the pixels, which the lab book never holds."""
        run.array(f"{PREFIX}image_and_labels", np.array([self.image, *self.labels]))
        run.array(f"{PREFIX}values", self.values.numpy())
        run.array(f"{PREFIX}terms", self.terms.numpy())
        run.array(f"{PREFIX}patterns", self.patterns.astype(np.float16))

    @classmethod
    def kept(cls, run: StoredRun) -> Self | None:
        """What `keep` stored, if it has run."""
        arrays = {name.removeprefix(PREFIX): each for name, each in run.arrays(PREFIX).items()}
        if not arrays:
            return None
        image, *labels = arrays["image_and_labels"].tolist()
        values, terms = torch.tensor(arrays["values"]), torch.tensor(arrays["terms"])
        return cls(image, labels, values, terms, arrays["patterns"].astype(np.float32))


def attack_example(
    run: StoredRun, model: BilinearMLP, test: Images, image: int | None = None
) -> AttackExample:
    """A test image under PGD; by default the first that PGD fools."""
    config, decomposition = config_of(run), model.decompose()
    eps, steps = config.test_pgd_eps or config.eps, config.attack_steps
    backprop = Backprop.of(model).folded()
    if image is None:
        image, attacked = first_fooled(backprop, test, eps, steps)
    else:
        attacked = attack(backprop, *test.take(torch.tensor([image])), eps, steps)
    clean, truth = test.take(torch.tensor([image]))
    pixels = torch.cat([clean, attacked])
    inputs = model_input(pixels, model.center)
    terms = decomposition.terms(inputs)
    labels = [int(truth), int(terms[1].sum(1).index_fill(0, truth, -torch.inf).argmax())]
    shape = [2, *model.image_shape.tolist()]
    patterns = [
        pattern_for(decomposition, inputs[row], label, int(terms[row, label].argmax()))
        for row, label in enumerate(labels)
    ]
    stacked = np.stack(patterns).reshape(shape)
    return AttackExample(image, labels, decomposition.values, terms, stacked, pixels.view(shape))


def pattern_for(decomposition: Decomposition, x: Tensor, label: int, index: int) -> NDArray[Any]:
    """One eigenvector's flat pattern, with the sign that agrees with the model's input `x`."""
    aligned = decomposition.of_classes([label]).aligned_with(x[None])
    return to_unit_peak((aligned.vectors[0, index] @ aligned.embed).numpy())


def first_fooled(backprop: Backprop, test: Images, eps: float, steps: int) -> tuple[int, Tensor]:
    """The first image that is right before PGD and wrong after it, and its attacked pixels."""
    for indices in torch.arange(len(test.labels)).split(64):
        pixels, labels = test.take(indices)
        attacked = attack(backprop, pixels, labels, eps, steps)
        right_before = backprop.logits(pixels).argmax(1) == labels
        fooled = right_before & (backprop.logits(attacked).argmax(1) != labels)
        if fooled.any():
            return int(indices[fooled][0]), attacked[fooled][:1]
    raise NotApplicable(
        f"PGD at {eps:g} turns no right answer into a wrong one. To draw an image all the same, "
        "add --set image=0."
    )
