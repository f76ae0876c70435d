"""From stored pixels to the model's input, as a config asks."""

import torch
from torch import Tensor

from labbook_vision import augment
from labbook_vision.hardware import send
from labbook_vit.config import VitConfig

PAPER_MEAN = (0.4112, 0.3572, 0.3556)
PAPER_STD = (0.3062, 0.2936, 0.2970)
IMAGE_EPS = 0.01
"""Added to an image's deviation, so that a flat image's noise is not blown up."""


def channel_statistics(config: VitConfig, channels: int) -> tuple[list[float], list[float]]:
    """The fixed mean and deviation of each channel; for grey images, their averages."""
    pair: tuple[tuple[float, ...], ...] = PAPER_MEAN, PAPER_STD
    if config.pretrained is not None and config.normalize == "pretrained":
        from labbook_vit.pretrained import pixel_statistics

        pair = pixel_statistics(config.pretrained)
    mean, std = pair
    if channels == 3:
        return list(mean), list(std)
    return [sum(mean) / 3], [sum(std) / 3]


def normalized(config: VitConfig, images: Tensor) -> Tensor:
    """Centre and scale [batch, channels, size, size] with values from 0 to 1."""
    if config.normalize == "image":
        centred = images - images.mean((1, 2, 3), keepdim=True)
        return centred / (centred.square().mean((1, 2, 3), keepdim=True).sqrt() + IMAGE_EPS)
    statistics = torch.tensor(channel_statistics(config, images.shape[1]))
    mean, std = send(statistics, images.device)[..., None, None].unbind()
    return (images - mean) / std


def augmented(config: VitConfig, pixels: Tensor, generator: torch.Generator) -> Tensor:
    """The model's input for uint8 pixels, with a separate draw of augmentation for each image."""
    images = pixels / 255
    if config.augment != "none":
        images = augment.random_resized_crop(images, generator)
    if config.flip:
        images = augment.random_flip(images, generator)
    if config.augment != "full":
        return normalized(config, images)
    images = augment.rand_augment(augment.color_jitter(images, generator), generator)
    return augment.random_erase(normalized(config, images), generator)
