"""Allows for other settings by least squares, on plain numbers."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import scipy

from labbook.query.columns import absent
from labbook.stats.blocks import Settings
from labbook.stats.stratified import numbered

FEW_VALUES = 8
MAY_GO_WITH = 0.3
"""A setting is allowed for if it goes with the factor at this p or less."""


def to_one_mix(levels: Sequence[Hashable], blocks: Sequence[Hashable], y: Any) -> tuple[Any, Any]:
    """Values as if all levels had the same mix of blocks, and how much that widens an interval.

    `y` is [samples, columns]. A level's mean of the adjusted values is the mean of its blocks'
    means, each weighted by the block's share of all samples. If some level lacks some block, it is
    the least-squares mean of the fit level + block, which fills the gaps.
    """
    level, block = numbered(levels), numbered(blocks)
    counts = scipy.sparse.coo_array((np.ones(len(level)), (level, block))).tocsr()
    in_level, in_block = np.bincount(level), np.bincount(block)
    shared = (counts / in_block @ counts.T).toarray()
    inverse = np.linalg.pinv(np.diag(in_level) - shared, rcond=1e-10, hermitian=True)
    within = y - means_by(block, y)[block]
    effects = inverse @ (means_by(level, within) * in_level[:, None])
    offsets = means_by(block, y - effects[level])[block]
    # Levels that share no block, even by way of others, keep their own mix.
    _, part = scipy.sparse.csgraph.connected_components(shared)
    adjusted = y - offsets + means_by(part[level], offsets)[part[level]]

    in_part = np.bincount(part, in_level)[part]
    contrasts = np.eye(len(part)) - (part[:, None] == part) * in_level / in_part[:, None]
    variance = 1 / in_part + ((contrasts @ inverse) * contrasts).sum(1)
    if counts.nnz == len(in_level) * len(in_block):
        weights = (in_block / len(level))[block] / counts.toarray()[level, block]
        wanted = means_by(level, y * weights[:, None]) * in_level[:, None]
        adjusted += (wanted - means_by(level, adjusted))[level]
        variance = np.bincount(level, weights**2)
    freedom = len(level) - len(in_level)
    left = max(freedom - len(in_block) + part.max() + 1, 1)
    return adjusted, np.sqrt(variance * in_level * max(freedom / left, 1))[level]


def means_by(group: Any, y: Any) -> Any:
    """[groups, columns]: the mean of each group's rows of `y`."""
    sums = np.zeros((group.max() + 1, y.shape[1]))
    np.add.at(sums, group, y)
    return sums / np.bincount(group)[:, None]


def columns_for(values: Sequence[Any]) -> Any:
    """[samples, terms] that stand for a setting: a term for each of a few values but the first, or
    else a number's rank and its square."""
    numeric = all(isinstance(value, int | float) and not absent(value) for value in values)
    if len(set(values)) <= FEW_VALUES or not numeric:
        codes = numbered(values)
        common = np.argsort(-np.bincount(codes), kind="stable")[:FEW_VALUES]
        return (codes[:, None] == common[1:]).astype(float)
    position = {value: index for index, value in enumerate(sorted(set(values)))}
    rank = scipy.stats.rankdata([position[value] for value in values]) / len(values) - 0.5
    return np.stack([rank, rank**2], 1)


def check_random_search(factor: Any, y: Any, settings: Settings) -> tuple[float, float, list[str]]:
    """Whether the factor, [samples, terms], still explains the ranks of y beside the settings that
    happen to go with it: that test's p, the least p of such a setting, and their names."""
    terms = {name: columns_for(values) for name, values in settings.items()}
    nothing = np.empty((len(y), 0))
    links = {
        name: min(1.0, factor.shape[1] * min(_p_of(own, nothing, each) for each in factor.T))
        for name, own in terms.items()
    }
    names: list[str] = []
    others = nothing
    for name in sorted(links, key=links.__getitem__):
        fits = not names or others.shape[1] + terms[name].shape[1] <= len(y) / 3
        if links[name] <= MAY_GO_WITH and fits:
            names.append(name)
            others = np.c_[others, terms[name]]
    if not names:
        return 0.0, 1.0, []
    return _p_of(factor, others, scipy.stats.rankdata(y)), min(links.values()), names


def _p_of(tested: Any, others: Any, y: Any) -> float:
    """The F test of some terms, given others."""
    base = np.c_[np.ones(len(y)), others]
    (before, rank), (after, full) = _fit(base, y), _fit(np.c_[base, tested], y)
    if full in (rank, len(y)) or before < 1e-12:
        return 1.0
    f = max(before - after, 0) / (full - rank) / max(after / (len(y) - full), 1e-300)
    return float(scipy.special.fdtrc(full - rank, len(y) - full, f))


def _fit(design: Any, y: Any) -> tuple[float, int]:
    """The residual sum of squares, and the design's rank."""
    weights, _, rank, _ = np.linalg.lstsq(design, y)
    return float(np.sum((y - design @ weights) ** 2)), int(rank)
