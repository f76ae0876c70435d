"""The pretrained backend. Its methods import torch, so that `--help` needn't."""

from __future__ import annotations

import json
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from labbook.backend import Data, Run, StoredRun, measure
from labbook.errors import LabbookError, Unavailable
from labbook_pretrained.config import PretrainedConfig
from labbook_vision.data import identify
from labbook_vision.stream import StreamShape
from labbook_vision.terms import CLASSIFIER_TERMS

if TYPE_CHECKING:
    import torch

    from labbook_pretrained.model import FrozenModel
    from labbook_vision.backbone import ModelImages


class Pretrained(PretrainedConfig):
    """A frozen DINOv2, CLIP, SigLIP or other transformer, with a linear head for any labels."""

    prepare_ignores: ClassVar = ("seed",)
    terms: ClassVar = CLASSIFIER_TERMS
    reports: ClassVar[tuple[str, ...]] = (
        *("accuracy", "cross_entropy", "val_accuracy"),
        *("effective_rank", "condition_number", "residual_norm"),
    )

    def prepare(self, parent: StoredRun | None) -> tuple[Self, Data]:
        from labbook_pretrained import loading

        config = self.model_copy(update=loading.resolved(self))
        if config.weights is None:
            loading.weights_path(config)  # without a network, fail before the images are read
        elif config.weights != self.weights:
            loading.check_weights(config)
        data = identify(self.data, need_labels=False).data
        return config.model_copy(update={"data": data.name}), data

    def train(self, run: Run) -> None:
        from labbook_pretrained.head import train

        train(self, run)

    def fetch(self, run: StoredRun, asked: Collection[str]) -> None:
        from labbook_pretrained.loading import weights_path

        try:
            weights_path(self)
        except Unavailable as error:  # the whole run needs them, so no job may be sent
            raise LabbookError(str(error)) from None

    def clean_up(self, run: StoredRun) -> None:
        from labbook_vision.activations import release

        release(run)

    @measure()
    def accuracy(self, run: Run) -> None:
        """The head's accuracy and cross-entropy on the holdout."""
        from labbook_pretrained import measures

        measures.accuracy(run)

    @measure()
    def geometry(self, run: Run) -> None:
        """Effective rank, condition number and residual norm of the holdout's CLS, by layer."""
        from labbook_pretrained import measures

        measures.geometry(run)

    def stream_shape(self) -> StreamShape:
        from labbook_pretrained.loading import skeleton

        return skeleton(self.model, self.size).stream

    def hook_widths(self) -> dict[str, int]:
        from labbook_pretrained.loading import hook_widths

        return hook_widths(self)

    def images(self, data: Data) -> ModelImages:
        from labbook_pretrained.loading import model_images

        return model_images(self, data)

    def backbone(self, run: StoredRun, device: torch.device) -> FrozenModel:
        from labbook_pretrained.loading import assemble, shared_network, weights_hash
        from labbook_vision.hardware import pick_dtype

        dtype = pick_dtype(self.precision, device)
        network = shared_network(self, weights_hash(self), device, dtype)
        return assemble(self, network, run).to(device)

    def backbone_key(self, run: StoredRun, device: torch.device) -> object:
        from labbook_pretrained.loading import weights_hash
        from labbook_vision.hardware import pick_dtype

        return weights_hash(self), pick_dtype(self.precision, device), self.version

    def load(self, run: StoredRun) -> FrozenModel:
        from labbook_pretrained.loading import assemble, build_network

        return assemble(self, build_network(self), run)

    def export(self, run: StoredRun, folder: Path) -> None:
        from safetensors.torch import save_file

        from labbook_vision.state import from_json_tensor, under

        saved = run.weights()
        facts = from_json_tensor(saved["backbone"])
        if head := under("head.", saved):
            save_file(head, folder / "head.safetensors")
        (folder / "config.json").write_text(json.dumps(facts, indent=2) + "\n", encoding="utf-8")
