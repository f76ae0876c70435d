"""What is measured of a trained ViT, on the holdout and in float32 or float64."""

from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from labbook.backend import Run
from labbook_vision.classifier import accuracy_and_loss
from labbook_vision.geometry import record_layer
from labbook_vision.hardware import device_for
from labbook_vit.micro_batches import part_size
from labbook_vit.trained import load_images, load_model, split_tensors


@dataclass(frozen=True)
class Holdout:
    """What one pass over the holdout gives, on the CPU."""

    cls: Tensor  # [layers, images, width]
    logits: Tensor
    labels: Tensor


@lru_cache(maxsize=1)
def holdout_pass(run: Run) -> Holdout:
    """Put the holdout through the model, once for both measures."""
    device = device_for(run)
    model = load_model(run).to(device)
    pixels, labels = split_tensors(load_images(run), "holdout", device)
    parts = pixels.split(part_size(model.shape, device))
    cls = torch.cat([model.cls_by_layer(model.preprocess(each)) for each in parts], 1)
    logits = model.logits_from(cls[-1, :, None], model.shape.depth - 1)
    return Holdout(cls.cpu(), logits.cpu(), labels.cpu())


def record_accuracy(run: Run) -> None:
    """Record `accuracy` and `cross_entropy`."""
    holdout = holdout_pass(run)
    accuracy, loss = accuracy_and_loss(holdout.logits, holdout.labels)
    run.result(accuracy=accuracy, cross_entropy=loss)
    run.note(holdout_images=len(holdout.labels))


def record_geometry(run: Run) -> None:
    """Record `effective_rank`, `condition_number` and `residual_norm` at each layer."""
    for layer, cls in enumerate(holdout_pass(run).cls):
        record_layer(run, layer, cls)
