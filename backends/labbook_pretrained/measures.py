"""What is measured of a frozen model, on the holdout."""

from functools import lru_cache

import torch

from labbook.backend import Run
from labbook.errors import NotApplicable
from labbook_vision.activations import OUTPUT, Activations
from labbook_vision.classifier import accuracy_and_loss
from labbook_vision.geometry import record_layer
from labbook_vision.hardware import device_for
from labbook_vision.stream import Tap


@lru_cache(maxsize=1)
def holdout_pass(run: Run) -> tuple[Activations, list[Tap]]:
    """One pass for both measures, and the taps that stand for an image at each layer."""
    activations = Activations(run, device_for(run), run)
    shape = activations.shape
    taps = [Tap(layer, None, "cls" if shape.has_cls else "mean") for layer in range(shape.depth)]
    activations.store("holdout", [OUTPUT, *taps])
    run.note(holdout_images=len(activations.indices("holdout")))
    return activations, taps


def accuracy(run: Run) -> None:
    """Record the head's `accuracy` and `cross_entropy`."""
    activations, _ = holdout_pass(run)
    if not activations.class_names:
        raise NotApplicable("The images have no labels.")
    logits = activations.model.classify(torch.cat(list(activations.read("holdout", OUTPUT))))
    right, loss = accuracy_and_loss(logits.cpu(), activations.labels("holdout"))
    run.result(accuracy=right, cross_entropy=loss)


def geometry(run: Run) -> None:
    """Record the geometry of each layer's CLS token, or without one of the patches' mean."""
    activations, taps = holdout_pass(run)
    for tap in taps:
        vectors = torch.cat(list(activations.read("holdout", tap)))[:, 0].cpu()
        record_layer(run, tap.layer, vectors, "CLS" if tap.tokens == "cls" else "mean patch")
