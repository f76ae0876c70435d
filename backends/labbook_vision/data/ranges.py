"""Scaling values of more than 8 bits to 0..255, by the range that the whole data set uses."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from labbook_vision.data.raw import Pixels

WHITE_16_BIT = 65535
Range = tuple[float, float]
"""The values that become black and white."""
Ranges = dict[int, Range]
"""By the white of the files' number format: 1 for fractions, 65535 for whole numbers."""


@dataclass(frozen=True)
class Extremes:
    """What some images' values say about their range. Those of several images add up."""

    low: float = math.inf
    high: float = -math.inf
    """The highest value but 65535."""
    saturated: int = 0
    """How many values are 65535."""
    total: int = 0

    @classmethod
    def of(cls, values: NDArray[Any]) -> Self:
        low, high = float(values.min()), float(values.max())
        if not math.isfinite(high - low):
            raise ValueError("some of its values are NaN or infinite")
        if high != WHITE_16_BIT:
            return cls(low, high, 0, values.size)
        others = values != WHITE_16_BIT
        high = float(values.max(where=others, initial=values.min()))
        return cls(low, high, values.size - int(others.sum()), values.size)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            min(self.low, other.low),
            max(self.high, other.high),
            self.saturated + other.saturated,
            self.total + other.total,
        )

    def range(self, white: int) -> Range | None:
        """The range to scale by, or None if the format's own, 0 to `white`, serves."""
        high = self.high
        # A few stuck pixels must not set the scale for a 12-bit sensor.
        if self.saturated > self.total / 100 or (self.saturated and high == self.low):
            high = max(high, WHITE_16_BIT)
        if self.low >= 0 and high <= white and high - self.low >= 0.9 * white:
            return None
        return self.low, high if high > self.low else self.low + 1


def to_8_bit(values: NDArray[Any], low: float, high: float) -> Pixels:
    """Map `low` to 0 and `high` to 255."""
    scaled = (values.astype(np.float32) - np.float32(low)) * np.float32(255 / (high - low))
    pixels: Pixels = np.rint(scaled).clip(0, 255).astype(np.uint8)
    return pixels


def range_note(low: float, high: float) -> str:
    return f"Pixel values run from {low:g} to {high:g}, and are scaled to 0 to 255."
