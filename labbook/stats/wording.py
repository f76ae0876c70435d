"""Phrases that tests and summaries share."""

from collections.abc import Mapping, Sequence
from typing import Any

from labbook.formats import counted, format_param, join_words, number


def place(at: Mapping[str, Any], synthetic: bool = False) -> str:
    """Such as "data = signs (synthetic), layer = 3"."""
    return ", ".join(
        f"{name} = {format_param(value)}{' (synthetic)' * (synthetic and name == 'data')}"
        for name, value in at.items()
    ) + " (synthetic data)" * (synthetic and "data" not in at)


def left_out(reasons: Mapping[str, Sequence[str]], of: str = "") -> list[str]:
    return [
        f"Left out{of}, {reason}: {counted(len(ids), 'run')} ({join_words(ids)})."
        for reason, ids in reasons.items()
    ]


def with_interval(centre: float, interval: tuple[float, float], digits: int = 4) -> str:
    """Such as "0.91 [0.89, 0.93]", with more digits if the bounds would look alike."""
    low, high = interval
    if low != low:
        return number(centre, digits)
    while low < high and number(low, digits) == number(high, digits) and digits < 17:
        digits += 1
    return f"{number(centre, digits)} [{number(low, digits)}, {number(high, digits)}]"
