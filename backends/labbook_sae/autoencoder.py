"""What all the architectures share: normalization, a linear encoder and a linear decoder."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from labbook_sae.sparse_ops import Projection
from labbook_sae.spec import Spec
from labbook_vision.kernels import linear

NORM_EPS = 1e-5


class Scale(NamedTuple):
    """The mean and standard deviation that `normalize` took from each vector, [..., 1]."""

    mean: Tensor
    std: Tensor


class Batch(NamedTuple):
    """One training step's input."""

    u: Tensor
    """Normalized activations, [batch, width]."""
    error: Callable[[Tensor], Tensor]
    """The loss for a difference from `u`."""
    penalty: float
    """The weight of the sparsity term at this step."""
    dtype: torch.dtype


class Fit(NamedTuple):
    """One training step's output. `codes` may leave out zeros, and has no fixed shape."""

    loss: Tensor
    codes: Tensor


def normalize(x: Tensor) -> tuple[Tensor, Scale]:
    """Bring each vector to mean 0 and standard deviation 1."""
    mean = x.mean(-1, keepdim=True)
    centred = x - mean
    std = centred.norm(dim=-1, keepdim=True) / (x.shape[-1] - 1) ** 0.5
    return centred / (std + NORM_EPS), Scale(mean, std)


class Autoencoder(nn.Module, ABC):
    """A sparse autoencoder. Its input and output are in the residual stream's own units."""

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec
        # W_enc is held transposed, a feature to a row, as the sparse gradient writes it.
        self.encoder = nn.Parameter(torch.zeros(spec.features, spec.width))
        self.b_enc = nn.Parameter(torch.zeros(spec.features))
        self.W_dec = nn.Parameter(torch.zeros(spec.features, spec.width))
        self.b_dec = nn.Parameter(torch.zeros(spec.width))

    @property
    def W_enc(self) -> Tensor:
        """The encoder, [width, features]."""
        return self.encoder.T

    def encode(self, x: Tensor) -> tuple[Tensor, Scale]:
        """Codes [..., features] for activations [..., width], and the scale to decode them with."""
        u, scale = normalize(x)
        return self.activate(linear(u - self.b_dec, self.encoder, self.b_enc)), scale

    def decode(self, codes: Tensor, scale: Scale) -> Tensor:
        """The activations that codes stand for."""
        return linear(codes, self.W_dec.T, self.b_dec) * scale.std + scale.mean

    def forward(self, x: Tensor) -> Tensor:
        return self.decode(*self.encode(x))

    def codes_and_output(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The codes of activations, and their reconstruction."""
        codes, scale = self.encode(x)
        return codes, self.decode(codes, scale)

    @abstractmethod
    def activate(self, pre: Tensor) -> Tensor:
        """Codes from pre-activations, each vector on its own."""


class PlainAutoencoder(Autoencoder):
    """One that is trained on normalized vectors, by autograd on its loss."""

    def project(self, batch: Batch) -> Projection:
        """A training batch's pre-activations."""
        return Projection(batch.u, self.b_dec, self.encoder, self.b_enc, batch.dtype)

    def rescale(self, factor: float) -> None:
        """Become the same function of normalized inputs that are `factor` times as large."""
        self.b_enc.data *= factor
        self.b_dec.data *= factor

    @abstractmethod
    def fit(self, batch: Batch) -> Fit:
        """The training loss."""
