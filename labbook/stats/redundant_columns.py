"""Finds the splits that tell nothing more than others do, so that output can leave them out."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from labbook.formats import join_words

Places = Sequence[Mapping[str, Any]]
"""For each group of runs, the values that set it apart."""

FEW = 2
"""Up to this many followers take little room, and may say more than their leaders: `arch`."""


class Following(NamedTuple):
    followers: Sequence[str] = ()
    leaders: Sequence[str] = ()

    @property
    def notes(self) -> list[str]:
        if not self.followers:
            return []
        names = join_words(self.followers, 8)
        return [f"Not shown, since they change with {join_words(self.leaders)}: {names}."]


def following(places: Places, optional: Collection[str]) -> Following:
    """Those of the `optional` names whose values the other names fix, if there are many."""
    names = list(dict.fromkeys(name for place in places for name in place))
    candidates = [name for name in names[::-1] if name in optional and _count(places, [name]) > 1]

    def worth(name: str) -> tuple[bool, int]:
        return any(isinstance(place.get(name), str) for place in places), _count(places, [name])

    followers: list[str] = []
    for name in sorted(candidates, key=worth):
        if fixes(places, set(names) - {name, *followers}, [name]):
            followers.append(name)
    if len(followers) <= FEW:
        return Following()
    leaders = [name for name in names if name not in followers]
    for name in leaders[::-1]:
        if fixes(places, set(leaders) - {name}, followers):
            leaders.remove(name)
    return Following(sorted(followers), leaders)


def fixes(places: Places, leaders: Collection[str], followers: Collection[str]) -> bool:
    """Whether places that agree in the leaders always agree in the followers."""
    return _count(places, leaders) == _count(places, [*leaders, *followers])


def _count(places: Places, names: Collection[str]) -> int:
    return len({tuple(map(place.get, names)) for place in places})
