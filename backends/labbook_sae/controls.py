"""What the scores should be read against: PCA, the training data, and simpler features."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from labbook.backend import Run
from labbook.errors import NotApplicable
from labbook_sae import measures, probing
from labbook_sae.eval_context import EvalContext
from labbook_sae.evaluation import CONSTANT, record
from labbook_sae.sparse_ops import largest, take
from labbook_vision.kernels import linear

PROBE_SIZES = (1, 2, 5)
MAX_GAP = 0.1
"""Between the variance explained in training and in the holdout."""
MAX_DEAD = 0.05


@dataclass(frozen=True)
class Pca:
    """The mean of some vectors, and their principal axes as rows, the largest first."""

    mean: Tensor
    axes: Tensor

    @classmethod
    def of(cls, batches: Iterable[Tensor]) -> "Pca":
        """From batches [..., width]."""
        count, origin = 0, None
        total: Tensor | float = 0.0
        products: Tensor | float = 0.0
        for batch in batches:
            rows = batch.flatten(0, -2)
            origin = rows.mean(0) if origin is None else origin  # near the mean, to keep digits
            rows = rows - origin
            count += len(rows)
            total = total + rows.sum(0).cpu().double()
            products = products + linear(rows.T, rows.T).cpu().double()
        assert origin is not None and isinstance(total, Tensor)
        shift = total / count
        axes = torch.linalg.eigh(products / count - shift.outer(shift)).eigenvectors.T.flip(0)
        return cls(origin + shift.float().to(origin.device), axes.float().to(origin.device))

    def explained_variance(self, batches: Iterable[Tensor], components: int) -> float:
        """Of other vectors, by the first `components` axes."""
        totals, axes = measures.Totals(), self.axes[:components]
        for x in batches:
            scores = (x - self.mean) @ axes.T
            totals.add(x, scores @ axes + self.mean, scores.abs())
        return totals.explained_variance


@lru_cache(maxsize=1)
def _pca(context: EvalContext) -> Pca:
    return Pca.of(context.training_batches())


def controls(run: Run, context: EvalContext) -> None:
    """Record the dead share, and the variance explained by PCA and on training images."""
    spec, totals = context.sae.spec, context.holdout.totals
    pca = _pca(context).explained_variance(context.holdout_batches(), round(totals.l0))
    in_training = context.training_sample.totals.explained_variance
    dead_share = measures.is_dead(context.holdout.codes).float().mean().item()
    record(
        run,
        CONSTANT,
        features=spec.features,
        dead_share=dead_share,
        pca_explained_variance=pca,
        train_explained_variance=in_training,
    )
    if in_training - totals.explained_variance > MAX_GAP:
        remedy = "more images or a smaller --dict-size"
        if context.training_split != "train":
            remedy = "--split train"
        run.say(
            f"There are too few images for {spec.features:,} features: the SAE explains "
            f"{in_training:.2f} of the variance on its training images, but only "
            f"{totals.explained_variance:.2f} on the test images. Try {remedy}."
        )
    elif spec.arch == "balanced" and dead_share > MAX_DEAD:
        run.say(
            f"{dead_share:.0%} of the features are dead on the {len(context.holdout.codes):,} "
            f"test images. Try --dict-size {spec.features // 2}."
        )


def sparse_probing(run: Run, context: EvalContext) -> None:
    """Record how well a few features tell each class from the rest, beside three controls."""
    activations, spec = context.activations, context.sae.spec
    if not activations.class_names:
        raise NotApplicable("The images have no labels.")
    pca, l0 = _pca(context), min(max(round(context.holdout.totals.l0), 1), spec.features)
    generator = torch.Generator().manual_seed(run.config.seed)
    directions = F.normalize(torch.randn(spec.features, spec.width, generator=generator))
    directions = directions.to(activations.device)

    def families(codes: Tensor, batches: Iterable[Tensor]) -> dict[str, Tensor]:
        means, random = [], []
        for x in batches:
            means.append((x - pca.mean).mean(1))
            random.append(pooled_top_k(x - pca.mean, directions, l0).cpu())
        neurons = torch.cat(means)
        return {
            "probe_accuracy": codes,
            "probe_accuracy_neurons": neurons.cpu(),
            "probe_accuracy_pca": (neurons @ pca.axes.T).cpu(),
            "probe_accuracy_random": torch.cat(random),
        }

    train = families(context.training_sample.codes, context.training_batches())
    test = families(context.holdout.codes, context.holdout_batches())
    labels = activations.labels(context.training_split)[: len(context.training_sample.codes)]
    for name in train:
        for k in PROBE_SIZES:
            score = probing.accuracy(
                train[name], labels, test[name], activations.labels("holdout"), k
            )
            reason = "no two classes are in both the training images and the holdout"
            run.result(at={"k": k}, reason=reason, **{name: score})


def pooled_top_k(x: Tensor, directions: Tensor, k: int) -> Tensor:
    """Each image's mean code, [images, features], if a token keeps its k largest projections."""
    images, tokens, _ = x.shape
    features = len(directions)
    pre = linear(x.flatten(0, 1), directions)
    positions = largest(pre, k).view(images, -1)
    pooled = x.new_zeros(images, features)
    return pooled.scatter_add_(1, positions % features, take(pre, positions).relu()) / tokens
