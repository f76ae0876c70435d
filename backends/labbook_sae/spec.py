"""What an autoencoder is and where it reads. This module imports no torch."""

from dataclasses import dataclass
from typing import Literal

from labbook_vision.stream import Tap, Tokens

Arch = Literal["balanced", "relu", "topk", "batchtopk", "jumprelu", "gated", "matryoshka"]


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
    """The SHA-256 of the checkpoint of the run whose activations it reads."""
    hook: str | None = None

    @property
    def tap(self) -> Tap:
        """The place and the tokens that it was trained on."""
        return Tap(self.layer, self.hook, self.tokens)
