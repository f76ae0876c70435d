"""The queries that add up what runs cost. The report prints each beside its answer."""

from collections.abc import Sequence

_TIMED = "WHERE wall_seconds IS NOT NULL"


def by_backend(energy: bool) -> str:
    return f"SELECT backend, {_sums(energy)} FROM run {_TIMED} GROUP BY 1"


def by_sweep(sweeps: Sequence[str], energy: bool) -> str:
    """Of these sweeps, or of all if none is named."""
    query = f"SELECT sweep, {_sums(energy)} FROM run JOIN member ON id = run_id {_TIMED}"
    if sweeps:
        names = ", ".join("'" + name.replace("'", "''") + "'" for name in sweeps)
        query += f" AND sweep IN ({names})"
    return f"{query} GROUP BY 1"


def _sums(energy: bool) -> str:
    sums = "sum(wall_seconds) AS wall_s, avg(wall_seconds) AS wall_s_per_run, "
    sums += "sum(cpu_seconds) AS cpu_s, max(peak_memory) / 1e6 AS peak_MB"
    if energy:
        sums += ", sum(energy_kwh) AS kWh, sum(co2e_kg) AS kg_CO2e, "
        sums += "group_concat(DISTINCT energy_kind) AS energy"
    return sums
