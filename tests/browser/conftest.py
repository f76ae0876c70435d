"""One lab book of tiny SAEs, on a folder of images with awkward names. Tests only read it."""

import contextlib
import io
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from labbook.cli.main import main

CLASSES = [
    "<img src=x onerror=alert(1)>",
    "__proto__",
    "Straße & 'Co' \"é\" #1 100%",
    "w" * 150,
]
FILES = ["<!--<script>", "a b&c=d#e", "日本語", "{{ 7 }}"]
VIT = "--image-size 12 --patch 4 --depth 2 --width 16 --epochs 3 --lr 0.01 --precision fp32"
SAE = "--steps 40 --batch 32 --precision fp32 --skip monosemanticity,probing"


def write_photos(root):
    """Each class is a bright square in its own corner of a noisy image."""
    random = np.random.default_rng(0)
    for index in range(200):
        label = index % len(CLASSES)
        pixels = random.integers(0, 140, (12, 12, 3), dtype=np.uint8)
        row, column = 8 * (label // 2), 8 * (label % 2)
        pixels[row : row + 4, column : column + 4, label % 3] += 110
        (root / CLASSES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / CLASSES[label] / f"{FILES[label]} {index}.png")


def train(db, backend, *flags):
    usual = VIT if backend == "vit" else SAE
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), pytest.raises(SystemExit) as ended:
        main(["run", backend, *usual.split(), *map(str, flags), "--db", str(db), "--json"])
    assert not ended.value.code
    return json.loads(printed.getvalue())["id"]


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    """The ids of the runs, with `db`, `photos`, and `own`: a picture that is not in the data."""
    folder = tmp_path_factory.mktemp("secret-folder")
    db, photos, own = folder / "labbook.db", folder / "photos", folder / "<b>mine.jpg"
    write_photos(photos)
    Image.radial_gradient("L").resize((90, 60)).save(own)
    vit = train(db, "vit", "--data", photos)
    decayed = train(db, "vit", "--data", photos, "--wd", 5)
    patches = ["--tokens", "patches", "--dict-size", 48, "--k", 3]
    return SimpleNamespace(
        db=db,
        photos=photos,
        own=own,
        vit=vit,
        sae=train(db, "sae", "--parent", vit, *patches),
        other_seed=train(db, "sae", "--parent", vit, *patches, "--seed", 1),
        other_model=train(db, "sae", "--parent", decayed, *patches),
        # One of 320 features for each of 200 images leaves many that never fire.
        cls=train(db, "sae", "--parent", vit, "--arch", "topk", "--k", 1, "--tokens", "cls"),
    )


@pytest.fixture
def add_run(lab, folder):
    """Train in this test's own copy of the lab book, which commands then use by default."""
    for path in lab.db.parent.glob("labbook*"):
        (shutil.copytree if path.is_dir() else shutil.copy)(path, folder / path.name)
    return lambda backend, *flags: train(folder / "labbook.db", backend, *flags)
