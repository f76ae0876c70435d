"""The [batch, features] matrix of one training step, held whole or as the entries that matter.

Only the encoder's forward product has to be dense. Once a dictionary is sparse, the other four
products of a step touch a few entries in a hundred. `Dense` and `Sparse` have the same methods,
so that each architecture writes its loss once.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from labbook_vision.kernels import linear
from labbook_vision.private_ops import sampled_product

SPARSE_BELOW = {torch.bfloat16: 0.04, torch.float32: 0.1}
"""The share of entries under which `Sparse` beats a CPU's dense products, by their format."""


class Projection:
    """The pre-activations (u - b_dec) W_enc + b_enc of a batch, before a gradient is attached."""

    def __init__(
        self, u: Tensor, b_dec: Tensor, encoder: Tensor, b_enc: Tensor, dtype: torch.dtype
    ) -> None:
        self.parameters = b_dec, encoder, b_enc
        with torch.no_grad():
            # Centre before rounding: the mean can be far larger than what tells images apart.
            self.centred = u - b_dec
            self.pre = linear(self.centred.to(dtype), encoder.to(dtype), b_enc.to(dtype))

    def above(self, floor: Tensor | None = None) -> "Dense | Sparse":
        """At least the entries above zero, or above a `floor` for each feature."""
        if not self.pre.is_cpu:  # counting them would make the host wait
            return Dense(self)
        margin = self.pre if floor is None else self.pre - floor.detach().to(self.pre.dtype)
        # A float is positive exactly when its bits are, and numpy compares integers faster.
        bits = margin.view(torch.int16 if margin.dtype == torch.bfloat16 else torch.int32)
        chosen = bits.numpy() > 0
        if np.count_nonzero(chosen) > SPARSE_BELOW[margin.dtype] * chosen.size:
            return Dense(self)
        return Sparse(self, torch.from_numpy(np.flatnonzero(chosen)))


class Dense:
    """Every entry. Values are [batch, features], in the step's number format."""

    def __init__(self, projection: Projection) -> None:
        self.pre: Tensor = _Encode.apply(projection.pre, projection, self, *projection.parameters)

    def of(self, per_feature: Tensor) -> Tensor:
        """Each entry's value in a vector over features."""
        return per_feature.to(self.pre.dtype)

    def decode(self, values: Tensor, W_dec: Tensor) -> Tensor:
        """The product values W_dec, [batch, width]."""
        decoded: Tensor = _Product.apply(values, W_dec.to(values.dtype))
        return decoded.float()

    def transposed(self, values: Tensor, vectors: Tensor) -> Tensor:
        """The product valuesᵀ vectors, [features, width]."""
        return linear(values.T, vectors.to(values.dtype).T).float()

    def per_feature(self, values: Tensor) -> Tensor:
        """Sums over the batch."""
        return values.sum(0).float()


class Pattern:
    """The entries at ascending row-major `positions`. Values are float32 vectors of that length."""

    def __init__(self, positions: Tensor, batch: int, features: int) -> None:
        self.rows = positions // features
        self.columns = positions - self.rows * features
        self.row_starts = _starts(self.rows, batch)
        self.by_column = _order(self.columns, features)
        self.column_starts = _starts(take(self.columns, self.by_column), features)
        self.rows_by_column = take(self.rows, self.by_column)

    def product(self, values: Tensor, table: Tensor) -> Tensor:
        """The product values table, [batch, width]."""
        return _weighted_sums(table, self.columns, self.row_starts, values)

    def overlaps(self, vectors: Tensor, table: Tensor) -> Tensor:
        """The entries of the product vectors tableᵀ."""
        return sampled_product(vectors, table, self.rows, self.columns, self.row_starts)

    def transposed(self, values: Tensor, vectors: Tensor) -> Tensor:
        """The product valuesᵀ vectors, [features, width]."""
        rows, weights = self.rows_by_column, take(values, self.by_column)
        return _weighted_sums(vectors.contiguous(), rows, self.column_starts, weights)

    def per_feature(self, values: Tensor) -> Tensor:
        """Sums over the batch."""
        return self.transposed(values, values.new_ones(len(self.row_starts), 1))[:, 0]


