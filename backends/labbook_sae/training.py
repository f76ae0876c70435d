"""A run's training: fetch its vectors, and take a trainer through the steps."""

import time
from collections.abc import Iterator
from typing import Protocol

import torch
from torch import Tensor

from labbook.backend import Run
from labbook_sae import vectors as sources
from labbook_sae.autoencoder import Autoencoder
from labbook_sae.balanced import BalancedTrainer
from labbook_sae.checkpoints import to_tensors
from labbook_sae.config import SaeConfig
from labbook_sae.plain_training import PlainTrainer
from labbook_sae.spec import Spec
from labbook_sae.vectors import InMemory, Vectors
from labbook_vision.activations import NOTICEABLE_SECONDS, Activations, about
from labbook_vision.hardware import training_hardware
from labbook_vision.state import TrainingState

CURVE_POINTS = 12
LONG_RUN = 2 * 10**11
"""Multiplications in the encoder, from which on a run says how long it will take."""
TOKEN_WORDS = {"cls": "CLS tokens", "patches": "patches", "all": "tokens"}


class Trainer(Protocol):
    """An autoencoder in training."""

    state: TrainingState

    def step(self, x: Tensor, step: int) -> tuple[Tensor, Tensor]:
        """Learn from raw activations. Returns the loss, and at least the codes that aren't zero."""

    def finished(self) -> Autoencoder:
        """A frozen copy of the autoencoder as it is now."""


def train_run(config: SaeConfig, run: Run) -> None:
    """The whole of a run's training."""
    assert config.split is not None
    device, dtype = training_hardware(run, config.precision)
    activations, spec = Activations(run.parent, device, run), config.spec(run.parent)
    images, per_image = len(activations.indices(config.split)), activations.shape.count(spec.tokens)
    total = images * per_image * (1 + config.views)
    plan = (
        f"Training {spec.features:,} features on {total:,} {TOKEN_WORDS[spec.tokens]} of "
        f"{images:,} images, for {config.steps:,} steps"
    )
    seconds = expected_seconds(config, spec, device, dtype)
    run.say(f"{plan}, takes {about(seconds)}." if seconds >= NOTICEABLE_SECONDS else f"{plan}.")
    waiting = [each.config for each in run.siblings(unfinished=True)]
    alike = [each for each in waiting if isinstance(each, SaeConfig) and each.split == config.split]
    for view in range(1 + config.views):
        taps = {config.tap, *(each.tap for each in alike if each.views >= view)}
        activations.store(config.split, taps, view)
    buffer = config.buffer_mb * 2**20 // (4 * spec.width)
    source = sources.streamed if config.split == "train" else sources.sampled
    vectors = source(activations, spec.tap, per_image, config.views, buffer, config.seed)
    if vectors.total < total:
        run.say(f"Only {vectors.total:,} of the vectors are kept; --buffer-mb sets how many.")
    run.note(training_vectors=vectors.total)
    train(config, spec, vectors, run, dtype)


def train(
    config: SaeConfig, spec: Spec, vectors: Vectors, run: Run, dtype: torch.dtype
) -> Autoencoder:
    """Fit an autoencoder to raw activations, on their device, and save it."""
    assert config.steps is not None and config.batch is not None
    generator = torch.Generator().manual_seed(config.seed)
    trainer = new_trainer(config, spec, vectors, generator, dtype)
    logged, saved = evenly(CURVE_POINTS, config.steps), evenly(config.checkpoints, config.steps)
    batches: Iterator[Tensor] | None = None
    for step in run.steps(config.steps, trainer.state):
        batches = batches or vectors.batches(step, config.batch, generator)  # a run may resume
        loss, codes = trainer.step(next(batches), step)
        if step + 1 in logged:
            run.log(step + 1, loss=loss.item(), l0=codes.count_nonzero().item() / config.batch)
        if step + 1 in saved and step + 1 < config.steps:
            run.save(to_tensors(trainer.finished()), f"step-{step + 1}")
    sae = trainer.finished()
    run.save(to_tensors(sae))
    return sae


def new_trainer(
    config: SaeConfig, spec: Spec, vectors: Vectors, generator: torch.Generator, dtype: torch.dtype
) -> Trainer:
    """The trainer for an architecture, at its initial weights."""
    kind = BalancedTrainer if spec.arch == "balanced" else PlainTrainer
    return kind(config, spec, vectors, generator, dtype)


def expected_seconds(
    config: SaeConfig, spec: Spec, device: torch.device, dtype: torch.dtype
) -> float:
    """How long training will take, by some steps on noise; 0 for a short or a plain run.

    A plain trainer's steps get several times as fast as it grows sparse, so its first tell little.
    """
    assert config.steps is not None and config.batch is not None
    work = config.steps * config.batch * spec.features * spec.width
    if spec.arch != "balanced" or work < LONG_RUN:
        return 0.0
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(config.batch, spec.width, generator=generator).to(device)
    trainer = BalancedTrainer(config, spec, InMemory(x), generator, dtype)
    seconds = []
    for _ in range(5):
        began = time.monotonic()
        trainer.step(x, 0)[0].item()
        seconds.append(time.monotonic() - began)
    return config.steps * min(seconds)


def evenly(count: int, steps: int) -> set[int]:
    """Up to `count` evenly spaced step numbers, ending with the last."""
    return {steps * part // count for part in range(1, count + 1)}
