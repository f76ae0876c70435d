"""Choose the device, the number format and the kernels for a run."""

import ctypes
import platform
from functools import cache

import torch

from labbook.backend import Run
from labbook.errors import UsageError
from labbook_vision import devices, kernels, private_ops
from labbook_vision.config import Precision

_announced: set[torch.device] = set()


@cache
def keep_freed_memory() -> None:
    """Stop glibc from handing each step's buffers back, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(-3, 2**25)  # M_MMAP_THRESHOLD, at its maximum
        mallopt(-1, 2**30)  # M_TRIM_THRESHOLD
        mallopt(-2, 2**26)  # M_TOP_PAD: a thread's heaps, of this size, ignore the threshold


def pick_device(name: str) -> torch.device:
    """The device for `run.device`; "auto" takes the first GPU that works, or else the CPU."""
    keep_freed_memory()
    if name == "auto":
        return torch.device(next(iter(devices.find_gpus(1).working), "cpu"))
    if name == "cpu":
        return torch.device(name)
    present = devices.present()
    if name not in present and f"{name}:0" not in present:
        choices = ", ".join(["auto", "cpu", *present])
        raise UsageError(f'This machine has no device "{name}". Use --device with {choices}.')
    if fault := devices.fault_of(name):
        raise UsageError(f"{devices.Gpus([], {name: fault}).why_not()} Or use --device cpu.")
    return torch.device(name)


def device_for(run: Run) -> torch.device:
    """The device to train or measure a run on. The run keeps the kernels that it began with."""
    noted = run.noted("kernels_used")
    kernels.use(noted if isinstance(noted, str) else None)
    return pick_device(run.device)


def native_bf16(device: torch.device) -> bool:
    """Whether the device multiplies bf16 in hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    if device.type != "cpu":
        return False
    arm = platform.machine() in ("aarch64", "arm64")  # there oneDNN itself asks for instructions
    return (arm or private_ops.has_x86_bf16()) and private_ops.onednn_takes_bf16()


def pick_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """The number format that `precision` stands for on this device."""
    bf16 = native_bf16(device) if precision == "auto" else precision == "bf16"
    return torch.bfloat16 if bf16 else torch.float32


def training_hardware(run: Run, precision: Precision) -> tuple[torch.device, torch.dtype]:
    """Choose the device and number format for training, and record the choices with the run."""
    device = device_for(run)
    dtype = pick_dtype(precision, device)
    run.note(device_used=device.type, precision_used="bf16" if dtype == torch.bfloat16 else "fp32")
    if device.type == "cpu":
        run.note(kernels_used=kernels.in_use())
    if run.device == "auto" and device not in _announced:  # once, however long the sweep
        _announced.add(device)
        if device.type == "cpu":
            run.say(f"Using the CPU: {devices.find_gpus(1).why_not()}")
        else:
            run.say(f"Using {device}, the first GPU that works.")
    return device, dtype


def gpu_memory(device: torch.device) -> tuple[int, int]:
    """The bytes of a GPU's memory that this process could still use, and all that it has."""
    if device.type == "mps":
        total = torch.mps.recommended_max_memory()
        return total - torch.mps.current_allocated_memory(), total
    free, total = torch.cuda.mem_get_info(device)
    # The driver counts as taken what torch's allocator keeps from earlier runs.
    return free + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device), total


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """A context that computes in `dtype` from float32 weights; it does nothing for float32."""
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)


def send(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy a CPU tensor to the device; on CUDA, without waiting for queued work."""
    if device.type == "cuda":
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)


def send_together(tensors: list[torch.Tensor], device: torch.device) -> list[torch.Tensor]:
    """`send` in one copy, for float32 tensors and for int64 ones with values below 2²⁴."""
    if device.type == "cpu" or not tensors:
        return tensors
    floats = send(torch.cat([each.flatten().float() for each in tensors]), device)
    sizes = [each.numel() for each in tensors]
    pieces = {torch.float32: floats.split(sizes), torch.int64: floats.long().split(sizes)}
    return [pieces[each.dtype][index].view(each.shape) for index, each in enumerate(tensors)]
