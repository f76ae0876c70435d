"""Runs a test as its design demands: like with like, on independent units, with drop-outs."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from labbook.formats import join_words
from labbook.stats import (
    adjustment,
    blocks,
    clusters,
    diagnostics,
    dropouts,
    pairing,
    random_search,
    shifts,
    stratified,
)
from labbook.stats.exclusions import by_reason
from labbook.stats.findings import ALPHA, TestResult
from labbook.stats.notes import Kind, Note
from labbook.stats.samples import Key, Sample, Stratum, excluded
from labbook.stats.tests import WILCOXON, Layout, Test
from labbook.stats.units import DRAW, mean


def run(test: Test, stratum: Stratum, order: Sequence[Key], samples: list[Sample]) -> TestResult:
    """Test these samples. `order` holds their levels, lowest first."""
    compare = _paired if test.layout == Layout.PAIRS else _independent
    result = compare(test, stratum, order, samples)
    present = {sample.levels for sample in stratum.samples}
    lost = [each for each in stratum.dropouts if each.levels in order]
    gone = [each for each in stratum.dropouts if each.levels not in present]
    if test.layout == Layout.POINTS:
        lost += [each for each in gone if isinstance(each.levels[0], int | float)]
    result.at_extremes = lambda: [
        compare(test, stratum, order, placed) for placed in dropouts.at_extremes(samples, lost)
    ]
    finish(result, stratum, samples, list({id(each): each for each in lost + gone}.values()))
    return result


def finish(
    result: TestResult, stratum: Stratum, samples: Sequence[Sample], lost: Sequence[Sample]
) -> None:
    """Give a star the largest p that the drop-outs allow, and say what was left out."""
    used = set(map(id, result.samples))
    why = "no partner" if result.test.layout == Layout.PAIRS else blocks.NOTHING_ALIKE
    unused = excluded([sample for sample in samples if id(sample) not in used], why)
    result.left_out = by_reason([*stratum.exclusions, *unused])
    result.notes[:0] = diagnostics.why_untestable(result)
    counts = dropouts.tally(samples, lost)
    if result.test.layout in (Layout.POINTS, Layout.MODEL):
        result.dropouts = [len(lost)]
    else:
        result.dropouts = [counts[level,][0] for level in result.levels]
    if not lost:
        return
    result.dropout_p = dropouts.p_of_difference(counts, result.test.layout == Layout.POINTS)
    text = dropouts.describe(stratum, counts, result.dropout_p)
    p = result.outcome.p
    if p < ALPHA:
        for extreme in result.extremes:
            turned = extreme.outcome.effect * result.outcome.effect < 0
            p = 1.0 if turned or math.isnan(extreme.outcome.p) else max(p, extreme.outcome.p)
    if result.outcome.p < ALPHA <= p:
        text += (
            " The runs that finished do differ, but the missing ones might have evened that out. "
            "To ask about finished runs only, add --where 'status = done'."
        )
    result.notes.append(Note(text, Kind.DROPOUTS))
    result.outcome = replace(result.outcome, p=p)


def confounded(result: TestResult, names: Sequence[str]) -> TestResult:
    """The same numbers, but no evidence."""
    result.outcome = replace(result.outcome, p=1.0, method="none")
    result.confounded = list(names)
    others = join_words(names, 6)
    text = f"{result.by} never changes without {others} changing too, so either may be the cause."
    if result.test.layout != Layout.MODEL:
        text += f" If you know that only {result.by} matters, add --over {','.join(names)}."
    result.notes.insert(0, Note(text, Kind.CONFOUNDED))
    return result


def _independent(
    test: Test, stratum: Stratum, order: Sequence[Key], samples: list[Sample]
) -> TestResult:
    levels = [sample.levels for sample in samples]
    shared = clusters.find(stratum, samples, levels, test.fewest)
    settings = blocks.settings_to_hold(stratum, samples)
    found = blocks.find(levels, settings)
    if found.draws is not None:
        shared = clusters.Clusters(DRAW, found.draws)
    values = [sample.value for sample in samples]
    columns, n = _by_level(test, order, *clusters.averaged(levels, values, shared.keys))
    result = _result(test, stratum, order, samples, columns, n, shared)
    if test.layout == Layout.TWO_LEVELS:
        result.shift_at = partial(shifts.two_samples, columns[0], columns[1])
    if found.confounded:
        confounded(result, found.names)
    elif found.keys is not None:
        _stratify(result, stratum, order, found.keys, found.names)
    elif found.random_search:
        _allow_for_draws(result, order, settings, found.draws)
    return result


def _paired(
    test: Test, stratum: Stratum, order: Sequence[Key], samples: list[Sample]
) -> TestResult:
    first, second = ([each for each in samples if each.levels == level] for level in order)
    pairs = pairing.pairs(stratum, first, second) or [(first, second)]
    one_level: list[Key] = [()] * len(pairs)
    shared = clusters.find(stratum, [pair[0][0] for pair in pairs], one_level, test.fewest)
    columns, used = [], []
    for side in zip(*pairs, strict=True):
        means = [mean([sample.value for sample in matched]) for matched in side]
        columns.append(clusters.averaged(one_level, means, shared.keys)[1])
        used += [sample for matched in side for sample in matched]
    result = _result(test, stratum, order, used, columns, len(columns[0]), shared)
    result.shift_at = partial(shifts.paired, columns[0], columns[1])
    result.notes += diagnostics.about_pairs(stratum, pairs, columns)
    if names := pairing.fixed_by_level(stratum, used):
        confounded(result, names)
    return result


def _result(
    test: Test,
    stratum: Stratum,
    order: Sequence[Key],
    samples: list[Sample],
    columns: list[list[float]],
    n: int | list[int],
    shared: clusters.Clusters,
) -> TestResult:
    """The plain test of these numbers."""
    metric, by = stratum.design.values[0].label, stratum.design.factors[0].label
    levels = [] if test.layout == Layout.POINTS else [level for (level,) in order]
    assert test.compute is not None
    outcome, notes = test.compute(columns), list(shared.notes)
    return TestResult(
        test, metric, by, levels, samples, columns, n, shared.unit, outcome, outcome.p, notes
    )


def _by_level(
    test: Test, order: Sequence[Key], levels: Sequence[Key], values: Sequence[float]
) -> tuple[list[list[float]], int | list[int]]:
    """The numbers as the test takes them, and their n."""
    if test.layout == Layout.POINTS:
        return [[float(level) for (level,) in levels], list(values)], len(values)
    columns: dict[Key, list[float]] = {level: [] for level in order}
    for level, value in zip(levels, values, strict=True):
        columns.setdefault(level, []).append(value)
    present = [each for each in columns.values() if each]
    return present, [len(each) for each in present]


def _numbers(test: Test, order: Sequence[Key], samples: Sequence[Sample]) -> Any:
    """Each sample's level as a number: its place in the order, or for points its value."""
    if test.layout == Layout.POINTS:
        return np.array([float(sample.levels[0]) for sample in samples])
    present = dict.fromkeys(sample.levels for sample in samples)
    ordered = dict.fromkeys([*(level for level in order if level in present), *present])
    place = {level: index for index, level in enumerate(ordered)}
    return np.array([place[sample.levels] for sample in samples])


