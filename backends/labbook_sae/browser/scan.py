"""One pass of the images through the model and the SAE, and what is kept of it."""

import sys
import weakref
from collections.abc import Iterator, Sequence
from tempfile import SpooledTemporaryFile
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import Progress
from torch import Tensor

from labbook.errors import LabbookError
from labbook_sae.browser.gallery import Gallery, thumbnail
from labbook_sae.browser.scores import BINS, Floats, bin_of
from labbook_sae.eval_context import EvalContext
from labbook_sae.sparse_ops import largest
from labbook_vision.data.raw import Indices
from labbook_vision.stream import Tokens

PER_PATCH = 3
"""How many of each patch's strongest features are kept."""
CODES_AT_ONCE = 2**22
SPOOL_BYTES = 2**29
"""Beyond this, the codes wait in a temporary file."""


class Entries(NamedTuple):
    """The codes on some images' patches that are not zero."""

    image: Indices
    patch: Indices
    feature: Indices
    value: Floats


class Scan:
    """What an SAE did on a gallery. The user's own pictures count in no total."""

    def __init__(self, context: EvalContext, gallery: Gallery) -> None:
        self.context, self.spec = context, context.sae.spec
        self.grid = context.activations.shape.grid
        self.counted = len(gallery.indices)
        images, patches, features = len(gallery), self.grid**2, self.spec.features
        self.thumbnails: list[bytes] = []
        # An image's activation: the largest on the tokens that the SAE was trained on.
        self.activations = np.zeros((images, features), np.float32)
        self.patch_max = np.zeros(features, np.float32)
        self.patch_totals = np.zeros((patches, features), np.float32)
        self.patch_features = np.zeros((images, patches, min(PER_PATCH, features)), np.int32)
        self.patch_values = np.zeros(self.patch_features.shape, np.float32)
        # Which heat maps are wanted is known only at the end, so all codes are kept, sparsely.
        self._spool = SpooledTemporaryFile(SPOOL_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._spool.close)
        self._chunks: list[tuple[slice, int]] = []
        self._done = 0

    def add(self, sequences: Tensor) -> None:
        """Take in the next images' activations, [images, tokens, width]."""
        size = max(1, CODES_AT_ONCE // (sequences.shape[1] * self.spec.features))
        for part in sequences.split(size):
            rows = slice(self._done, self._done + len(part))
            self._add(part.float(), rows)
            self._done = rows.stop

    def _add(self, sequences: Tensor, rows: slice) -> None:
        codes = self._encode(sequences, "patches")
        peaks = codes.amax(1).numpy()
        if self.spec.tokens != "cls":
            self.activations[rows] = peaks
            self._keep_strongest(codes, rows)
        if self.spec.tokens != "patches" and self.context.activations.shape.has_cls:
            on_cls = self._encode(sequences, "cls")[:, 0].numpy()
            self.activations[rows] = np.maximum(self.activations[rows], on_cls)
        if not np.isfinite(peaks + self.activations[rows]).all():
            raise LabbookError("The SAE's activations are not finite. Train it again.")
        if rows.start < self.counted:
            self.patch_max = np.maximum(self.patch_max, peaks.max(0))
            self.patch_totals += codes.sum(0).numpy()
        flat = codes.numpy().ravel()
        positions = np.flatnonzero(flat > 0)
        self._chunks.append((rows, self._spool.tell()))
        np.save(self._spool, positions.astype(np.int32))
        np.save(self._spool, flat[positions])

    def _encode(self, sequences: Tensor, tokens: Tokens) -> Tensor:
        chosen = sequences[:, self.context.activations.shape.positions(tokens)]
        return self.context.sae.encode(chosen.contiguous())[0].cpu()

    def _keep_strongest(self, codes: Tensor, rows: slice) -> None:
        kept = self.patch_values[rows].shape
        positions = largest(codes.flatten(0, 1), kept[2]).view(kept)
        values, order = codes.take(positions).sort(descending=True, stable=True)
        self.patch_features[rows] = (positions.gather(2, order) % self.spec.features).numpy()
        self.patch_values[rows] = values.numpy()

    def _entries(self, wanted: NDArray[np.bool_]) -> Iterator[Entries]:
        """The chunks that hold any of the wanted images."""
        for rows, offset in self._chunks:
            if wanted[rows].any():
                self._spool.seek(offset)
                positions, values = np.load(self._spool), np.load(self._spool)
                token, feature = np.divmod(positions, self.spec.features)
                image, patch = np.divmod(token, self.grid**2)
                yield Entries(image + rows.start, patch, feature, values)

    def heat_maps(self, images: Indices, features: Indices) -> Floats:
        """The codes on each patch, [pairs, patches], for distinct pairs of image and feature."""
        slots = np.full(self.activations.shape, -1, np.int32)
        slots[images, features] = np.arange(len(images))
        maps = np.zeros((len(images), self.grid**2), np.float32)
        for entries in self._entries(np.isin(np.arange(len(slots)), images)):
            slot = slots[entries.image, entries.feature]
            kept = slot >= 0
            maps[slot[kept], entries.patch[kept]] = entries.value[kept]
        return maps

    def patch_histograms(self, tops: Floats) -> Indices:
        """[features, BINS]: the patches on which each feature fires, from 0 to its `tops`."""
        counts = np.zeros(self.spec.features * BINS, np.int64)
        for entries in self._entries(np.arange(len(self.activations)) < self.counted):
            bins = bin_of(entries.value, tops[entries.feature])
            np.add.at(counts, entries.feature * BINS + bins, 1)
        return counts.reshape(-1, BINS)


def scan(contexts: Sequence[EvalContext], gallery: Gallery) -> list[Scan]:
    """A scan for each SAE. Those with the same parent share its pass."""
    scans = [Scan(context, gallery) for context in contexts]
    by_parent: dict[str, list[Scan]] = {}
    for each in scans:
        by_parent.setdefault(each.context.activations.parent.id, []).append(each)
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not sys.stderr.isatty()) as progress:
        task = progress.add_task("Images", total=len(gallery) * len(by_parent))
        for group in by_parent.values():
            for count in _run_model(group, gallery):
                progress.advance(task, count)
    return scans


def _run_model(scans: list[Scan], gallery: Gallery) -> Iterator[int]:
    source = scans[0].context.activations
    own = gallery.own_pixels(source.images)  # now, so that a bad file wastes no pass
    taps = [each.spec.tap._replace(tokens=None) for each in scans]
    for pixels in gallery.batches(source.images, own, source.batch):
        inputs = source.model.preprocess(torch.tensor(pixels, device=source.device))
        found = source.model.activations(inputs, taps)
        thumbnails = [thumbnail(each) for each in pixels]
        for each, tap in zip(scans, taps, strict=True):
            each.add(found[tap])
            each.thumbnails += thumbnails
        yield len(pixels)
