"""Train a bilinear MLP with the shared classifier loop."""

from dataclasses import replace
from functools import partial
from statistics import fmean

import torch
from torch import Tensor

from labbook.backend import Run
from labbook.errors import Diverged
from labbook_bilinear.attacks import attack
from labbook_bilinear.backprop import Backprop
from labbook_bilinear.config import BilinearConfig
from labbook_bilinear.images import Images, chunk_size
from labbook_bilinear.loading import load_images
from labbook_bilinear.measures import score
from labbook_bilinear.model import BilinearMLP, model_input
from labbook_bilinear.noise import add_noise
from labbook_bilinear.stored_arrays import keep_class_names
from labbook_vision.classifier import Epochs, fit, warmup_cosine
from labbook_vision.hardware import training_hardware


def train(config: BilinearConfig, run: Run) -> None:
    """Train on all but the holdout, and keep the final weights."""
    device, dtype = training_hardware(run, config.precision)
    data = load_images(run)
    images, test = Images.of(data, "train", device), Images.of(data, "holdout", device)
    shape, classes = data.images.shape[1:], len(data.class_names)
    model = BilinearMLP(
        shape, classes, config.hidden, config.layers, bool(config.center), bool(config.final_norm)
    )
    # The study seeds torch before it builds the model, and again before it trains.
    model.initialize(torch.Generator().manual_seed(config.seed))
    model.to(device)
    shuffling = torch.Generator().manual_seed(config.seed)
    # A stream of its own, so that runs that differ only in noise see the same batches.
    noise = torch.Generator(device).manual_seed(_draw_seed(shuffling.clone_state()))
    epochs = Epochs(config.epochs, len(images.labels), config.batch, config.drop_last)
    history = fit(
        run,
        model,
        torch.optim.AdamW(model.parameters(), config.lr, weight_decay=config.wd, fused=True),
        epochs,
        order=lambda: loader_order(epochs.images, shuffling).to(device),
        rate=lambda step: config.lr * warmup_cosine(step // epochs.steps_each, epochs.count),
        gradient=partial(set_gradients, config, model, dtype, images, noise),
        evaluate=lambda: {"test_accuracy": score(Backprop.of(model, dtype), test)[0]},
        generators={"shuffling": shuffling, "noise": noise},
    )
    if not all(weight.isfinite().all() for weight in model.parameters()):
        raise Diverged("The last step left weights that are not finite. Lower --lr.")
    run.save(model.state_dict())
    keep_class_names(run, data.class_names)
    run.result(epoch_mean_accuracy=fmean(history["test_accuracy"]))


def loader_order(count: int, generator: torch.Generator) -> Tensor:
    """The order in which a shuffling `DataLoader` gives an epoch, from the same random stream."""
    _draw_seed(generator)  # a loader's first draw is for its workers
    return torch.randperm(count, generator=torch.Generator().manual_seed(_draw_seed(generator)))


def set_gradients(
    config: BilinearConfig,
    model: BilinearMLP,
    dtype: torch.dtype,
    images: Images,
    generator: torch.Generator,
    indices: Tensor,
) -> Tensor:
    """Add noise to a batch, attack it, and set the gradient of the loss, which is returned."""
    pixels, labels = images.take(indices)
    if config.noise:
        # On one core, a full draw takes a tenth of a float32 step and a third of a bf16 one.
        overlap = pixels.is_cpu and config.precision != "fp32"
        add_noise(pixels, config.noise, config.noise_kind, config.noise_prob, generator, overlap)
    backprop = Backprop.of(model, dtype)
    if config.attack != "none":
        # The mean over both halves is half the clean loss plus half the adversarial one.
        pixels = torch.cat([pixels, *_attacked(config, backprop.folded(), pixels, labels)])
        labels = labels.repeat(2)
    # A second copy of a batch of colour images would push the first out of the cache.
    inputs = model_input(pixels, model.center, in_place=True)
    loss, gradients = replace(backprop, center=False).weight_gradients(inputs, labels)
    for weight, gradient in zip(model.parameters(), gradients, strict=True):
        weight.grad = gradient.float()
    return loss


def _attacked(
    config: BilinearConfig, backprop: Backprop, pixels: Tensor, labels: Tensor
) -> list[Tensor]:
    steps = config.attack_steps if config.attack == "pgd" else 1
    size = chunk_size(pixels)
    return [
        attack(backprop, some_pixels, some_labels, config.eps, steps, config.clip_attack)
        for some_pixels, some_labels in zip(pixels.split(size), labels.split(size), strict=True)
    ]


def _draw_seed(generator: torch.Generator) -> int:
    return int(torch.empty((), dtype=torch.int64).random_(generator=generator))
