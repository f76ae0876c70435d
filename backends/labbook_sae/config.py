"""The flags of the sae backend, and their checks. This module imports no torch."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from labbook.backend import Data, Preset, StoredRun
from labbook.errors import UsageError
from labbook_sae.spec import Arch
from labbook_vision.backbone import StreamShape, Tokens, backbone_config
from labbook_vision.config import MAX_BATCH, VisionBackend
from labbook_vision.data import identify

PENALTIES: dict[Arch, float] = {"relu": 1.0, "gated": 1.0, "jumprelu": 0.1}
"""The default --l1 of the architectures that take one. The others take --k."""
DEFAULT_K = 32
MAX_WEIGHTS = 2**29
"""Entries of the encoder. Training holds eight such matrices in float32: 16 GiB."""
MAX_CODES = 2**30
"""Entries of one batch's [batch, features] matrix."""


def paper(given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of the weight-decay paper, with ViT-Prisma's for what it leaves unsaid."""
    values = {
        "lr": 1e-5,
        "batch": 256,
        "expansion": 20,
        "steps": 203_125,  # 40 of Prisma's epochs, each fixed at 1.3 million vectors
        "warmup_steps": 500,
        "objective": "prisma",
        "encoder_init": "prisma",
        "bias_init": "raw",
        "checkpoints": 5,
        "precision": "fp32",
    }
    if given.get("arch", "relu") in PENALTIES:
        values["l1"] = 1e-4
    return values


class SaeConfig(VisionBackend):
    """Everything that decides which autoencoder is trained."""

    parent_backend: ClassVar[str | None] = "vit"
    presets: ClassVar[Mapping[str, Preset]] = {"paper": paper}
    follows: ClassVar[Mapping[str, str]] = {"l1": "arch", "k": "arch"}

    data: str | None = Field(None, min_length=1)
    """The parent's data, always. Name it to take the newest ViT that was trained on it."""
    layer: int | None = Field(None, ge=0)
    """Read the residual stream after this block, from 0. Default: the last but one (10 of 12)."""
    tokens: Tokens = "cls"
    """Which tokens to train on."""
    arch: Arch = "relu"
    """Architecture. relu, gated and jumprelu take --l1; the others take --k."""
    expansion: int = Field(20, ge=1, le=1024)
    """Features per dimension of the residual stream."""
    l1: float | None = Field(None, ge=0, le=1e6)
    """Weight of the sparsity penalty: on L1 (default 1), or for jumprelu on L0 (default 0.1)."""
    k: int | None = Field(None, ge=1)
    """Active features per vector. Default: 32, or a quarter of the width if that is less."""
    steps: int = Field(1000, ge=1, le=10**9)
    """Training steps."""
    lr: float = Field(4e-3, gt=0, le=1)
    """Adam's peak learning rate, which then falls as a cosine."""
    warmup_steps: int = Field(100, ge=0, le=10**9)
    """Steps over which the learning rate rises."""
    batch: int = Field(256, ge=2, le=MAX_BATCH)
    """Activation vectors per step."""
    views: int = Field(0, ge=0, le=1000)
    """Augmented views of each training image, beside the plain one. Each costs a ViT pass."""
    objective: Literal["scale-free", "prisma"] = "scale-free"
    """scale-free presses equally at any residual norm; ViT-Prisma's loss does not."""
    bias_init: Literal["normalized", "raw"] = "normalized"
    """Start b_dec at the median of the normalized inputs, or, as ViT-Prisma, of the raw ones."""
    encoder_init: Literal["tied", "prisma"] = "tied"
    """Start the encoder along the decoder, or, as ViT-Prisma, independent of it."""
    checkpoints: int = Field(1, ge=1, le=100)
    """Checkpoints to keep, evenly spaced. The last is the one that is measured."""
    buffer_mb: int = Field(1024, ge=1)
    """Memory for training vectors. Of more than fit, a random sample is kept."""

    @model_validator(mode="after")
    def _one_sparsity_setting(self) -> Self:
        used, unused = ("l1", "k") if self.arch in PENALTIES else ("k", "l1")
        if getattr(self, unused) is not None:
            raise UsageError(
                f"--arch {self.arch} has no use for --{unused}: its sparsity is set by --{used}. "
                f"Leave it out or give --{unused} none; in a sweep, list architectures as arms."
            )
        return self

    def prepare(self, parent: StoredRun | None) -> tuple[Self, Data | None]:
        """Check the settings against the parent's, and fill in those that follow from them."""
        assert parent is not None and parent.data is not None
        shape = backbone_config(parent).stream_shape()
        self._check_data(parent.id, parent.data)
        self._check_fit(parent.id, shape)
        defaults = {
            "layer": max(shape.depth - 2, 0),
            "l1": PENALTIES.get(self.arch),
            "k": None if self.arch in PENALTIES else max(1, min(DEFAULT_K, shape.width // 4)),
        }
        unset = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        return self.model_copy(update=unset | {"data": parent.data.name}), parent.data

    def _check_data(self, parent: str, data: Data) -> None:
        if self.data is None or self.data == data.name:
            return
        if identify(self.data).data.fingerprint != data.fingerprint:
            raise UsageError(
                f'ViT {parent} was trained on "{data.name}", not "{self.data}", and an SAE uses '
                "its parent's data. Leave out --data, or choose another --parent."
            )

    def _check_fit(self, parent: str, shape: StreamShape) -> None:
        features = self.expansion * shape.width
        if self.layer is not None and self.layer >= shape.depth:
            raise UsageError(
                f"ViT {parent} has no layer {self.layer}. Use --layer 0 to {shape.depth - 1}."
            )
        if self.k is not None and self.k > features:
            raise UsageError(
                f"--k {self.k} is more than the {features} features. Lower it or raise --expansion."
            )
        if features > (most := min(MAX_WEIGHTS // shape.width, MAX_CODES // self.batch)):
            raise UsageError(
                f"At width {shape.width} and --batch {self.batch} the limit is {most:,} features, "
                f"and this would be {features:,}. Lower --expansion to {most // shape.width}."
            )
