"""The table of tests. An entry here gives a test its command, its JSON and its printed table."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from labbook.stats.ranktests import Outcome
    from labbook.stats.stratified import Blocked

Values = Sequence[Sequence[float]]
"""The values at each level, or x and y."""


class Layout(Enum):
    """Which samples a test takes."""

    TWO_LEVELS = auto()
    """Those of the lowest level and of one other, independent of each other."""
    PAIRS = auto()
    """Those of two levels, matched one to one."""
    ALL_LEVELS = auto()
    POINTS = auto()
    """An x and a y for each sample."""
    MODEL = auto()
    """All of them, with the levels of several factors, as `effects.py` fits them."""


@dataclass(frozen=True)
class Test:
    name: str
    title: str
    help: str
    layout: Layout
    compute: Callable[[Values], Outcome] | None
    """It imports numpy and scipy only when called, so that `--help` does without them."""
    effect_name: str
    effect_symbol: str
    legend: str
    """Explains the printed columns."""
    statistic: str | None
    """Its symbol, if it is not the effect itself."""
    enough: str
    """The smallest sample that can give a p below 0.05, in words."""
    fewest: int
    """As many seeds at each of two levels are just enough for that."""
    within_blocks: Callable[[Blocked], Outcome] | None = None
    """The same test for levels that differ in their mix of other settings."""
    margin: float = 0.33
    """The smallest effect size that counts in a study's claim. A "medium" delta starts at 0.33."""
    effect_digits: int = 2
    statistic_digits: int = 6


def _mannwhitney(values: Values) -> Outcome:
    from labbook.stats.ranktests import mannwhitney

    return mannwhitney(*values)


def _wilcoxon(values: Values) -> Outcome:
    from labbook.stats.ranktests import wilcoxon

    return wilcoxon(*values)


def _kruskal(values: Values) -> Outcome:
    from labbook.stats.ranktests import kruskal

    return kruskal(values)


def _kendall(values: Values) -> Outcome:
    from labbook.stats.ranktests import kendall

    return kendall(*values)


def _stratified(name: str, data: Blocked) -> Outcome:
    from labbook.stats import stratified

    outcome: Outcome = getattr(stratified, name)(data)
    return outcome


MANN_WHITNEY = Test(
    name="mannwhitney",
    title="Mann-Whitney",
    help="Test whether a setting changes a result. Each value is compared with the lowest.",
    layout=Layout.TWO_LEVELS,
    compute=_mannwhitney,
    effect_name="Cliff's delta",
    effect_symbol="delta",
    legend=(
        "shift: the typical difference. delta (Cliff's): from -1, always lower, to 1, always "
        "higher."
    ),
    statistic="U",
    enough="4 v 4",
    fewest=4,
    within_blocks=partial(_stratified, "mannwhitney"),
)
WILCOXON = Test(
    name="wilcoxon",
    title="Wilcoxon",
    help="Test whether a setting changes a result, on pairs of runs that differ in nothing else.",
    layout=Layout.PAIRS,
    compute=_wilcoxon,
    effect_name="rank-biserial r",
    effect_symbol="r",
    legend=(
        "shift: the typical difference in a pair. r (rank-biserial): from -1, lower in every "
        "pair, to 1, higher in every pair."
    ),
    statistic="W",
    enough="6 pairs",
    fewest=6,
)
KRUSKAL = Test(
    name="kruskal",
    title="Kruskal-Wallis",
    help="Test whether a result differs among any of a setting's values.",
    layout=Layout.ALL_LEVELS,
    compute=_kruskal,
    effect_name="epsilon squared",
    effect_symbol="eps²",
    legend="eps²: how much the setting explains of the runs' order, from 0 to 1.",
    statistic="H",
    enough="4 in each group",
    fewest=4,
    within_blocks=partial(_stratified, "kruskal"),
    statistic_digits=3,
)
KENDALL = Test(
    name="kendall",
    title="Kendall",
    help="Test whether two columns rise together.",
    layout=Layout.POINTS,
    compute=_kendall,
    effect_name="tau-b",
    effect_symbol="tau",
    legend=(
        "tau: from -1, one always falls as the other rises, to 1, they always rise together. "
        "Medians and means are of x, then y."
    ),
    statistic=None,
    enough="5 or 6",
    fewest=4,
    within_blocks=partial(_stratified, "kendall"),
    margin=0.2,
    effect_digits=3,
)
EFFECTS = Test(
    name="effects",
    title="Linear model",
    help="Estimate which settings matter, alone and in pairs, in the metric's units.",
    layout=Layout.MODEL,
    compute=None,
    effect_name="estimate",
    effect_symbol="estimate",
    legend="estimate: how much the setting changes the result. a:b: how that changes with b.",
    statistic=None,
    enough="two runs with the same settings",
    fewest=4,
)
TESTS = {test.name: test for test in (MANN_WHITNEY, WILCOXON, KRUSKAL, KENDALL, EFFECTS)}
