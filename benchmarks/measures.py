"""Each measure that `labbook eval` can add, on a small holdout and on ten times as many images.

The ViT is ViT-Tiny at 32 pixels and patch 8. An SAE's first measure pays for the pass through it.
"""

import json

import numpy as np

from benchmarks.timing import labbook, skipping, small_and_large, timed
from labbook import plugins
from labbook_vision.data import identify, load

HOLDOUTS = (250, 2500)
TRAINING = {
    "vit": ("--patch", 8, "--epochs", 1),
    "sae": ("--arch", "relu", "--steps", 300),
    "bilinear": (),
}


def measure_seconds(holdout):
    signs, path = load(identify("signs").data, 32), f"holdout-{holdout}.npz"
    chosen = np.random.default_rng(0).permutation(len(signs.labels))
    parts = {"train": chosen[:3000], "test": chosen[-holdout:]}
    images = {f"x_{name}": signs.images[part] for name, part in parts.items()}
    np.savez(path, **images, **{f"y_{name}": signs.labels[part] for name, part in parts.items()})
    db, seconds = ("--db", f"measures-{holdout}.db"), {}
    for backend, flags in TRAINING.items():
        output = labbook("run", backend, "--data", path, *flags, *skipping(backend), *db, "--json")
        run = json.loads(output)["id"]
        for name, measure in plugins.backend(backend).measures().items():
            if not measure.peers:
                work = f"`{backend}` measure `{name}`"
                seconds[work] = timed(labbook, "eval", run, "--measures", name, *db)
    return seconds


def rows():
    yield from small_and_large(measure_seconds, HOLDOUTS, " images")
