"""The linear map and softmax, by oneDNN's CPU kernels where they beat torch's usual ones."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from labbook_vision import kernel_choice
from labbook_vision.private_ops import has_onednn, onednn_linear, onednn_takes_bf16

SHORT_SEQUENCE = 300
"""Up to this many tokens, bf16 attention by plain products beats the CPU's fused kernel."""

_chosen: str | None = None


def use(name: str | None) -> None:
    """Compute float32 with these kernels from now on; with None, with this processor's choice."""
    global _chosen
    _chosen = name if has_onednn() else "torch"


def in_use() -> str:
    """Whose kernels compute float32 on the CPU: "onednn" or "torch"."""
    global _chosen
    _chosen = _chosen or kernel_choice.for_this_processor()
    return _chosen


def _suits_onednn(x: Tensor, *others: Tensor | None) -> bool:
    """oneDNN's operators have no derivatives, and ignore autocast."""
    if not x.is_cpu or torch.is_autocast_enabled("cpu"):
        return False
    learning = any(each is not None and each.requires_grad for each in (x, *others))
    if learning and torch.is_grad_enabled():
        return False
    if x.dtype == torch.bfloat16:
        return has_onednn() and onednn_takes_bf16()
    return x.dtype == torch.float32 and in_use() == "onednn"


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x W^T + b."""
    # In bf16 the gain is only the fused bias, and the operator would copy a transposed x.
    gains = x.dtype == torch.float32 or bias is not None
    if not (gains and _suits_onednn(x, weight, bias)):
        return F.linear(x, weight, bias)
    return onednn_linear(x, weight, bias)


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
