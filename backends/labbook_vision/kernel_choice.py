"""Which library multiplies float32 on this processor: timed once, and then remembered.

oneDNN is over twice as fast as torch's usual MKL on AMD's Zen 5, and slower on Zen 3. The two round
differently, so every process must get the same answer. Run as a module, this prints the winner.
"""

import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch
from platformdirs import user_cache_path
from torch import Tensor
from torch.nn import functional as F

from labbook.errors import UsageError
from labbook_vision.cache import key_of
from labbook_vision.data.paths import locked, replacing
from labbook_vision.private_ops import has_onednn, onednn_linear

Linear = Callable[[Tensor, Tensor], Tensor]
KERNELS: dict[str, Linear] = {"torch": F.linear, "onednn": onednn_linear}
VARIABLE = "LABBOOK_KERNELS"
MARGIN = 1.2
"""oneDNN must be this many times as fast. Where the two are near, chance then doesn't decide."""
ROUNDS, ROUND_SECONDS = 5, 0.04
INSTRUCTION_LIMITS = ("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA", "MKL_ENABLE_INSTRUCTIONS")


def for_this_processor() -> str:
    """The name in `KERNELS` of the one to use."""
    asked = os.environ.get(VARIABLE, "").strip().lower()
    if asked and asked not in KERNELS:
        raise UsageError(f'${VARIABLE} is "{asked}". Set it to torch or onednn, or leave it out.')
    if not has_onednn():
        return "torch"
    return asked or _remembered()


@cache
def _remembered() -> str:
    file = user_cache_path("labbook") / "kernels" / _processor_key()
    if known := _read(file):
        return known
    # Of jobs that start together, one measures and the others wait for its answer.
    with suppress(OSError), locked(file):
        known = _read(file) or _measure_in_another_process()
        if known:
            with replacing(file) as stream:
                stream.write(known.encode())
            return known
    return "torch"  # an answer that can't be remembered might be another one next time


def _read(file: Path) -> str | None:
    with suppress(OSError, UnicodeError):
        if (name := file.read_text()) in KERNELS:
            return name
    return None


def _processor_key() -> str:
    """Machines of several kinds may share one home folder, as on a cluster."""
    processor = [platform.processor()]
    if sys.platform == "linux":
        first_core = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
        processor = re.findall(r"^(?:vendor_id|cpu family|model).*", first_core, re.MULTILINE)
    limits = [os.environ.get(name) for name in INSTRUCTION_LIMITS]
    capability = torch.backends.cpu.get_cpu_capability()
    return key_of(processor, capability, limits, str(torch.__version__))


def _measure_in_another_process() -> str | None:
    """Setting this process's threads would also change how MKL divides its later products."""
    command = [sys.executable, "-P", "-m", "labbook_vision.kernel_choice"]
    name = subprocess.run(command, capture_output=True, text=True).stdout.strip()
    return name if name in KERNELS else None


def measure() -> str:
    """Time both in turn. Other programs can only slow a round down, so the best ones count."""
    rounds: dict[str, list[float]] = {name: [] for name in KERNELS}
    for _ in range(ROUNDS):
        for name, linear in KERNELS.items():
            rounds[name].append(_cpu_seconds(linear))
    return "onednn" if min(rounds["torch"]) > MARGIN * min(rounds["onednn"]) else "torch"


def _cpu_seconds(linear: Linear) -> float:
    """For the three products of one of ViT-Tiny's layers, forwards and backwards."""
    x, weight, d_y = torch.randn(800, 192), torch.randn(768, 192), torch.randn(800, 768)
    began, count = time.process_time(), 0
    while (seconds := time.process_time() - began) < ROUND_SECONDS:
        linear(x, weight)
        linear(d_y, weight.T)
        linear(d_y.T, x.T)
        count += 1
    return seconds / count


if __name__ == "__main__":
    torch.set_num_threads(1)  # the CPU time of several would include their waiting
    print(measure())