def _stratify(
    result: TestResult,
    stratum: Stratum,
    order: Sequence[Key],
    all_keys: Sequence[Hashable],
    names: Sequence[str],
) -> None:
    """Put the test within blocks in place of the plain one."""
    test = result.test
    assert test.within_blocks is not None
    has_like = blocks.has_like([sample.levels for sample in result.samples], all_keys)
    keys = [key for key, keep in zip(all_keys, has_like, strict=True) if keep]
    samples = [sample for sample, keep in zip(result.samples, has_like, strict=True) if keep]
    levels = [sample.levels for sample in samples]
    shared = clusters.find(stratum, samples, levels, test.fewest)
    # To flip the clusters' signs takes as many of them as a signed-rank test does.
    flips = shared.keys is not None and len(set(shared.keys)) >= WILCOXON.fewest
    y = np.array([sample.value for sample in samples])
    data = stratified.Blocked(_numbers(test, order, samples), y, stratified.numbered(keys))
    clustered = data
    if shared.keys is not None:
        cluster = stratified.numbered(shared.keys)
        clustered = replace(data, cluster=cluster, cluster_name=shared.unit)
    result.outcome = test.within_blocks(clustered if flips else data)
    result.samples, result.unit = samples, shared.unit
    if test.layout == Layout.TWO_LEVELS:
        result.shift_at = partial(shifts.within_blocks, clustered)
    others = join_words(names, 6)
    text = (
        f"The groups differ in {others} as well as in {result.by}, so runs are compared only "
        f"at equal {others}."
    )
    if test.layout != Layout.POINTS:
        result.levels = [level for (level,) in order if (level,) in set(levels)]
    if np.isfinite(y).all() and len(set(levels)) <= adjustment.MAX_LEVELS:
        y = adjustment.to_one_mix(levels, keys, y[:, None])[0][:, 0]
        text += " Means and medians are adjusted to match."
    averaged = clusters.averaged(levels, y.tolist(), shared.keys)
    result.values, result.n = _by_level(test, order, *averaged)
    if shared.keys is not None and test.layout != Layout.POINTS and np.isfinite(y).all():
        # Seeds with few runs would bring the uneven mix back.
        whole, _ = _by_level(test, order, levels, y.tolist())
        result.values = [
            (np.array(own) + (mean(wanted) - mean(own))).tolist()
            for own, wanted in zip(result.values, whole, strict=True)
        ]
    if shared.keys is not None and not flips and test.compute is not None:
        of_means = test.compute(result.values)  # the star must hold for the clusters' means too
        p = 1.0 if math.isnan(of_means.p) else max(result.outcome.p, of_means.p)
        result.outcome = replace(result.outcome, p=p, smallest_p=of_means.smallest_p)
        if test.layout == Layout.TWO_LEVELS:
            result.shift_at = partial(shifts.two_samples, result.values[0], result.values[1])
    result.notes = [Note(text + blocks.how_to_ignore(names), Kind.STRATIFIED), *shared.notes]


