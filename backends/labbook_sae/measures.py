"""The measures, as pure functions. `codes` is [images, features] and never negative."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

TOP_FEATURES = 5
NEGLIGIBLE_CE = 0.01
"""In nats. When zeroing costs less than this, a recovery ratio would be noise."""
IMAGES_AT_ONCE = 512


@dataclass
class Totals:
    """Sums over a whole data set, so that no result depends on how it was cut into batches."""

    count: int = 0
    active: int = 0
    squared_error: float = 0.0
    norm: float = 0.0
    squared_norm: float = 0.0
    total: Tensor | float = 0.0

    def add(self, x: Tensor, x_hat: Tensor, codes: Tensor) -> None:
        """Count a batch of raw activations [..., width], its reconstruction and its codes."""
        x, x_hat = (each.flatten(0, -2).cpu().double() for each in (x, x_hat))
        self.count += len(x)
        self.active += int(_positives(codes, -1).sum())
        self.squared_error += (x_hat - x).square().sum().item()
        self.norm += x.norm(dim=1).sum().item()
        self.squared_norm += x.square().sum().item()
        self.total = self.total + x.sum(0)

    @property
    def l0(self) -> float:
        """Active features per vector."""
        return self.active / self.count

    @property
    def explained_variance(self) -> float:
        """1 for a perfect reconstruction, 0 for predicting the mean; NaN if nothing varies."""
        variance = (
            self.squared_norm - float(torch.as_tensor(self.total).square().sum()) / self.count
        )
        if variance <= 1e-12 * self.squared_norm:
            return torch.nan
        return 1 - self.squared_error / variance


def _positives(values: Tensor, dim: int) -> Tensor:
    """Count along `dim` in values that are never negative; `count_nonzero` is far slower."""
    return values.sign().sum(dim).long()


def is_dead(codes: Tensor) -> Tensor:
    """The features that respond to at most one image, and so have no monosemanticity score.

    To respond is to exceed the feature's own minimum, so a constant feature is dead too.
    """
    floor = codes.amin(0)
    above = [_positives(part - floor, 0) for part in codes.split(IMAGES_AT_ONCE)]
    return torch.stack(above).sum(0) < 2


def firing_counts(codes: Tensor) -> dict[str, int]:
    """The dead features, and the three kinds that add up to them."""
    dead, images = is_dead(codes), _positives(codes, 0)
    return {
        "dead": int(dead.sum()),
        "never_fires": int((images == 0).sum()),
        "fires_once": int((images == 1).sum()),
        "constant": int((dead & (images > 1)).sum()),
    }


def monosemanticity(codes: Tensor, embeddings: Tensor) -> Tensor:
    """Per feature, the mean cosine over pairs of images, weighted by activation; NaN if dead.

    With unit embeddings e and weights w, the sum over pairs is (|Σ w e|² - Σ w²) / 2.
    """
    live = (~is_dead(codes)).nonzero()[:, 0]
    floor = codes.amin(0)[live].double()
    direction = torch.zeros(len(live), embeddings.shape[1], dtype=torch.float64)  # Σ w e
    total, own = torch.zeros(2, len(live), dtype=torch.float64)  # Σ w and Σ w²
    for a, e in zip(codes.split(IMAGES_AT_ONCE), embeddings.split(IMAGES_AT_ONCE), strict=True):
        w = a[:, live].double() - floor  # the definition also divides by the range, which cancels
        direction.addmm_(w.T, F.normalize(e.double()))
        total += w.sum(0)
        own += w.square().sum(0)
    scores = torch.full([codes.shape[1]], torch.nan, dtype=torch.float64)
    scores[live] = (direction.square().sum(1) - own) / (total.square() - own)
    return scores


def mean_cosine(embeddings: Tensor) -> float:
    """The mean cosine over all pairs: the score of a feature that says nothing of its images."""
    n, total = len(embeddings), F.normalize(embeddings.double()).sum(0)
    return ((total.square().sum() - n) / (n * n - n)).item()


def strongest(values: Tensor, k: int) -> Tensor:
    """A mask of the `k` largest positive values in each row. Ties go to the lower index."""
    cut = values.topk(min(k, values.shape[1])).values[:, -1:]
    above, tied = values > cut, values == cut
    room = k - above.count_nonzero(1)[:, None]
    return (above | tied & (tied.cumsum(1, dtype=torch.int32) <= room)) & (values > 0)


class Usage(NamedTuple):
    """How varied the images' top features are."""

    diversity: float
    """Features that are among any image's top five."""
    max_frequency: float
    """The commonest one's share of the 5 × images places: 0.2 means every image."""
    most_common_feature: float


def usage(codes: Tensor) -> Usage:
    """Count each image's top five features."""
    counts = torch.zeros(codes.shape[1], dtype=torch.int64, device=codes.device)
    for part in codes.split(IMAGES_AT_ONCE):
        counts += strongest(part, TOP_FEATURES).count_nonzero(0)
    commonest = int(counts.argmax()) if counts.any() else torch.nan
    return Usage(
        int(counts.count_nonzero()), int(counts.max()) / (TOP_FEATURES * len(codes)), commonest
    )


def gini(patch_codes: Tensor) -> Tensor:
    """For [images, patches, features]: how unevenly each image's strongest feature is spread.

    0 is uniform and (n - 1) / n is one patch of n; an image on which nothing fires gives NaN.
    """
    images, n, _ = patch_codes.shape
    feature = patch_codes.sum(1).argmax(1)
    a = patch_codes[torch.arange(images), :, feature].cpu().double().sort().values
    return 2 * (a * torch.arange(1, n + 1)).sum(1) / (n * a.sum(1)) - (n + 1) / n


def cross_entropy(logits: Tensor, labels: Tensor) -> float:
    """The mean over images, against the true labels."""
    return F.cross_entropy(logits.double(), labels).item()


def kl_divergence(clean: Tensor, spliced: Tensor) -> float:
    """The mean over images of KL(clean ‖ spliced), from logits."""
    p, q = clean.double().log_softmax(1), spliced.double().log_softmax(1)
    return (p.exp() * (p - q)).sum(1).mean().item()


def recovered(clean: float, spliced: float, zero: float) -> float:
    """The share of the loss from zeroing that the reconstruction wins back; never clipped."""
    return (zero - spliced) / (zero - clean) if zero - clean >= NEGLIGIBLE_CE else torch.nan


def logit_margin(logits: Tensor, labels: Tensor) -> Tensor:
    """Per image, the true class's logit less the best other one."""
    true = labels[:, None]
    return logits.gather(1, true)[:, 0] - logits.scatter(1, true, -torch.inf).amax(1)
