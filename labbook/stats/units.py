"""What counts as one independent sample, and which parameters only tell such samples apart."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence

from labbook.errors import UsageError, unknown
from labbook.query.columns import Column, Row
from labbook.query.snapshot import Lineage

SEED = re.compile(r"(.*[\W_])?seed([\W_].*)?|random_state", re.IGNORECASE)
ID = re.compile(
    r"(.*[\W_])?(job|run|trial|task)([\W_]?(id|index|number))?|id|index|number", re.IGNORECASE
)
DRAW = "draw"
"""The unit in a random search that repeats each draw with several seeds."""


def unit_of(row: Row, depth: int) -> str:
    """One trained model is one unit: repeats of a run are, and so are runs with equal weights."""
    return row.node.chain[depth].model


def count_units(rows: Iterable[Row], depth: int) -> int:
    return len({unit_of(row, depth) for row in rows})


def depth_of_unit(lineage: Lineage, wanted: str, owner: int) -> int:
    """The depth of the backend that --unit names. It can't lie below the factor's `owner`."""
    backends = [level.backend for level in lineage.chain]
    if wanted not in backends:
        raise unknown(f"backend in the lineage of {backends[-1]} called", wanted, backends)
    if backends.index(wanted) > owner:
        raise UsageError(
            f"The {wanted} runs on one {backends[owner]} share its columns, so they are "
            f"one sample of them. Use --unit {backends[owner]}, or leave --unit out."
        )
    return backends.index(wanted)


def depth_of_parents(rows: Sequence[Row], owner: int) -> int:
    """The depth of the first ancestor of which there are several, or else `owner`.

    Children of one parent are independent only if it is the only parent.
    """
    for depth in range(owner):
        if count_units(rows, depth) > 1:
            return depth
    return owner


def unit_noun(unit: str) -> str:
    """Such as "vit run" or "seed"."""
    return unit if is_seed(unit) or unit == DRAW else f"{unit} run"


def is_seed(name: str) -> bool:
    return SEED.fullmatch(name) is not None


def is_label(column: Column, rows: Sequence[Row]) -> bool:
    """Whether a parameter only names runs: a seed, id or text, different on each of 4 or more."""
    if column.name == rows[0].node.chain[column.depth].run.backend:  # an imported unit's name
        return True
    if not (
        is_seed(column.name) or ID.fullmatch(column.name) or isinstance(column.value(rows[0]), str)
    ):
        return False
    values = {row.node.chain[column.depth].run.identity: column.value(row) for row in rows}
    return len(set(values.values())) == len(values) >= 4


def mean(values: Sequence[float]) -> float:
    """Rounded to 15 digits, so that arithmetic noise can't break a tie."""
    if min(values) == max(values):
        return values[0]
    if not all(map(math.isfinite, values)):
        return sum(values)
    return float(f"{math.fsum(value / len(values) for value in values):.15g}")
