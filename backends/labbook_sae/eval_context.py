"""A trained autoencoder with its parent's model and images: what measures and figures share."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import torch
from torch import Tensor

from labbook.backend import Run, StoredRun
from labbook_sae.autoencoder import Autoencoder
from labbook_sae.checkpoints import from_tensors
from labbook_sae.config import SaeConfig
from labbook_sae.measures import Totals, gini
from labbook_sae.splicing import Splicer, taps_for
from labbook_vision.activations import OUTPUT, Activations
from labbook_vision.data.raw import Pixels
from labbook_vision.hardware import device_for
from labbook_vision.stream import Tokens

SAMPLE_VECTORS, SAMPLE_PER_CLASS, MAX_SAMPLE_IMAGES = 2**17, 20, 8192
"""The training images behind the controls: enough for both counts, if the limit allows."""


@dataclass(frozen=True)
class Encoded:
    """What an autoencoder did on some tokens of some images."""

    codes: Tensor
    """[images, features], on the CPU: each image's mean over those tokens."""
    totals: Totals
    gini: Tensor
    """[images]: the spread over those tokens of each image's strongest feature."""


@dataclass(frozen=True, eq=False)
class EvalContext:
    """An autoencoder with the activations that it reads."""

    sae: Autoencoder
    activations: Activations
    training_split: str

    @property
    def positions(self) -> slice | list[int]:
        """The tokens that the autoencoder was trained on, as an index of the token axis."""
        return self.activations.shape.positions(self.sae.spec.tokens)

    @cached_property
    def splicer(self) -> Splicer:
        """The model's outputs with other values at the autoencoder's place."""
        return Splicer(self.activations, self.sae.spec.layer, self.sae.spec.hook)

    @cached_property
    def holdout(self) -> Encoded:
        """The holdout, on the tokens that the autoencoder was trained on."""
        return self.encode(self.holdout_batches())

    @cached_property
    def training_sample(self) -> Encoded:
        """The same of `training_batches`."""
        return self.encode(self.training_batches())

    def holdout_batches(self, tokens: Tokens | None = None) -> Iterator[Tensor]:
        """The holdout's activations [images, tokens, width]; by default, of the SAE's tokens."""
        spec = self.sae.spec
        positions = self.activations.shape.positions(tokens or spec.tokens)
        for batch in self.activations.read("holdout", spec.tap._replace(tokens=None)):
            yield batch[:, positions].float()

    def training_batches(self) -> Iterator[Tensor]:
        """The activations of the first training images, which are a random sample of them."""
        activations, tap = self.activations, self.sae.spec.tap
        if self.training_split != "train":
            return (x.float() for x in activations.read(self.training_split, tap))
        images = max(
            SAMPLE_VECTORS // activations.shape.count(self.sae.spec.tokens),
            SAMPLE_PER_CLASS * len(activations.class_names),
        )
        wanted = math.ceil(min(images, MAX_SAMPLE_IMAGES) / activations.batch)
        return (x.float() for x in activations.read_first("train", tap, wanted))

    def encode(self, batches: Iterable[Tensor]) -> Encoded:
        """Encode and decode activations, a batch at a time."""
        totals, pooled, ginis = Totals(), [], []
        for x in batches:
            codes, x_hat = self.sae.codes_and_output(x)
            totals.add(x, x_hat, codes)
            pooled.append(codes.mean(1).cpu())
            ginis.append(gini(codes))
        return Encoded(torch.cat(pooled), totals, torch.cat(ginis))

    def patch_codes(self, pixels: Pixels) -> Tensor:
        """The features on each patch, [images, rows, columns, features]."""
        model, grid = self.activations.model, self.activations.shape.grid
        tap = self.sae.spec.tap._replace(tokens="patches")
        inputs = model.preprocess(torch.from_numpy(pixels).to(self.activations.device))
        codes, _ = self.sae.encode(model.activations(inputs, [tap])[tap].float())
        return codes.view(len(pixels), grid, grid, -1)


def open_context(run: StoredRun, device: torch.device, user: Run | None = None) -> EvalContext:
    """A stored run's final autoencoder, on `device`."""
    assert isinstance(run.config, SaeConfig) and run.config.split is not None
    sae = from_tensors(run.weights()).to(device)
    return EvalContext(sae, Activations(run.parent, device, user), run.config.split)


@lru_cache(maxsize=1)
def context_of(run: Run) -> EvalContext:
    """What all measures of the current run share. One pass over the holdout serves its sweep."""
    context = open_context(run, device_for(run), run)
    taps = {OUTPUT}
    for sibling in run.siblings(unfinished=True) or run.siblings():
        assert isinstance(sibling.config, SaeConfig)
        taps.update(taps_for(sibling.config.tap.layer, sibling.config.hook))
    context.activations.store("holdout", taps)
    return context
