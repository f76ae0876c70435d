"""In a random search few runs are alike, so other settings are allowed for by regression."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from labbook.query.columns import absent, order
from labbook.stats.blocks import Settings
from labbook.stats.stratified import numbered

FEW_VALUES = 8
MAY_GO_WITH = 0.3
"""A setting is allowed for if it goes with the factor at this p or less."""
BEYOND_CHANCE = 0.02
"""So few true random searches are taken for ones whose settings were not drawn alike."""
BEYOND_CHANCE_IN_A_GRID = 0.1
"""Settings of few values may as well be an incomplete grid, where nothing is by chance."""


@dataclass
class Covariates:
    """The settings that go with the factor."""

    names: list[str]
    columns: Any
    """[samples, terms], each with a mean of 0."""
    beyond_chance: bool
    """Whether one does so more than independent draws would."""


@dataclass
class Fit:
    """y = factor + covariates, by least squares."""

    adjusted: Any
    """[samples, columns]: y as it would be with the covariates at their means."""
    slopes: Any
    """[the factor's terms], for the first column of y."""
    errors: Any
    freedom: int
    p: float
    """Of all the factor's terms together."""
    widening: float
    """By how much the covariates widen the first term's interval, for a given spread."""


def columns_for(values: Sequence[Any]) -> Any:
    """[samples, terms] that stand for a setting: a term for each of a few values but the first.
    A number with more values gets its rank, the square of that, and itself."""
    numeric = all(isinstance(v, int | float) and not absent(v) and abs(v) < 1e100 for v in values)
    if len(set(values)) <= FEW_VALUES or not numeric:
        codes = numbered(values)
        common = np.argsort(-np.bincount(codes), kind="stable")[:FEW_VALUES]
        return (codes[:, None] == common[1:]).astype(float)
    numbers = np.array(values, dtype=float)
    rank = scipy.stats.rankdata(numbers) / len(values) - 0.5
    return np.stack([rank, rank**2, numbers / np.abs(numbers).max()], 1)


def covariates(factor: Any, settings: Settings, draws: Sequence[int]) -> Covariates | None:
    """`factor` is [samples, terms], and `draws` holds one sample's index for each draw."""
    terms = {name: columns_for(values) for name, values in settings.items()}
    nothing, links = np.empty((len(draws), 0)), {}
    for name, own in terms.items():
        # A steady rise shows sooner in one term than in several.
        ways = [own, _ranks(settings[name])] if own.shape[1] > 1 else [own]
        p = min(fit(way[draws], nothing, each[draws, None]).p for way in ways for each in factor.T)
        links[name] = p * factor.shape[1] * len(ways)
    names: list[str] = []
    columns = np.empty((len(factor), 0))
    for name in sorted(links, key=links.__getitem__):
        fits = not names or columns.shape[1] + terms[name].shape[1] <= len(draws) / 3
        if links[name] <= MAY_GO_WITH and fits:
            names.append(name)
            columns = np.c_[columns, terms[name]]
    if not names:
        return None
    like_a_grid = all(len(set(values)) <= FEW_VALUES for values in settings.values())
    limit = BEYOND_CHANCE_IN_A_GRID if like_a_grid else BEYOND_CHANCE
    beyond_chance = min(links.values()) * len(links) < limit
    return Covariates(names, columns - columns.mean(0), beyond_chance)


def _ranks(values: Sequence[Any]) -> Any:
    place = {value: index for index, value in enumerate(sorted(set(values), key=_sortable))}
    return np.array([[place[value] / len(place)] for value in values])


def _sortable(value: Any) -> tuple[int, Any]:
    return order(value if isinstance(value, int | float | str) else repr(value))


def fit(factor: Any, others: Any, y: Any) -> Fit:
    """`y` is [samples, columns], and finite."""
    scale = np.abs(y).max() or 1.0  # squares of very large or small numbers would overflow
    base = np.c_[np.ones(len(y)), others]
    design, terms = np.c_[factor, base], factor.shape[1]
    weights, _, rank, _ = np.linalg.lstsq(design, y / scale)
    without, _, base_rank, _ = np.linalg.lstsq(base, y[:, 0] / scale)
    after = float(np.sum((y[:, 0] / scale - design @ weights[:, 0]) ** 2))
    before = float(np.sum((y[:, 0] / scale - base @ without) ** 2))
    freedom, p = len(y) - int(rank), 1.0
    noise = max(after / max(freedom, 1), 1e-28)
    if freedom > 0 and rank > base_rank and before > 1e-24:
        f = max(before - after, 0) / (rank - base_rank) / noise
        p = float(scipy.special.fdtrc(rank - base_rank, freedom, f))
    variances = np.diag(np.linalg.pinv(design.T @ design, hermitian=True))[:terms]
    alone = np.c_[factor, base[:, 0]]
    plain = np.linalg.pinv(alone.T @ alone, hermitian=True)[0, 0]
    lost = (len(y) - terms - 1) / max(freedom, 1)
    return Fit(
        adjusted=y - others @ weights[terms + 1 :] * scale,
        slopes=weights[:terms, 0] * scale,
        errors=np.sqrt(noise * variances) * scale,
        freedom=freedom,
        p=p,
        widening=float(np.sqrt(max(variances[0] / plain * lost, 1))) if terms and plain else 1.0,
    )


def first_of_each(keys: Sequence[Any]) -> list[int]:
    firsts: dict[Any, int] = {}
    for index, key in enumerate(keys):
        firsts.setdefault(key, index)
    return list(firsts.values())
