"""Runs that share a trained model: finding that unit, and which parameters are the unit's."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import filterfalse

from labbook.errors import UsageError
from labbook.exchange.draft import Draft
from labbook.exchange.parse_values import MISSING
from labbook.exchange.sheets import fault, lines
from labbook.formats import join_words
from labbook.grouping import grouped
from labbook.query.columns import absent
from labbook.registry.records import Status, canonical
from labbook.stats.units import is_seed

NO_UNIT = "none"


def _count(drafts: Iterable[Draft], *names: str) -> int:
    return len({tuple(repr(draft.params.get(name)) for name in names) for draft in drafts})


def _fixes(drafts: Sequence[Draft], given: str, other: str) -> bool:
    return _count(drafts, given) == _count(drafts, given, other)


def _names(drafts: Iterable[Draft]) -> list[str]:
    return list(dict.fromkeys(name for draft in drafts for name in draft.params))


def from_seeds(drafts: Sequence[Draft], backend: str) -> list[str]:
    """The unit's columns where seeds are nested, as `sae_seed` is in `vit_seed`; else none."""
    drafts = [draft for draft in drafts if draft.status in (None, Status.DONE)]
    names = [name for name in _names(drafts) if _count(drafts, name) > 1]
    seeds = [name for name in names if is_seed(name)]
    seeds = [name for name in seeds if all(name in draft.params for draft in drafts)]
    # A seed can be the outer one if another varies while it stands still.
    outer = [one for one in seeds if not all(_fixes(drafts, one, other) for other in seeds)]
    if not outer:
        return []
    settings = [name for name in names if not is_seed(name) and _count(drafts, name) < len(drafts)]
    # No model is shared between data sets, so that setting leaves nothing to ask.
    data = ["data"] if "data" in settings else []
    settings = [name for name in settings if name != "data"]
    owning = [one for one in outer if any(_fixes(drafts, one, name) for name in settings)]
    if len(owning) == 1:
        return [*data, *owning]
    inner = ("", "sae", "probe", backend.lower(), *backend.lower().split("_"))
    if len(outer) > 1:
        outer = [one for one in outer if _whose(one) not in inner] or outer
    if len(outer) == 1:
        # Its values start over for each setting, so settings are part of the model's name.
        whose = _whose(outer[0])
        own = [name for name in settings if whose and name.lower().startswith(whose)]
        if own or len(settings) <= 1:
            return [*data, *(own or settings), *outer]
    raise UsageError(
        f"The runs have several seeds, {join_words(seeds)}, so some may share a trained model. "
        "Name that model's settings and seed, as in "
        f"--unit {','.join([*data, *settings[:1], outer[0]])}. If each run was trained from "
        f"scratch, add --unit {NO_UNIT}. Nothing was imported."
    )


def _whose(seed: str) -> str:
    return seed.lower().removesuffix("seed").rstrip("_.- /")


def divide(
    source: str, drafts: Sequence[Draft], unit: Sequence[str], notes: list[str]
) -> tuple[list[tuple[Draft, list[Draft]]], list[str]]:
    """Each unit with its runs, and the parameters that vary within no unit: those are its own."""
    for draft in drafts:
        for name in unit:
            if name not in draft.params:
                raise fault(source, _place(draft, name), "the row names no unit.")
    members = grouped(drafts, lambda draft: canonical([draft.params[name] for name in unit]))
    # A run that failed early may not have logged its parameters, so finished ones decide.
    deciding = []
    for runs in members.values():
        deciding.append([run for run in runs if run.status in (None, Status.DONE)] or runs)
    owned = [name for name in _names(drafts) if _belongs_to_unit(source, name, deciding, notes)]
    units = []
    for runs, (first, *_) in zip(members.values(), deciding, strict=True):
        units.append((Draft({k: v for k, v in first.params.items() if k in owned}), runs))
    return units, owned


def _place(draft: Draft, name: str) -> str:
    return f'line {draft.line}, column "{name}"' if draft.line else f'run {draft.name}, "{name}"'


def _belongs_to_unit(source: str, name: str, units: list[list[Draft]], notes: list[str]) -> bool:
    """Whether a parameter is constant within every unit. One that misses by an empty cell or a
    slip would be the rows', and a test of it would count rows in place of units."""

    def distinct(rows: Iterable[Draft]) -> set[str]:
        return {repr(row.params.get(name)) for row in rows}

    uneven = [unit for unit in units if len(distinct(unit)) > 1]
    if not uneven:
        return True

    def is_gap(row: Draft) -> bool:
        value = row.params.get(name)
        return absent(value) or str(value).lower() in MISSING

    filled = [distinct(filterfalse(is_gap, unit)) for unit in units]
    constants = {min(values) for values in filled if len(values) == 1}
    if len(constants) < 2 or not uneven[0][0].line:  # nobody types a tracker's settings
        return False
    if all(len(values) <= 1 for values in filled):
        cause = (
            "the value is missing, unlike in other rows of this unit. Fill it in, "
            'or write "none" if the parameter does not apply to this row.'
        )
        raise fault(source, _place(next(filter(is_gap, uneven[0])), name), cause)
    if 2 * len(uneven) < sum(len(unit) > 1 for unit in units):
        notes.append(
            f'"{name}" is constant within most units, but not on '
            f"{lines([row.line for row in uneven[0]])}. Unless that is corrected, a test of it "
            "counts rows, not units."
        )
    return False
