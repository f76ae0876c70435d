"""Each measure that `labbook eval` can add, on a small holdout and on ten times as many images.

The ViT is ViT-Tiny at 32 pixels and patch 8. An SAE's first measure pays for the pass through it.
"""

import json

import numpy as np

from benchmarks.timing import Measurement, labbook, skipping, spelt, timed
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
                seconds[backend, name] = timed(labbook, "eval", run, "--measures", name, *db)
    return seconds


def rows():
    small, large = map(measure_seconds, HOLDOUTS)
    for (backend, name), seconds in small.items():
        times = f"{spelt(seconds)}, {spelt(large[backend, name])}"
        yield Measurement(
            f"`{backend}` measure `{name}`, {HOLDOUTS[0]} and {HOLDOUTS[1]:,} images",
            None,
            remark=times,
        )
