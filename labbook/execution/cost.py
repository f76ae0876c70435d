"""What a run has cost so far, added up over all its attempts."""

from __future__ import annotations

import sys
import time
from typing import Any

import psutil

from labbook.execution import energy
from labbook.registry.records import RunRecord


class Meter:
    def __init__(self, before: RunRecord) -> None:
        self._before = before
        self._counts_energy = energy.start()
        self._wall = time.perf_counter()
        self._cpu = time.process_time()
        self._process_peak = _process_peak()
        self._peak = before.peak_memory or 0

    def read(self) -> dict[str, Any]:
        """The cost columns of the run's row."""
        self._peak = max(self._peak, psutil.Process().memory_info().rss)
        # The system's exact peak spans all of a process's runs: it is ours only if we raised it.
        if (peak := _process_peak()) > self._process_peak:
            self._peak = max(self._peak, peak)
        return {
            "wall_seconds": (self._before.wall_seconds or 0) + time.perf_counter() - self._wall,
            "cpu_seconds": (self._before.cpu_seconds or 0) + time.process_time() - self._cpu,
            "peak_memory": self._peak,
        }

    def stop(self) -> dict[str, Any]:
        columns = self.read()
        if self._counts_energy and (used := energy.stop()):
            kwh, co2e, kind = used
            columns["energy_kwh"] = (self._before.energy_kwh or 0) + kwh
            columns["co2e_kg"] = (self._before.co2e_kg or 0) + co2e
            columns["energy_kind"] = (
                kind if self._before.energy_kind in (None, kind) else "estimated"
            )
        return columns


def _process_peak() -> int:
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