class Sparse(Pattern):
    """Such entries of a projection, with gradients attached."""

    def __init__(self, projection: Projection, positions: Tensor) -> None:
        super().__init__(positions, *projection.pre.shape)
        values = take(projection.pre, positions).float()
        self.pre: Tensor = _Encode.apply(values, projection, self, *projection.parameters)

    def of(self, per_feature: Tensor) -> Tensor:
        """Each entry's value in a vector over features."""
        return per_feature.index_select(0, self.columns)

    def decode(self, values: Tensor, W_dec: Tensor) -> Tensor:
        """The product values W_dec, [batch, width]."""
        decoded = self.product(values, W_dec.detach())
        if not W_dec.requires_grad:
            return decoded
        attached: Tensor = _Decode.apply(decoded, W_dec, values.detach(), self)
        return attached


def take(values: Tensor, positions: Tensor) -> Tensor:
    """The entries at row-major positions. MPS has no kernel for `torch.take`."""
    return values.flatten().index_select(0, positions.flatten()).view(positions.shape)


def _weighted_sums(table: Tensor, indices: Tensor, starts: Tensor, weights: Tensor) -> Tensor:
    return F.embedding_bag(indices, table, starts, mode="sum", per_sample_weights=weights)


def _starts(ascending: Tensor, count: int) -> Tensor:
    """Where each of 0, ..., count - 1 starts in an ascending list."""
    return torch.searchsorted(ascending, torch.arange(count, device=ascending.device))


def _order(columns: Tensor, count: int) -> Tensor:
    """The stable order of numbers under `count`. For 16-bit ones numpy has a radix sort."""
    if not columns.is_cpu:
        return columns.argsort(stable=True)
    return torch.from_numpy(columns.numpy().astype(np.min_scalar_type(count)).argsort(stable=True))


class _Encode(torch.autograd.Function):
    """Attaches the encoder's gradient to pre-activations that are already computed."""

    @staticmethod
    def forward(
        ctx: Any, pre: Tensor, projection: Projection, entries: Dense | Sparse, *_: Tensor
    ) -> Tensor:
        ctx.projection, ctx.entries = projection, entries
        return pre.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        projection, entries = ctx.projection, ctx.entries
        del ctx.entries  # it points back at this node, and the cycle would hold a step's memory
        bias = entries.per_feature(grad)
        # b_dec shifts every input alike, so its gradient needs no [batch, features] product.
        shift = -(bias @ projection.parameters[1])
        return None, None, None, shift, entries.transposed(grad, projection.centred), bias


class _Decode(torch.autograd.Function):
    """Attaches the decoder's gradient, which `embedding_bag` itself computes slowly."""

    @staticmethod
    def forward(
        ctx: Any, decoded: Tensor, W_dec: Tensor, values: Tensor, entries: Sparse
    ) -> Tensor:
        ctx.values, ctx.entries = values, entries
        return decoded.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return grad, ctx.entries.transposed(ctx.values, grad), None, None


class _Product(torch.autograd.Function):
    """A matrix product whose gradients go through the fastest kernel too."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        return linear(left, right.T)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None]:
        left, right = ctx.saved_tensors
        return linear(grad, right), linear(left.T, grad.T) if ctx.needs_input_grad[1] else None


def largest(matrix: Tensor, k: int) -> Tensor:
    """Ascending row-major positions of the `k` largest entries of each row.

    Columns are dealt into groups. The k largest entries lie in the k groups with the largest
    maxima, so two small selections do the work of one large one.
    """
    rows, columns = matrix.shape
    size = max(n for n in range(1, math.isqrt(columns // k) + 1) if columns % n == 0)
    groups = columns // size
    best = _top(matrix.view(rows, size, groups).amax(1), k)
    members = torch.arange(0, columns, groups, device=matrix.device)
    starts = torch.arange(0, rows * columns, columns, device=matrix.device)
    candidates = ((starts[:, None] + best)[:, None] + members[:, None]).flatten(1)
    return _ascending(candidates.gather(1, _top(take(matrix, candidates), k))).flatten()


def _top(matrix: Tensor, k: int) -> Tensor:
    """The columns of each row's `k` largest entries. numpy selects and sorts with SIMD."""
    if not matrix.is_cpu:
        return matrix.topk(k, sorted=False).indices
    return torch.from_numpy(np.argpartition(matrix.float().numpy(), -k)[:, -k:])


def _ascending(matrix: Tensor) -> Tensor:
    return torch.from_numpy(np.sort(matrix.numpy())) if matrix.is_cpu else matrix.sort().values
