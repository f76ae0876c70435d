"""What labbook needs of a library of pretrained models."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn
from torchvision.transforms import Compose

from labbook.errors import UsageError
from labbook_pretrained.config import EXAMPLE


@dataclass(frozen=True)
class Layout:
    """Where a network keeps its blocks, and what its sequence holds."""

    blocks: Sequence[nn.Module]
    image_size: int
    patch: int
    grid: int
    prefix_tokens: int
    has_cls: bool


@dataclass(frozen=True)
class LibraryModel(ABC):
    """One model of a library, by its full name."""

    name: str

    @abstractmethod
    def build(self, size: int | None, weights: str | None = None) -> nn.Module:
        """The network from images of this size to embeddings, with a file's weights, or random."""

    @abstractmethod
    def layout(self, network: Any) -> Layout | None:
        """The parts of such a network, if it is a transformer."""

    @abstractmethod
    def transform(self, size: int) -> Compose:
        """The library's preprocessing. Its last two steps make a tensor and normalize it."""

    @abstractmethod
    def published_weights(self) -> str:
        """The path of the weights that go with the name, downloaded if need be."""

    def refusal(self) -> UsageError:
        """The error for a model whose blocks don't pass on one sequence of tokens."""
        return UsageError(
            f'"{self.name}" is not a vision transformer with one sequence of tokens, so it has no '
            f"residual stream to read; CNNs and Swin have none. Use one such as {EXAMPLE}."
        )
