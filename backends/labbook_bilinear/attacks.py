"""Attacks in the maximum norm. PGD has no random start, and one step of it is FGSM."""

import math

import torch
from torch import Tensor

from labbook_bilinear.backprop import Backprop
from labbook_bilinear.model import BilinearMLP

TOTAL_STEP = 2.5
"""All steps together cover this many radii (Madry et al.), so a single one ends on the surface."""
BATCH_MULTIPLE = 128
"""Fooled images leave a batch this many at a time, since every new shape needs new kernels."""


def attack(
    backprop: Backprop, pixels: Tensor, labels: Tensor, eps: float, steps: int, clip: bool = True
) -> Tensor:
    """Attacked copies of flat images: within `eps` of them, then clipped to [0, 1] if `clip`."""
    low, high = _bounds(pixels, eps, clip)
    attacked = pixels.clone()
    for _ in range(steps):
        _step(backprop, attacked, labels, low, high, TOTAL_STEP * eps / steps)
    return attacked


def robust_images(
    backprop: Backprop, pixels: Tensor, labels: Tensor, eps: float, steps: int
) -> Tensor:
    """Which images are classified correctly before the attack and after each of its steps.

    An image that has been fooled once has an adversarial example, and is attacked no further.
    """
    survives = torch.ones_like(labels, dtype=torch.bool)
    rows = torch.arange(len(labels), device=labels.device)
    low, high = _bounds(pixels, eps, clip=True)
    attacked = pixels.clone()
    for _ in range(steps):
        logits = _step(backprop, attacked, labels, low, high, TOTAL_STEP * eps / steps)
        standing = survives[rows] & (logits.argmax(1) == labels)
        survives[rows] = standing
        count = math.ceil(int(standing.sum()) / BATCH_MULTIPLE) * BATCH_MULTIPLE
        if count == 0:
            return survives
        if count < len(rows):
            kept = (~standing).argsort(stable=True)[:count]
            rows, attacked, labels, low, high = (
                each.index_select(0, kept) for each in (rows, attacked, labels, low, high)
            )
    survives[rows] &= backprop.logits(attacked).argmax(1) == labels
    return survives


def survives_logit_attack(model: BilinearMLP, pixels: Tensor, labels: Tensor, eps: float) -> Tensor:
    """Which images are right before and after the study's FGSM, which ignores the other classes.

    It takes one step down the true class's logit, and clips to each image's own range.
    """
    with torch.enable_grad():
        inputs = pixels.clone().requires_grad_()
        logits = model(inputs)
        (gradient,) = torch.autograd.grad(logits.gather(1, labels[:, None]).sum(), inputs)
    attacked = (pixels - eps * gradient.sign()).clamp(*pixels.aminmax(dim=1, keepdim=True))
    survives: Tensor = (logits.argmax(1) == labels) & (model(attacked).argmax(1) == labels)
    return survives


def _bounds(pixels: Tensor, eps: float, clip: bool) -> tuple[Tensor, Tensor]:
    """Clamping to these is projecting to the ball and then clipping, even for noisy images."""
    low, high = pixels - eps, pixels + eps
    return (low.clamp_(0, 1), high.clamp_(0, 1)) if clip else (low, high)


def _step(
    backprop: Backprop, attacked: Tensor, labels: Tensor, low: Tensor, high: Tensor, size: float
) -> Tensor:
    """Move `attacked` one step uphill, in place. Returns its logits from before the step."""
    logits, gradient = backprop.input_gradient(attacked, labels)
    attacked.add_(gradient.float().sign_(), alpha=size).clamp_(low, high)
    return logits
