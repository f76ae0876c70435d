"""A finished ViT run as others use it: its model, its images and their preprocessing."""

from collections.abc import Collection, Iterator
from functools import cache
from itertools import islice

import torch
from PIL.Image import Image
from torch import Tensor, nn

from labbook.backend import Data, StoredRun
from labbook.errors import UsageError
from labbook_vision.backbone import Backbone, ModelImages
from labbook_vision.data import ImageSet, load
from labbook_vision.data.decode import resized
from labbook_vision.data.raw import Indices, Pixels
from labbook_vision.stream import StreamShape, Tap
from labbook_vit.config import VitConfig
from labbook_vit.inputs import augmented, normalized
from labbook_vit.model import VisionTransformer


class TrainedVit(VisionTransformer, Backbone):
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

    @property
    def stream(self) -> StreamShape:
        return self.config.stream_shape()

    def block(self, layer: int) -> nn.Module:
        return self.blocks[layer]

    def run_to(self, inputs: Tensor, layer: int) -> None:
        next(islice(self.residuals(inputs), layer, None))

    def classify(self, embeddings: Tensor) -> Tensor:
        logits: Tensor = self.head(embeddings)
        return logits

    def activations(self, inputs: Tensor, taps: Collection[Tap]) -> dict[Tap, Tensor]:
        """The last CLS comes by the model's own short way, whatever else is read."""
        last = self.shape.depth - 1
        final_cls, before = Tap(last, None, "cls"), Tap(last - 1)
        if final_cls not in taps:
            return super().activations(inputs, taps)
        found = super().activations(inputs, {*taps, before} - {final_cls})
        found[final_cls] = self.blocks[last](found[before], cls_only=True)
        return {tap: found[tap] for tap in taps}


@cache
def hook_widths(config: VitConfig) -> dict[str, int]:
    """The modules of a block that an SAE can read, with their widths."""
    with torch.device("meta"):
        inputs = torch.empty(1, 3, config.image_size, config.image_size)
        return TrainedVit(config, channels=3, classes=2).hook_widths(inputs)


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
    assert run.data is not None
    return _images(_config(run), run.data)


def model_images(config: VitConfig, data: Data) -> ModelImages:
    """The same images, for an SAE."""
    images = _images(config, data)

    def batches(indices: Indices, size: int) -> Iterator[Pixels]:
        for start in range(0, len(indices), size):
            yield images.images[indices[start : start + size]]

    def fit(image: Image) -> Pixels:
        converted = image.convert("L" if images.images.shape[1] == 1 else "RGB")
        return resized(converted, config.image_size).copy()

    return ModelImages(images, batches, fit)


def _images(config: VitConfig, data: Data) -> ImageSet:
    return load(data, config.image_size).subset(config.classes, config.per_class)


def split_tensors(images: ImageSet, split: str, device: torch.device) -> tuple[Tensor, Tensor]:
    """A split's uint8 pixels and its labels, in the device's memory."""
    indices = images.split(split)
    pixels, labels = images.images[indices], images.labels[indices]
    return torch.from_numpy(pixels).to(device), torch.from_numpy(labels).to(device)


def _config(run: StoredRun) -> VitConfig:
    assert isinstance(run.config, VitConfig)
    return run.config
