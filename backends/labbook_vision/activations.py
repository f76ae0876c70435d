"""What a run's transformer computes on its own images: done once, and then read from disk."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch
from rich.filesize import decimal
from torch import Tensor

from labbook.backend import Run, StoredRun
from labbook_vision import cache, kernels
from labbook_vision.backbone import Backbone
from labbook_vision.data.raw import Indices
from labbook_vision.parent import backbone_config
from labbook_vision.stream import Tap

CPU_TOKENS, GPU_TOKENS = 2048, 16_384
"""Tokens in a batch of images: on a CPU few enough to stay in its cache."""
OUTPUT = Tap(10**6)
"""Stands for the model's output, which comes after every layer."""
NOTICEABLE_SECONDS = 3


class Activations:
    """The activations of `parent`'s model, in batches of images. `user` shows the progress."""

    def __init__(self, parent: StoredRun, device: torch.device, user: Run | None = None) -> None:
        assert parent.data is not None
        self.parent, self.device, self.user = parent, device, user
        self.config = backbone_config(parent)
        self.images = self.config.images(parent.data)
        self.class_names = self.images.data.class_names
        self.shape = self.config.stream_shape()
        tokens = CPU_TOKENS if device.type == "cpu" else GPU_TOKENS
        self.batch = max(1, tokens // self.shape.length)
        self._indices: dict[str, Indices] = {}
        self._keys: dict[tuple[str, int], str] = {}
        self._told: set[tuple[int, int]] = set()

    @cached_property
    def model(self) -> Backbone:
        """The transformer, which a full cache often makes needless."""
        return self.config.backbone(self.parent, self.device)

    def indices(self, split: str) -> Indices:
        """A split's images, in the order of its batches.

        "train" has a fixed random order, so that any stretch of it is a fair sample.
        """
        if split not in self._indices:
            indices, most = self.images.data.split(split), self.config.max_holdout
            if split == "train":
                indices = np.random.default_rng(0).permutation(indices)
            elif split == "holdout" and most is not None and len(indices) > most:
                indices = indices[np.arange(most) * len(indices) // most]
            self._indices[split] = indices
        return self._indices[split]

    def labels(self, split: str) -> Tensor:
        """The labels of those images."""
        return torch.from_numpy(self.images.data.labels[self.indices(split)])

    def batch_count(self, split: str) -> int:
        """How many batches they make."""
        return math.ceil(len(self.indices(split)) / self.batch)

    def store(self, split: str, taps: Collection[Tap], view: int = 0) -> None:
        """Put what passes these taps on disk, by one pass that ends at the deepest one missing."""
        known = self._pass(split, taps, view)
        if missing := [tap for tap in taps if not known.has(_name(tap))]:
            whole = self._pass(split, [*missing, *self._spares(split, missing)], view, shown=True)
            whole.fill([_name(tap) for tap in missing], partial(self._tell, whole.count))

    def read(
        self, split: str, tap: Tap, view: int = 0, numbers: range | None = None
    ) -> Iterator[Tensor]:
        """Batches [images, tokens, width] on the device, as the model's number format has them.

        View 0 is the plain images, and the others are augmented. `numbers` picks some batches,
        which are computed for this call alone unless `store` has been called.
        """
        if numbers is None:
            self.store(split, [tap], view)
        one = self._pass(split, [tap], view)
        for batch in one.batches(_name(tap), one.numbers if numbers is None else numbers):
            yield batch.to(self.device)

    def read_first(self, split: str, tap: Tap, batches: int) -> Iterator[Tensor]:
        """At most so many batches. If the whole split is not on disk, only these are put there."""
        numbers = range(min(batches, self.batch_count(split)))
        whole = self._pass(split, [tap], 0, shown=True)
        if len(numbers) == len(whole.numbers) or whole.has(_name(tap)):
            return self.read(split, tap, 0, None if numbers == whole.numbers else numbers)
        first = replace(whole, key=f"{whole.key}-{batches}", count=batches * self.batch)
        first.fill([_name(tap)], partial(self._tell, first.count))
        return (batch.to(self.device) for batch in first.batches(_name(tap), numbers))

    def key(self, split: str, view: int = 0) -> str:
        """Stands for the model, these images and the way of computing."""
        if (split, view) not in self._keys:
            self._keys[split, view] = _prefix(self.parent) + cache.key_of(
                self.config.backbone_key(self.parent, self.device),
                (self.indices(split).tobytes(), view),
                (self.device.type, self.batch, str(torch.__version__)),
                kernels.in_use() if self.device.type == "cpu" else None,
            )
        return self._keys[split, view]

    def _spares(self, split: str, taps: list[Tap]) -> list[Tap]:
        """What the pass meets on its way, and a later SAE may well ask for."""
        deepest = min(max(tap.layer for tap in taps), self.shape.depth - 1)
        layers = sorted(range(deepest + 1), key=lambda each: abs(each - self.shape.default_layer))
        if split == "holdout":
            return [Tap(layer) for layer in layers]
        spares = [Tap(layer, None, "cls") for layer in layers if self.shape.has_cls]
        if any(tap.tokens != "cls" for tap in taps):
            spares += [Tap(layer, None, "patches") for layer in layers]
        return spares

    def _pass(
        self, split: str, taps: Collection[Tap], view: int, shown: bool = False
    ) -> cache.CachedPass:
        last = Tap(self.shape.depth - 1)
        inside = [last if tap == OUTPUT else tap for tap in taps]

        def compute(numbers: range) -> Iterator[cache.Outputs]:
            steps = self.user.steps(len(numbers)) if self.user and shown else numbers
            for _, inputs in zip(steps, self._inputs(split, view, numbers), strict=True):
                found = self.model.activations(inputs, inside)
                if OUTPUT in taps:
                    found[OUTPUT] = self.model.embedding_from(found[last], last.layer)
                yield {_name(tap): found[tap] for tap in taps}

        count = len(self.indices(split))
        return cache.CachedPass(self.key(split, view), count, self.batch, compute)

    def _inputs(self, split: str, view: int, numbers: range) -> Iterator[Tensor]:
        # A view's draws don't depend on the SAE's seed, so that all SAEs on a model share them.
        # "train" is read in any order, so there each batch has its own; elsewhere they run on.
        draws = torch.Generator().manual_seed(view)
        first = 0 if view and split != "train" else numbers.start
        indices = self.indices(split)[first * self.batch : numbers.stop * self.batch]
        for number, batch in enumerate(self.images.batches(indices, self.batch), first):
            pixels = torch.from_numpy(batch).to(self.device)
            if split == "train":
                draws.manual_seed(view + 1024 * number)
            inputs = self.model.augment(pixels, draws) if view else self.model.preprocess(pixels)
            if number >= numbers.start:
                yield inputs

    def _tell(self, images: int, forecast: cache.Forecast) -> None:
        usual = forecast.suffix == cache.KEPT
        if self.user is None or (usual and forecast.seconds < NOTICEABLE_SECONDS):
            return
        size = decimal(forecast.size)
        message = f"Putting {images:,} images through the model takes {about(forecast.seconds)}"
        if usual:
            message += f", and {size} of disk."
        elif forecast.suffix == cache.LARGE:
            message += (
                f", and {size} of disk in {cache.folder()} until these runs end. "
                f"To keep the activations, set ${cache.LIMIT_VARIABLE} to three times that."
            )
        else:
            message += (
                f". Their {size} of activations don't fit in {cache.folder()}, so they are "
                "computed each time that they are read. $XDG_CACHE_HOME moves that folder."
            )
        if (images, forecast.size) not in self._told:
            self._told.add((images, forecast.size))
            self.user.say(message)


def about(seconds: float) -> str:
    """A rough duration in words."""
    if seconds < 90:
        return f"about {max(seconds, 1):.0f} s"
    if seconds < 90 * 60:
        return f"about {seconds / 60:.0f} min"
    return f"about {seconds / 3600:.1f} h"


def release(parent: StoredRun) -> None:
    """Delete those of a run's activations that were too large for the cache to keep."""
    cache.release(_prefix(parent))


def _prefix(parent: StoredRun) -> str:
    assert parent.data is not None
    return cache.key_of(parent.data.fingerprint, parent.config.model_dump())[:16]


def _name(tap: Tap) -> str:
    return "output" if tap == OUTPUT else "-".join(str(part) for part in tap if part is not None)
