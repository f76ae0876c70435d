"""The linear map, by the fastest kernel."""

import torch
from torch import Tensor
from torch.nn import functional as F

ONEDNN = torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x W^T + b. Torch gives float32 to MKL, which on AMD runs at under half of oneDNN's speed."""
    if not (ONEDNN and x.is_cpu and x.dtype == torch.float32) or torch.is_autocast_enabled("cpu"):
        return F.linear(x, weight, bias)
    operands = [x, weight] if bias is None else [x, weight, bias]
    if torch.is_grad_enabled() and any(each.requires_grad for each in operands):
        return F.linear(x, weight, bias)  # oneDNN's operator has no derivative
    product: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return product
