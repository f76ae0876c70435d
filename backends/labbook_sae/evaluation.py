"""Compute each measure, and record its results with the run."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from labbook.backend import Run
from labbook.errors import NotApplicable
from labbook_sae import clip, measures
from labbook_sae.autoencoder import PlainAutoencoder
from labbook_sae.eval_context import EvalContext
from labbook_vision.stream import Tokens

TOP_IMAGES = 8
EXTREMES = 3
"""How many of the most, and of the least, monosemantic features keep their top images."""
CONSTANT = "the activations are the same for every image"
SILENT = "no feature fires"


def record(run: Run, reason: str, suffix: str = "", **values: float) -> None:
    """Record results, with `reason` beside those that are NaN."""
    for name, value in values.items():
        run.result(at=None, reason=reason, **{name + suffix: value})


def reconstruction(run: Run, context: EvalContext) -> None:
    """Sparsity, explained variance and the dead features."""
    totals, codes = context.holdout.totals, context.holdout.codes
    record(
        run,
        CONSTANT,
        "",
        **measures.firing_counts(codes),
        holdout_images=len(codes),
        l0=totals.l0,
        explained_variance=totals.explained_variance,
        input_norm=totals.norm / totals.count,
    )
    if isinstance(context.sae, PlainAutoencoder):
        # A normalized input always has the length √(width - 1).
        length = math.sqrt(context.sae.spec.width - 1)
        run.result(bias_ratio=context.sae.b_dec.norm().item() / length)


def validation(run: Run, context: EvalContext) -> None:
    """Sparsity and explained variance on the split that is meant for choosing settings."""
    if context.training_split == "train":
        raise NotApplicable(
            "This SAE trained on the validation split too. To choose settings by it, train with "
            "--split sae_train."
        )
    batches = context.activations.read("sae_val", context.sae.spec.tap)
    totals = context.encode(x.float() for x in batches).totals
    record(run, CONSTANT, val_l0=totals.l0, val_explained_variance=totals.explained_variance)


def recovery(run: Run, context: EvalContext, tokens: Tokens, suffix: str) -> None:
    """What becomes of the model's output when the reconstruction replaces `tokens`."""
    splicer = context.splicer
    outputs = splicer.clean(), splicer.spliced(tokens, context.sae), splicer.zeroed(tokens)
    if context.activations.class_names:
        _record_losses(run, suffix, outputs, context.activations.labels("holdout"))
        return
    spliced, zero = (
        F.cosine_similarity(outputs[0].double(), each.double()) for each in outputs[1:]
    )
    cosine, cosine_zero = spliced.mean().item(), zero.mean().item()
    record(
        run,
        f"zeroing these tokens lowers the cosine by under {measures.NEGLIGIBLE_CE}",
        suffix,
        embedding_recovered=measures.recovered(0, 1 - cosine, 1 - cosine_zero),
        embedding_cosine=cosine,
        embedding_cosine_zero=cosine_zero,
    )


def _record_losses(run: Run, suffix: str, logits: tuple[Tensor, ...], labels: Tensor) -> None:
    clean, spliced, zero = (measures.cross_entropy(each, labels) for each in logits)
    record(
        run,
        f"zeroing these tokens costs under {measures.NEGLIGIBLE_CE} nats",
        suffix,
        ce_recovered=measures.recovered(clean, spliced, zero),
        ce_clean=clean,
        recon_ce=spliced,
        ce_zero=zero,
        ce_increase=spliced - clean,
        kl=measures.kl_divergence(logits[0], logits[1]),
    )


def usage(run: Run, context: EvalContext) -> None:
    """How varied the images' top five features are."""
    record(run, SILENT, **measures.usage(context.holdout.codes)._asdict())


def patches(run: Run, context: EvalContext) -> None:
    """Where features fire among the patches, and how well the autoencoder fits patches at all."""
    own = context.sae.spec.tokens == "patches"
    encoded = context.holdout if own else context.encode(context.holdout_batches("patches"))
    record(
        run,
        SILENT,
        gini=encoded.gini.nanmean().item(),
        gini_skipped=int(encoded.gini.isnan().sum()),
    )
    used = measures.usage(encoded.codes)
    record(
        run,
        CONSTANT,
        "_patches",
        explained_variance=encoded.totals.explained_variance,
        l0=encoded.totals.l0,
        diversity=used.diversity,
        max_frequency=used.max_frequency,
    )
    run.note(patches_out_of_distribution=context.sae.spec.tokens == "cls")


def monosemanticity(run: Run, context: EvalContext) -> None:
    """Each feature's score, their mean, and the top images of the features at both ends."""
    embeddings = clip.holdout_embeddings(run, context.activations)
    codes = context.holdout.codes
    scores = measures.monosemanticity(codes, embeddings)
    live = scores[~scores.isnan()]
    record(
        run,
        "too few features are alive",
        monosemanticity=live.mean().item(),
        monosemanticity_std=live.std().item() if len(live) > 1 else math.nan,
        monosemanticity_baseline=measures.mean_cosine(embeddings),
    )
    run.array("monosemanticity", scores.numpy().astype(np.float16))
    features = extremes(scores, codes)
    run.array("top/features", features.numpy().astype(np.int32))
    run.array("top/images", top_images(context, features).numpy().astype(np.int32))


def extremes(scores: Tensor, codes: Tensor) -> Tensor:
    """The best and the worst features, best first."""
    live = ~scores.isnan()
    # A feature that fires on two images is scored on one pair, and would crowd both ends.
    common = live & (codes.count_nonzero(0) >= TOP_IMAGES)
    candidates = (common if common.sum() >= 2 * EXTREMES else live).nonzero()[:, 0]
    ranked = candidates[scores[candidates].argsort(descending=True, stable=True)]
    return torch.cat([ranked[:EXTREMES], ranked[EXTREMES:][-EXTREMES:]])


def top_images(context: EvalContext, features: Tensor) -> Tensor:
    """[features, TOP_IMAGES] indices into the data set, strongest first; -1 once none fires."""
    values, order = context.holdout.codes[:, features].T.sort(descending=True, stable=True)
    indices = torch.from_numpy(context.activations.indices("holdout"))[order]
    return indices.where(values > 0, -1)[:, :TOP_IMAGES]
