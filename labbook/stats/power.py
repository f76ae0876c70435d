"""How many seeds? Plans a comparison from the spread of the runs so far."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy

from labbook.errors import UsageError
from labbook.formats import counted, join_words
from labbook.grouping import grouped
from labbook.query import metric_lookup
from labbook.query.columns import listed, run_ids
from labbook.query.snapshot import Snapshot
from labbook.stats import blocks, clusters, more_seeds, pairing, power_curves
from labbook.stats.comparisons import design_for, factors_of, samples_by_level
from labbook.stats.families import NoTest, row_labels
from labbook.stats.findings import ALPHA
from labbook.stats.population import Options, populations
from labbook.stats.samples import GroupSamples, Key, Sample, Stratum, collect, rows_of
from labbook.stats.tests import TESTS, Layout, Test
from labbook.stats.units import DRAW


@dataclass
class Plan:
    """The seeds that one comparison needs. Its fields are its JSON."""

    test: str
    metric: str
    by: str
    levels: list[Any]
    at: dict[str, Any]
    sweep: str | None
    difference: float
    sd: float
    """Of one seed's value at one level; for pairs, of their difference."""
    alpha: float
    """0.05, divided by the number of tests that Holm's method will adjust together."""
    seeds: int | None
    """At each level, in all. None if no feasible number would do."""
    power: float
    seeds_high: int | None
    """If the spread is at the upper limit of its one-sided 80% interval."""
    seeds_so_far: int
    dropout_rate: float
    unit: str
    """"seed", or in a random search "draw"."""
    family: int = 0
    """Plans with the same number belong to one table, and share their commands and time."""
    seconds: float | None = None
    commands: list[str] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)


def plan(
    snapshot: Snapshot,
    name: str,
    metric: str,
    by: str,
    difference: float,
    wanted: float,
    options: Options,
    pool: bool,
) -> tuple[list[Plan], list[str]]:
    """A plan for each test that `stats NAME` would run, and notes on the others."""
    test = _checked(name, metric, by, difference, wanted)
    metrics = metric_lookup.owners(snapshot, metric)
    tables: list[list[Plan]] = []
    unplanned: dict[str, set[str]] = {}
    for population in populations(snapshot, metrics, options, by):
        if factors := factors_of(population, by, metric):
            design = design_for(test, metrics[population.lineage], factors, pool)
            for found in collect(population, design).groups:
                tables += _plan_group(test, found, abs(difference), wanted, unplanned)
    for number, table in enumerate(tables, 1):
        for each in table:
            each.family = number
    plans = [each for table in tables for each in table]
    notes = [f"No plan for {counted(len(ids), 'run')}: {why}." for why, ids in unplanned.items()]
    if not plans:
        notes.append(
            f"A plan needs the spread of {metric}: run at least two seeds at two levels of {by}."
        )
    return plans, notes


def _checked(name: str, metric: str, by: str, difference: float, wanted: float) -> Test:
    test = TESTS.get(name)
    if test is None or test.layout not in (Layout.TWO_LEVELS, Layout.PAIRS):
        raise UsageError("`stats power` plans for mannwhitney or wilcoxon. Give one as --test.")
    if len(listed(metric)) != 1 or len(listed(by)) != 1:
        raise UsageError("`stats power` plans one comparison. Give one --metric and one --by.")
    if not 0 < abs(difference) < math.inf:
        raise UsageError("--difference is the smallest effect that you care about. It can't be 0.")
    if not 0.5 <= wanted <= 0.99:
        raise UsageError("--power takes a chance from 0.5 to 0.99, such as 0.8.")
    return test


def _plan_group(
    test: Test,
    found: GroupSamples,
    difference: float,
    wanted: float,
    unplanned: dict[str, set[str]],
) -> list[list[Plan]]:
    rows = row_labels(found)
    tables = grouped(found.strata, lambda s: tuple(i for i in s.at.items() if i[0] not in rows))
    plans = []
    for strata in tables.values():
        spreads = []
        for stratum in strata:
            try:
                by_level = samples_by_level(stratum)
                spreads.append((stratum, list(by_level), *_spread(test, stratum, by_level)))
            except NoTest as why:
                unplanned.setdefault(str(why), set()).update(run_ids(rows_of(stratum.samples)))
        tests = sum(len(levels) - 1 for _, levels, _, _ in spreads)
        own = [_plan(test, *each, difference, wanted, ALPHA / tests) for each in spreads]
        most = max((each.seeds or 0 for each in own), default=0)
        if own and all(each.seeds and each.unit != DRAW for each in own):
            commands, seconds = more_seeds.commands(found.group, strata, most)
            for each in own:
                each.commands, each.seconds = commands, seconds
        for each in own:
            each.sweep = found.group.name
        if own:
            plans.append(own)
    return plans


