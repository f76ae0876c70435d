"""Which settings matter, and together? Main effects and two-way interactions, by least squares.

A main effect is a level's mean less the lowest level's, averaged with equal weights over the other
factors' levels. An interaction is how much one factor's effect changes with the other's level.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import scipy
from statsmodels.regression.linear_model import OLS

from labbook.stats import (
    adjustment,
    blocks,
    clusters,
    diagnostics,
    dropouts,
    inference,
    pairing,
    random_search,
    shifts,
)
from labbook.stats.findings import ALPHA, Shift, TestResult
from labbook.stats.ranktests import Outcome
from labbook.stats.samples import Sample, Stratum
from labbook.stats.stratified import numbered
from labbook.stats.terms import Term, is_slope, terms_of
from labbook.stats.tests import EFFECTS
from labbook.stats.units import DRAW

FEW_BLOCKS = 64


def fit_stratum(stratum: Stratum) -> list[TestResult]:
    infinite = [sample for sample in stratum.samples if not math.isfinite(sample.value)]
    stratum.exclude(infinite, "infinite")
    samples = [sample for sample in stratum.samples if math.isfinite(sample.value)]
    results = _fit(stratum, samples)
    present = list(zip(*(sample.levels for sample in samples), strict=True))
    present_sets = [(set(values), is_slope(values)) for values in present]
    lost = [each for each in stratum.dropouts if _fits_in(each, present_sets)]

    @cache
    def refitted() -> list[TestResult]:
        return [each for own in dropouts.at_extremes(samples, lost) for each in _fit(stratum, own)]

    def at_extremes(result: TestResult) -> list[TestResult]:
        return [each for each in refitted() if (each.by, each.levels) == (result.by, result.levels)]

    notes = diagnostics.shared_parents(stratum, samples) + diagnostics.averaging(stratum, samples)
    for result in results:
        result.at_extremes = partial(at_extremes, result)
        inference.finish(result, stratum, samples, stratum.dropouts)
        result.notes += notes
    return results


def _fits_in(dropout: Sample, present: Sequence[tuple[set[Any], bool]]) -> bool:
    """A level without survivors is in no term, unless it lies on a slope."""
    for level, (levels, sloped) in zip(dropout.levels, present, strict=True):
        on_slope = sloped and isinstance(level, int | float)
        if level not in levels and not (on_slope and min(levels) <= level <= max(levels)):
            return False
    return True


def _fit(stratum: Stratum, samples: Sequence[Sample]) -> list[TestResult]:
    mains, interactions = terms_of(stratum, samples)
    shared = _clusters(stratum, samples, any(term.shape == "slope" for term in mains))
    block, covariates, held = _nuisance(stratum, samples, shared)

    def centred(columns: Any) -> Any:
        return columns - adjustment.means_by(block, columns)[block]

    terms = [*mains, *interactions]
    # Squares of very large or small numbers would overflow.
    scale = max(abs(sample.value) for sample in samples) or 1.0
    y = centred(np.array([[sample.value / scale] for sample in samples]))[:, 0]
    design = centred(np.column_stack([*(term.column for term in mains), covariates]))
    distinct = list(_estimable(design)[: len(mains)])
    freedom = len(samples) - block.max() - 1
    if interactions:
        full = np.c_[design, centred(np.column_stack([term.column for term in interactions]))]
        # With no freedom left for the error, the interactions have to stand for it.
        if np.linalg.matrix_rank(full.T @ full, hermitian=True) < freedom:
            distinct += list(_estimable(full)[design.shape[1] :])
            design = full
        else:
            terms = mains
    used = _independent_columns(design)
    estimates, errors, df, method = _least_squares(design[:, used], y, block, shared)
    results = []
    for index, term in enumerate(terms):
        place = index if index < len(mains) else design.shape[1] - len(terms) + index
        result = _result(stratum, samples, term, shared)
        if not distinct[index]:
            names = _aliases(stratum, term, mains, held)
            inference.confounded(result, names)
            result.shift_at = lambda confidence: Shift()
        else:
            at = used.index(place)
            _set_estimate(
                result, float(estimates[at]) * scale, float(errors[at]) * scale, df, method
            )
        results.append(result)
    return results


def _clusters(stratum: Stratum, samples: Sequence[Sample], slopes: bool) -> clusters.Clusters:
    """A random search's draws; else seeds, if enough recur; else units with several samples."""
    levels = [sample.levels for sample in samples]
    settings = blocks.other_settings(stratum, samples)
    draws: list[Hashable] = list(zip(levels, *settings.values(), strict=True))
    drawn = slopes or blocks.find(levels, settings).random_search
    if drawn and blocks.is_replicated(levels, draws) and not pairing.is_within_units(stratum):
        return clusters.Clusters(DRAW, draws)
    once = list({sample.unit: sample for sample in samples}.values())
    found = clusters.find(stratum, once, [()] * len(once), EFFECTS.fewest)
    if found.keys is not None:
        key_of = {sample.unit: key for sample, key in zip(once, found.keys, strict=True)}
        found.keys = [key_of[sample.unit] for sample in samples]
    elif len(once) < len(samples):
        found.keys = [sample.unit for sample in samples]
    return found


