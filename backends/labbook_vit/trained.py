"""A finished ViT run as others use it: its model, its images and their preprocessing."""

from typing import cast

import torch
from torch import Tensor

from labbook.backend import StoredRun
from labbook_vision.data import ImageSet, load
from labbook_vit.config import Vit
from labbook_vit.inputs import normalized
from labbook_vit.model import VisionTransformer


def load_model(run: StoredRun) -> VisionTransformer:
    """The kept weights as a frozen float32 model on the CPU. This needs no data."""
    weights = run.weights()
    channels, classes = weights["patch_embed.proj.weight"].shape[1], len(weights["head.bias"])
    with torch.device("meta"):
        model = VisionTransformer(_config(run).shape(channels, classes))
    model.load_state_dict(weights, assign=True)
    return model.eval().requires_grad_(False)


def load_images(run: StoredRun) -> ImageSet:
    """The run's data at its image size, cut to its classes and images per class."""
    config = _config(run)
    assert run.data is not None
    return load(run.data, config.image_size).subset(config.classes, config.per_class)


def split_tensors(images: ImageSet, split: str, device: torch.device) -> tuple[Tensor, Tensor]:
    """A split's uint8 pixels and its labels, in the device's memory."""
    indices = images.split(split)
    pixels, labels = images.images[indices], images.labels[indices]
    return torch.from_numpy(pixels).to(device), torch.from_numpy(labels).to(device)


def preprocess(run: StoredRun, pixels: Tensor) -> Tensor:
    """Turn uint8 [batch, channels, size, size] into the model's float32 input."""
    return normalized(_config(run), pixels / 255)


def _config(run: StoredRun) -> Vit:
    return cast(Vit, run.config)
