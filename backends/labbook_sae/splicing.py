"""The model's output on the holdout, with other values in place of those that an SAE reads."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from labbook_vision import cache
from labbook_vision.activations import OUTPUT, Activations
from labbook_vision.stream import Tap, Tokens


class Cut(NamedTuple):
    """A batch of images, halfway through the model."""

    read: Tensor
    """What the SAE reads, for every token: [images, length, width], in float32."""
    before: Tensor | None
    """For a hook, the residual stream that enters its block."""


def taps_for(layer: int, hook: str | None) -> list[Tap]:
    """What must be known of an image to go on from this place."""
    return [Tap(layer, hook), Tap(layer - 1)] if hook else [Tap(layer)]


@dataclass(frozen=True)
class Splicer:
    """One place in a model. Outputs are logits where there are labels, and else embeddings."""

    activations: Activations
    layer: int
    hook: str | None = None

    def cuts(self, numbers: range | None = None) -> Iterator[Cut]:
        """The holdout, a batch at a time."""
        taps = taps_for(self.layer, self.hook)
        self.activations.store("holdout", taps)
        numbers = numbers or range(self.activations.batch_count("holdout"))
        streams = [self.activations.read("holdout", tap, 0, numbers) for tap in taps]
        for read, *before in zip(*streams, strict=True):
            yield Cut(read.float(), before[0] if before else None)

    def clean(self) -> Tensor:
        """The model's own outputs."""
        return torch.cat([self._output(x) for x in self.activations.read("holdout", OUTPUT)]).cpu()

    def spliced(self, tokens: Tokens, replace: Callable[[Tensor], Tensor]) -> Tensor:
        """The outputs with those tokens passed through `replace`."""
        return torch.cat([self._output(x) for x in self._embeddings(tokens, replace)]).cpu()

    def zeroed(self, tokens: Tokens) -> Tensor:
        """The outputs with those tokens set to zero, which all SAEs at this place share."""
        activations, count = self.activations, len(self.activations.indices("holdout"))
        shape = activations.shape
        if self.hook is None and shape.count(tokens) == shape.length:
            # Nothing is left of the image, so one guess stands for all.
            zeros = torch.zeros(1, shape.length, shape.width, device=activations.device)
            return self.output_with(Cut(zeros, None), tokens, zeros).cpu().expand(count, -1)

        def compute(numbers: range) -> Iterator[cache.Outputs]:
            for embeddings in self._embeddings(tokens, torch.zeros_like, numbers):
                yield {name: embeddings}

        name = f"zeroed-{self.layer}-{self.hook}-{tokens}"
        key = f"{activations.key('holdout')}-zeroed"  # its own lock: it may start the other pass
        zeroed = cache.CachedPass(key, count, activations.batch, compute)
        zeroed.fill([name])
        batches = zeroed.batches(name, zeroed.numbers)
        return torch.cat([self._output(x.to(activations.device)) for x in batches]).cpu()

    def output_with(self, cut: Cut, tokens: Tokens, new: Tensor) -> Tensor:
        """Go on to a batch's outputs, with `new` in place of `tokens`."""
        return self._output(self._embedding_with(cut, tokens, new))

    def _embeddings(
        self, tokens: Tokens, replace: Callable[[Tensor], Tensor], numbers: range | None = None
    ) -> Iterator[Tensor]:
        shape = self.activations.shape
        last = self.hook is None and self.layer == shape.depth - 1
        if last and shape.head_reads_only_cls and tokens == "all":
            tokens = "cls"
        for cut in self.cuts(numbers):
            yield self._embedding_with(cut, tokens, replace(cut.read[:, shape.positions(tokens)]))

    def _embedding_with(self, cut: Cut, tokens: Tokens, new: Tensor) -> Tensor:
        spliced, model = cut.read.clone(), self.activations.model
        spliced[:, self.activations.shape.positions(tokens)] = new
        if self.hook is None:
            return model.embedding_from(spliced, self.layer)
        assert cut.before is not None
        return model.embedding_with(cut.before, self.layer, self.hook, spliced)

    def _output(self, embeddings: Tensor) -> Tensor:
        if self.activations.class_names:
            return self.activations.model.classify(embeddings)
        return embeddings