def _nuisance(
    stratum: Stratum, samples: Sequence[Sample], shared: clusters.Clusters
) -> tuple[Any, Any, dict[str, list[Any]]]:
    """Each sample's block, further columns to allow for, and the settings behind both."""
    levels = [sample.levels for sample in samples]
    settings = blocks.other_settings(stratum, samples)
    columns = [np.empty((len(samples), 0))]
    keys: list[Hashable] = [()] * len(samples)
    if settings:
        keys = list(zip(*settings.values(), strict=True))
        found = blocks.find(levels, settings)
        in_blocks = found.keys is not None or any(blocks.has_like(levels, keys))
        if not found.confounded and (found.random_search or not in_blocks):
            columns += [random_search.columns_for(values) for values in settings.values()]
            keys = [()] * len(samples)
    seeds = [sample.seed for sample in samples]
    few_seeds = shared.keys is None and len(set(seeds)) < EFFECTS.fewest
    if few_seeds and all(blocks.has_like(levels, seeds)):  # no units, but they make runs alike
        columns.append(random_search.columns_for(seeds))
    return numbered(keys), np.column_stack(columns), settings


def _estimable(design: Any) -> Any:
    """For each column, whether no combination of the others can stand in for it."""
    free = scipy.linalg.null_space(design.T @ design, rcond=1e-10)
    return (np.abs(free).max(1, initial=0) < 1e-6) & (np.abs(design).max(0) > 1e-9)


def _independent_columns(design: Any) -> list[int]:
    """The columns that add to those before them."""
    used: list[int] = []
    basis = np.empty((len(design), 0))
    for index, column in enumerate(design.T):
        rest = column - basis @ (basis.T @ column)
        if (size := np.linalg.norm(rest)) > 1e-6:
            basis = np.c_[basis, rest / size]
            used.append(index)
    return used


def _least_squares(
    design: Any, y: Any, block: Any, shared: clusters.Clusters
) -> tuple[Any, Any, int, str]:
    """Estimates, their standard errors, the degrees of freedom, and the method."""
    n, k = design.shape
    freedom = n - block.max() - 1
    if k == 0:
        return [], [], 0, "none"
    fit = OLS(y, design).fit()
    if shared.keys is not None:
        cluster = numbered(shared.keys)
        # Leaving a cluster out moves the blocks' means too, unless there are very many blocks.
        few = block.max() < FEW_BLOCKS
        means = np.eye(block.max() + 1)[block] if few else np.ones((n, 1))
        errors = _jackknife(np.c_[design, means], y, cluster)[:k]
        # A term that is constant within clusters, as a parent's setting is, uses one of them up.
        within = np.abs(design - adjustment.means_by(cluster, design)[cluster]).max(0) > 1e-9
        df = int(cluster.max() - np.sum(~within))
        return fit.params, errors, df, f"least squares, jackknife by {shared.unit}"
    if freedom <= k:
        return fit.params, np.full(k, np.nan), 0, "none"
    scale = math.sqrt((n - k) / (freedom - k))  # the blocks took degrees of freedom too
    leverage = ((design @ fit.normalized_cov_params) * design).sum(1)
    if np.ptp(leverage) < 1e-9 or leverage.max() > 1 - 1e-9:
        return fit.params, fit.bse * scale, freedom - k, "least squares"
    # In an uneven design, the usual errors are wrong if the levels differ in their spread.
    errors = np.maximum(fit.HC3_se, fit.bse) * scale
    return fit.params, errors, freedom - k, "least squares, HC3 errors"


