"""What an SAE reads of its parent: a frozen transformer, and the images that it takes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor, nn

from labbook_vision.data.imageset import SplitSet
from labbook_vision.data.raw import Indices, Pixels
from labbook_vision.stream import StreamShape, Tap


@dataclass(frozen=True)
class ModelImages:
    """A data set as one model sees it."""

    data: SplitSet
    batches: Callable[[Indices, int], Iterator[Pixels]]
    """Some images, so many at a time, as uint8 [batch, channels, size, size]."""
    fit: Callable[[Image], Pixels]
    """Any other image in that form, [channels, size, size]."""

    def take(self, indices: Sequence[int]) -> Pixels:
        """A few images at once."""
        return np.concatenate(list(self.batches(np.asarray(indices), len(indices))))


class Backbone(ABC):
    """A frozen vision transformer. Layer l is the residual stream after block l."""

    @property
    @abstractmethod
    def stream(self) -> StreamShape:
        """Its sizes."""

    @abstractmethod
    def block(self, layer: int) -> nn.Module:
        """One of its blocks."""

    @abstractmethod
    def preprocess(self, pixels: Tensor) -> Tensor:
        """The input for uint8 images [batch, channels, size, size]."""

    @abstractmethod
    def augment(self, pixels: Tensor, generator: torch.Generator) -> Tensor:
        """As `preprocess`, for a random view of each image."""

    @abstractmethod
    def run_to(self, inputs: Tensor, layer: int) -> None:
        """Run the blocks up to `layer` and no further, on every token, for their hooks' sake."""

    @abstractmethod
    def embedding_from(self, residual: Tensor, layer: int) -> Tensor:
        """Go on from a layer to the model's output for each image, [batch, size], in float32."""

    @abstractmethod
    def classify(self, embeddings: Tensor) -> Tensor:
        """The logits for such outputs."""

    def activations(self, inputs: Tensor, taps: Collection[Tap]) -> dict[Tap, Tensor]:
        """What passes each tap, [batch, tokens, width], from one pass that ends at the deepest."""
        seen: dict[tuple[int, str | None], Tensor] = {}

        def keep(place: tuple[int, str | None], _: nn.Module, args: Any, output: Any) -> None:
            seen[place] = args[0] if place[0] < 0 else _first(output)

        with ExitStack() as hooks:
            for layer, hook in {(tap.layer, tap.hook) for tap in taps}:
                module = self.block(max(layer, 0)).get_submodule(hook or "")
                hooks.enter_context(module.register_forward_hook(partial(keep, (layer, hook))))
            self.run_to(inputs, max(0, *(tap.layer for tap in taps)))
        return {tap: self.select(seen[tap.layer, tap.hook], tap) for tap in taps}

    def select(self, sequences: Tensor, tap: Tap) -> Tensor:
        """A tap's tokens, of whole sequences."""
        if tap.tokens is None:
            return sequences
        if tap.tokens == "mean":
            return sequences[:, self.stream.positions("patches")].float().mean(1, keepdim=True)
        return sequences[:, self.stream.positions(tap.tokens)]

    def embedding_with(self, before: Tensor, layer: int, hook: str, new: Tensor) -> Tensor:
        """Go on from the stream `before` a block, with `new` as the output of a module in it."""

        def replace(_: nn.Module, args: Any, output: Any) -> Any:
            own = _first(output)  # a last block may compute only CLS
            spliced = new[:, : own.shape[1]].to(own.dtype)
            return (spliced, *output[1:]) if isinstance(output, tuple) else spliced

        with self.block(layer).get_submodule(hook).register_forward_hook(replace):
            return self.embedding_from(before, layer - 1)

    def hook_widths(self, inputs: Tensor) -> dict[str, int]:
        """The modules of a block that give a vector for each token, and the vectors' widths."""
        widths = {}

        def keep(name: str, _: nn.Module, args: Any, output: Any) -> None:
            found = _first(output)
            if found.shape[:-1] == (len(inputs), self.stream.length):
                widths[name] = found.shape[-1]

        with ExitStack() as hooks:
            for name, module in self.block(0).named_modules():
                if name and not isinstance(module, nn.Identity | nn.Dropout):
                    hooks.enter_context(module.register_forward_hook(partial(keep, name)))
            self.run_to(inputs, 0)
        return widths


def _first(output: Tensor | tuple[Tensor, ...]) -> Tensor:
    """Torch's attention module also returns its weights."""
    return output[0] if isinstance(output, tuple) else output
