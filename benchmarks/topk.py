"""The time to reach each peer's explained variance, on the same DINOv2-S activations.

`--tune` first searches the peers' learning rates on the validation images.
"""

import os
from itertools import accumulate

import torch

from benchmarks import sae_trainers as trainers
from benchmarks.pretrained import DINO, frozen_activations, write_images
from benchmarks.processor import BF16
from benchmarks.timing import Measurement, on_threads, ours, theirs, thread_counts
from labbook_vision.stream import Tap

FILE = "dino.pt"
IMAGES = {"train": 3000, "validation": 500, "test": 500}
PEERS = {  # the function, its best rate, and its other setting
    "SAELens": (trainers.saelens, 4e-3, BF16),
    "overcomplete": (trainers.overcomplete, 4e-3, BF16),
    "sparsify": (trainers.sparsify, 4e-3, "adam"),
}
LADDER = (200, 225, 250, 275, 300, 350, 400, 500, 750, 1000)


def write_activations():
    activations = frozen_activations(DINO, write_images("topk", sum(IMAGES.values())), 112)
    patches = torch.cat(list(activations.read("train", Tap(10, None, "patches"))))
    cuts = list(accumulate(IMAGES.values()))[:-1]
    parts = zip(IMAGES, patches.tensor_split(cuts), strict=True)
    torch.save({name: part.flatten(0, 1).clone() for name, part in parts}, FILE)


def tuned_rate(function, rate, setting):
    """Double or halve the rate until both of its neighbours are worse."""
    explained = {}
    while untried := [each for each in (rate / 2, rate, rate * 2) if each not in explained]:
        for each in untried:
            explained[each] = theirs(function, FILE, "validation", each, setting)()["explained"]
        rate = max(explained, key=explained.get)
    return rate, ", ".join(f"{each:g}: {explained[each]:.3f}" for each in sorted(explained))


def rows():
    write_activations()
    own = {}
    for name, (function, rate, setting) in PEERS.items():
        if os.environ.get("LABBOOK_BENCH_TUNE"):
            rate, tried = tuned_rate(function, rate, setting)
            yield Measurement(f"{name}'s explained variance by learning rate", None, remark=tried)
        trials = [
            theirs(function, FILE, "test", rate, setting, **on_threads(count))()
            for count in thread_counts()
        ]
        peer = min(trials, key=lambda each: each["seconds"])
        for steps in LADDER:
            if steps not in own:
                own[steps] = ours(trainers.labbook_trainer, FILE, "test", steps)()
            if own[steps]["explained"] >= peer["explained"]:
                break
        found = own[steps]
        work = (
            f"TopK to {name}'s explained variance of {peer['explained']:.3f} with "
            f"{peer['dead']:.1%} dead (labbook: {found['explained']:.3f} with {found['dead']:.1%}, "
            f"in {steps} steps)"
        )
        yield Measurement(work, found["seconds"], {name: peer["seconds"]})
