"""Random augmentation of a batch of square images, with a separate draw for each image.

The distributions are torchvision's. Every draw comes from the given CPU generator, so a seed means
the same on every device, and the host never waits for the device that holds the images. All of a
batch's draws are made first, as `Stage`s, so that `apply` can send them in one copy.
"""

import math
from collections.abc import Callable
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from labbook_vision import image_ops as ops
from labbook_vision.hardware import send_together

Operation = Callable[[Tensor, Tensor], Tensor]
"""From images and one amount for each to images."""

BOX_TRIES = 10
MAGNITUDE = 9 / 30
"""RandAugment's strength: level 9 on its scale from 0 to 30."""
MIXUP_ALPHA = 0.8
CUTMIX_ALPHA = 1.0


class Stage(NamedTuple):
    """A change to a batch whose draws are made: `function(images, *arguments)`."""

    function: Callable[..., Tensor]
    arguments: list[Tensor]
    """On the CPU."""


def apply(images: Tensor, stages: list[Stage]) -> Tensor:
    """Take the images through the stages, in order."""
    arguments = []
    for stage in stages:
        arguments += stage.arguments
    sent = iter(send_together(arguments, images.device))
    for stage in stages:
        images = stage.function(images, *islice(sent, len(stage.arguments)))
    return images


def draw_seed(generator: Generator) -> int:
    """A seed for another generator."""
    return int(torch.randint(2**62, (), generator=generator))


def random_boxes(
    count: int,
    size: int,
    area: tuple[float, float],
    aspect: tuple[float, float],
    longest: int,
    generator: Generator,
) -> tuple[Tensor, Tensor]:
    """Boxes (top, left, height, width) with sides up to `longest`, and whether a try fitted."""
    shares = torch.empty(count, BOX_TRIES).uniform_(*area, generator=generator)
    logs = torch.empty(count, BOX_TRIES).uniform_(*map(math.log, aspect), generator=generator)
    sides = (size * (shares * torch.stack([-logs, logs]).exp()).sqrt()).round()  # [2, count, tries]
    found, first = (sides <= longest).all(0).max(1)
    sides = sides[:, torch.arange(count), first].T.where(found[:, None], size)
    corners = (torch.rand(count, 2, generator=generator) * (size - sides + 1)).floor()
    return torch.cat([corners, sides], 1), found


def random_resized_crop(images: Tensor, generator: Generator) -> Tensor:
    """`draw_crop`, applied at once."""
    return apply(images, draw_crop(images, generator))


def draw_crop(images: Tensor, generator: Generator) -> list[Stage]:
    """Crop 80 to 100% of each image, and stretch it back."""
    size = images.shape[-1]
    boxes, _ = random_boxes(len(images), size, (0.8, 1.0), (3 / 4, 4 / 3), size, generator)
    return [Stage(ops.resized_crop, [boxes])]


def draw_flip(images: Tensor, generator: Generator) -> list[Stage]:
    """Mirror each image with probability 0.5."""
    chosen = torch.rand(len(images), generator=generator) < 0.5
    return [Stage(ops.mirror, [chosen.float()])]


def draw_erase(images: Tensor, generator: Generator) -> list[Stage]:
    """With probability 0.25, set a box of 2 to 33% of an image to zero."""
    size = images.shape[-1]
    boxes, found = random_boxes(
        len(images), size, (0.02, 0.33), (1 / 3.3, 1 / 0.3), size - 1, generator
    )
    chosen = found & (torch.rand(len(images), generator=generator) < 0.25)
    return [Stage(ops.erase, [boxes * chosen[:, None]])]


def chosen_operations(operations: list[Operation], choices: Tensor, amounts: Tensor) -> Stage:
    """Give image i the operation `choices[i]` with `amounts[i]`, in one call per operation."""
    counts = choices.bincount(minlength=len(operations)).tolist()

    def by_group(images: Tensor, order: Tensor, amounts: Tensor, back: Tensor) -> Tensor:
        groups = images.index_select(0, order).split(counts)
        done = []
        for operation, group, own in zip(operations, groups, amounts.split(counts), strict=True):
            if len(group):
                done.append(operation(group, own))
        return torch.cat(done).index_select(0, back)

    order = choices.argsort(stable=True)
    return Stage(by_group, [order, amounts[order], order.argsort()])


