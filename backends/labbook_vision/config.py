"""The settings that every vision backend has. This module imports no torch."""

import subprocess
import sys
from typing import Literal

from pydantic import Field

from labbook.backend import Backend, Data
from labbook_vision.data import find_name

Precision = Literal["auto", "fp32", "bf16"]
MAX_BATCH = 65_536


class VisionBackend(Backend):
    """A backend that trains with torch. Each adds `data`, `lr` and `batch` with its defaults."""

    precision: Precision = "auto"
    """Number format for training; auto takes bf16 where the hardware has it natively."""

    @classmethod
    def find_data(cls, data: Data) -> str | None:
        return find_name(data)

    @classmethod
    def gpus(cls) -> list[str]:
        # In another process, so that this one holds no memory on the GPUs that it hands out.
        command = [sys.executable, "-P", "-m", "labbook_vision.devices"]
        return subprocess.run(command, capture_output=True, text=True).stdout.split()


class ClassifierBackend(VisionBackend):
    """A backend that learns to classify a data set of images."""

    data: str = Field("signs", min_length=1)
    """A data set's name (see `labbook data ls`) or path."""
