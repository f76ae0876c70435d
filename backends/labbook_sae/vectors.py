"""Where a run's training vectors come from: a shuffled stream from disk, or a sample in memory."""

import math
from collections.abc import Callable, Iterator
from itertools import count
from typing import Protocol

import numpy as np
import torch
from torch import Generator, Tensor

from labbook_vision.activations import Activations
from labbook_vision.hardware import send
from labbook_vision.stream import Tap


class Vectors(Protocol):
    """Activations [count, width], in float32, on the training device."""

    total: int

    def sample(self, most: int, generator: Generator) -> Tensor:
        """Different vectors, drawn at random."""

    def batches(self, first_step: int, size: int, generator: Generator) -> Iterator[Tensor]:
        """The batches from a step on, if `generator` is as it was then."""


class InMemory:
    """Vectors that are all at hand. Batches are drawn with replacement."""

    def __init__(self, vectors: Tensor) -> None:
        self.vectors, self.total = vectors, len(vectors)

    def sample(self, most: int, generator: Generator) -> Tensor:
        return self.vectors[torch.randperm(self.total, generator=generator)[:most]]

    def batches(self, first_step: int, size: int, generator: Generator) -> Iterator[Tensor]:
        while True:
            chosen = torch.randint(self.total, [size], generator=generator)
            yield self.vectors.index_select(0, send(chosen, self.vectors.device))


class Shuffled:
    """Every vector once in each epoch, with at most `buffer` of them in memory.

    An epoch deals the chunks at random into windows that fit the buffer, and shuffles each window.
    The order depends only on the seed, so a resumed run finds its place without reading up to it.
    """

    def __init__(
        self, read: Callable[[int], Tensor], sizes: list[int], buffer: int, seed: int
    ) -> None:
        self.read, self.sizes, self.seed = read, np.array(sizes), seed
        self.total = sum(sizes)
        self.windows = math.ceil(len(sizes) / max(1, buffer // max(sizes)))
        self._chunks: list[int] = []
        self._held = torch.empty(0)

    def sample(self, most: int, generator: Generator) -> Tensor:
        window = self._load(self._deal(epoch=0)[0])
        return window[torch.randperm(len(window), generator=generator)[:most]].float()

    def batches(self, first_step: int, size: int, generator: Generator) -> Iterator[Tensor]:
        parts, lacking = [], size
        for chunks, order in self._orders(first_step * size):
            start = 0
            while start < len(order):
                chosen = order[start : start + lacking]
                window = self._load(chunks)
                parts.append(window.index_select(0, send(chosen, window.device)))
                del window  # or two would be in memory when the next is read
                start, lacking = start + len(chosen), lacking - len(chosen)
                if not lacking:
                    yield torch.cat(parts).float()
                    parts, lacking = [], size

    def _orders(self, position: int) -> Iterator[tuple[list[int], Tensor]]:
        """Each window's chunks and the order of its vectors, from a position in the stream."""
        first_epoch, skipped = divmod(position, self.total)
        for epoch in count(first_epoch):
            for number, chunks in enumerate(self._deal(epoch)):
                size = int(self.sizes[chunks].sum())
                if skipped < size:
                    order = np.random.default_rng([self.seed, epoch, number + 1]).permutation(size)
                    yield chunks, torch.from_numpy(order[skipped:])
                skipped = max(0, skipped - size)

    def _deal(self, epoch: int) -> list[list[int]]:
        order = np.random.default_rng([self.seed, epoch, 0]).permutation(len(self.sizes))
        return [np.sort(chunks).tolist() for chunks in np.array_split(order, self.windows)]

    def _load(self, chunks: list[int]) -> Tensor:
        if chunks is not self._chunks and chunks != self._chunks:
            self._held, start = torch.empty(0), 0
            for chunk in chunks:
                rows = self.read(chunk)
                if start == 0:
                    self._held = rows.new_empty(int(self.sizes[chunks].sum()), rows.shape[1])
                self._held[start : start + len(rows)] = rows
                start += len(rows)
        self._chunks = chunks
        return self._held


def streamed(
    activations: Activations, tap: Tap, per_image: int, views: int, buffer: int, seed: int
) -> Shuffled:
    """All vectors of the "train" split. A chunk is one view of a batch of images."""
    images, batch = len(activations.indices("train")), activations.batch
    sizes = [min(batch, images - start) * per_image for start in range(0, images, batch)]

    def read(chunk: int) -> Tensor:
        view, number = divmod(chunk, len(sizes))
        (rows,) = activations.read("train", tap, view, range(number, number + 1))
        return rows.flatten(0, 1)

    return Shuffled(read, sizes * (1 + views), buffer, seed)


def sampled(
    activations: Activations, tap: Tap, per_image: int, views: int, buffer: int, seed: int
) -> InMemory:
    """The vectors of the "sae_train" split. Of too many, each batch gives its share at random."""
    total = len(activations.indices("sae_train")) * per_image * (1 + views)
    kept, generator = min(total, buffer), torch.Generator().manual_seed(seed)
    vectors, seen = torch.empty(0), 0
    for view in range(1 + views):
        for batch in activations.read("sae_train", tap, view):
            rows = batch.flatten(0, 1).float()
            if seen == 0:
                vectors = rows.new_empty(kept, rows.shape[1])
            start, end = seen * kept // total, (seen + len(rows)) * kept // total
            vectors[start:end] = rows[torch.randperm(len(rows), generator=generator)[: end - start]]
            seen += len(rows)
    return InMemory(vectors)