def _jackknife(design: Any, y: Any, cluster: Any) -> Any:
    """Standard errors from leaving out each cluster in turn. In a full grid with every seed, they
    are those of the mean of each seed's own estimate."""
    gram, moments = design.T @ design, design.T @ y
    estimates, count = np.linalg.lstsq(gram, moments, rcond=1e-10)[0], cluster.max() + 1
    members = np.split(np.argsort(cluster, kind="stable"), np.bincount(cluster).cumsum()[:-1])
    squares = np.zeros(len(estimates))
    for own in members:
        part = design[own]
        rest = np.linalg.lstsq(gram - part.T @ part, moments - part.T @ y[own], rcond=1e-10)[0]
        squares += (rest - estimates) ** 2
    return np.sqrt(squares * (count - 1) / count)


def _result(
    stratum: Stratum, samples: Sequence[Sample], term: Term, shared: clusters.Clusters
) -> TestResult:
    """A result that has no estimate yet."""
    name = ":".join(stratum.design.factors[index].label for index in term.factors)
    values = []
    if term.shape == "bend":
        name += "^2"
    elif len(term.factors) == 1:
        for level in term.levels:
            values.append([s.value for s in samples if s.levels[term.factors[0]] == level])
    constant = len({sample.value for sample in samples}) == 1
    outcome = Outcome(math.nan, 1.0, "none", math.nan, (math.nan, math.nan), 0.0, constant)
    n = len(samples) if shared.keys is None else len(set(shared.keys))
    metric, notes = stratum.design.values[0].label, list(shared.notes)
    return TestResult(
        EFFECTS,
        metric,
        name,
        term.levels,
        list(samples),
        values,
        n,
        shared.unit,
        outcome,
        1,
        notes,
        bend=term.shape == "bend",
    )


def _set_estimate(result: TestResult, estimate: float, error: float, df: int, method: str) -> None:
    result.shift_at = partial(shifts.from_t, estimate, error, df)
    _, low, high = result.shift_at(1 - ALPHA)
    constant = result.outcome.constant
    if df < 1 or constant:
        result.outcome = Outcome(math.nan, 1, "none", estimate, (low, high), 1, constant)
        return
    # An estimate and an error that are both mere rounding are no effect.
    noise = 1e-12 * max(abs(sample.value) for sample in result.samples)
    t = estimate / max(error, noise)
    result.p_plain = float(2 * scipy.special.stdtr(df, -abs(t)))
    result.outcome = Outcome(t, result.p_plain, method, estimate, (low, high), 0.0)


def _aliases(
    stratum: Stratum, term: Term, mains: Sequence[Term], settings: dict[str, list[Any]]
) -> list[str]:
    """What a term can't be told from, as far as it can be named."""
    if len(term.factors) > 1:
        return ["other terms"]
    names = [
        name
        for name, values in settings.items()
        if not any(blocks.has_like([(each,) for each in term.column.tolist()], values))
    ]
    for other in mains:
        if (
            other.factors != term.factors
            and abs(np.corrcoef(term.column, other.column)[0, 1]) > 0.999
        ):
            names.append(stratum.design.factors[other.factors[0]].label)
    return names or list(settings) or ["other terms"]
