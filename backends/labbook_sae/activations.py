"""A trained ViT's residual stream over its own images, computed once and then read from disk."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

import torch
from torch import Tensor

from labbook.backend import StoredRun
from labbook_sae import cache
from labbook_vision.backbone import Backbone, Tokens, backbone_config

Progress = Callable[[int], Iterable[int]]
"""Counts up to a total, as `range` and `Run.steps` do."""
CPU_TOKENS, GPU_TOKENS = 2048, 16_384
"""Tokens in a batch of images: on a CPU few enough to stay in its cache."""


class Activations:
    """What a ViT run computes, in float32, in batches on `device`."""

    def __init__(self, parent: StoredRun, device: torch.device, progress: Progress = range) -> None:
        self.parent, self.device, self.progress = parent, device, progress
        self.config = backbone_config(parent)
        self.images = self.config.images(parent)
        self.shape = self.config.stream_shape()
        self.width, self.depth, self.length = self.shape.width, self.shape.depth, self.shape.length
        self.batch = max(1, (CPU_TOKENS if device.type == "cpu" else GPU_TOKENS) // self.length)
        self.sha256 = parent.checkpoints()["final"]

    @cached_property
    def model(self) -> Backbone:
        """The ViT, which a full cache often makes needless."""
        return self.config.load(self.parent).to(self.device)

    @cached_property
    def labels(self) -> Tensor:
        """The holdout's labels."""
        return torch.from_numpy(self.images.labels[self.images.split("holdout")])

    def inputs(self, indices: Iterable[int], views: torch.Generator | None = None) -> Tensor:
        """Some images, as the model takes them."""
        pixels = torch.from_numpy(self.images.images[list(indices)]).to(self.device)
        if views is None:
            return self.model.preprocess(pixels)
        return self.model.augment(pixels, views)

    def residuals(self, split: str, layer: int, tokens: Tokens, view: int = 0) -> Iterator[Tensor]:
        """Batches [images, tokens, width]. View 0 is the plain images; the rest are augmented."""
        name = f"cls{layer}" if tokens == "cls" else f"all{layer}"
        # Splicing needs every token of the holdout, so one pass keeps them whatever is asked first.
        whole = tokens != "cls" or split == "holdout"
        for batch in self._cached(split, name, lambda: self._pass(split, view, whole), view, whole):
            yield batch[:, self.shape.positions(tokens)]

    def clean_logits(self) -> Tensor:
        """The ViT's own logits on the holdout."""
        logits = self._cached("holdout", "logits", lambda: self._pass("holdout", 0, True), 0, True)
        return torch.cat(list(logits)).cpu()

    def spliced_logits(
        self, layer: int, tokens: Tokens, replace: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Logits on the holdout, with those tokens of a layer passed through `replace`."""
        # The head reads only CLS, so after the last block the patches make no difference.
        only_cls = layer == self.depth - 1 and tokens != "patches"
        logits = [
            self.logits_with(x, layer, tokens, replace(x[:, self.shape.positions(tokens)]))
            for x in self.residuals("holdout", layer, "cls" if only_cls else "all")
        ]
        return torch.cat(logits).cpu()

    def zeroed_logits(self, layer: int, tokens: Tokens) -> Tensor:
        """Logits on the holdout, with those tokens of a layer set to zero."""
        if tokens == "all":  # nothing is left of the image, so one guess stands for all
            zeros = torch.zeros(1, self.length, self.width, device=self.device)
            return self.model.logits_from(zeros, layer).cpu().expand(len(self.labels), -1)

        def compute() -> Iterator[dict[str, cache.Array]]:
            yield {"zeroed": self.spliced_logits(layer, tokens, torch.zeros_like).numpy()}

        return torch.cat(list(self._cached("holdout", "zeroed", compute, layer, tokens))).cpu()

    def logits_with(self, residual: Tensor, layer: int, tokens: Tokens, new: Tensor) -> Tensor:
        """Go on to the logits from a layer's residual stream, with `new` in place of `tokens`."""
        spliced = residual.clone()
        spliced[:, self.shape.positions(tokens)] = new
        return self.model.logits_from(spliced, layer)

    def _pass(self, split: str, view: int, whole: bool) -> Iterator[dict[str, cache.Array]]:
        indices = self.images.split(split)
        # A view's draws don't depend on the SAE's seed, so that all SAEs on a ViT share them.
        views = torch.Generator().manual_seed(view) if view else None
        starts = range(0, len(indices), self.batch)
        for number in self.progress(len(starts)):
            inputs = self.inputs(indices[starts[number] :][: self.batch], views)
            if whole:
                every = list(self.model.residuals(inputs))
                outputs = {f"all{layer}": x for layer, x in enumerate(every)}
                outputs["logits"] = self.model.logits_from(every[-1], self.depth - 1)
            else:
                every, outputs = list(self.model.cls_by_layer(inputs)[:, :, None]), {}
            outputs |= {f"cls{layer}": x[:, :1] for layer, x in enumerate(every)}
            yield {name: value.cpu().numpy() for name, value in outputs.items()}

    def _cached(
        self, split: str, name: str, compute: cache.Pass, *variant: object
    ) -> Iterator[Tensor]:
        indices = self.images.split(split)
        assert self.parent.data is not None
        key = cache.key_of(
            (self.sha256, self.config.version, self.config.model_dump()),
            (self.parent.data.fingerprint, indices.tobytes(), variant),
            (self.device.type, self.batch, str(torch.__version__)),
        )
        for rows in cache.batches(key, name, len(indices), self.batch, compute):
            yield torch.from_numpy(rows).to(self.device)


def training_vectors(
    activations: Activations, layer: int, tokens: Tokens, views: int, most: int, seed: int
) -> tuple[Tensor, int]:
    """The training split's activations [count, width], and how many there are in all.

    Of more than `most`, every batch of images gives its share, drawn at random.
    """
    per_image = len(range(activations.length)[activations.shape.positions(tokens)])
    total = len(activations.images.split("sae_train")) * per_image * (1 + views)
    vectors = torch.empty(min(total, most), activations.width, device=activations.device)
    generator = torch.Generator().manual_seed(seed)
    seen = 0
    for view in range(1 + views):
        for batch in activations.residuals("sae_train", layer, tokens, view):
            rows = batch.flatten(0, 1)
            start, end = (count * len(vectors) // total for count in (seen, seen + len(rows)))
            vectors[start:end] = rows[torch.randperm(len(rows), generator=generator)[: end - start]]
            seen += len(rows)
    return vectors, total
