"""Small models and data sets for the bilinear tests."""

import numpy as np
import pytest
import torch

from labbook_bilinear.model import BilinearMLP


@pytest.fixture
def make_model():
    def make(hidden=12, layers=1, center=False, classes=4, shape=(1, 6, 6), seed=0):
        model = BilinearMLP(shape, classes, hidden, layers, center).double()
        model.initialize(torch.Generator().manual_seed(seed))
        with torch.no_grad():
            for weight in model.parameters():
                weight *= 2.5  # so that even three layers give logits near 1
        return model

    return make


@pytest.fixture
def batch():
    generator = torch.Generator().manual_seed(1)
    pixels = torch.rand(64, 36, generator=generator).mul(1.6).sub(0.3).clamp(0, 1)
    return pixels, torch.randint(4, (64,), generator=generator)


@pytest.fixture(scope="session")
def make_data(tmp_path_factory):
    """An .npz of noisy class prototypes inside a black frame."""
    folder = tmp_path_factory.mktemp("bilinear")

    def make(name, classes=4, channels=1, side=8, train=200, test=80, names=None):
        rng = np.random.default_rng(0)
        prototypes = 200 * (rng.random((classes, side, side, channels)) < 0.4)
        arrays = {"class_names": np.array(names)} if names else {}
        for split, count in {"train": train, "test": test}.items():
            labels = np.arange(count) % classes
            images = prototypes[labels] + rng.normal(20, 50, (count, side, side, channels))
            images[:, [0, -1]] = images[:, :, [0, -1]] = 0
            arrays[f"x_{split}"] = images.clip(0, 255).astype(np.uint8)
            arrays[f"y_{split}"] = labels
        np.savez(folder / f"{name}.npz", **arrays)
        return folder / f"{name}.npz"

    return make


@pytest.fixture(scope="session")
def grey(make_data):
    return make_data("bilinear-grey")


@pytest.fixture(scope="session")
def colour(make_data):
    return make_data("bilinear-colour", channels=3, names=["$a_", "<b>", "c, d", "e"])


@pytest.fixture
def quick(grey):
    """The flags of a run that learns `grey` in a moment."""
    return ["--data", grey, "--epochs", 6, "--batch", 32, "--lr", 0.01, "--precision", "fp32"]


@pytest.fixture
def train(cli, quick):
    return lambda *flags: cli("run", "bilinear", *quick, "--hidden", 16, *flags, "--json").json


@pytest.fixture
def value():
    """The one result of a run with this name and these coordinates."""

    def find(run, name, **at):
        (found,) = [r["value"] for r in run["results"] if (r["name"], r["at"]) == (name, at)]
        return found

    return find


@pytest.fixture
def stored(book):
    """A run as a backend reads it."""
    from labbook.execution.stored import open_run

    return lambda run: open_run(book, run["id"])
