"""Training steps on a device, by labbook and by its peers. Each function returns items a second.

Inputs are random, and already on the device. All sides use bf16 where the device has it.
"""

import itertools
import time
from typing import NamedTuple

import torch
from torch.nn import functional as F

from labbook_vision.hardware import autocast, pick_device, pick_dtype

CLASSES, PATCH, K = 17, 8, 32


class Sizes(NamedTuple):
    seconds: float
    image_size: int
    depth: int
    images: int
    width: int
    features: int
    vectors: int


SIZES = {
    "full": Sizes(5, image_size=56, depth=12, images=256, width=384, features=6144, vectors=4096),
    "tiny": Sizes(0, image_size=16, depth=1, images=4, width=16, features=64, vectors=32),
}


def rate(step, items, seconds):
    """`step` returns a tensor on the device. Reading one waits for all the work before it."""
    step().item()  # warms up
    began, steps = time.perf_counter(), 0
    while steps == 0 or time.perf_counter() - began < seconds:
        last, steps = step(), steps + 1
    last.item()
    return items * steps / (time.perf_counter() - began)


def hardware(name):
    device = pick_device(name)
    return device, pick_dtype("auto", device)


def image_batch(sizes, device):
    shape = sizes.images, 3, sizes.image_size, sizes.image_size
    labels = torch.randint(CLASSES, (sizes.images,))
    return torch.randint(256, shape, dtype=torch.uint8).to(device), labels.to(device)


def labbook_vit(name, scale, augment):
    from labbook_vit import Vit
    from labbook_vit.gradients import fastest_path
    from labbook_vit.micro_batches import part_size
    from labbook_vit.training import batch_gradient, new_model, new_optimizer

    (device, dtype), sizes, generator = hardware(name), SIZES[scale], torch.Generator()
    config = Vit(image_size=sizes.image_size, patch=PATCH, depth=sizes.depth, augment=augment)
    model = new_model(config, config.shape(3, CLASSES), generator).to(device)
    optimizer, batch = new_optimizer(config, model), image_batch(sizes, device)
    part = part_size(model.shape, device, dtype)
    with fastest_path(model, dtype, 0, part, sizes.images) as path:

        def step():
            loss = batch_gradient(config, path, *batch, generator)
            optimizer.step()
            return loss

        return rate(step, sizes.images, sizes.seconds)


def timm_vit(name, scale):
    import timm

    (device, dtype), sizes = hardware(name), SIZES[scale]
    shape = {"img_size": sizes.image_size, "patch_size": PATCH, "depth": sizes.depth}
    model = timm.create_model("vit_tiny_patch16_224", num_classes=CLASSES, **shape).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    pixels, labels = image_batch(sizes, device)

    def step():
        with autocast(device, dtype):
            loss = F.cross_entropy(model(pixels / 127.5 - 1), labels)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    return rate(step, sizes.images, sizes.seconds)


def labbook_sae(name, scale):
    """The default SAE, which is a TopK."""
    from labbook_sae import Sae
    from labbook_sae.config import BALANCED_TRAINING
    from labbook_sae.spec import Spec
    from labbook_sae.training import new_trainer
    from labbook_sae.vectors import InMemory

    (device, dtype), sizes = hardware(name), SIZES[scale]
    x = torch.randn(sizes.vectors, sizes.width).to(device)
    config = Sae(k=K, steps=10**6, **BALANCED_TRAINING | {"batch": sizes.vectors})
    spec = Spec("balanced", sizes.width, sizes.features, K, 0, "patches", "")
    trainer = new_trainer(config, spec, InMemory(x), torch.Generator(), dtype)
    steps = itertools.count()
    return rate(lambda: trainer.step(x, next(steps))[0], sizes.vectors, sizes.seconds)


def saelens(name, scale):
    from sae_lens import TopKTrainingSAEConfig, TrainingSAE
    from sae_lens.config import SAETrainerConfig
    from sae_lens.training.sae_trainer import SAETrainer

    (device, dtype), sizes = hardware(name), SIZES[scale]
    x = torch.randn(sizes.vectors, sizes.width).to(device)
    shape = TopKTrainingSAEConfig(sizes.width, sizes.features, k=K, device=name)
    bf16 = dtype == torch.bfloat16
    config = SAETrainerConfig(10**12, sizes.vectors, lr_end=3e-5, device=name, autocast=bf16)
    sae = TrainingSAE.from_dict(shape.to_dict()).to(device)
    trainer = SAETrainer(config, sae, itertools.repeat(x))
    return rate(lambda: trainer.step(x).loss, sizes.vectors, sizes.seconds)
