"""`labbook run sae` with no flags, on five parents that its recipe was not tuned on."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.pretrained import DINO, pictures, write_images
from benchmarks.timing import LABBOOK, Measurement, labbook, process, skipping, spelt, timed

DB = ("--db", "defaults.db")
REGISTERS, CLIP = "vit_small_patch14_reg4_dinov2.lvd142m", "ViT-B-32.openai"
SMALL_VIT = ("--depth", 4, "--width", 64, "--lr", 2e-3)


def write_digits(train, test):
    images, labels = pictures("MNIST")
    parts = {"train": slice(train), "test": slice(train, train + test)}
    arrays = {f"x_{name}": images[part] for name, part in parts.items()}
    arrays |= {f"y_{name}": labels[part] for name, part in parts.items()}
    np.savez(f"digits-{train}.npz", **arrays)
    return f"digits-{train}.npz"


def parents():
    """The flags of four of them, by their descriptions."""
    digits, few_digits = write_digits(50_000, 5000), write_digits(1000, 300)
    many = write_digits(21_000, 2000)
    own = ("vit", *SMALL_VIT, "--image-size", 28, "--patch", 7, "--data")
    return {
        "own ViT, 50,000 digits": (*own, digits, "--epochs", 1),
        "own ViT, 1,000 digits": (*own, few_digits, "--epochs", 20),
        "DINOv2-S with registers at 28 pixels, 21,000 digits": (
            *("pretrained", "--model", REGISTERS, "--data", many, "--image-size", 28),
        ),
        "CLIP ViT-B/32 at 128 pixels, 2,000 CIFAR images": (
            *("pretrained", "--model", CLIP, "--image-size", 128),
            *("--data", write_images("objects", 2000, 300)),
        ),
    }


def write_photos(folder, count):
    """JPEG files of 640 × 480 pixels, each enlarged from a different small image."""
    folder.mkdir()
    for index, pixels in enumerate(pictures("CIFAR")[0][-count:]):
        Image.fromarray(np.array(pixels)).resize((640, 480)).save(folder / f"{index}.jpg")


def verdict(name, run):
    values = {each["name"]: each["value"] for each in run["results"]}
    explained, pca, train = (values[f"{kind}explained_variance"] for kind in ("", "pca_", "train_"))
    good = explained > pca and values["dead_share"] < 0.05 and abs(train - explained) < 0.1
    work = f"default SAE on {name}: {values['features']:,.0f} features, {run['params']['tokens']}"
    remark = (
        f"explains {explained:.3f} (PCA {pca:.3f}, training {train:.3f}), "
        f"{values['dead_share']:.1%} dead{'' if good else ': MISSED'}"
    )
    return Measurement(work, None, remark=remark)


def rows():
    for name, (backend, *flags) in parents().items():
        labbook("run", backend, *flags, *skipping(backend), *DB)
        only = skipping("sae", "reconstruction", "controls")
        yield verdict(name, json.loads(labbook("run", "sae", *only, *DB, "--json")))
    write_photos(Path("photos"), 1000)
    command = ("run", "sae", "--model", DINO, "--data", "photos", "--db", "photos.db")
    seconds = timed(process, LABBOOK, *command)
    yield verdict("DINOv2-S, 1,000 photos", json.loads(labbook(*command, "--json")))
    yield Measurement(
        "that SAE by one command, with every default measure", None, remark=spelt(seconds)
    )
