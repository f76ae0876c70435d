"""A trained autoencoder on its ViT's held-out images: what the measures and figures share."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import torch
from torch import Tensor

from labbook.backend import Run, StoredRun
from labbook_sae.activations import Activations, Progress
from labbook_sae.autoencoder import Autoencoder
from labbook_sae.checkpoints import from_tensors
from labbook_sae.measures import Totals, gini
from labbook_vision.backbone import Tokens
from labbook_vision.hardware import pick_device


@dataclass(frozen=True)
class EncodedSplit:
    """What an autoencoder did on some tokens of a split."""

    codes: Tensor
    """[images, features], on the CPU: each image's mean over those tokens."""
    totals: Totals
    gini: Tensor
    """[images]: the spread over those tokens of each image's strongest feature."""


@dataclass(frozen=True)
class EvalContext:
    """An autoencoder with the activations that it reads."""

    sae: Autoencoder
    activations: Activations

    @property
    def positions(self) -> slice:
        """The tokens that the autoencoder was trained on, as an index of the token axis."""
        return self.activations.shape.positions(self.sae.spec.tokens)

    @cached_property
    def holdout(self) -> EncodedSplit:
        """The holdout, on the tokens that the autoencoder was trained on."""
        return self.encode_split("holdout", self.sae.spec.tokens)

    def encode_split(self, split: str, tokens: Tokens) -> EncodedSplit:
        """Encode and decode a split, a batch at a time."""
        pooled = torch.empty(len(self.activations.images.split(split)), self.sae.spec.features)
        totals, ginis = Totals(), []
        batches = self.activations.residuals(split, self.sae.spec.layer, tokens)
        for x, rows in zip(batches, pooled.split(self.activations.batch), strict=True):
            codes, scale = self.sae.encode(x)
            totals.add(x, self.sae.decode(codes, scale), codes)
            rows.copy_(codes.mean(1))
            ginis.append(gini(codes))
        return EncodedSplit(pooled, totals, torch.cat(ginis))


def open_context(run: StoredRun, device: torch.device, progress: Progress = range) -> EvalContext:
    """A stored run's final autoencoder, on `device`."""
    return EvalContext(
        from_tensors(run.weights()).to(device), Activations(run.parent, device, progress)
    )


@lru_cache(maxsize=1)
def context_of(run: Run) -> EvalContext:
    """The context that all the measures of the current run share."""
    return open_context(run, pick_device(run.device), run.steps)
