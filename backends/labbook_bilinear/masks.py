"""Adversarial masks from the weights: fixed images that switch one eigenvector on."""

import torch
from torch import Tensor

from labbook_bilinear.decomposition import Decomposition
from labbook_vision.kernels import linear

INVERTED = 10
"""Eigenvectors of each class that a mask is blind to, but for its own."""
USED = 3


def dual_patterns(decomposition: Decomposition, space: str) -> Tensor:
    """The duals of each class's most positive eigenvectors, as images: [classes, top, pixels].

    A dual has overlap 1 with its own eigenvector and 0 with the rest. Inverting in "pixel" space
    makes that exact. Pearce et al. invert in "hidden" space and then map to pixels, which is
    inexact but leans on the embedding's strong directions.
    """
    # Duals need independent vectors, so a narrow model inverts fewer.
    top = min(INVERTED, max(1, min(decomposition.embed.shape) // len(decomposition.values)))
    end = decomposition.outermost(top)
    return _duals(end.patterns()) if space == "pixel" else _duals(end.vectors) @ decomposition.embed


def _duals(rows: Tensor) -> Tensor:
    duals: Tensor = torch.linalg.pinv(rows.flatten(0, 1).cpu().double()).T
    return duals.to(rows).reshape(rows.shape)


def unit_masks(
    decomposition: Decomposition, rival_sums: Tensor, allowed: Tensor, space: str
) -> Tensor:
    """Masks [classes, top, pixels] on the `allowed` pixels, with a standard deviation of 1.

    `rival_sums` holds, for each class, the sum of the other classes' inputs. A mask takes the sign
    that adds to those inputs' overlap with its eigenvector, instead of cancelling it.
    """
    masks = dual_patterns(decomposition.aligned_with(rival_sums), space)[:, :USED] * allowed
    return masks / masks.std(dim=2, keepdim=True)


def permuted(masks: Tensor, allowed: Tensor, generator: torch.Generator) -> Tensor:
    """The control: each mask with its values shuffled among the `allowed` pixels."""
    values = masks[..., allowed]
    order = torch.rand(values.shape, generator=generator).argsort(dim=-1).to(masks.device)
    shuffled = masks.clone()
    shuffled[..., allowed] = values.gather(-1, order)
    return shuffled


def logit_changes(
    decomposition: Decomposition, hidden: Tensor, mask: Tensor
) -> tuple[Tensor, Tensor]:
    """Adding s times `mask` to inputs adds s * first + s^2 * second to their logits, exactly.

    `hidden` holds the embedded inputs. With m the embedded mask, first is 2 h Q_c m,
    [images, classes], and second is m Q_c m, [classes].
    """
    embedded = decomposition.embed @ mask
    weights = decomposition.values * (decomposition.vectors @ embedded)
    pulled = (weights[:, None, :] @ decomposition.vectors)[:, 0]  # Q_c m: [classes, width]
    return linear(hidden, 2 * pulled), pulled @ embedded


def mask_outcomes(
    decomposition: Decomposition, inputs: Tensor, labels: Tensor, masks: Tensor, scales: Tensor
) -> tuple[Tensor, Tensor]:
    """At each scale, averaged over masks: the accuracy, and how often an image of another class
    is taken for the mask's."""
    hidden = linear(inputs, decomposition.embed)
    logits = decomposition.truncated_logits(inputs, [len(decomposition.embed)])[:, 0].contiguous()
    steps = scales[:, None, None]
    accuracies, targeted = [], []
    for target, class_masks in enumerate(masks):
        rivals = labels != target
        for mask in class_masks:
            first, second = logit_changes(decomposition, hidden, mask)
            guesses = (logits + steps * (first + steps * second)).argmax(2)  # [scales, images]
            accuracies.append((guesses == labels).float().mean(1))
            targeted.append((guesses[:, rivals] == target).float().mean(1))
    return torch.stack(accuracies).mean(0), torch.stack(targeted).nanmean(0)
