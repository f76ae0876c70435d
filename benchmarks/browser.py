"""`labbook browse` on 3,072 features of DINOv2-S over 2,000 images of 224 pixels."""

import json
import shutil
import time
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

from benchmarks.timing import Measurement, in_turn, labbook, ours, skipping

IMAGES, FEATURES = 2000, 3072
BOOK = ("--db", "browser.db")
WORK = f"{FEATURES:,} features over {IMAGES:,} images"


def make_photos(root):
    """Noise at every scale, which makes larger thumbnails than photos do."""
    random = np.random.default_rng(0)
    for index in range(IMAGES):
        pixels = np.zeros((256, 256, 3))
        for side in (4, 16, 64, 256):
            noise = Image.fromarray(random.integers(256, size=(side, side, 3), dtype=np.uint8))
            pixels += np.asarray(noise.resize((256, 256))) / 4
        folder = root / f"class {index % 50}"
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{index}.jpg", quality=90)


def write_page(run):
    """The whole command's seconds, less those inside the model, in this process."""
    began = time.perf_counter()
    from labbook_vision.backbone import Backbone

    inside, activations = [], Backbone.activations

    def clocked(*arguments):
        start = time.perf_counter()
        found = activations(*arguments)
        inside.append(time.perf_counter() - start)
        return found

    with mock.patch.object(Backbone, "activations", clocked):
        labbook("browse", run, *BOOK)
    return time.perf_counter() - began - sum(inside)


def open_page():
    """Seconds until the first features' images are on the screen, in a browser just started."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        page.goto(Path("features.html").resolve().as_uri())
        page.wait_for_selector(".tile")
        page.evaluate("Promise.all([...document.images].map(image => image.decode()))")
        return time.perf_counter() - start


def rows():
    make_photos(Path("photos"))
    sae = ["--model", "vit_small_patch14_dinov2.lvd142m", "--data", "photos", "--tokens", "patches"]
    sae += ["--dict-size", FEATURES, "--steps", 300, *skipping("sae")]
    run = json.loads(labbook("run", "sae", *sae, *BOOK, "--json"))["id"]
    writing = in_turn({"labbook": ours(write_page, run)})
    yield Measurement.of(f"`browse`, {WORK}, beside the model's pass", writing)
    size = Path("features.html").stat().st_size
    yield Measurement("the size of that page", None, remark=f"{size / 1e6:.1f} MB")
    if shutil.which("chromium"):
        yield Measurement.of("opening it in Chromium", in_turn({"labbook": open_page}))
