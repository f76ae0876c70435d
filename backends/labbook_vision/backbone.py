"""What a backend offers so that an SAE can read its transformer. This module imports no torch."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Protocol, Self

from labbook.backend import StoredRun
from labbook_vision.config import ClassifierBackend

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from labbook_vision.data import ImageSet

Tokens = Literal["cls", "patches", "all"]


@dataclass(frozen=True)
class StreamShape:
    """The sizes of a transformer's residual stream."""

    width: int
    depth: int
    grid: int
    """Patches along one side of an image."""
    prefix_tokens: int = 1
    """The tokens before the patches. CLS is the first."""

    @property
    def length(self) -> int:
        """Tokens in an image."""
        return self.prefix_tokens + self.grid**2

    def positions(self, tokens: Tokens) -> slice:
        """The one token selector: training, splicing and counting all index the token axis so."""
        if tokens == "cls":
            return slice(1)
        if tokens == "patches":
            return slice(self.prefix_tokens, None)
        return slice(None)


class Backbone(Protocol):
    """A frozen vision transformer. Layer l is the residual stream after block l."""

    def to(self, device: torch.device) -> Self:
        """The same model on a device."""

    def preprocess(self, pixels: Tensor) -> Tensor:
        """The input for uint8 images [batch, channels, size, size]."""

    def augment(self, pixels: Tensor, generator: torch.Generator) -> Tensor:
        """As `preprocess`, for a random view of each image."""

    def residuals(self, images: Tensor) -> Iterator[Tensor]:
        """Each layer in turn, [batch, tokens, width], computed only when it is asked for."""

    def cls_by_layer(self, images: Tensor) -> Tensor:
        """The CLS token of every layer, [depth, batch, width]."""

    def logits_from(self, residual: Tensor, layer: int) -> Tensor:
        """Go on to the output from a layer."""


class BackboneBackend(ClassifierBackend):
    """A backend whose runs can be an SAE's parents."""

    @abstractmethod
    def stream_shape(self) -> StreamShape:
        """The sizes of a resolved config's model. This needs neither weights nor data."""

    @abstractmethod
    def images(self, run: StoredRun) -> ImageSet:
        """The run's data, at the size that its model takes."""

    @abstractmethod
    def load(self, run: StoredRun) -> Backbone:
        """The run's model, on the CPU."""


def backbone_config(run: StoredRun) -> BackboneBackend:
    """The settings of an SAE's parent."""
    assert isinstance(run.config, BackboneBackend)
    return run.config
