"""The linear map and softmax, by oneDNN's CPU kernels where they beat torch's usual ones."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

ONEDNN = torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()
ONEDNN_BF16 = ONEDNN and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
SHORT_SEQUENCE = 300
"""Up to this many tokens, bf16 attention by plain products beats the CPU's fused kernel."""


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


class FastKernels(TorchFunctionMode):
    """A context in which another library's model uses the kernels above, with its code as it is."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is F.linear and not kwargs:
            return linear(*args)
        if function is F.scaled_dot_product_attention and len(args) == 3:
            q, k, v = args
            plain = not any(torch.is_tensor(each) or each for each in kwargs.values())  # no mask
            short = q.dtype == torch.bfloat16 and k.shape[-2] <= SHORT_SEQUENCE
            if plain and short and _suits_onednn(q, k, v):
                # Softmax ignores a shift of the keys, and smaller scores lose less to rounding.
                centred = k - k.mean(-2, keepdim=True)
                return softmax((q * q.shape[-1] ** -0.5) @ centred.mT) @ v
        return function(*args, **kwargs)
