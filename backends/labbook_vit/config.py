"""The ViT's settings, and their checks. This module imports no torch."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field

from labbook.backend import Preset
from labbook.errors import UsageError
from labbook_vision.config import MAX_BATCH
from labbook_vision.parent import BackboneBackend
from labbook_vision.stream import StreamShape
from labbook_vit.shape import Shape

HEAD_WIDTH = 64
MAX_GRID = 64
MAX_WEIGHTS = 10**9


def paper_preset(given: Mapping[str, Any]) -> dict[str, Any]:
    """The recipe of the weight-decay paper. A shorter run keeps its share of warm-up."""
    return {
        "image_size": 56,
        "epochs": 300,
        "warmup": float(given.get("epochs", 300)) / 30,
        "batch": 256,
        "lr": 1e-3,
        "beta2": 0.999,
        "clip": 1.0,
        "smoothing": 0.0,
        "augment": "full",
        "flip": True,
        "normalize": "paper",
        "init": "prisma",
    }


class VitConfig(BackboneBackend):
    """Everything that decides which ViT is trained."""

    presets: ClassVar[Mapping[str, Preset]] = {"paper": paper_preset}
    added: ClassVar[Mapping[str, Any]] = {"steps_per_epoch": None}
    unseen_split = "sae_train"

    wd: float = Field(0.0, ge=0, le=1000)
    """AdamW's weight decay. It shrinks weights by exp(-wd × the sum of learning rates)."""
    decay: Literal["all", "matrices"] = "all"
    """Which parameters decay; matrices spares biases, norms, positions and CLS."""
    lr: float = Field(1e-3, gt=0, le=10)
    """Peak learning rate."""
    batch: int = Field(64, ge=1, le=MAX_BATCH)
    """Images per step. A large batch is computed in parts, so it needs little memory."""
    epochs: int = Field(6, ge=1, le=100_000)
    """Passes over the training split. The one with the best validation accuracy is kept."""
    steps_per_epoch: int | None = Field(None, ge=1, le=10**6)
    """Make an epoch this long, so that runs on different amounts of data take equal steps."""
    warmup: float | None = Field(None, ge=0)
    """Epochs of linear warm-up before the cosine decay; by default a tenth of the run."""
    beta2: float = Field(0.95, ge=0, lt=1)
    """AdamW's decay rate for squared gradients."""
    clip: float = Field(1.0, ge=0)
    """Largest norm of the gradient; 0 turns clipping off."""
    dropout: float = Field(0.0, ge=0, le=0.99)
    """Dropout on the outputs of attention and of the MLP."""
    smoothing: float = Field(0.0, ge=0, lt=1)
    """Label smoothing."""
    augment: Literal["none", "light", "full"] = "none"
    """light: resized crops. full: also colour jitter, RandAugment, erasing, Mixup and CutMix."""
    flip: bool = False
    """Mirror half of the training images. This turns "keep left" into "keep right"."""
    normalize: Literal["image", "paper", "pretrained"] = "image"
    """Whose mean and deviation scale the pixels: each image's, the paper's, or --pretrained's."""
    init: Literal["lecun", "timm", "prisma"] = "lecun"
    """Initial weights. lecun learns fastest in a short run; prisma is the paper's."""
    pretrained: str | None = Field(None, min_length=1, max_length=200)
    """Start from a plain timm ViT, such as vit_tiny_patch16_224.augreg_in21k_ft_in1k."""
    patch: int = Field(8, ge=1, le=64)
    """Side of a patch in pixels; it must divide the image size."""
    image_size: int = Field(32, ge=4, le=512)
    """Side in pixels to which images are resized."""
    depth: int = Field(12, ge=1, le=48)
    """Number of blocks."""
    width: int = Field(192, ge=4, le=2048)
    """Width of the residual stream."""
    heads: int | None = Field(None, ge=1, le=64)
    """Attention heads; by default one for each 64 of the width."""
    classes: int | None = Field(None, ge=2)
    """Use only this many classes, the largest ones."""
    per_class: int | None = Field(None, ge=1)
    """Train on only this many images of each class."""

    def shape(self, channels: int, classes: int) -> Shape:
        """The model's sizes, given those of the data."""
        heads = self.heads or max(1, self.width // HEAD_WIDTH)
        return Shape(self.image_size, self.patch, channels, classes, self.depth, self.width, heads)

    def stream_shape(self) -> StreamShape:
        return StreamShape(self.width, self.depth, self.image_size // self.patch)

    def check(self) -> None:
        """Refuse settings that don't go together."""
        self._check_sizes()
        self._check_recipe()

    def _check_sizes(self) -> None:
        size, shape = self.image_size, self.shape(channels=3, classes=2)
        if size % self.patch:
            fits = [str(each) for each in range(2, min(size, 64) + 1) if size % each == 0]
            raise UsageError(
                f"--patch {self.patch} does not divide --image-size {size}. "
                f"Use --patch {', '.join(fits) or 1}, or another --image-size."
            )
        if shape.grid > MAX_GRID:
            raise UsageError(
                f"--patch {self.patch} cuts an image into {shape.grid**2:,} patches; the limit is "
                f"{MAX_GRID**2:,}. Use a larger --patch or a smaller --image-size."
            )
        if (weights := 12 * self.depth * self.width**2) > MAX_WEIGHTS:
            raise UsageError(
                f"These blocks would have {weights:,} weights; the limit is {MAX_WEIGHTS:,}. "
                "Lower --depth or --width."
            )
        if self.width % shape.heads:
            raise UsageError(
                f"--width {self.width} can't be shared among {shape.heads} attention heads. "
                "Give --heads a number that divides it."
            )

    def _check_recipe(self) -> None:
        if self.warmup is not None and self.warmup > self.epochs:
            raise UsageError(
                f"--warmup {self.warmup:g} is longer than the run's {self.epochs} epochs. "
                "Lower --warmup or raise --epochs."
            )
        if self.wd * self.lr >= 1:
            raise UsageError(
                f"--wd {self.wd:g} at --lr {self.lr:g} would erase the weights in one step. "
                "Keep wd × lr below 1."
            )
        if self.normalize == "pretrained" and self.pretrained is None:
            raise UsageError("--normalize pretrained needs a model. Name one with --pretrained.")
