"""A library's network, frozen, behind the interface that an SAE reads."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor, nn
from torchvision.transforms import Compose

from labbook.errors import NotApplicable, UsageError
from labbook_vision.augment import random_resized_crop
from labbook_vision.backbone import Backbone
from labbook_vision.data.raw import Pixels
from labbook_vision.kernels import FastKernels
from labbook_vision.stream import StreamShape


class _FarEnough(Exception):
    """Ends a forward pass after the last block that is needed."""


class FrozenModel(nn.Module, Backbone):
    """Always runs the network's own `forward`, so whatever it does between blocks is done."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        network: nn.Module,
        blocks: Sequence[nn.Module],
        shape: StreamShape,
        size: int,
        transform: Compose,
    ) -> None:
        super().__init__()
        self.network = network.eval().requires_grad_(False)
        self.head: nn.Linear | None = None
        self._blocks, self._shape, self.size, self.transform = tuple(blocks), shape, size, transform
        for name in ("mean", "std"):
            values = torch.as_tensor(getattr(transform.transforms[-1], name))
            self.register_buffer(name, values[:, None, None], persistent=False)

    @property
    def stream(self) -> StreamShape:
        return self._shape

    @property
    def dtype(self) -> torch.dtype:
        """The network's number format. The head's is always float32."""
        return next(self.network.parameters()).dtype

    def forward(self, inputs: Tensor) -> Tensor:
        """The logits, or without a head the embeddings."""
        embeddings: Tensor = self.network(inputs).float()
        return embeddings if self.head is None else self.classify(embeddings)

    def pixels(self, images: Sequence[Image]) -> Tensor:
        """Any images, resized and cropped as the library does it, for `preprocess`."""
        return torch.from_numpy(np.stack([fitted(self.transform, each) for each in images]))

    def preprocess(self, pixels: Tensor) -> Tensor:
        if pixels.dtype != torch.uint8 or pixels.shape[1:] != (3, self.size, self.size):
            raise UsageError(
                f"These images are {pixels.dtype} of the shape {list(pixels.shape)}. Give "
                f"torch.uint8 of the shape [batch, 3, {self.size}, {self.size}], as `pixels` does."
            )
        return self._normalized(pixels / 255)

    def augment(self, pixels: Tensor, generator: torch.Generator) -> Tensor:
        return self._normalized(random_resized_crop(pixels / 255, generator))

    def block(self, layer: int) -> nn.Module:
        return self._blocks[layer]

    def run_to(self, inputs: Tensor, layer: int) -> None:
        def stop(*_: Any) -> None:
            raise _FarEnough

        with self._blocks[layer].register_forward_hook(stop), suppress(_FarEnough):
            self._run(inputs)

    def embedding_from(self, residual: Tensor, layer: int) -> Tensor:
        def inject(_: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
            return residual.to(self.dtype), *args[1:]

        blank = residual.new_zeros(len(residual), 3, self.size, self.size, dtype=self.dtype)
        with (
            self._blocks[0].register_forward_pre_hook(inject),
            _skipping(self._blocks[: layer + 1]),
        ):
            return self._run(blank)

    def classify(self, embeddings: Tensor) -> Tensor:
        if self.head is None:
            raise NotApplicable("The images have no labels, so the model has no head.")
        logits: Tensor = self.head(embeddings)
        return logits

    def _run(self, inputs: Tensor) -> Tensor:
        with FastKernels() if inputs.is_cpu else nullcontext():
            embeddings: Tensor = self.network(inputs)
        return embeddings.float()

    def _normalized(self, images: Tensor) -> Tensor:
        return images.sub_(self.mean).div_(self.std).to(self.dtype)


def fitted(transform: Compose, image: Image) -> Pixels:
    """An image as uint8 [3, size, size], by all steps of `transform` but the last two."""
    image = image.convert("RGB")
    for step in transform.transforms[:-2]:
        image = step(image)
    return np.ascontiguousarray(np.array(image).transpose(2, 0, 1))


@contextmanager
def _skipping(blocks: Sequence[nn.Module]) -> Iterator[None]:
    for block in blocks:
        vars(block)["forward"] = lambda x, *_, **__: x
    try:
        yield
    finally:
        for block in blocks:
            del vars(block)["forward"]
