"""What this processor can do: its fastest matrix product, and how to imitate a lesser one."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.timing import timed
from labbook_vision.hardware import native_bf16, pick_device, pick_dtype
from labbook_vision.kernel_choice import KERNELS
from labbook_vision.private_ops import has_onednn

BF16 = native_bf16(torch.device("cpu"))
AVX2_ONLY = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
EMULATED = "AVX2 emulated (float32)"
SIZES, REPEATS = (512, 1024, 2048), 10


def has_more_than_avx2():
    """If not, the ordinary rows already show an ordinary processor."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


def fastest_product(precision):
    """The most operations a second that either library reaches on square matrices, on all cores."""
    dtype, rates = pick_dtype(precision, pick_device("cpu")), []
    for linear in KERNELS.values() if has_onednn() else [KERNELS["torch"]]:
        for size in SIZES:
            x, weight = torch.randn(2, size, size, dtype=dtype)
            rates.append(2 * size**3 / min(timed(linear, x, weight) for _ in range(REPEATS)))
    return max(rates)


def operations_per_image(model, image_shape):
    """In the matrix products of a forward pass, and of a forward and a backward pass."""
    model, image = model.to("meta"), torch.empty(1, *image_shape, device="meta")
    with FlopCounterMode(display=False) as counter:
        logits = model(image)
        forward = counter.get_total_flops()
        logits.sum().backward()
        return forward, counter.get_total_flops()
