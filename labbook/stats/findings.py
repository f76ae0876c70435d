"""What the tests found: single tests, the families that Holm's method adjusts, and advice."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from labbook.errors import UsageError
from labbook.query.columns import Names, listed
from labbook.stats.notes import Note, texts
from labbook.stats.redundant_columns import Redundant
from labbook.stats.tests import Test
from labbook.stats.units import mean

if TYPE_CHECKING:
    from labbook.stats.ranktests import Outcome

ALPHA = 0.05


@dataclass
class TestResult:
    """One test in one stratum. For Kendall's, `by` is x and `metric` is y."""

    test: Test
    metric: str
    by: str
    levels: list[Any]
    n: int | list[int]
    """Units in each level; for Wilcoxon's test, pairs; for Kendall's, points or units."""
    values: list[list[float]]
    """The numbers that were tested: one list for each level, or x and y."""
    outcome: Outcome
    runs: list[str]
    left_out: dict[str, list[str]]
    """Run ids by the reason that they were not used."""
    unit: str
    """The backend of the runs that count as independent."""
    notes: list[Note] = field(default_factory=list)
    at: dict[str, Any] = field(default_factory=dict)
    """What sets it apart within its family: the layer, or a level of --within."""
    p_holm: float = 1.0

    @property
    def medians(self) -> list[float]:
        return [statistics.median(values) for values in self.values]

    @property
    def means(self) -> list[float]:
        return [mean(values) for values in self.values]

    @property
    def sizes(self) -> str:
        return " v ".join(map(str, self.n)) if isinstance(self.n, list) else str(self.n)

    @property
    def untestable(self) -> bool:
        """Whether it could not have been significant, whichever way the values fell."""
        return self.outcome.constant or self.outcome.smallest_p >= ALPHA

    @property
    def significant(self) -> bool:
        return self.p_holm < ALPHA


@dataclass
class Family:
    """The tests of one printed table."""

    backend: str
    sweep: str | None
    """None for loose runs, and for pooled ones."""
    source: str
    """Where the runs come from, in words."""
    at: dict[str, Any]
    """What sets it apart from other families: data, coordinates and settings."""
    synthetic: bool = False
    tests: list[TestResult] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    redundant: Redundant = field(default_factory=Redundant)
    """The names in its `at`, or its tests', that only JSON and CSV show."""

    @property
    def untestable(self) -> bool:
        return all(test.untestable for test in self.tests)

    def records(self) -> list[dict[str, Any]]:
        return [
            {
                "test": test.test.name,
                "metric": test.metric,
                "by": test.by,
                "levels": test.levels,
                "at": self.at | test.at,
                "backend": self.backend,
                "sweep": self.sweep,
                "synthetic": self.synthetic,
                "unit": test.unit,
                "n": test.n,
                "medians": test.medians,
                "means": test.means,
                "effect_name": test.test.effect_name,
                "effect": test.outcome.effect,
                "effect_low": test.outcome.interval[0],
                "effect_high": test.outcome.interval[1],
                "statistic": test.outcome.statistic,
                "p": test.outcome.p,
                "p_holm": test.p_holm,
                "method": test.outcome.method,
                "notes": [*texts(test.notes), *self.notes],
                "runs": test.runs,
                "left_out": test.left_out,
            }
            for test in self.tests
        ]


@dataclass
class Findings:
    families: list[Family] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What could not be tested, and why."""
    commands: list[str] = field(default_factory=list)
    """With nothing to test, the commands that would give a test."""

    @property
    def tests(self) -> list[TestResult]:
        return [test for family in self.families for test in family.tests]

    def records(self) -> list[dict[str, Any]]:
        """One for each test. `family` numbers the tables from 1."""
        return [
            record | {"family": number}
            for number, family in enumerate(self.families, 1)
            for record in family.records()
        ]

    def flat_records(self) -> list[dict[str, Any]]:
        """As `records`, with a column for each name in `at`."""
        records = self.records()
        names = dict.fromkeys(name for record in records for name in record["at"])
        return [
            {f"at.{name}" if name in record else name: record["at"].get(name) for name in names}
            | {key: value for key, value in record.items() if key != "at"}
            for record in records
        ]


def for_each(metrics: Names, ask: Callable[[str], Findings]) -> Findings:
    """The findings for several results. Each keeps its own families, and so its own Holm's p."""
    found = {metric: ask(metric) for metric in listed(metrics)}
    if not found:
        raise UsageError("No result is named. Give one, such as accuracy.")
    parts = found.values()
    notes = [
        note if all(note in other.notes for other in parts) else f"{metric}: {note}"
        for metric, part in found.items()
        for note in part.notes
    ]
    return Findings(
        [family for part in parts for family in part.families],
        list(dict.fromkeys(notes)),
        next((part.commands for part in parts if part.commands), []),
    )
