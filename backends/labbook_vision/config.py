"""The settings that every vision backend has. This module imports no torch."""

from typing import Literal

from pydantic import Field

from labbook.backend import Backend

Precision = Literal["auto", "fp32", "bf16"]
MAX_BATCH = 65_536


class VisionBackend(Backend):
    """A backend that trains with torch. Each adds `data`, `lr` and `batch` with its defaults."""

    precision: Precision = "auto"
    """Number format for training; auto takes bf16 where the hardware has it natively."""


class ClassifierBackend(VisionBackend):
    """A backend that learns to classify a data set of images."""

    data: str = Field("signs", min_length=1)
    """A data set's name (see `labbook data ls`) or path."""