JITTER: list[Operation] = [
    lambda images, amounts: ops.brightness(images, 1 + 0.4 * amounts),
    lambda images, amounts: ops.contrast(images, 1 + 0.4 * amounts),
    lambda images, amounts: ops.saturation(images, 1 + 0.4 * amounts),
    lambda images, amounts: ops.hue(images, 0.1 * amounts),
]
"""Colour jitter (0.4, 0.4, 0.4, 0.1), for amounts from -1 to 1."""


def draw_jitter(images: Tensor, generator: Generator) -> list[Stage]:
    """Change brightness, contrast, saturation and hue, in an order of each image's own."""
    stages = []
    for choices in torch.rand(len(JITTER), len(images), generator=generator).argsort(0):
        amounts = torch.empty(len(images)).uniform_(-1, 1, generator=generator)
        stages.append(chosen_operations(JITTER, choices, amounts))
    return stages


def _warp(size: int, change: list[list[float]], scale: float = 1) -> Operation:
    """The warp by the matrix `scale × identity + sign × change`."""
    signed = torch.tensor([-1.0, 1.0])[:, None, None] * torch.tensor(change)
    both = ops.warp_sources(scale * torch.eye(2, 3) + signed, size)
    both_on = cache(both.to)  # each device gets its copy once
    return lambda x, signs: ops.warp(x, both_on(x.device).index_select(0, (signs > 0).long()))


@cache
def rand_augment_operations(size: int) -> dict[str, Operation]:
    """RandAugment's operations under torchvision's names, for signs of -1 or 1."""
    shear, factor = 0.3 * MAGNITUDE, 0.9 * MAGNITUDE
    shift = int(150 / 331 * size * MAGNITUDE) * 2 / size
    angle = math.radians(30 * MAGNITUDE)
    sin, cos = math.sin(angle), math.cos(angle)
    return {
        "Identity": lambda x, signs: x,
        "ShearX": _warp(size, [[0, shear, shear], [0, 0, 0]]),
        "ShearY": _warp(size, [[0, 0, 0], [shear, 0, shear]]),
        "TranslateX": _warp(size, [[0, 0, -shift], [0, 0, 0]]),
        "TranslateY": _warp(size, [[0, 0, 0], [0, 0, -shift]]),
        "Rotate": _warp(size, [[0, -sin, 0], [sin, 0, 0]], cos),
        "Brightness": lambda x, signs: ops.brightness(x, 1 + factor * signs),
        "Color": lambda x, signs: ops.saturation(x, 1 + factor * signs),
        "Contrast": lambda x, signs: ops.contrast(x, 1 + factor * signs),
        "Sharpness": lambda x, signs: ops.sharpness(x, 1 + factor * signs),
        "Posterize": lambda x, signs: ops.posterize(x, round(8 - 4 * MAGNITUDE)),
        "Solarize": lambda x, signs: ops.solarize(x, 1 - MAGNITUDE),
        "AutoContrast": lambda x, signs: ops.autocontrast(x),
        "Equalize": lambda x, signs: ops.equalize(x),
    }


def draw_rand_augment(images: Tensor, generator: Generator) -> list[Stage]:
    """Give each image two of RandAugment's operations."""
    operations = list(rand_augment_operations(images.shape[-1]).values())
    stages = []
    for choices in torch.randint(len(operations), (2, len(images)), generator=generator):
        signs = torch.randint(2, (len(images),), generator=generator) * 2.0 - 1
        stages.append(chosen_operations(operations, choices, signs))
    return stages


def random_mix(images: Tensor, targets: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
    """With probability 0.5, Mixup or CutMix each image and its target with the one before.

    This alone is drawn once for the batch, as in timm. `targets` are [batch, classes].
    """
    draw = np.random.default_rng(draw_seed(generator))  # torch's Beta takes no generator
    if draw.random() < 0.5:
        return images, targets
    others, size = images.roll(1, 0), images.shape[-1]
    if draw.random() < 0.5:
        share = float(draw.beta(MIXUP_ALPHA, MIXUP_ALPHA))
        mixed = images.lerp(others, share)
    else:
        half = int(size * math.sqrt(draw.beta(CUTMIX_ALPHA, CUTMIX_ALPHA)) / 2)
        rows, columns = (slice(max(0, at - half), at + half) for at in draw.integers(size, size=2))
        mixed = images.clone()
        mixed[..., rows, columns] = others[..., rows, columns]
        share = mixed[0, 0, rows, columns].numel() / size**2
    return mixed, targets.lerp(targets.roll(1, 0), share)
