"""Finds the columns that tell nothing more than others do, so that output can leave them out."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from labbook.formats import join_words

Places = Sequence[Mapping[str, Any]]
"""For each group of runs, the values that set it apart."""

FEW = 2
"""Up to this many take little room, and may say more than the columns that fix them: `arch`."""


class Redundant(NamedTuple):
    names: Sequence[str] = ()
    fixed_by: Sequence[str] = ()

    @property
    def notes(self) -> list[str]:
        if not self.names:
            return []
        names = join_words(self.names, 8)
        return [f"Runs that differ in {join_words(self.fixed_by)} also differ in {names}."]


def find(places: Places, optional: Collection[str]) -> Redundant:
    """Those of the `optional` names whose values the other names fix, if there are many."""
    names = list(dict.fromkeys(name for place in places for name in place))
    candidates = [name for name in names[::-1] if name in optional and differs(places, name)]

    def worth(name: str) -> tuple[bool, int]:
        return any(isinstance(place.get(name), str) for place in places), _count(places, [name])

    redundant: list[str] = []
    for name in sorted(candidates, key=worth):
        if fixes(places, set(names) - {name, *redundant}, [name]):
            redundant.append(name)
    if len(redundant) <= FEW:
        return Redundant()
    needed = [name for name in names if name not in redundant]
    for name in needed[::-1]:
        if fixes(places, set(needed) - {name}, redundant):
            needed.remove(name)
    return Redundant(sorted(redundant), needed)


def differs(places: Places, name: str) -> bool:
    return _count(places, [name]) > 1


def fixes(places: Places, given: Collection[str], others: Collection[str]) -> bool:
    """Whether places that agree in the `given` names always agree in the `others`."""
    return _count(places, given) == _count(places, [*given, *others])


def _count(places: Places, names: Collection[str]) -> int:
    return len({tuple(map(place.get, names)) for place in places})
