"""A stored run's model and images, and its export."""

import json
from contextlib import suppress
from pathlib import Path

import torch
from safetensors.torch import save_file

from labbook.backend import StoredRun
from labbook.errors import NotApplicable
from labbook_bilinear.config import config_of
from labbook_bilinear.images import Images
from labbook_bilinear.model import BilinearMLP
from labbook_bilinear.stored_arrays import class_names
from labbook_vision.data import ImageSet, load


def load_model(run: StoredRun) -> BilinearMLP:
    """The final weights, on the CPU."""
    return BilinearMLP.from_weights(run.weights(), bool(config_of(run).center))


def load_images(run: StoredRun) -> ImageSet:
    """The run's data set, at its size."""
    assert run.data is not None
    return load(run.data, config_of(run).image_size)


def load_holdout(run: StoredRun) -> Images:
    """The run's test images, on the CPU."""
    return Images.of(load_images(run), "holdout", torch.device("cpu"))


def export_model(run: StoredRun, folder: Path) -> None:
    """Write the weights, what is needed to use them, and the eigenpairs if it has any."""
    model = load_model(run)
    save_file(model.state_dict(), folder / "model.safetensors")
    settings = run.config.model_dump() | {"class_names": class_names(run)}
    (folder / "config.json").write_text(json.dumps(settings, indent=2) + "\n")
    with suppress(NotApplicable):  # too deep or too large; the weights are still of use
        decomposition = model.decompose()
        pairs = {"eigenvalues": decomposition.values, "eigenvectors": decomposition.vectors}
        save_file(pairs, folder / "decomposition.safetensors")