def _allow_for_draws(
    result: TestResult,
    order: Sequence[Key],
    settings: blocks.Settings,
    draws: Sequence[Hashable] | None,
) -> None:
    """A star must survive allowing for the drawn settings that happen to go with the factor. If
    that is no chance, the plain test would mislead, and the regression takes its place."""
    test, samples = result.test, result.samples
    x = _numbers(test, order, samples)
    if test.layout == Layout.POINTS:
        factor = stratified.ranks(x, np.zeros(len(x), int))[:, None] / len(x)
    else:
        factor = np.eye(x.max() + 1)[x][:, 1:]
    levels = [sample.levels for sample in samples]
    own = list(zip(levels, draws or range(len(samples)), strict=True))
    firsts = random_search.first_of_each(own)
    found = random_search.covariates(factor, settings, firsts)
    if found is None or not (found.beyond_chance or result.outcome.p < ALPHA):
        return
    levels, values = clusters.averaged(levels, [sample.value for sample in samples], own)
    names, y = join_words(found.names, 6), np.array(values)
    replaces = found.beyond_chance and np.isfinite(y).all()
    y = y if replaces else stratified.ranks(y, np.zeros(len(y), int))
    fit = random_search.fit(factor[firsts], found.columns[firsts], y[:, None])
    if replaces:
        assert test.compute is not None
        result.values, result.n = _by_level(test, order, levels, fit.adjusted[:, 0].tolist())
        result.outcome = replace(test.compute(result.values), p=fit.p, method="least squares")
        if test.layout == Layout.TWO_LEVELS:
            result.shift_at = partial(shifts.from_t, fit.slopes[0], fit.errors[0], fit.freedom)
        text = f"{result.by} is correlated with {names}, so a regression corrects all the numbers."
        result.notes.append(Note(text, Kind.STRATIFIED))
        return
    turned = test.layout != Layout.ALL_LEVELS and fit.slopes[0] * result.outcome.effect < 0
    if result.outcome.p < ALPHA and (turned or fit.p >= ALPHA):
        result.outcome = replace(result.outcome, p=1.0 if turned else fit.p)
        text = f"{result.by} happens to be correlated with {names}, which could explain the effect."
        result.notes.append(Note(text, Kind.CONFOUNDED))
