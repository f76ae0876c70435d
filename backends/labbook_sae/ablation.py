"""How far each class's logit margin falls when its top features are set to zero."""

from collections.abc import Iterator

import torch
from torch import Tensor

from labbook.backend import Run
from labbook.errors import NotApplicable
from labbook_sae.eval_context import EvalContext
from labbook_sae.measures import logit_margin
from labbook_sae.splicing import Cut

SIZES = (1, 2, 5, 10, 20, 50)


def ablation(run: Run, context: EvalContext) -> None:
    """Record the fall for every class, size and ranking."""
    if not context.activations.class_names:
        raise NotApplicable("The images have no labels.")
    sizes = [k for k in SIZES if k <= context.sae.spec.features]
    labels, names = context.activations.labels("holdout"), context.activations.class_names
    orders = rankings(context, run.config.seed)
    for name, drops in margin_drops(context, orders, sizes).items():
        for label in labels.unique().tolist():
            for k, drop in zip(sizes, drops[labels == label].mean(0).tolist(), strict=True):
                run.result(at={"class": names[label], "k": k}, reason=None, **{name: drop})


def rankings(context: EvalContext, seed: int) -> dict[str, Tensor]:
    """Each group's features, [groups, features], in three orders of importance."""
    activation = _by_group(context, context.holdout.codes)
    # Most features never fire on a class, so a draw from all of them would be no control.
    draws = torch.rand(activation.shape, generator=torch.Generator().manual_seed(seed))
    scores = {
        "margin_drop": activation,
        "margin_drop_attribution": _by_group(context, attributions(context)),
        "margin_drop_random": draws * (activation > 0),
    }
    return {name: each.argsort(descending=True, stable=True) for name, each in scores.items()}


def attributions(context: EvalContext) -> Tensor:
    """[images, features]: activation × the gradient of the margin, summed over tokens."""
    sae, parts = context.sae, []
    for cut, labels in _holdout(context):
        codes, scale = sae.encode(cut.read[:, context.positions])
        with torch.enable_grad():
            margin = _margin(context, cut, sae.decode(codes.requires_grad_(), scale), labels)
            (gradient,) = torch.autograd.grad(margin.sum(), codes)
        parts.append((codes.detach() * gradient).sum(1).cpu())
    return torch.cat(parts)


def margin_drops(
    context: EvalContext, orders: dict[str, Tensor], sizes: list[int]
) -> dict[str, Tensor]:
    """For each order, [images, sizes]: the reconstruction's margin less the ablated one."""
    sae = context.sae
    drops: dict[str, list[Tensor]] = {name: [] for name in orders}
    groups = _groups(context)[1].split(context.activations.batch)
    for (cut, labels), group in zip(_holdout(context), groups, strict=True):
        codes, scale = sae.encode(cut.read[:, context.positions])
        x_hat = sae.decode(codes, scale)
        whole = _margin(context, cut, x_hat, labels)
        for name, order in orders.items():
            top = order[group, : max(sizes)].to(codes.device)  # [images, k]
            z, directions = codes.take_along_dim(top[:, None], 2), sae.W_dec[top]
            # The decoder is linear, so taking features' parts away equals decoding without them.
            ablated = (x_hat - z[..., :k] @ directions[:, :k] * scale.std for k in sizes)
            margins = torch.stack([_margin(context, cut, each, labels) for each in ablated], 1)
            drops[name].append((whole[:, None] - margins).cpu())
    return {name: torch.cat(parts).double() for name, parts in drops.items()}


def _holdout(context: EvalContext) -> Iterator[tuple[Cut, Tensor]]:
    activations = context.activations
    labels = activations.labels("holdout").to(activations.device).split(activations.batch)
    return zip(context.splicer.cuts(), labels, strict=True)


def _margin(context: EvalContext, cut: Cut, new: Tensor, labels: Tensor) -> Tensor:
    return logit_margin(context.splicer.output_with(cut, context.sae.spec.tokens, new), labels)


def _groups(context: EvalContext) -> tuple[Tensor, Tensor]:
    """The group that each image counts in, and the one whose ranking it is tested with.

    As in the paper, both are its class. With --split train they are the two halves of the class,
    so that no feature is chosen on the images that test it.
    """
    labels = context.activations.labels("holdout")
    if context.training_split != "train":
        return labels, labels
    half = labels.argsort(stable=True).argsort() % 2
    return 2 * labels + half, 2 * labels + 1 - half


def _by_group(context: EvalContext, values: Tensor) -> Tensor:
    """Sums over each group's images, which rank its features as the means do."""
    counted, tested = _groups(context)
    sums = values.new_zeros(int(counted.maximum(tested).max()) + 1, values.shape[1])
    return sums.index_add_(0, counted, values)
