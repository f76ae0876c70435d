"""The shape of the cloud of images in a layer, in float64."""

import math

import torch
from torch import Tensor

from labbook.backend import Run


def record_layer(run: Run, layer: int, vectors: Tensor, token: str = "CLS") -> None:
    """Record `effective_rank`, `condition_number` and `residual_norm` of [images, width]."""
    at, singular = {"layer": layer}, singular_values(vectors)
    rank, condition = effective_rank(singular), condition_number(singular)
    images, width = vectors.shape
    run.result(at=at, residual_norm=vectors.double().norm(dim=1).mean().item())
    run.result(at=at, effective_rank=rank, reason=f"{token} is the same for every image")
    flat = f"the {token} vectors of {images} images span fewer than {width} dimensions"
    run.result(at=at, condition_number=condition, reason=flat)


def singular_values(activations: Tensor) -> Tensor:
    """Of [images, width] centred by column, in float64 and from the largest down."""
    exact = activations.double()
    singular: Tensor = torch.linalg.svdvals(exact - exact.mean(0))
    return singular


def effective_rank(singular: Tensor) -> float:
    """Exponential of the entropy of the normalized singular values; NaN if all vanish."""
    singular = singular[singular >= 1e-10]
    if not len(singular):
        return math.nan
    return math.exp(torch.special.entr(singular / singular.sum()).sum())


def condition_number(singular: Tensor) -> float:
    """Largest over smallest singular value; NaN if the smallest is only float32 rounding."""
    largest, smallest = singular[0].item(), singular[-1].item()
    return largest / smallest if smallest > largest * torch.finfo(torch.float32).eps else math.nan
