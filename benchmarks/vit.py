"""ViT-Tiny training with the paper's augmentation: labbook against timm, side by side.

    python benchmarks/vit.py --patch 8 --compile

A step is everything from stored bytes to updated weights. The peer is set up as a competent user
would: torchvision's transforms on each image, timm's Mixup, bf16 autocast and fused AdamW.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import median

import timm
import torch
from timm.data.mixup import Mixup
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms import v2

from labbook_vision.augment import random_mix
from labbook_vision.hardware import autocast, pick_device, pick_dtype
from labbook_vit import Vit
from labbook_vit.config import paper_preset
from labbook_vit.gradients import fastest_path
from labbook_vit.inputs import PAPER_MEAN, PAPER_STD, augmented
from labbook_vit.training import batch_gradient, new_model, new_optimizer

Step = Callable[[], object]
CLASSES = 17


def paper_config(patch: int, batch: int, precision: str = "auto") -> Vit:
    settings = {"patch": patch, "batch": batch, "precision": precision, "wd": 0.1}
    return Vit.model_validate(paper_preset({}) | settings)


def random_batch(config: Vit) -> tuple[Tensor, Tensor]:
    size = (config.batch, 3, config.image_size, config.image_size)
    return torch.randint(256, size, dtype=torch.uint8), torch.randint(CLASSES, size[:1])


@contextmanager
def labbook_step(config: Vit, device: torch.device) -> Iterator[Step]:
    """The step that `labbook run vit` takes."""
    generator = torch.Generator().manual_seed(0)
    pixels, labels = (each.to(device) for each in random_batch(config))
    model = new_model(config, config.shape(3, CLASSES), generator).to(device)
    optimizer = new_optimizer(config, model)
    dtype = pick_dtype(config.precision, device)
    with fastest_path(model, dtype, config.dropout, config.batch) as path:

        def step() -> float:
            loss = batch_gradient(config, path, pixels, labels, generator)
            optimizer.step()
            return loss.item()

        yield step


def labbook_augmentation(config: Vit) -> Step:
    """The augmentation of one batch, on the CPU."""
    generator = torch.Generator().manual_seed(0)
    pixels, labels = random_batch(config)
    targets = F.one_hot(labels, CLASSES).float()
    return lambda: random_mix(augmented(config, pixels, generator), targets, generator)


def torchvision_augmentation(config: Vit) -> Callable[[], tuple[Tensor, Tensor]]:
    """The same by torchvision, one image at a time, and timm's Mixup."""
    pixels, labels = random_batch(config)
    mix = Mixup(0.8, 1.0, prob=0.5, switch_prob=0.5, label_smoothing=0, num_classes=CLASSES)
    transform = v2.Compose(
        [
            v2.RandomResizedCrop(config.image_size, scale=(0.8, 1.0)),
            v2.RandomHorizontalFlip(),
            v2.ColorJitter(0.4, 0.4, 0.4, 0.1),
            v2.RandAugment(2, 9),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(PAPER_MEAN, PAPER_STD),
            v2.RandomErasing(0.25),
        ]
    )
    return lambda: mix(torch.stack([transform(each) for each in pixels]), labels)


def timm_step(config: Vit, device: torch.device, compiled: bool = False) -> Step:
    """The same step with timm's model."""
    model = timm.create_model(
        "vit_tiny_patch16_224",
        img_size=config.image_size,
        patch_size=config.patch,
        num_classes=CLASSES,
    ).to(device)
    forward = torch.compile(model) if compiled else model
    optimizer = torch.optim.AdamW(model.parameters(), config.lr, weight_decay=config.wd, fused=True)
    batch, dtype = torchvision_augmentation(config), pick_dtype(config.precision, device)

    def step() -> float:
        images, targets = (each.to(device) for each in batch())
        with autocast(device, dtype):
            loss = F.cross_entropy(forward(images), targets)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), config.clip)
        optimizer.step()
        return loss.item()

    return step


def median_seconds(
    steps: dict[str, Step], rounds: int, clock: Callable[[], float]
) -> dict[str, float]:
    """Time the steps in turn, so that all meet the same noise. Two rounds warm up."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(2 + rounds):
        for name, step in steps.items():
            start = clock()
            step()
            times[name].append(clock() - start)
    return {name: median(each[2:]) for name, each in times.items()}


def images_per_second(
    config: Vit,
    compiled: bool = False,
    rounds: int = 5,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """The rates of labbook's and timm's training steps, and of their augmentation alone."""
    device = pick_device("auto")
    with labbook_step(config, device) as ours:
        steps = {"labbook": ours, "timm": timm_step(config, device)}
        if compiled:
            steps["timm compiled"] = timm_step(config, device, compiled=True)
        steps["labbook augmentation"] = labbook_augmentation(config)
        steps["torchvision augmentation"] = torchvision_augmentation(config)
        seconds = median_seconds(steps, rounds, clock)
    return {name: config.batch / each for name, each in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--patch", type=int, default=8)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--compile", action="store_true", help="also time timm compiled")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    args = parser.parse_args()
    config = paper_config(args.patch, args.batch, args.precision)
    clock = time.process_time if args.cpu_time else time.perf_counter
    for name, rate in images_per_second(config, args.compile, args.rounds, clock).items():
        print(f"{name:26}{rate:8.1f} images/s")


if __name__ == "__main__":
    main()
