"""The one rule by which runs are divided by sweep, for tests, tables, plots and the report.

Each sweep is a group. A sweep that lies wholly inside another is part of that one, and sweeps with
the same runs are one group. A repeat is in the sweeps of the run that it repeats. The runs that
are in no sweep are one more group.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from labbook.formats import join_words
from labbook.query.columns import Row
from labbook.query.snapshot import Snapshot
from labbook.stats.exclusions import Exclusion


@dataclass
class SweepGroup:
    sweeps: Sequence[str]
    """Empty for the runs in no sweep, and for a pool."""
    rows: list[Row] = field(default_factory=list)
    exclusions: list[Exclusion] = field(default_factory=list)
    pooled: bool = False

    @property
    def name(self) -> str | None:
        return ",".join(self.sweeps) or None

    @property
    def words(self) -> str:
        if not self.sweeps:
            return "all runs, pooled" if self.pooled else "runs outside sweeps"
        noun = "sweeps" if len(self.sweeps) > 1 else "sweep"
        return f"{noun} {join_words(self.sweeps)}"

    @property
    def of(self) -> str:
        return f" of {self.words}" if self.sweeps else ""

    @property
    def all_rows(self) -> list[Row]:
        return [*self.rows, *(each.row for each in self.exclusions)]

    def without(self, others: Iterable[SweepGroup]) -> SweepGroup:
        taken = {id(row) for group in others for row in group.all_rows}
        rows = [row for row in self.rows if id(row) not in taken]
        exclusions = [each for each in self.exclusions if id(each.row) not in taken]
        return SweepGroup(self.sweeps, rows, exclusions, self.pooled)


def outermost[Member: Hashable](
    members: Mapping[str, frozenset[Member]],
) -> dict[frozenset[Member], list[str]]:
    """The sets of members that lie in no larger one, each with the sweeps that have that set."""
    names = defaultdict(list)
    for name, own in members.items():
        if own:
            names[own].append(name)
    holders = defaultdict(list)
    for own in names:
        for member in own:
            holders[member].append(own)
    return {
        own: sweeps
        for own, sweeps in names.items()
        if not any(own < other for other in holders[next(iter(own))])
    }


def by_sweep(
    snapshot: Snapshot, whole: SweepGroup, depth: int, only: Sequence[str] = ()
) -> list[SweepGroup]:
    """Divide rows by the sweeps of their runs at `depth`: all sweeps, or `only` those named.

    The last group holds the rows that are in none of them, and may be empty.
    """
    rows = whole.all_rows
    positions = defaultdict(list)
    for position, row in enumerate(rows):
        for name in snapshot.sweeps_of(row.node.chain[depth].run):
            positions[name].append(position)
    members = {name: frozenset(positions[name]) for name in only or snapshot.sweeps}
    groups = []
    for own, names in outermost(members).items():
        group = SweepGroup(names)
        for position in sorted(own):
            if position < len(whole.rows):
                group.rows.append(rows[position])
            else:
                group.exclusions.append(whole.exclusions[position - len(whole.rows)])
        groups.append(group)
    return [*groups, whole.without(groups)]
