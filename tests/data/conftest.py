from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from labbook_vision.data import identify, load, paths, sources


@pytest.fixture(autouse=True)
def own_home(tmp_path_factory, monkeypatch):
    """These tests are about the cache and the config, so each starts with neither."""
    home = tmp_path_factory.mktemp("own-home")
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "config"))
    paths.said.clear()


@pytest.fixture
def noise():
    """Random pixels of any shape, different at each call."""
    random = np.random.default_rng(0)
    return lambda *shape: random.integers(0, 256, shape, dtype=np.uint8)


@pytest.fixture
def picture(noise):
    """Write an image file and return its pixels."""

    def write(path, pixels=None):
        pixels = noise(8, 8, 3) if pixels is None else pixels
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
        return pixels

    return write


@pytest.fixture
def class_folders(picture, noise):
    """Fill a folder with class folders and return it."""

    def write(root, classes=("cat", "dog"), count=6, shape=(8, 8, 3)):
        for name in classes:
            for number in range(count):
                picture(root / name / f"{number}.png", noise(*shape))
        return root

    return write


@pytest.fixture
def fresh():
    """`identify`, as a new process would do it."""

    def call(name_or_path):
        sources.read_once.cache_clear()
        return identify(str(name_or_path), need_labels=False)

    return call


@pytest.fixture
def read(fresh):
    """The images at a path."""
    return lambda path, size=None: load(fresh(path).data, size)


@pytest.fixture
def tree(folder, picture):
    """Write six images into each of some folders below data/. Return {pixels: relative path}."""
    written = {}

    def write(*folders, names=range(6)):
        for inner in folders:
            for name in names:
                path = Path(inner, f"{name}.png")
                written[picture(folder / "data" / path).tobytes()] = path.as_posix()
        return written

    return write


@pytest.fixture
def found(tree, read):
    """For each image that is used, by its path in `tree`: its class, and whether it is held out."""

    def call(path="data"):
        images, files = read(path), tree()
        result = {}
        for held_out, split in enumerate(("train", "holdout")):
            for index in images.split(split):
                file = files[images.images[index].transpose(1, 2, 0).tobytes()]
                name = images.class_names[images.labels[index]] if images.class_names else None
                result[file] = name, bool(held_out)
        return result

    return call
