"""A one-layer model as a sum of squares: logit_c(x) = sum_i value_ci (pattern_ci . x)^2."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from labbook.errors import NotApplicable
from labbook_vision.kernels import linear

MAX_ENTRIES = 2**30
"""Limit on classes x width^2, the size of all eigenvectors together: 4 GB."""


@dataclass(frozen=True)
class Decomposition:
    """Each class's eigenpairs, from the most negative to the most positive.

    A vector's sign is arbitrary. It is the solver's, until `aligned_with` chooses one.
    """

    values: Tensor  # [classes, width]
    vectors: Tensor  # [classes, width, width]: one unit vector a row, in hidden space
    embed: Tensor  # [width, pixels]

    def of_classes(self, classes: list[int]) -> Self:
        """The eigenpairs of some classes."""
        return replace(self, values=self.values[classes], vectors=self.vectors[classes])

    def outermost(self, top: int, sign: int = 1) -> Self:
        """The `top` eigenpairs at the positive or the negative end, from the outermost inward."""
        if sign > 0:
            values, vectors = self.values[:, -top:].flip(1), self.vectors[:, -top:].flip(1)
        else:
            values, vectors = self.values[:, :top], self.vectors[:, :top]
        return replace(self, values=values, vectors=vectors)

    def aligned_with(self, inputs: Tensor) -> Self:
        """Each vector with the sign that overlaps its class's row of `inputs` positively."""
        overlaps = self.vectors @ linear(inputs, self.embed)[:, :, None]
        return replace(self, vectors=torch.where(overlaps < 0, -self.vectors, self.vectors))

    def by_magnitude(self) -> Tensor:
        """Each class's eigenvalues, with their signs, from the largest magnitude down."""
        return self.values.gather(1, self._magnitude_order())

    def patterns(self) -> Tensor:
        """The vectors in pixel space, E^T v: [classes, vectors, pixels], not of unit length."""
        return linear(self.vectors.flatten(0, 1), self.embed.T).view(*self.values.shape, -1)

    def terms(self, inputs: Tensor) -> Tensor:
        """Every eigenvector's activation, [images, classes, width]. They sum to the logits."""
        overlaps = linear(linear(inputs, self.embed), self.vectors.flatten(0, 1))
        return self.values * overlaps.view(-1, *self.values.shape).square()

    def truncated_logits(self, inputs: Tensor, ks: Sequence[int]) -> Tensor:
        """Logits [images, ks, classes] from each class's k eigenvalues of largest magnitude."""
        rank = self._magnitude_order().argsort(dim=1)
        kept = rank[:, None, :] < torch.tensor(ks, device=rank.device)[:, None]
        hidden = linear(inputs, self.embed)
        # Class by class, since the terms of all classes at once don't fit in any cache.
        logits = [
            linear(linear(hidden, vectors).square_(), values)
            for vectors, values in zip(self.vectors, self.values[:, None, :] * kept, strict=True)
        ]
        return torch.stack(logits).permute(1, 2, 0)

    def _magnitude_order(self) -> Tensor:
        return self.values.abs().argsort(dim=1, descending=True, stable=True)


def decompose(embed: Tensor, left: Tensor, right: Tensor, head: Tensor) -> Decomposition:
    """Eigenpairs of Q_c = sym(L^T diag(U_c) R) for each row U_c of the head."""
    classes, width = head.shape
    if classes * width**2 > MAX_ENTRIES:
        raise NotApplicable(
            f"The eigenvectors of {classes} classes at width {width} would take over 4 GB. "
            "Train with a smaller --hidden to get a spectrum."
        )
    values, vectors = head.new_empty(classes, width), head.new_empty(classes, width, width)
    left_t, right_t = left.T.contiguous(), right.T.contiguous()
    for index, row in enumerate(head):
        # The CPU solves matrices this small quickly, whatever the device can do.
        interaction = linear(left_t * row, right_t).cpu()
        values[index], columns = torch.linalg.eigh((interaction + interaction.T) / 2)
        vectors[index] = columns.T
    return Decomposition(values, vectors, embed)


def spectral_mass(top_values: Tensor, values: Tensor) -> Tensor:
    """Each class's share of squared eigenvalues that lies in `top_values`."""
    return top_values.double().square().sum(1) / values.double().square().sum(1)


def effective_count(entries: Tensor) -> Tensor:
    """(L1 / L2)^2 along the last dimension: n for n equal magnitudes among zeros."""
    return entries.double().abs().sum(-1).square() / entries.double().square().sum(-1)


def energy_share(patterns: Tensor, pixels: Tensor) -> Tensor:
    """The share of each pattern's squared length that lies on the `pixels` marked true."""
    energy = patterns.double().square()
    return energy[..., pixels].sum(-1) / energy.sum(-1)
