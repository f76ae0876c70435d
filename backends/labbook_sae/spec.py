"""What an autoencoder is and where it reads. This module imports no torch."""

from dataclasses import dataclass
from typing import Literal

from labbook_vision.backbone import Tokens

Arch = Literal["relu", "topk", "batchtopk", "jumprelu", "gated", "matryoshka"]


@dataclass(frozen=True)
class Spec:
    """All but the weights of an autoencoder. Every checkpoint holds a copy."""

    arch: Arch
    width: int
    features: int
    k: int | None
    layer: int
    tokens: Tokens
    model: str
    """The SHA-256 of the ViT checkpoint whose residual stream it reads."""
