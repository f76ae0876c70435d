"""How many of an SAE's features another seed finds too."""

from statistics import fmean

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional as F

from labbook.backend import Run
from labbook.errors import NotApplicable
from labbook_vision.kernels import linear

SHARED_COSINE = 0.7
MAX_FEATURES = 16_384
"""Matching holds a float64 cosine for each pair of features: 2 GB at this size."""

_known: dict[frozenset[str], tuple[float, float]] = {}
"""By the two checkpoints' hashes, since both runs of a pair ask."""


def agreement(run: Run) -> None:
    """Record the share of features that other seeds find, their mean cosine, and chance."""
    model = run.parent.checkpoints()["final"]
    peers = [
        peer
        for peer in run.peers(differing=["seed", "data"])
        if peer.config.seed != run.config.seed and peer.parent.checkpoints()["final"] == model
    ]
    if not peers:
        raise NotApplicable(
            f"No run of its sweeps differs from run {run.id} only in its seed. Train some with: "
            f"labbook sweep sae --from {run.id} --name seeds --seeds 3 --measures agreement"
        )
    own = run.weights()["W_dec"]
    if len(own) > MAX_FEATURES:
        raise NotApplicable(f"Dictionaries are matched only up to {MAX_FEATURES:,} features.")
    scores = []
    for peer in peers:
        pair = frozenset([run.checkpoints()["final"], peer.checkpoints()["final"]])
        if pair not in _known:
            _known[pair] = match(own, peer.weights()["W_dec"])
        scores.append(_known[pair])
    shared_by_chance, cosine_by_chance = match(own, lookalike(own, run.config.seed))
    run.result(
        shared_features=fmean(shared for shared, _ in scores),
        shared_features_chance=shared_by_chance,
        matched_cosine=fmean(cosine for _, cosine in scores),
        matched_cosine_chance=cosine_by_chance,
    )


def match(first: Tensor, second: Tensor) -> tuple[float, float]:
    """Pair two dictionaries' rows one to one: the share of close pairs, and the mean cosine."""
    cosines = linear(F.normalize(first), F.normalize(second)).numpy()
    matched = cosines[linear_sum_assignment(cosines, maximize=True)]
    return float((matched >= SHARED_COSINE).mean()), float(matched.mean())


def lookalike(directions: Tensor, seed: int) -> Tensor:
    """Random directions with the same mean and covariance, so that chance isn't set too low."""
    mean = directions.mean(0)
    variances, axes = torch.linalg.eigh(torch.cov(directions.T).double())
    root = (axes * variances.clamp(min=0).sqrt()).float()
    draws = torch.randn(directions.shape, generator=torch.Generator().manual_seed(seed))
    return mean + linear(draws, root)
