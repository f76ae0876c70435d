"""What a backend offers so that its runs can be an SAE's parents. This module imports no torch."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, ClassVar, Literal

from labbook.backend import Data, StoredRun
from labbook_vision.config import ClassifierBackend
from labbook_vision.stream import StreamShape

if TYPE_CHECKING:
    import torch

    from labbook_vision.backbone import Backbone, ModelImages

TrainingSplit = Literal["train", "sae_train"]


class BackboneBackend(ClassifierBackend):
    """A backend whose model is a vision transformer. The methods are for resolved configs."""

    unseen_split: ClassVar[TrainingSplit]
    """The images outside the holdout on which the transformer was not trained."""
    max_holdout: ClassVar[int | None] = None
    """Of a larger holdout, so many images are measured."""

    @abstractmethod
    def stream_shape(self) -> StreamShape:
        """The model's sizes. This needs neither weights nor data."""

    @abstractmethod
    def hook_widths(self) -> dict[str, int]:
        """The modules of a block that can be read, with their widths. It needs no weights."""

    @abstractmethod
    def images(self, data: Data) -> ModelImages:
        """The data, at the size that the model takes."""

    @abstractmethod
    def backbone(self, run: StoredRun, device: torch.device) -> Backbone:
        """A run's model, ready to compute on a device."""

    @abstractmethod
    def backbone_key(self, run: StoredRun, device: torch.device) -> object:
        """All that the activations of that model depend on, but for the images."""


def backbone_config(run: StoredRun) -> BackboneBackend:
    """The settings of an SAE's parent."""
    assert isinstance(run.config, BackboneBackend)
    return run.config
