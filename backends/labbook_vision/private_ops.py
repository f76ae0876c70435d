"""Operators that torch doesn't promise to keep. Each is tried once, and has a plain stand-in."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

CHANGED = (AttributeError, RuntimeError, TypeError, ValueError)
"""What torch raises for an operator that is gone, or that takes other arguments now."""


def agrees(fast: Callable[[], Tensor], plain: Callable[[], Tensor]) -> bool:
    """Whether a private operator still runs, and gives the plain result, on a small example."""
    with torch.autocast("cpu", enabled=False), suppress(*CHANGED):
        found, expected = fast(), plain()
        return found.shape == expected.shape and torch.allclose(found, expected, 1e-3, 1e-5)
    return False


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x W^T + b by oneDNN. Ask `has_onednn` first."""
    product: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return product


@cache
def has_onednn() -> bool:
    """Whether this is an x86 processor on which `onednn_linear` works."""
    if "AVX" not in torch.backends.cpu.get_cpu_capability():
        return False
    x = _example()
    return agrees(lambda: onednn_linear(x, x, x[0]), lambda: F.linear(x, x, x[0]))


@cache
def onednn_takes_bf16() -> bool:
    """Whether oneDNN computes in bf16 here. It does on any AVX-512 CPU, if only by emulation."""
    with suppress(*CHANGED):
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return False


def has_x86_bf16() -> bool:
    """Whether the processor has Intel's or AMD's instructions for bf16."""
    with suppress(*CHANGED):
        return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())
    return False


def sampled_product(
    left: Tensor, right: Tensor, rows: Tensor, columns: Tensor, row_starts: Tensor
) -> Tensor:
    """Some entries of left rightᵀ. `rows` ascend, and `row_starts` is where each begins."""
    if has_fused_sampled_product(left.device):
        return _fused_sampled_product(left, right, rows, columns, row_starts)
    return (left.index_select(0, rows) * right.index_select(0, columns)).sum(1)


@cache
def has_fused_sampled_product(device: torch.device) -> bool:
    """Whether `sampled_product` can do without gathering every pair of rows."""
    x = _example().to(device)
    rows, columns, starts = torch.tensor([[0, 1, 1, 3], [2, 0, 3, 1], [0, 1, 3, 3]]).to(device)
    return agrees(
        lambda: _fused_sampled_product(x, x + 1, rows, columns, starts),
        lambda: (x @ (x + 1).T)[rows, columns],
    )


def _fused_sampled_product(
    left: Tensor, right: Tensor, rows: Tensor, columns: Tensor, row_starts: Tensor
) -> Tensor:
    found: Tensor = torch.ops.aten._embedding_bag_per_sample_weights_backward(
        left, right, columns, row_starts, rows, 0
    )
    return found


def _example() -> Tensor:
    return torch.arange(16, dtype=torch.float32, device="cpu").view(4, 4)
