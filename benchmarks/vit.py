"""ViT-Tiny training with the paper's augmentation, beside timm and ViT-Prisma.

An epoch is everything from stored bytes to updated weights, and the validation pass. The peers
are set up as a competent user would: torchvision's transforms on each image, timm's Mixup, fused
AdamW, and bf16 autocast where the CPU has it.
"""

import json
from functools import partial

import numpy as np
import timm
import torch
from timm.data.mixup import Mixup
from torch.nn import functional as F
from torchvision.transforms import v2

from benchmarks import processor
from benchmarks.timing import Measurement, at_its_best, in_turn, labbook, ours, skipping, timed
from labbook_vision.augment import random_mix
from labbook_vision.data import identify, load
from labbook_vit import Vit
from labbook_vit.config import paper_preset
from labbook_vit.inputs import PAPER_MEAN, PAPER_STD, augmented
from labbook_vit.model import VisionTransformer

CLASSES, SIZE, BATCH = 17, 56, 64
PEER_BATCHES = (BATCH, 16, 32, 128)


def make_data(count):
    """A file of signs, and the number of images in an epoch's whole batches."""
    signs, path = load(identify("signs").data, SIZE), f"signs-{count}.npz"
    chosen = np.random.default_rng(0).choice(len(signs.labels), count, replace=False)
    np.savez(path, x_train=signs.images[chosen], y_train=signs.labels[chosen])
    return path, len(split(path, "vit_train")[0]) // BATCH * BATCH


def split(path, name):
    data = load(identify(path).data)
    indices = data.split(name)
    return torch.from_numpy(data.images[indices]), torch.from_numpy(data.labels[indices])


def train(path, *flags):
    paper = ("run", "vit", "--preset", "paper", "--wd", 0.1, "--data", path, *skipping("vit"))
    return json.loads(labbook(*paper, *flags, "--again", "--db", "vit.db", "--json"))


def labbook_epoch(path, patch):
    """Half of what two more epochs add to a whole run, so that starting and saving cancel."""
    flags = ("--patch", patch, "--batch", BATCH)
    train(path, *flags, "--epochs", 1, "--depth", 2)  # imports
    short, long = (timed(train, path, *flags, "--epochs", epochs) for epochs in (1, 3))
    return (long - short) / 2


def torchvision_augmentation():
    mix = Mixup(0.8, 1.0, prob=0.5, switch_prob=0.5, label_smoothing=0, num_classes=CLASSES)
    transform = v2.Compose(
        [
            v2.RandomResizedCrop(SIZE, scale=(0.8, 1.0)),
            v2.RandomHorizontalFlip(),
            v2.ColorJitter(0.4, 0.4, 0.4, 0.1),
            v2.RandAugment(2, 9),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(PAPER_MEAN, PAPER_STD),
            v2.RandomErasing(0.25),
        ]
    )
    return lambda pixels, labels: mix(torch.stack([transform(each) for each in pixels]), labels)


def peer_model(name, patch):
    if name != "prisma":
        sizes = {"img_size": SIZE, "patch_size": patch, "num_classes": CLASSES}
        return timm.create_model("vit_tiny_patch16_224", **sizes)
    from vit_prisma.configs.HookedViTConfig import HookedViTConfig
    from vit_prisma.models.base_vit import HookedViT

    sizes = {"image_size": SIZE, "patch_size": patch, "n_classes": CLASSES, "n_heads": 3}
    return HookedViT(HookedViTConfig(12, 192, 64, 768, return_type="class_logits", **sizes))


def peer_epoch(path, patch, name, batch):
    """As many images as labbook's epoch has, whatever the batch size."""
    model, augment = peer_model(name, patch), torchvision_augmentation()
    forward = torch.compile(model, dynamic=False) if name == "compiled" else model
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0.1, fused=True)
    # Prisma's trainer has no mixed precision.
    bf16 = name != "prisma" and processor.BF16
    autocast = partial(torch.autocast, "cpu", torch.bfloat16, bf16)
    (pixels, labels), (held_out, _) = split(path, "vit_train"), split(path, "vit_val")

    def epoch(batches):
        for chosen in batches:
            images, targets = augment(pixels[chosen], labels[chosen])
            with autocast():
                loss = F.cross_entropy(forward(images), targets)
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        with torch.no_grad(), autocast():
            for some in held_out.split(batch):
                model(v2.functional.normalize(some / 255, PAPER_MEAN, PAPER_STD))

    batches = torch.randperm(len(pixels))[: len(pixels) // BATCH * BATCH].split(batch)
    epoch([batches[0], batches[-1]])  # compiling is not timed, and the last may be smaller
    return timed(epoch, batches)


def epoch_operations(path, images, patch):
    """Of labbook's model, whose last block computes only the CLS token."""
    model = VisionTransformer(Vit(image_size=SIZE, patch=patch).shape(3, CLASSES))
    forward, both = processor.operations_per_image(model, (3, SIZE, SIZE))
    return images * both + len(split(path, "vit_val")[0]) * forward


def augmentation_row(path):
    pixels, labels = (each[:BATCH] for each in split(path, "vit_train"))
    config, generator = Vit.model_validate(paper_preset({})), torch.Generator().manual_seed(0)
    targets, theirs = F.one_hot(labels, CLASSES).float(), torchvision_augmentation()
    ways = {
        "labbook": lambda: random_mix(augmented(config, pixels, generator), targets, generator),
        "torchvision": lambda: theirs(pixels, labels),
    }
    tenfold = {
        name: partial(timed, lambda f=f: [f() for _ in range(10)]) for name, f in ways.items()
    }
    return Measurement.of(
        "the paper's augmentation alone", in_turn(tenfold, 1), (10 * BATCH, "images")
    )


def largest_batch(path):
    return train(path, "--patch", 4, "--batch", 512, "--epochs", 1)["cost"]["peak_memory"]


def training_row(work, data, patch, peers, variables):
    path, images = data
    contenders = {"labbook": ours(labbook_epoch, path, patch, **variables)}
    for label, name in peers.items():
        settings = path, patch, name
        contenders |= at_its_best(label, peer_epoch, *settings, batches=PEER_BATCHES, **variables)
    return Measurement.of(
        f"ViT-Tiny training, {work}",
        in_turn(contenders),
        (images, "images"),
        operations=epoch_operations(path, images, patch),
        fastest=ours(processor.fastest_product, "auto", **variables)(),
    )


def rows():
    large, small = make_data(1000), make_data(340)
    peers = {"timm": "timm", "timm compiled": "compiled", "ViT-Prisma": "prisma"}
    yield training_row("patch 8", large, 8, peers, {})
    yield training_row("patch 4", small, 4, peers, {})
    if processor.has_more_than_avx2():
        work = f"patch 8, {processor.EMULATED}"
        yield training_row(work, small, 8, {"timm": "timm"}, processor.AVX2_ONLY)
    yield augmentation_row(large[0])
    peak = ours(largest_batch, large[0])()
    yield Measurement("peak memory at patch 4, batch 512", None, remark=f"{peak / 1e9:.2f} GB")
