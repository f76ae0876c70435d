"""From stored pixels to the model's input, as a config asks."""

import torch
from torch import Tensor

from labbook_vision import augment
from labbook_vit.config import VitConfig

PAPER_MEAN = (0.4112, 0.3572, 0.3556)
PAPER_STD = (0.3062, 0.2936, 0.2970)
IMAGE_EPS = 0.01
"""Added to an image's deviation, so that a flat image's noise is not blown up."""


def channel_statistics(config: VitConfig, channels: int) -> tuple[list[float], list[float]]:
    """The fixed mean and deviation of each channel; for grey images, their averages."""
    mean: tuple[float, ...] = PAPER_MEAN
    std: tuple[float, ...] = PAPER_STD
    if config.pretrained is not None and config.normalize == "pretrained":
        from labbook_vit.pretrained import pixel_statistics

        mean, std = pixel_statistics(config.pretrained)
    if channels == 3:
        return list(mean), list(std)
    return [sum(mean) / 3], [sum(std) / 3]


def normalized(config: VitConfig, images: Tensor) -> Tensor:
    """Centre and scale [batch, channels, size, size] with values from 0 to 1."""
    return augment.apply(images, [_normalization(config, images.shape[1])])


def augmented(config: VitConfig, pixels: Tensor, generator: torch.Generator) -> Tensor:
    """The model's input for uint8 pixels, with a separate draw of augmentation for each image."""
    stages = []
    if config.augment != "none":
        stages += augment.draw_crop(pixels, generator)
    if config.flip:
        stages += augment.draw_flip(pixels, generator)
    if config.augment == "full":
        stages += augment.draw_jitter(pixels, generator)
        stages += augment.draw_rand_augment(pixels, generator)
    stages.append(_normalization(config, pixels.shape[1]))
    if config.augment == "full":
        stages += augment.draw_erase(pixels, generator)
    return augment.apply(pixels / 255, stages)


def _normalization(config: VitConfig, channels: int) -> augment.Stage:
    if config.normalize == "image":
        return augment.Stage(_by_own_statistics, [])
    mean, std = torch.tensor(channel_statistics(config, channels))[..., None, None]
    return augment.Stage(lambda images, mean, std: (images - mean) / std, [mean, std])


def _by_own_statistics(images: Tensor) -> Tensor:
    centred = images - images.mean((1, 2, 3), keepdim=True)
    return centred / (centred.square().mean((1, 2, 3), keepdim=True).sqrt() + IMAGE_EPS)
