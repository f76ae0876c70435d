"""Choose the device and the number format for a run."""

import ctypes
import platform
from functools import cache

import torch

from labbook.backend import Run
from labbook.errors import UsageError
from labbook_vision.config import Precision


@cache
def keep_freed_memory() -> None:
    """Stop glibc from handing each step's buffers back, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(-3, 2**25)  # M_MMAP_THRESHOLD, at its maximum
        mallopt(-1, 2**30)  # M_TRIM_THRESHOLD
        mallopt(-2, 2**26)  # M_TOP_PAD: a thread's heaps, of this size, ignore the threshold


def pick_device(name: str) -> torch.device:
    """The device for `run.device`; "auto" takes CUDA, else MPS, else the CPU."""
    keep_freed_memory()
    counts = {"cuda": torch.cuda.device_count(), "mps": torch.mps.device_count(), "cpu": 1}
    present = [kind for kind, count in counts.items() if count]
    if name == "auto":
        return torch.device(present[0])
    kind, colon, number = name.partition(":")
    if not (number if colon else "0").isdecimal() or int(number or 0) >= counts.get(kind, 0):
        raise UsageError(
            f'This machine has no device "{name}". Use --device with auto, {", ".join(present)}.'
        )
    return torch.device(kind, int(number)) if colon else torch.device(kind)


def native_bf16(device: torch.device) -> bool:
    """Whether the device multiplies bf16 in hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    if device.type != "cpu":
        return False
    # oneDNN "supports" bf16 on any AVX-512 CPU by emulation, so ask for the instructions too.
    flags = torch.cpu.get_capabilities()
    instructions = any(flags.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    return bool(
        instructions
        and torch.backends.mkldnn.is_available()
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def pick_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """The number format that `precision` stands for on this device."""
    bf16 = native_bf16(device) if precision == "auto" else precision == "bf16"
    return torch.bfloat16 if bf16 else torch.float32


def training_hardware(run: Run, precision: Precision) -> tuple[torch.device, torch.dtype]:
    """Choose the device and number format for training, and record both with the run."""
    device = pick_device(run.device)
    dtype = pick_dtype(precision, device)
    run.note(device_used=device.type, precision_used="bf16" if dtype == torch.bfloat16 else "fp32")
    return device, dtype


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """A context that computes in `dtype` from float32 weights; it does nothing for float32."""
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)


def send(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy a CPU tensor to the device; on CUDA, without waiting for queued work."""
    if device.type == "cuda":
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)
