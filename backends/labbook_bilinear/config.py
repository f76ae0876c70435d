"""The settings of a bilinear run, and the study's own. This module imports no torch."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import Field

from labbook.backend import Data, Preset, StoredRun
from labbook.errors import UsageError
from labbook_vision.config import MAX_BATCH, ClassifierBackend
from labbook_vision.data import identify

MAX_SIDE = 128
"""The embedding has a weight for every pixel, so larger images are scaled down on request."""


def paper(given: Mapping[str, Any]) -> dict[str, Any]:
    """The reproducibility study as its code ran, which depends on the data and the attack."""
    source = identify(str(given.get("data", BilinearConfig.model_fields["data"].default)))
    cifar = source.channels == 3  # the study's only colour data, whatever a copy is called
    attack = given.get("attack", "none")
    values = {
        "seed": 42,
        "hidden": 256,
        "layers": 1,
        "final_norm": False,
        "lr": 1e-3,
        "wd": 0.5,
        "batch": 2048,
        "epochs": 60 if cifar and len(source.class_names) == 100 else 20,
        "drop_last": not cifar,
        "center": cifar,
        "noise": 0.0 if attack == "none" else 0.15,
        "noise_prob": 1.0 if cifar or given.get("noise_kind") == "batch-l2" else 0.5,
        "eps": 0.25 if attack == "fgsm" else 0.3,
        "attack_steps": 40,
        "clip_attack": attack != "fgsm",
    }
    # Every model was tested at the same two radii. An --eps of the user's own replaces both.
    if "eps" not in given:
        values |= {"test_fgsm_eps": 0.25, "test_pgd_eps": 0.3}
    return values


class BilinearConfig(ClassifierBackend):
    """What a bilinear run can be told."""

    presets: ClassVar[Mapping[str, Preset]] = {"paper": paper}
    added: ClassVar[Mapping[str, Any]] = {"final_norm": False}
    follows: ClassVar[Mapping[str, str]] = {"final_norm": "layers"}
    prepare_ignores: ClassVar = ("seed",)

    hidden: int = Field(256, ge=2, le=4096)
    """Width of the embedding and of each bilinear layer."""
    layers: int = Field(1, ge=1, le=3)
    """Bilinear layers. Only a model with one has eigenvectors."""
    final_norm: bool | None = None
    """Scale the last layer's output to a fixed length; by default with three layers only."""
    image_size: int | None = Field(None, ge=2, le=MAX_SIDE)
    """Side of the images in pixels; by default their own, or 32 if it varies."""
    center: bool | None = None
    """Move pixels from [0, 1] to [-1, 1], after noise and attacks; by default for colour only."""

    epochs: int = Field(20, ge=1, le=10_000)
    """Passes over the training set. The final weights are kept."""
    lr: float = Field(1e-3, gt=0, le=100)
    """AdamW's first learning rate; it falls along a cosine, once per epoch."""
    wd: float = Field(0.5, ge=0, le=1e4)
    """Decoupled weight decay, on every matrix."""
    batch: int = Field(256, ge=1, le=MAX_BATCH)
    """Images in a step."""
    drop_last: bool = False
    """Leave out each epoch's last batch if it is not full."""

    noise: float = Field(0.3, ge=0, le=1e6)
    """Level of Gaussian noise on training images, whose pixels lie in [0, 1]."""
    noise_kind: Literal["std", "image-l2", "batch-l2"] = "std"
    """What --noise sets: a pixel's standard deviation, or the L2 norm per image or per batch."""
    noise_prob: float = Field(1.0, ge=0, le=1)
    """Chance that an image in a batch gets noise."""

    attack: Literal["none", "fgsm", "pgd"] = "none"
    """Adversarial training: half of the loss comes from attacked images."""
    eps: float = Field(0.3, gt=0, le=1)
    """The most that an attack may change a pixel, in training and in tests."""
    attack_steps: int = Field(40, ge=1, le=1000)
    """Steps of PGD, each of 2.5 x eps / steps, in training and in tests."""
    clip_attack: bool = True
    """Clip attacked training images to [0, 1]. Test attacks always do."""
    test_fgsm_eps: float | None = Field(None, gt=0, le=1)
    """Test with FGSM at this radius instead of --eps."""
    test_pgd_eps: float | None = Field(None, gt=0, le=1)
    """Test with PGD at this radius instead of --eps."""

    def prepare(self, parent: StoredRun | None) -> tuple[Self, Data]:
        source = identify(self.data)
        if self.image_size is None and (source.native_size or 0) > MAX_SIDE:
            raise UsageError(
                f"The images of {source.data.name} are {source.native_size} pixels a side, and "
                f"bilinear takes up to {MAX_SIDE}. Scale them down, as with --image-size 32."
            )
        resolved = {
            "data": source.data.name,
            "image_size": None if self.image_size == source.native_size else self.image_size,
            "center": source.channels == 3 if self.center is None else self.center,
            # The logits of three layers grow as the eighth power of an image's contrast.
            "final_norm": self.layers > 2 if self.final_norm is None else self.final_norm,
        }
        return self.model_copy(update=resolved), source.data


def config_of(run: StoredRun) -> BilinearConfig:
    """A stored run's settings."""
    assert isinstance(run.config, BilinearConfig)
    return run.config
