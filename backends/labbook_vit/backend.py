"""The vit backend. Its methods import torch, so that `--help` needn't."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from labbook.backend import Data, Run, StoredRun, measure
from labbook_vision.terms import CLASSIFIER_TERMS
from labbook_vit.config import VitConfig

if TYPE_CHECKING:
    import torch

    from labbook_vision.backbone import ModelImages
    from labbook_vit.trained import TrainedVit


class Vit(VitConfig):
    """A Vision Transformer that classifies images; ViT-Tiny by default."""

    prepare_ignores: ClassVar = ("seed",)
    terms: ClassVar = CLASSIFIER_TERMS
    reports: ClassVar[tuple[str, ...]] = (
        "accuracy",
        "cross_entropy",
        "val_accuracy",
        "best_epoch",
        "effective_rank",
        "condition_number",
        "residual_norm",
    )

    def prepare(self, parent: StoredRun | None) -> tuple[Self, Data]:
        from labbook_vision.data import identify, load

        config = self
        if self.pretrained is not None:
            from labbook_vit.pretrained import inherited_settings

            config = self.model_copy(update=inherited_settings(self))
        config.check()
        data = identify(self.data).data
        images = load(data, config.image_size).subset(self.classes, self.per_class)
        for split in ("vit_train", "vit_val", "holdout"):
            images.split(split)  # refuses a split that is empty
        return config.model_copy(update={"data": data.name}), data

    def train(self, run: Run) -> None:
        from labbook_vit.training import train

        train(self, run)

    @measure()
    def accuracy(self, run: Run) -> None:
        """Accuracy and cross-entropy on the holdout."""
        from labbook_vit.measures import record_accuracy

        record_accuracy(run)

    @measure()
    def geometry(self, run: Run) -> None:
        """Effective rank, condition number and residual norm of the holdout's CLS, by layer."""
        from labbook_vit.measures import record_geometry

        record_geometry(run)

    def hook_widths(self) -> dict[str, int]:
        from labbook_vit.trained import hook_widths

        return hook_widths(self)

    def images(self, data: Data) -> ModelImages:
        from labbook_vit.trained import model_images

        return model_images(self, data)

    def backbone(self, run: StoredRun, device: torch.device) -> TrainedVit:
        return self.load(run).to(device)

    def backbone_key(self, run: StoredRun, device: torch.device) -> object:
        return run.checkpoints()["final"], self.version

    def load(self, run: StoredRun) -> TrainedVit:
        from labbook_vit.trained import load_model

        return load_model(run)

    def export(self, run: StoredRun, folder: Path) -> None:
        from labbook_vit.export import write_for_timm

        write_for_timm(self, run, folder)
