"""Putting images through a frozen DINOv2-S: beside timm, and with ten times as many."""

import json
import os
import resource
import tempfile
from functools import cache as once
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

from benchmarks.processor import BF16
from benchmarks.timing import Measurement, in_turn, labbook, ours, skipping, spelt, timed
from labbook.execution.stored import open_run
from labbook.registry.database import Database
from labbook_vision import cache
from labbook_vision.activations import Activations
from labbook_vision.data import identify, load
from labbook_vision.stream import Tap

DINO = "vit_small_patch14_dinov2.lvd142m"
DB, CPU = Path("pretrained.db"), torch.device("cpu")
LAYER, TIMED_IMAGES = 10, 256


@once
def pictures(name):
    """A data set's images [count, height, width, channels] in a random order, and their labels."""
    images = load(identify(os.environ[f"LABBOOK_BENCH_{name}"]).data)
    order = np.random.default_rng(0).permutation(len(images.labels))
    return images.images[order].transpose(0, 2, 3, 1), images.labels[order]


def write_images(name, train, test=50):
    """Some CIFAR images as PNG files without labels, so that no head is trained on them."""
    for index, pixels in enumerate(pictures("CIFAR")[0][: train + test]):
        folder = Path(name, "train" if index < train else "test")
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{index}.png")
    return name


def frozen_activations(model, data, size):
    flags = ("--model", model, "--data", data, "--image-size", size, *skipping("pretrained"))
    run = json.loads(labbook("run", "pretrained", *flags, "--db", DB, "--json"))["id"]
    return Activations(open_run(Database(DB), run), CPU)


def labbook_extraction(data, size):
    """From the stored images to the patches of a layer on disk, with an empty cache."""
    activations, tap = frozen_activations(DINO, data, size), Tap(LAYER, None, "patches")
    list(activations.read("train", tap, numbers=range(2)))  # loads the model
    with tempfile.TemporaryDirectory(dir=".") as empty:
        cache.folder = lambda: Path(empty)
        seconds = timed(activations.store, "train", [tap])
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def timm_extraction(data, size):
    """The same by timm's transform and `forward_intermediates`, in memory, at its best batch."""
    dtype = torch.bfloat16 if BF16 else torch.float32
    model = timm.create_model(DINO, pretrained=True, img_size=size).eval().to(dtype)
    config = timm.data.resolve_data_config({"img_size": size}, model=model)
    transform, images = timm.data.create_transform(**config), sorted(Path(data, "train").iterdir())

    @torch.inference_mode()
    def extract(batch, count):
        options = {"stop_early": True, "output_fmt": "NLC", "intermediates_only": True}
        found = []
        for start in range(0, count, batch):
            inputs = torch.stack([transform(Image.open(each)) for each in images[start:][:batch]])
            found += model.forward_intermediates(inputs.to(dtype), [LAYER], **options)

    seconds = {}
    for batch in (8, 16, 32, 64):
        extract(batch, batch)
        seconds[batch] = timed(extract, batch, len(images))
    return min(seconds.values())


def rows():
    data = write_images("timed", TIMED_IMAGES)
    own = ours(labbook_extraction, data, 112)
    contenders = {"labbook": lambda: own()[0], "timm": ours(timm_extraction, data, 112)}
    work = "DINOv2-S at 112 pixels to block 10; timm at its best batch size"
    yield Measurement.of(work, in_turn(contenders), (TIMED_IMAGES, "images"))
    for count in (600, 6000):
        seconds, memory = ours(labbook_extraction, write_images(f"n{count}", count), 56)()
        remark = f"{spelt(seconds)}, {memory / 1e9:.2f} GB of memory"
        yield Measurement(f"the same at 56 pixels, {count:,} images", None, remark=remark)
