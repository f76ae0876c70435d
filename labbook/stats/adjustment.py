"""Adjusts the values of several levels to one mix of blocks, on plain numbers."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import scipy

from labbook.stats.stratified import numbered

MAX_LEVELS = 2000
"""The work grows with their cube."""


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
    left = max(freedom - len(in_block) + int(part.max()) + 1, 1)
    return adjusted, np.sqrt(variance * in_level * max(freedom / left, 1))[level]


def means_by(group: Any, y: Any) -> Any:
    """[groups, columns]: the mean of each group's rows of `y`."""
    sums = np.zeros((group.max() + 1, y.shape[1]))
    np.add.at(sums, group, y)
    return sums / np.bincount(group)[:, None]
