"""How alike the eigenvectors of runs are that differ only in seed, or in seed and width."""

from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import stdtrit
from torch import Tensor

from labbook.backend import Run, StoredRun
from labbook.errors import NotApplicable
from labbook_bilinear.config import config_of
from labbook_bilinear.decomposition import Decomposition
from labbook_bilinear.loading import load_model
from labbook_bilinear.peers import comparable, no_peers
from labbook_bilinear.stored_arrays import SIGNS

RANKS = 20
RESULT_RANKS = 3
"""Ranks that become results. The arrays hold all."""
LEVEL = 0.9
CACHE_BYTES = 2**30

HashedRun = tuple[str, StoredRun]
"""A run with its checkpoint's hash. What all runs of a sweep ask for is kept under those."""
_known_directions: dict[str, Tensor] = {}
_known_cosines: dict[frozenset[str], NDArray[Any]] = {}


def stability(run: Run) -> None:
    """Record this run's mean cosines to its peers, and the estimate from all pairs of them."""
    config = config_of(run)
    groups = comparable(run)
    if not any(seed != config.seed for seeds in groups.values() for seed in seeds):
        raise NotApplicable(no_peers(run))
    own = _with_hashes(groups[config.hidden])
    for width, members in groups.items():
        others = _with_hashes(members)
        # Runs of one seed share their batches, even at different widths.
        seeds = [pair for pair in product(own, others) if pair[0] != pair[1]]
        if not seeds:
            continue
        cosines = np.stack([_cosines(own[first], others[second]) for first, second in seeds])
        estimate = jackknife(cosines, np.array(seeds))
        run.array(f"stability/{width}", estimate.astype(np.float16))
        mine = cosines[[first == config.seed for first, _ in seeds]]
        if len(mine):
            _record(run, width, _mean(mine), estimate[1, 1])


def directions(decomposition: Decomposition) -> Tensor:
    """Unit patterns [signs, ranks, classes, pixels]; NaN where a sign has no more eigenvalues."""
    classes, pixels = len(decomposition.values), decomposition.embed.shape[1]
    units = torch.full((len(SIGNS), RANKS, classes, pixels), torch.nan)
    for index, sign in enumerate(SIGNS.values()):
        end = decomposition.outermost(RANKS, sign)
        patterns = end.patterns()
        patterns /= torch.linalg.vector_norm(patterns, dim=2, keepdim=True)
        patterns[end.values * sign <= 0] = torch.nan
        units[index, : patterns.shape[1]] = patterns.transpose(0, 1)
    return units


def mean_cosines(first: Tensor, second: Tensor) -> NDArray[Any]:
    """Signed and absolute cosine at equal rank, averaged over classes: [2, signs, ranks]."""
    cosines = torch.linalg.vecdot(first, second)
    return torch.stack([cosines, cosines.abs()]).double().nanmean(-1).numpy()


def jackknife(values: NDArray[Any], seeds: NDArray[Any]) -> NDArray[Any]:
    """The mean of `values` over pairs, and its interval's half-width, stacked on a new first axis.

    Pairs that share a run are not independent, so a t-interval over pairs would be too narrow.
    This one leaves out each seed in turn; `seeds` is [pairs, 2].
    """
    mean = _mean(values)
    kept = [(seeds != seed).all(1) for seed in np.unique(seeds)]
    if not all(each.any() for each in kept):
        return np.stack([mean, np.full_like(mean, np.nan)])
    count = len(kept)
    error = np.sqrt((count - 1) * np.var([_mean(values[each]) for each in kept], axis=0))
    return np.stack([mean, stdtrit(count - 1, (1 + LEVEL) / 2) * error])


def _with_hashes(members: dict[int, StoredRun]) -> dict[int, HashedRun]:
    return {seed: (run.checkpoints()["final"], run) for seed, run in members.items()}


def _cosines(first: HashedRun, second: HashedRun) -> NDArray[Any]:
    key = frozenset([first[0], second[0]])
    if key not in _known_cosines:
        _known_cosines[key] = mean_cosines(_directions(*first), _directions(*second))
    return _known_cosines[key]


def _directions(key: str, run: StoredRun) -> Tensor:
    if key not in _known_directions:
        while sum(each.nbytes for each in _known_directions.values()) > CACHE_BYTES:
            del _known_directions[next(iter(_known_directions))]
        _known_directions[key] = directions(load_model(run).decompose())
    return _known_directions[key]


def _mean(values: NDArray[Any]) -> NDArray[Any]:
    """The mean over the first axis of what is not NaN. Unlike numpy's, it never warns."""
    return torch.from_numpy(values).nanmean(0).numpy()


def _record(run: Run, width: int, cosines: NDArray[Any], margin: NDArray[Any]) -> None:
    signed, absolute = cosines
    if width != config_of(run).hidden:
        run.result(cross_width_cosine=float(absolute[0, 0]), at={"other_width": width})
        return
    for (index, sign), rank in product(enumerate(SIGNS), range(RESULT_RANKS)):
        if not np.isnan(signed[index, rank]):
            run.result(
                signed_cosine=float(signed[index, rank]),
                absolute_cosine=float(absolute[index, rank]),
                absolute_cosine_margin=float(margin[index, rank]),
                at={"sign": sign, "rank": rank + 1},
                reason="an interval needs three seeds",
            )
