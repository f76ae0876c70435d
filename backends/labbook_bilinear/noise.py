"""Gaussian input noise: additive, unclipped, and drawn anew for every batch."""

from typing import Literal

import torch
from torch import Tensor

WINDOW_STRIDE = 67
"""A prime, so that the windows of neighbouring images shift both down and across."""


def gaussian_rows(like: Tensor, generator: torch.Generator, overlap: bool) -> Tensor:
    """Standard normal noise, [images, pixels].

    With `overlap`, the rows are staggered windows on one short draw, at a tenth of the cost. Each
    image's pixels still get independent values, and so does each pixel across the batch.
    """
    images, pixels = like.shape
    stride = min(WINDOW_STRIDE, pixels) if overlap else pixels
    draw = torch.randn((images - 1) * stride + pixels, generator=generator, device=like.device)
    return draw.unfold(0, pixels, stride)


def add_noise(
    pixels: Tensor,
    level: float,
    kind: Literal["std", "image-l2", "batch-l2"],
    probability: float,
    generator: torch.Generator,
    overlap: bool = False,
) -> Tensor:
    """Add noise to flat images in place, each with `probability`; `kind` says what `level` is."""
    noise = gaussian_rows(pixels, generator, overlap)
    hit = torch.rand(len(pixels), 1, generator=generator, device=pixels.device) < probability
    gain = level * hit.float()
    if kind != "std":
        lengths = torch.linalg.vector_norm(noise, dim=1, keepdim=True)
        gain /= lengths if kind == "image-l2" else torch.linalg.vector_norm(lengths)
    return pixels.addcmul_(noise, gain)
