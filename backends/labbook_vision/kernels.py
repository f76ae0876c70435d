"""The linear map and softmax, by oneDNN's CPU kernels where they beat torch's usual ones."""

import torch
from torch import Tensor
from torch.nn import functional as F

ONEDNN = torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()
ONEDNN_BF16 = ONEDNN and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


def _suits_onednn(x: Tensor, *others: Tensor | None) -> bool:
    """oneDNN's operators have no derivatives, and ignore autocast."""
    known = (x.dtype == torch.float32 and ONEDNN) or (x.dtype == torch.bfloat16 and ONEDNN_BF16)
    if not (known and x.is_cpu) or torch.is_autocast_enabled("cpu"):
        return False
    learning = any(each is not None and each.requires_grad for each in (x, *others))
    return not (learning and torch.is_grad_enabled())


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x W^T + b. Torch gives float32 to MKL, which on AMD runs at under half of oneDNN's speed."""
    # In bf16 the gain is only the fused bias, and the operator would copy a transposed x.
    gains = x.dtype == torch.float32 or bias is not None
    if not (gains and _suits_onednn(x, weight, bias)):
        return F.linear(x, weight, bias)
    product: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return product


def softmax(x: Tensor) -> Tensor:
    """Over the last axis. Torch's kernel is slow on short rows, such as a ViT's attention."""
    if not _suits_onednn(x):
        return x.softmax(-1)
    return x.flatten(0, -2).to_mkldnn().softmax(1).to_dense().view(x.shape)
