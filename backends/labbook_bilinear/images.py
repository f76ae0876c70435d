"""A split's images, held as bytes on the device and handed out as pixels in [0, 1]."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from labbook_bilinear.model import model_input
from labbook_vision.data import ImageSet


@dataclass(frozen=True)
class Images:
    """Flat images and their labels."""

    raw: Tensor  # [images, pixels], uint8
    labels: Tensor

    @classmethod
    def of(cls, data: ImageSet, split: str, device: torch.device) -> Self:
        """One split, in the source's order."""
        indices = data.split(split)
        raw = torch.from_numpy(data.images[indices]).flatten(1)
        return cls(raw.to(device), torch.from_numpy(data.labels[indices]).to(device))

    def take(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        """A fresh copy of some images' pixels, and their labels."""
        return _pixels(self.raw.index_select(0, indices)), self.labels[indices]

    def batches(self, chunks: int = 1) -> Iterator[tuple[Tensor, Tensor]]:
        """All pixels and labels, in order."""
        size = chunks * chunk_size(self.raw)
        return zip(map(_pixels, self.raw.split(size)), self.labels.split(size), strict=True)

    def mean(self) -> Tensor:
        """The mean image."""
        return torch.stack([pixels.sum(0) for pixels, _ in self.batches()]).sum(0) / len(self.raw)

    def class_sums(self, classes: int, center: bool) -> Tensor:
        """The sum of the model's inputs for each class, [classes, pixels]."""
        sums = torch.zeros(classes, self.raw.shape[1], device=self.raw.device)
        for pixels, labels in self.batches():
            sums.index_add_(0, labels, model_input(pixels, center))
        return sums


def chunk_size(images: Tensor) -> int:
    """How many flat images to work on at once: on a CPU, as many as its cores' caches hold."""
    pixels = 2**19 * min(8, torch.get_num_threads()) if images.is_cpu else 2**25
    return max(256, pixels // images.shape[1] // 256 * 256)


def _pixels(raw: Tensor) -> Tensor:
    return raw.float().div_(255)
