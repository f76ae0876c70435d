"""Energy and emissions, from codecarbon's offline tracker, when the `energy` extra is there.

Whatever codecarbon does, a run goes on: it then has no energy figures.
"""

from __future__ import annotations

import logging
import os
import re
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from typing import Any

COUNTERS = ("Rapl", "Power Gadget", "Emi", "AppleSilicon")
"""How codecarbon describes a CPU whose power it reads from the hardware."""
MINIMUM = (3, 3, 3)
"""The oldest codecarbon that takes the settings below, which keep it off the network."""

log = logging.getLogger("labbook")


def start() -> bool:
    """Begin to count for one run, if energy is tracked at all."""
    if os.environ.get("LABBOOK_ENERGY") == "off":
        return False
    try:
        if (tracker := _tracker()) is None:
            return False
        tracker.start_task()
    except (Exception, SystemExit) as fault:
        _warn(f"codecarbon failed with {fault!r}")
        return False
    return True


def stop() -> tuple[float, float, str] | None:
    """kWh, kg of CO2e, and whether the CPU's share was "measured" or "estimated"."""
    try:
        tracker = _tracker()
        used = tracker.stop_task()
        measured = any(name in repr(part) for part in tracker._hardware for name in COUNTERS)
        kwh, co2e = float(used.energy_consumed), float(used.emissions)
    except (Exception, SystemExit) as fault:
        _warn(f"codecarbon failed with {fault!r}")
        return None
    return kwh, co2e, "measured" if measured else "estimated"


@cache
def _warn(why: str) -> None:
    """Once for each cause, not once for each run."""
    log.warning(
        "No energy is recorded: %s. Try `pip install --upgrade codecarbon`, "
        "or set LABBOOK_ENERGY=off.",
        why,
    )


@cache
def _tracker() -> Any:
    if find_spec("codecarbon") is None:
        return None
    # Another package may have installed it, at a version that our extra would not accept.
    version = metadata.version("codecarbon")
    if tuple(map(int, re.findall(r"\d+", version))) < MINIMUM:
        _warn(f"codecarbon {version} is too old")
        return None
    logging.getLogger("codecarbon").disabled = True  # it talks from its import on
    import codecarbon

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
