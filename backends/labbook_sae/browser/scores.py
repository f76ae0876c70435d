"""What is said of features, as pure functions. `activations` is [images, features], never < 0."""

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from labbook_vision.data.raw import Indices
from labbook_vision.kernels import linear

Floats = NDArray[np.float32]

TOP = 16
BANDS, PER_BAND = 4, 4
"""Below its top images, a feature shows a few from each quarter of its range."""
BINS = 24
"""A multiple of BANDS, so that a band is a whole number of a histogram's bars."""
ROWS_AT_ONCE = 1024
CLASS_COLUMNS = ["f1", "precision", "recall", "threshold", "share"]


def ranked(column: Floats) -> Indices:
    """The positions of the values above 0, largest first; of equal ones, the earlier."""
    firing = np.flatnonzero(column)
    return firing[np.argsort(-column[firing], kind="stable")]


def bin_of(values: Floats, top: Floats | float) -> Indices:
    """Which of BINS equal steps from 0 to `top` each value lies in."""
    return np.minimum(values / top * BINS, BINS - 1).astype(np.int64)


def examples(activations: Floats) -> Indices:
    """[features, TOP + BANDS × PER_BAND] images, with -1 for a place that none fills.

    The top images come first, then each band from the highest down. A band's images are evenly
    spaced in rank among those that are not top images, so they are a fair sample of it.
    """
    chosen = np.full((activations.shape[1], TOP + BANDS * PER_BAND), -1)
    for feature, column in enumerate(activations.T):
        order = ranked(column)
        top, rest = order[:TOP], order[TOP:]
        chosen[feature, : len(top)] = top
        if not len(rest):
            continue
        from_top = (BINS - 1 - bin_of(column[rest], column[top[0]])) // (BINS // BANDS)
        for band in range(BANDS):
            members = rest[from_top == band]
            if len(members) > PER_BAND:
                members = members[(2 * np.arange(PER_BAND) + 1) * len(members) // (2 * PER_BAND)]
            start = TOP + band * PER_BAND
            chosen[feature, start : start + len(members)] = members
    return chosen


def histograms(activations: Floats, tops: Floats) -> Indices:
    """[features, BINS]: the images on which each feature fires, from 0 to its `tops`."""
    images, features = np.nonzero(activations)
    bins = bin_of(activations[images, features], tops[features])
    size = activations.shape[1] * BINS
    return np.bincount(features * BINS + bins, minlength=size).reshape(-1, BINS)


def class_scores(activations: Floats, labels: Indices) -> pd.DataFrame:
    """A row for each feature and each class on which it fires. Images without a label don't count.

    Call an image a member of the class if its activation is at least `threshold`. The threshold is
    the one with the best F1 = 2 × members found / (images called + members). `share` is the
    class's part of the feature's summed activation.
    """
    activations, labels = activations[labels >= 0], labels[labels >= 0]
    sizes = np.bincount(labels)
    parts = [np.empty((0, 2 + len(CLASS_COLUMNS)))]
    for feature, column in enumerate(activations.T):
        order = ranked(column)
        if not len(order):
            continue
        descending = -column[order]
        order = order[np.argsort(labels[order], kind="stable")]  # by class, and in it by rank
        values, label = column[order], labels[order]
        called = np.searchsorted(descending, -values, side="right")
        found = np.arange(len(order)) - np.searchsorted(label, label) + 1
        f1 = 2 * found / (called + sizes[label])
        starts = np.flatnonzero(found == 1)
        best = np.lexsort((-f1, label))[starts]
        totals = np.add.reduceat(values.astype(np.float64), starts)
        columns = [np.full(len(best), feature), label[best], f1[best]]
        columns += [found[best] / called[best], found[best] / sizes[label[best]], values[best]]
        parts.append(np.column_stack([*columns, totals / totals.sum()]))
    table = pd.DataFrame(np.concatenate(parts), columns=["feature", "label", *CLASS_COLUMNS])
    return table.astype({"feature": int, "label": int})


def profiles(activations: Floats) -> Tensor:
    """[features, images], such that two rows' product is their correlation; 0 for a constant."""
    rows = torch.from_numpy(activations).T.contiguous()
    varies = rows.amax(1, keepdim=True) > rows.amin(1, keepdim=True)
    return F.normalize(rows - rows.mean(1, keepdim=True)) * varies


def nearest(
    rows: Tensor, candidates: Tensor, count: int, skip_own: bool = False
) -> tuple[Indices, Floats]:
    """For each row, the `count` candidates with the largest product, and those products.

    Rows of zeros match nothing. A place that stays empty has -1 and NaN.
    """
    barred = torch.where(candidates.any(1), 0.0, -torch.inf)
    found = np.full((len(rows), count), -1)
    products = np.full((len(rows), count), np.nan, np.float32)
    for start in range(0, len(rows), ROWS_AT_ONCE):
        some = rows[start : start + ROWS_AT_ONCE]
        similarity = linear(some, candidates) + barred
        if skip_own:
            similarity.diagonal(start).fill_(-torch.inf)
        values, indices = similarity.topk(min(count, len(candidates)))
        filled = values.isfinite() & some.any(1, keepdim=True)
        place = slice(start, start + len(some)), slice(values.shape[1])
        found[place] = indices.where(filled, -1).numpy()
        products[place] = values.clamp(-1, 1).where(filled, torch.nan).numpy()
    return found, products
