"""A lab book with one tiny trained ViT, made once and copied for each test."""

import shutil
from functools import partial

import numpy as np
import pytest

from labbook.cli.main import main
from labbook.execution.stored import all_runs, open_run
from labbook.registry.database import Database


def write_images(path, seed=0):
    """Three classes, each a bright square in its own corner of a noisy image."""
    random, arrays = np.random.default_rng(seed), {}
    for part, count in {"train": 300, "test": 60}.items():
        labels = np.arange(count) % 3
        images = random.integers(0, 160, (count, 8, 8, 3), dtype=np.uint8)
        for label, (row, column) in enumerate([(0, 0), (0, 4), (4, 0)]):
            images[labels == label, row : row + 4, column : column + 4, label] += 90
        arrays |= {f"x_{part}": images, f"y_{part}": labels}
    np.savez(path, **arrays)
    return path


@pytest.fixture
def other_data(folder):
    return write_images(folder / "other.npz", seed=1)


@pytest.fixture(scope="session")
def vit_flags(tmp_path_factory):
    data = write_images(tmp_path_factory.mktemp("data") / "corners.npz")
    sizes = "--image-size 8 --patch 4 --depth 3 --width 16 --epochs 3 --lr 0.01 --dropout 0.2"
    return ["--data", str(data), *sizes.split(), "--precision", "fp32"]


@pytest.fixture(scope="session")
def book_with_vit(tmp_path_factory, vit_flags):
    folder = tmp_path_factory.mktemp("parent")
    with pytest.raises(SystemExit) as ended:
        main(["run", "vit", *vit_flags, "--db", str(folder / "labbook.db")])
    assert not ended.value.code
    return folder


@pytest.fixture
def vit(book_with_vit, folder, monkeypatch):
    """The ViT's run, in this test's own lab book, with an empty activation cache and no CLIP."""
    shutil.copytree(book_with_vit, folder, dirs_exist_ok=True)
    monkeypatch.setattr("labbook_vision.cache.folder", lambda: folder / "activations")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(folder / "hub"))
    book = Database(folder / "labbook.db")
    return open_run(book, next(iter(all_runs(book))))


@pytest.fixture
def run_sae(cli, vit):
    """Train an SAE through the command line. Returns its run, with `.values` by name."""

    def train(*flags):
        output = cli("run", "sae", *flags, "--json")
        run = open_run(vit.book, output.json["id"])
        run.values = {each["name"]: each["value"] for each in output.json["results"]}
        run.said = " ".join(output.stderr.split())
        return run

    return train


@pytest.fixture
def train_sae(run_sae):
    """The same for a tiny ReLU, unless the flags name another architecture."""
    quick = "--arch relu --steps 40 --expansion 4 --batch 32 --warmup-steps 5 --lr 0.01"
    return partial(run_sae, *quick.split())


@pytest.fixture
def vit_passes(monkeypatch):
    """A list that gains the number of images whenever a batch enters the ViT's first block."""
    from labbook_vit.model import VisionTransformer

    sizes, embed = [], VisionTransformer.embed

    def counted(self, images):
        if not images.is_meta:
            sizes.append(len(images))
        return embed(self, images)

    monkeypatch.setattr(VisionTransformer, "embed", counted)
    return sizes