def _plan(
    test: Test,
    stratum: Stratum,
    levels: list[Key],
    residuals: Any,
    freedom: int,
    difference: float,
    wanted: float,
    alpha: float,
) -> Plan:
    sd = math.hypot(*residuals) / math.sqrt(freedom)
    lost = len(stratum.dropouts) / (len(stratum.dropouts) + len(stratum.samples))
    noise = power_curves.noise_like(residuals / sd)
    seeds, power = power_curves.seeds_with_dropouts(
        test, difference / sd, wanted, alpha, noise, lost
    )
    high = sd * math.sqrt(freedom / scipy.special.chdtri(freedom, 0.8))
    seeds_high, _ = power_curves.seeds_with_dropouts(
        test, difference / high, wanted, alpha, noise, lost
    )
    design, draws = stratum.design, _draws(stratum)
    return Plan(
        test=test.name,
        metric=design.values[0].label,
        by=design.factors[0].label,
        levels=[level for (level,) in levels],
        at=stratum.at,
        sweep=None,
        difference=difference,
        sd=sd,
        alpha=alpha,
        seeds=seeds,
        power=power,
        seeds_high=seeds_high,
        seeds_so_far=min(map(len, draws)) if draws else more_seeds.count_seeds(stratum),
        dropout_rate=lost,
        unit=DRAW if draws else "seed",
        runs=run_ids(rows_of(stratum.samples)),
    )


def _draws(stratum: Stratum) -> list[list[float]]:
    """In a random search, each draw's mean at each level. More seeds would add no samples there."""
    samples, levels = stratum.samples, [sample.levels for sample in stratum.samples]
    found = blocks.find(levels, blocks.settings_to_hold(stratum, samples))
    if found.confounded:
        factor = stratum.design.factors[0].label
        raise NoTest(f"{factor} changes only with {join_words(found.names)}, and seeds can't help")
    if not found.random_search:
        return []
    own, means = clusters.averaged(levels, [sample.value for sample in samples], found.draws)
    members = grouped(range(len(own)), own.__getitem__).values()
    return [[means[index] for index in each] for each in members]


def _spread(test: Test, stratum: Stratum, by_level: dict[Key, list[Sample]]) -> tuple[Any, int]:
    """Residuals of what one more seed would add, and their degrees of freedom."""
    samples, values = _tested_values(test, stratum, by_level)
    levels = [sample.levels for sample in samples]
    settings = blocks.other_settings(stratum, samples)
    cells: list[Any] = list(zip(levels, *settings.values(), strict=True))
    shared = clusters.find(stratum, samples, levels, fewest=2)
    if draws := _draws(stratum):
        places = [place for place, means in enumerate(draws) for _ in means]
        residuals, freedom = _less_means(places, [each for means in draws for each in means])
    elif shared.keys is not None and len(set(cells)) < len(samples):
        # The seed will be the unit, and its value the mean over the other settings.
        centred = _less_means(cells, values)[0].tolist()
        residuals, freedom = _less_means(*clusters.averaged(levels, centred, shared.keys))
    else:
        residuals, freedom = _less_means(levels, values)
        each_seed = len(samples) / len(set(levels)) / more_seeds.count_seeds(stratum)
        if each_seed > 1:  # one seed of a grid: all that can be had is the spread within it
            residuals, freedom = _within_one_seed(test, levels, cells, residuals, freedom)
            residuals /= math.sqrt(each_seed)
    if freedom < 1:
        raise NoTest("one run at each level shows no spread")
    if not residuals.any():
        raise NoTest(f"{stratum.design.values[0].label} doesn't vary from seed to seed")
    return residuals, freedom


def _tested_values(
    test: Test, stratum: Stratum, by_level: dict[Key, list[Sample]]
) -> tuple[list[Sample], list[float]]:
    """Each sample's value, or each pair's difference with its second sample."""
    lowest, *others = by_level
    samples, values = [], []
    for level, own in by_level.items():
        if test.layout == Layout.TWO_LEVELS:
            samples += own
            values += [sample.value for sample in own]
        elif level in others:
            for first, second in pairing.pairs(stratum, by_level[lowest], own):
                samples.append(second[0])
                values.append(_mean(second) - _mean(first))
    if not samples or not all(map(math.isfinite, values)):
        raise NoTest("some values are infinite" if samples else pairing.why_none(stratum))
    return samples, values


def _within_one_seed(
    test: Test, levels: Sequence[Key], cells: Sequence[Key], residuals: Any, freedom: int
) -> tuple[Any, int]:
    """Take out the other settings' effects, which every seed will share."""
    keys = [cell[1:] for cell in cells]
    if test.layout == Layout.PAIRS or not all(blocks.has_like(levels, keys)):
        return residuals, freedom
    return _less_means(keys, residuals.tolist())[0], freedom - len(set(keys)) + 1


def _mean(samples: Sequence[Sample]) -> float:
    return statistics.fmean(sample.value for sample in samples)


def _less_means(keys: Sequence[Any], values: Sequence[float]) -> tuple[Any, int]:
    residuals = np.array(values, dtype=float)
    members = grouped(range(len(keys)), keys.__getitem__)
    for own in members.values():
        residuals[own] -= residuals[own].mean() if np.ptp(residuals[own]) else residuals[own[0]]
    return residuals, len(keys) - len(members)
