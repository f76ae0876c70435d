"""Energy and emissions, from codecarbon's offline tracker, when the `energy` extra is there."""

from __future__ import annotations

import logging
import os
from functools import cache
from importlib.util import find_spec
from typing import Any

COUNTERS = ("Rapl", "Power Gadget", "Emi", "AppleSilicon")
"""How codecarbon describes a CPU whose power it reads from the hardware."""


def start() -> bool:
    """Begin to count for one run, if energy is tracked at all."""
    if os.environ.get("LABBOOK_ENERGY") == "off" or (tracker := _tracker()) is None:
        return False
    tracker.start_task()
    return True


def stop() -> tuple[float, float, str]:
    """kWh, kg of CO2e, and whether the CPU's share was "measured" or "estimated"."""
    tracker = _tracker()
    used = tracker.stop_task()
    measured = any(name in repr(part) for part in tracker._hardware for name in COUNTERS)
    return used.energy_consumed, used.emissions, "measured" if measured else "estimated"


@cache
def _tracker() -> Any:
    if find_spec("codecarbon") is None:
        return None
    import codecarbon

    logging.getLogger("codecarbon").disabled = True  # it talks before it reads its log_level
    # Each way to the network is switched off here, since a user's codecarbon config could
    # switch it on. That config still gives the country, without which the world's average holds.
    return codecarbon.OfflineEmissionsTracker(
        output_methods=[],
        emissions_endpoint="",
        electricitymaps_api_token="",
        co2_signal_api_token="",
        use_national_grid_eso_api=False,
        tracking_mode="process",
        allow_multiple_runs=True,
    )
