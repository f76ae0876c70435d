"""Initial weights. Every scheme starts biases at 0 and LayerNorm's gains at 1."""

import math

import torch
from torch import Generator, Tensor

from labbook_vit.shape import Shape

Weights = dict[str, Tensor]
WAVE_RADIANS = 12
"""How far a typical position wave turns from one side of the image to the other."""


def initialize(weights: Weights, shape: Shape, scheme: str, generator: Generator) -> None:
    """Fill a model's state dict in place."""
    for name, each in weights.items():
        if name.endswith("bias"):
            each.zero_()
        elif "norm" in name:
            each.fill_(1)
        else:
            each.normal_(0, 1e-6 if name == "cls_token" else 0.02, generator=generator)
    schemes = {"timm": _timm, "prisma": _prisma, "lecun": _lecun}
    schemes[scheme](weights, shape, generator)


def _timm(weights: Weights, shape: Shape, generator: Generator) -> None:
    """Deviation 0.02, except for the patches, which keep torch's default for a convolution."""
    bound = (shape.channels * shape.patch**2) ** -0.5
    weights["patch_embed.proj.weight"].uniform_(-bound, bound, generator=generator)


def _prisma(weights: Weights, shape: Shape, generator: Generator) -> None:
    """What ViT-Prisma does in effect: it stores matrices input-first, which swaps their fans."""
    head_width = shape.width // shape.heads
    qkv = math.sqrt(6 / (head_width * (shape.width + shape.heads)))
    out = math.sqrt(6 / (shape.width * (head_width + shape.heads)))
    for name, each in weights.items():
        if name.endswith("qkv.weight"):
            each.uniform_(-qkv, qkv, generator=generator)
        elif name.endswith("attn.proj.weight"):
            each.uniform_(-out, out, generator=generator)
        elif name.endswith(("fc1.weight", "fc2.weight", "head.weight")):
            each.normal_(0, math.sqrt(2 / len(each)), generator=generator)
        elif name == "patch_embed.proj.weight":
            each.normal_(0, math.sqrt(2 / each[0].numel()), generator=generator)


def _lecun(weights: Weights, shape: Shape, generator: Generator) -> None:
    """Deviation 1 / sqrt(inputs), which keeps a signal's size, and positions as large as patches.

    From timm's 0.02 the blocks are nearly linear, and a short run is spent on growing them.
    """
    for name, each in weights.items():
        if name.endswith("weight") and each.ndim > 1:
            each.normal_(0, each[0].numel() ** -0.5, generator=generator)
    weights["pos_embed"][0, 1:] = _waves(shape, generator)


def _waves(shape: Shape, generator: Generator) -> Tensor:
    """A random plane wave for each coordinate, so that neighbours start alike; [patches, width]."""
    side = torch.arange(shape.grid) / shape.grid
    frequencies = WAVE_RADIANS * torch.randn(2, shape.width, generator=generator)
    phases = 2 * math.pi * torch.rand(shape.width, generator=generator)
    return (torch.cartesian_prod(side, side) @ frequencies + phases).cos()
