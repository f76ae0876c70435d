"""Features that are alike: within one SAE, and between two."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from labbook_sae.agreement import lookalike
from labbook_sae.browser.scan import Scan
from labbook_sae.browser.scores import nearest, profiles
from labbook_vision.data.raw import Indices

NEIGHBOURS = 4


def neighbours(scan: Scan) -> pd.DataFrame:
    """For each feature, the others that are most correlated with it over the images."""
    own, directions = _profiles(scan), _directions(scan)
    found, correlations = nearest(own, own, NEIGHBOURS, skip_own=True)
    features, places = np.nonzero(found >= 0)
    others = found[features, places]
    return pd.DataFrame(
        {
            "feature": features,
            "neighbour": others,
            "correlation": correlations[features, places],
            "cosine": _products(directions, features, directions, others),
        }
    )


def best_matches(scan: Scan, other: Scan) -> pd.DataFrame:
    """Each feature's best match in the other SAE. `attrs` has the measure (`by`) and `chance`.

    Decoder directions can be compared only at the same place in the same model. Elsewhere, as
    under another weight decay, features are matched by their correlation over the images.
    """
    vectors = {"correlation": (_profiles(scan), _profiles(other))}
    if _place(scan) == _place(other):
        by = "cosine"
        vectors["cosine"] = _directions(scan), _directions(other)
        unrelated = F.normalize(lookalike(vectors["cosine"][1], seed=0))
    else:
        by = "correlation"
        shuffle = torch.randperm(scan.counted, generator=torch.Generator().manual_seed(0))
        unrelated = vectors["correlation"][1][:, shuffle]
    own, theirs = vectors[by]
    found = nearest(own, theirs, 1)[0][:, 0]
    back = nearest(theirs, own, 1)[0][:, 0]
    features = np.flatnonzero(found >= 0)
    matches = found[features]
    table = pd.DataFrame({"feature": features, "match": matches})
    for name, (first, second) in vectors.items():
        table[name] = _products(first, features, second, matches)
    table["mutual"] = back[matches] == features
    table.attrs = {"by": by, "chance": pd.Series(nearest(own, unrelated, 1)[1][:, 0]).median()}
    return table


def _place(scan: Scan) -> object:
    source = scan.context.activations
    model = source.config.backbone_key(source.parent, source.device)
    return model, scan.spec.layer, scan.spec.hook


def _profiles(scan: Scan) -> Tensor:
    return profiles(scan.activations[: scan.counted])


def _directions(scan: Scan) -> Tensor:
    return F.normalize(scan.context.sae.W_dec.detach().cpu())


def _products(first: Tensor, rows: Indices, second: Tensor, others: Indices) -> list[float]:
    """The products of pairs of rows; NaN if one is all zeros."""
    products = []
    for row, other in zip(rows.tolist(), others.tolist(), strict=True):
        a, b = first[row].numpy(), second[other].numpy()
        products.append(min(float(a @ b), 1.0) if a.any() and b.any() else np.nan)
    return products
