"""Matrix products without autograd."""

import torch
from torch import Tensor

ONEDNN = torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """x W^T. Torch gives float32 to MKL, which on AMD runs at under half of oneDNN's speed."""
    if ONEDNN and x.is_cpu and x.dtype == torch.float32:
        product: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")
        return product
    return x @ weight.T
