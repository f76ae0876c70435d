"""A run as a file or folder describes it, before it has an id. Every reader yields these."""

from __future__ import annotations

import operator
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from labbook import logged
from labbook.registry.records import ResultRecord


class Curve:
    """Points in arrays, at 16 bytes each. They are in the order of logging until `ordered`."""

    __slots__ = ("steps", "values")

    def __init__(self, steps: Iterable[int] = (), values: Iterable[float] = ()) -> None:
        self.steps = array("q", steps)
        self.values = array("d", values)

    def add(self, step: int, value: float) -> None:
        self.steps.append(step)
        self.values.append(value)

    def _rises(self) -> bool:
        return all(map(operator.lt, self.steps, self.steps[1:]))

    def passes(self) -> list[Curve]:
        """The curve, cut wherever its steps start over."""
        if self._rises():
            return [self]
        steps = self.steps
        starts = [i for i in range(1, len(steps)) if steps[i - 1] > steps[i] == steps[0]]
        bounds = pairwise([0, *starts, len(steps)])
        return [Curve(steps[start:end], self.values[start:end]) for start, end in bounds]

    def ordered(self) -> Curve:
        """One value for each step. A step that comes again is a resume: it outdates later ones."""
        if self._rises():
            return self
        first = self.steps[0]
        if first == min(self.steps) == max(self.steps):  # logged without a step
            return Curve(range(first, first + len(self.steps)), self.values)
        kept = Curve()
        for step, value in zip(self.steps, self.values, strict=True):
            at = bisect_left(kept.steps, step)
            if at < len(kept.steps) and kept.steps[at] == step:
                del kept.steps[at:], kept.values[at:]
            kept.steps.insert(at, step)
            kept.values.insert(at, value)
        return kept

    def continue_with(self, later: Curve) -> None:
        """Append an ordered curve, in place of this one's points from its first step on."""
        at = bisect_left(self.steps, later.steps[0])
        self.steps[at:], self.values[at:] = later.steps, later.values

    def end_to_end(self) -> Curve:
        """As `ordered`, with steps that start over, such as an epoch's batches, counted on."""
        whole, *others = (each.ordered() for each in self.passes())
        for other in others:
            shift = whole.steps[-1] + 1 - other.steps[0]
            whole.continue_with(Curve((step + shift for step in other.steps), other.values))
        return whole


@dataclass(slots=True)
class Draft:
    params: dict[str, Any] = field(default_factory=dict)
    summary: dict[str, float] = field(default_factory=dict)
    """The results that are stated, as opposed to being a curve's last value."""
    placed: list[ResultRecord] = field(default_factory=list)
    """The results that have coordinates."""
    curves: dict[str, Curve] = field(default_factory=lambda: defaultdict(Curve))
    status: str | None = None
    """None where the source does not say."""
    project: str | None = None
    group: str | None = None
    name: str | None = None
    tags: list[str] = field(default_factory=list)
    note: str | None = None
    started: float | None = None
    wall_seconds: float | None = None
    commit: str | None = None
    epoch: float | None = None
    """The last one that it logged."""
    former_id: str | None = None
    """What its tracker calls it."""
    line: int = 0
    """In a table, its first row."""
    keys: list[str] = field(default_factory=list)
    """In a folder, what its logs are known by. They stay the same while the run goes on."""
    sample: str | None = None
    """In a folder, what makes it a sample of its own. Runs that share it may be repeats."""
    opening: str | None = None
    """For a log without an id, a hash of its first points, to know it again when it has moved."""
    named_by_path: bool = False
    """Whether its parameters come from its folders' names, and so depend on what is imported."""

    def last_values(self) -> dict[str, float]:
        return {name: curve.values[-1] for name, curve in self.curves.items()}

    def last_step(self) -> int:
        return max((curve.steps[-1] for curve in self.curves.values()), default=0)

    def first_points(self) -> list[tuple[str, int, float]]:
        """Those at the first step: a curve that starts later may not be there yet."""
        points = [(name, each.steps[0], each.values[0]) for name, each in self.curves.items()]
        first = min((step for _, step, _ in points), default=0)
        return sorted(point for point in points if point[1] == first)

    def results(self) -> list[ResultRecord]:
        plain = logged.results(self.last_values(), self.summary)
        return [ResultRecord(name, {}, value) for name, value in plain.items()] + self.placed

    def order_curves(self) -> None:
        self.curves = {name: curve.end_to_end() for name, curve in self.curves.items()}

    def trainings(self) -> list[Draft]:
        """The trainings in one log, with ordered curves: several if all its curves start over."""
        passes = {name: curve.passes() for name, curve in self.curves.items()}
        counts = {len(each) for each in passes.values() if min(each[0].steps) < max(each[0].steps)}
        if len(counts) != 1 or counts == {1}:
            self.order_curves()
            return [self]
        drafts = [replace(self, curves={}, summary={}) for _ in range(counts.pop() - 1)] + [self]
        self.curves = {}
        for name, parts in passes.items():
            for draft, part in zip(reversed(drafts), reversed(parts), strict=False):
                draft.curves[name] = part.ordered()
        return drafts

    def shift_steps(self, by: int) -> None:
        for curve in self.curves.values():
            curve.steps = array("q", (step + by for step in curve.steps))

    def continue_with(self, later: Draft) -> None:
        """Take in the log of a resumed run. Both have ordered curves."""
        for name, curve in later.curves.items():
            self.curves.setdefault(name, Curve()).continue_with(curve)
            self.summary.pop(name, None)
        self.summary.update(later.summary)
        self.params = self.params | later.params
        self.status = later.status

    def fill_from(self, other: Draft) -> None:
        """Take what is missing here from another tool's log of the same training."""
        self.params = other.params | self.params
        self.curves = other.curves | self.curves
        self.summary = other.summary | self.summary
        self.keys = self.keys + other.keys
        self.status = self.status or other.status
        self.started = self.started or other.started


def numbers_in(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """The numbers in a logged dict, by dotted name. Left out are trackers' own and media's."""
    for name, value in values.items():
        if name.startswith("_"):
            continue
        if isinstance(value, int | float) or value in ("NaN", "Infinity", "-Infinity"):
            yield prefix + name, float(value)
        elif isinstance(value, dict) and "_type" not in value:
            yield from numbers_in(value, f"{prefix}{name}.")
