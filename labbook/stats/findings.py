"""What the tests found: single results, their tables, and their JSON."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from labbook.query.columns import run_ids
from labbook.stats.notes import Note, texts
from labbook.stats.redundant_columns import Redundant
from labbook.stats.samples import Sample, rows_of
from labbook.stats.tests import Layout, Test
from labbook.stats.units import mean

if TYPE_CHECKING:
    from labbook.stats.ranktests import Outcome

ALPHA = 0.05


class Shift(NamedTuple):
    """An effect in the metric's own units. The bounds are NaN if there are too few samples."""

    estimate: float = math.nan
    low: float = math.nan
    high: float = math.nan


@dataclass
class TestResult:
    """One test in one stratum. For Kendall's, `by` is x and `metric` is y."""

    test: Test
    metric: str
    by: str
    levels: list[Any]
    samples: list[Sample]
    """Those that were used."""
    values: list[list[float]]
    """One list for each level, or x and y, with a number for each unit."""
    n: int | list[int]
    """Units in each level; for Wilcoxon's test, pairs; for Kendall's, points or units."""
    unit: str
    """What counts as independent: a backend's runs, or seeds."""
    outcome: Outcome
    p_plain: float
    """Before other settings and drop-outs were allowed for."""
    notes: list[Note] = field(default_factory=list)
    shift_at: Callable[[float], Shift] | None = None
    """Gives the shift with an interval of some confidence. Few are needed, and each takes time."""
    confounded: list[str] = field(default_factory=list)
    """The settings that the factor can't be told from."""
    at_extremes: Callable[[], list[TestResult]] = list
    """Gives the same test with the drop-outs below all values, and above."""
    dropouts: list[int] = field(default_factory=list)
    dropout_p: float | None = None
    left_out: dict[str, list[str]] = field(default_factory=dict)
    """Run ids by the reason that they were not used."""
    at: dict[str, Any] = field(default_factory=dict)
    """What sets it apart within its table: the layer, or a level of --within."""
    p_holm: float = 1.0
    bend: bool = False
    """Whether it is the term of `effects` that compares a number's two ends with its middle."""

    @cached_property
    def runs(self) -> list[str]:
        return run_ids(rows_of(self.samples))

    @cached_property
    def shift(self) -> Shift | None:
        return self.shift_at(1 - ALPHA) if self.shift_at else None

    @cached_property
    def extremes(self) -> list[TestResult]:
        return self.at_extremes()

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
    def at_bound(self) -> bool:
        """Whether the metric is one number throughout, as when no feature is ever dead. Such a
        metric would not show an effect, so it is no evidence that there is none."""
        values = self.values[-1:] if self.test.layout == Layout.POINTS else self.values
        return self.outcome.constant and len({v for each in values for v in each}) <= 1

    @property
    def significant(self) -> bool:
        return self.p_holm < ALPHA

    def equivalent(self, margin: float) -> bool | None:
        """Whether the shift is within ±margin, by two one-sided tests at 5%. None if untestable."""
        if self.shift_at is None or self.at_bound:
            return None
        estimate, low, high = self.shift_at(1 - 2 * ALPHA)
        within = -margin < low and high < margin and not self.confounded
        if within and estimate in (low, high) and self.test.layout != Layout.MODEL:
            # Many ties, as of zeros, fix the median difference, however far the other runs lie.
            from labbook.stats.intervals import difference_interval

            first, second = self.values
            paired = self.test.layout == Layout.PAIRS
            low, high = difference_interval(first, second, paired, 1 - 2 * ALPHA)
            within = -margin < low and high < margin
        return within and all(each.equivalent(margin) for each in self.extremes)

    def record(self, margin: float | None) -> dict[str, Any]:
        """Its own part of the JSON."""
        record: dict[str, Any] = {}
        if self.test.layout == Layout.MODEL and self.shift:
            record = {"term": self.by, **self.shift._asdict()}
        record |= {"unit": self.unit, "n": self.n, "medians": self.medians, "means": self.means}
        if self.test.layout in (Layout.TWO_LEVELS, Layout.PAIRS) and self.shift:
            record |= zip(("shift", "shift_low", "shift_high"), self.shift, strict=True)
        if margin is not None:
            record |= {"margin": margin, "equivalent": self.equivalent(margin)}
        return record | {
            "effect_name": self.test.effect_name,
            "effect": self.outcome.effect,
            "effect_low": self.outcome.interval[0],
            "effect_high": self.outcome.interval[1],
            "statistic": self.outcome.statistic,
            "p": self.outcome.p,
            "p_holm": self.p_holm,
            "significant": self.significant,
            "method": self.outcome.method,
            "p_plain": self.p_plain,
            "confounded": self.confounded,
            "dropouts": self.dropouts,
            "dropout_p": self.dropout_p,
        }


@dataclass
class Family:
    """The tests of one printed table."""

    backend: str
    sweep: str | None
    """None for loose runs, and for pooled ones."""
    source: str
    """Where the runs come from, in words."""
    at: dict[str, Any]
    """What sets it apart from other tables: data, coordinates and settings."""
    synthetic: bool = False
    tests: list[TestResult] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    redundant: Redundant = field(default_factory=Redundant)
    """The names in its `at`, or its tests', that only JSON and CSV show."""

    @property
    def untestable(self) -> bool:
        return all(test.untestable for test in self.tests)

    @property
    def shown_at(self) -> dict[str, Any]:
        return {name: v for name, v in self.at.items() if name not in self.redundant.names}


@dataclass
class Findings:
    families: list[Family] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    """What could not be tested, and why."""
    commands: list[str] = field(default_factory=list)
    """With nothing to test, the commands that would give a test."""
    joint: bool = False
    """Whether Holm's method adjusts across all the tables, as it does for several metrics."""
    margin: float | None = None
    """For the tests of equivalence."""

    @property
    def tests(self) -> list[TestResult]:
        return [test for family in self.families for test in family.tests]

    def records(self) -> list[dict[str, Any]]:
        """One for each test. Tests with the same `family` were adjusted together."""
        return [
            {
                "test": test.test.name,
                "metric": test.metric,
                "by": test.by,
                "levels": test.levels,
                "at": family.at | test.at,
                "backend": family.backend,
                "sweep": family.sweep,
                "synthetic": family.synthetic,
                **test.record(self.margin),
                "notes": [*texts(test.notes), *family.notes],
                "runs": test.runs,
                "left_out": test.left_out,
                "family": 1 if self.joint else number,
            }
            for number, family in enumerate(self.families, 1)
            for test in family.tests
        ]


def flattened(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The records with a column for each name in `at`."""
    names = dict.fromkeys(name for record in records for name in record["at"])
    flat = []
    for record in records:
        at = {f"at.{name}" if name in record else name: record["at"].get(name) for name in names}
        flat.append(at | {key: value for key, value in record.items() if key != "at"})
    return flat
