"""A tiny data set, and a ViT that trains on it in a fraction of a second."""

import numpy as np
import pytest


@pytest.fixture(scope="session")
def bars(tmp_path_factory):
    """Noisy 16-pixel images whose class is the side on which a bright bar lies."""
    random = np.random.default_rng(0)
    labels = np.arange(480) % 4
    images = random.integers(0, 150, (480, 16, 16, 3), dtype=np.uint8)
    for label, side in enumerate([np.s_[:, :5], np.s_[:, -5:], np.s_[:5, :], np.s_[-5:, :]]):
        images[labels == label, *side] += 100
    path = tmp_path_factory.mktemp("data") / "bars.npz"
    np.savez(
        path,
        x_train=images[:400],
        y_train=labels[:400],
        x_test=images[400:],
        y_test=labels[400:],
        class_names=["bar left", "bar right", "bar above", "bar below"],
    )
    return path


@pytest.fixture
def tiny(bars):
    """The arguments of `labbook run` for a small ViT on the bars."""
    sizes = "--depth 2 --width 16 --heads 2 --image-size 16 --patch 4 --epochs 3 --batch 32"
    return ["vit", "--data", bars, *sizes.split(), "--lr", "5e-3"]
