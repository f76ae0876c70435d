"""Train a ViT, and keep the weights with the best validation accuracy."""

import math

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from labbook.backend import Run
from labbook_vision.augment import draw_seed, random_mix
from labbook_vision.classifier import Epochs, accuracy_and_loss, fit, warmup_cosine
from labbook_vision.data import mirror_pairs
from labbook_vision.hardware import send, training_hardware
from labbook_vit.config import VitConfig
from labbook_vit.gradients import GradientPath, fastest_path, hand_written_pass_works
from labbook_vit.init import initialize
from labbook_vit.inputs import augmented, normalized
from labbook_vit.micro_batches import training_part_size
from labbook_vit.model import VisionTransformer
from labbook_vit.shape import Shape
from labbook_vit.trained import load_images, split_tensors


def train(config: VitConfig, run: Run) -> None:
    """The whole of a run's training."""
    device, dtype = training_hardware(run, config.precision)
    images = load_images(run)
    pixels, labels = split_tensors(images, "vit_train", device)
    validation = split_tensors(images, "vit_val", device)
    generator = Generator().manual_seed(config.seed)
    shape = config.shape(pixels.shape[1], len(images.class_names))
    model = new_model(config, shape, generator).to(device)
    seen = config.steps_per_epoch * config.batch if config.steps_per_epoch else len(labels)
    epochs = Epochs(config.epochs, seen, config.batch, drop_last=True)
    warmup = config.epochs / 10 if config.warmup is None else config.warmup

    def rate(step: int) -> float:
        return config.lr * warmup_cosine(step, epochs.steps, round(warmup * epochs.steps_each))

    if config.flip and (pairs := mirror_pairs(images.class_names)):
        left, right = pairs[0]
        run.say(f'Warning: flipping turns "{left}" into "{right}". --no-flip turns it off.')
    lr_sum = math.fsum(map(rate, range(epochs.steps)))
    shrinkage = math.exp(-config.wd * lr_sum)
    run.say(f"Training on {len(labels):,} images.")
    if config.wd:
        factor = f"exp(-{config.wd:g} × {lr_sum:.3g}) = {shrinkage:.3g}"
        run.say(f"Weight decay alone scales the weights by {factor}.")
    if device.type == "cpu" and not hand_written_pass_works():
        run.say(f"The fast backward pass fails on torch {torch.__version__}. Using autograd.")
    part = training_part_size(run, shape, device, dtype)
    with fastest_path(model, dtype, config.dropout, part, config.batch) as path:
        history = fit(
            run,
            model,
            new_optimizer(config, model),
            epochs,
            order=lambda: send(epoch_order(len(labels), seen, generator), device),
            rate=rate,
            gradient=lambda at: batch_gradient(config, path, pixels[at], labels[at], generator),
            evaluate=lambda: validate(config, path, *validation),
            generators={"training": generator},
            keep_best="val_accuracy",
        )
    scores = history["val_accuracy"]
    best, epoch = max(zip(scores, range(1, len(scores) + 1), strict=True))  # the later on a tie
    run.save(model.state_dict())
    run.result(val_accuracy=best, best_epoch=epoch)
    run.note(train_images=len(labels), steps=epochs.steps, lr_sum=lr_sum, shrinkage=shrinkage)


def epoch_order(images: int, seen: int, generator: Generator) -> Tensor:
    """The indices of the `seen` images of an epoch: shuffled passes, of which the last is cut."""
    passes = [torch.randperm(images, generator=generator) for _ in range(math.ceil(seen / images))]
    return torch.cat(passes)[:seen]


def new_model(config: VitConfig, shape: Shape, generator: Generator) -> VisionTransformer:
    """A model with its initial weights, on the CPU."""
    with torch.random.fork_rng(devices=[]):
        model = VisionTransformer(shape)
    if config.pretrained is None:
        initialize(model.state_dict(), shape, config.init, generator)
    else:
        from labbook_vit.pretrained import pretrained_weights

        model.load_state_dict(pretrained_weights(config.pretrained, shape))
    return model


def new_optimizer(config: VitConfig, model: VisionTransformer) -> torch.optim.AdamW:
    """Fused AdamW, with decay on the parameters that the config names."""
    groups: dict[float, list[Tensor]] = {}
    for name, each in model.named_parameters():
        decays = config.decay == "all" or (name.endswith("weight") and each.ndim > 1)
        groups.setdefault(config.wd if decays else 0.0, []).append(each)
    settings = [{"params": params, "weight_decay": wd} for wd, params in groups.items()]
    return torch.optim.AdamW(settings, config.lr, betas=(0.9, config.beta2), fused=True)


def batch_gradient(
    config: VitConfig, path: GradientPath, pixels: Tensor, labels: Tensor, generator: Generator
) -> Tensor:
    """Augment a batch, set the model's gradient for it, and return its loss."""
    classes = path.model.shape.classes
    inputs = augmented(config, pixels, generator)
    targets = F.one_hot(labels, classes) * (1 - config.smoothing) + config.smoothing / classes
    if config.augment == "full":
        inputs, targets = random_mix(inputs, targets, generator)
    return path.gradient(inputs, targets, draw_seed(generator), config.clip)


def validate(
    config: VitConfig, path: GradientPath, pixels: Tensor, labels: Tensor
) -> dict[str, float]:
    """Accuracy and plain cross-entropy, computed in the training precision."""
    chunk = 32 * path.part if pixels.is_cpu else path.part  # a part for each of many cores
    logits = [path.logits(normalized(config, each / 255)) for each in pixels.split(chunk)]
    accuracy, loss = accuracy_and_loss(torch.cat(logits), labels)
    return {"val_accuracy": accuracy, "val_loss": loss}
