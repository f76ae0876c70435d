"""A finished ViT run as others use it: its model, its images and their preprocessing."""

import torch
from torch import Tensor

from labbook.backend import StoredRun
from labbook.errors import UsageError
from labbook_vision.data import ImageSet, load
from labbook_vit.config import VitConfig
from labbook_vit.inputs import augmented, normalized
from labbook_vit.model import VisionTransformer


class TrainedVit(VisionTransformer):
    """A ViT with the preprocessing that it was trained with."""

    def __init__(self, config: VitConfig, channels: int, classes: int) -> None:
        super().__init__(config.shape(channels, classes))
        self.config = config

    def preprocess(self, pixels: Tensor) -> Tensor:
        """The input for uint8 images [batch, channels, size, size]."""
        sizes = [self.shape.channels, self.shape.image_size, self.shape.image_size]
        if pixels.dtype != torch.uint8 or list(pixels.shape[1:]) != sizes:
            raise UsageError(
                f"These images are {pixels.dtype} of the shape {list(pixels.shape)}. "
                f"Give torch.uint8 of the shape [batch, {', '.join(map(str, sizes))}]."
            )
        return normalized(self.config, pixels / 255)

    def augment(self, pixels: Tensor, generator: torch.Generator) -> Tensor:
        """As `preprocess`, with the augmentation of training, or resized crops if it had none."""
        config = self.config
        if config.augment == "none":  # every view of an image would be the same
            config = config.model_copy(update={"augment": "light"})
        return augmented(config, pixels, generator)


def load_model(run: StoredRun) -> TrainedVit:
    """The kept weights as a frozen float32 model on the CPU. This needs no data."""
    weights = run.weights()
    channels, classes = weights["patch_embed.proj.weight"].shape[1], len(weights["head.bias"])
    with torch.device("meta"):
        model = TrainedVit(_config(run), channels, classes)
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


def _config(run: StoredRun) -> VitConfig:
    assert isinstance(run.config, VitConfig)
    return run.config
