"""The flags of the pretrained backend. This module imports no torch."""

from collections.abc import Mapping
from typing import ClassVar

from pydantic import Field

from labbook_vision.config import Precision
from labbook_vision.parent import BackboneBackend

EXAMPLE = "vit_small_patch14_dinov2.lvd142m"
DEFAULT_SIZE = 224


class PretrainedConfig(BackboneBackend):
    """Which frozen model is run, and on what."""

    follows: ClassVar[Mapping[str, str]] = {"weights": "model"}
    deterministic = True
    unseen_split = "train"
    max_holdout = 20_000

    model: str = Field(EXAMPLE, min_length=1, max_length=200)
    """A transformer of timm's, or one of open_clip's as NAME.TAG, such as ViT-B-32.openai."""
    weights: str | None = Field(None, min_length=1)
    """A file with your own weights for that model. Its name and hash are recorded."""
    image_size: int | None = Field(None, ge=8, le=1024)
    """Side in pixels, a multiple of the patch size. Default: the model's own, up to 224."""
    precision: Precision = "auto"
    """Number format of the frozen model; auto takes bf16 where the hardware has it natively."""

    @property
    def size(self) -> int:
        """The image size of a resolved config."""
        assert self.image_size is not None
        return self.image_size
