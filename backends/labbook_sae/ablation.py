"""How far each class's logit margin falls when its top features are set to zero."""

from collections.abc import Iterator

import torch
from torch import Tensor

from labbook.backend import Run
from labbook_sae.measures import logit_margin
from labbook_sae.probe import Probe
from labbook_sae.spec import POSITIONS

SIZES = (1, 2, 5, 10, 20, 50)


def ablation(run: Run, probe: Probe) -> None:
    """Record the fall for every class, size and ranking."""
    sizes = [k for k in SIZES if k <= probe.sae.spec.features]
    labels, names = probe.source.labels, probe.source.images.class_names
    orders = rankings(probe, run.config.seed)
    for name, drops in margin_drops(probe, orders, sizes).items():
        for label in labels.unique().tolist():
            for k, drop in zip(sizes, drops[labels == label].mean(0).tolist(), strict=True):
                run.result(at={"class": names[label], "k": k}, reason=None, **{name: drop})


def rankings(probe: Probe, seed: int) -> dict[str, Tensor]:
    """Each class's features, [classes, features], in three orders of importance."""
    activation = _by_class(probe, probe.holdout.codes)
    # Most features never fire on a class, so a draw from all of them would be no control.
    draws = torch.rand(activation.shape, generator=torch.Generator().manual_seed(seed))
    scores = {
        "margin_drop": activation,
        "margin_drop_attribution": _by_class(probe, attributions(probe)),
        "margin_drop_random": draws * (activation > 0),
    }
    return {name: each.argsort(descending=True, stable=True) for name, each in scores.items()}


def attributions(probe: Probe) -> Tensor:
    """[images, features]: activation × the gradient of the margin, summed over tokens."""
    sae, parts = probe.sae, []
    for x, labels in _holdout(probe):
        codes, scale = sae.encode(x[:, POSITIONS[sae.spec.tokens]])
        with torch.enable_grad():
            margin = _margin(probe, x, sae.decode(codes.requires_grad_(), scale), labels)
            (gradient,) = torch.autograd.grad(margin.sum(), codes)
        parts.append((codes.detach() * gradient).sum(1).cpu())
    return torch.cat(parts)


def margin_drops(probe: Probe, orders: dict[str, Tensor], sizes: list[int]) -> dict[str, Tensor]:
    """For each order, [images, sizes]: the reconstruction's margin less the ablated one."""
    sae = probe.sae
    drops: dict[str, list[Tensor]] = {name: [] for name in orders}
    for x, labels in _holdout(probe):
        codes, scale = sae.encode(x[:, POSITIONS[sae.spec.tokens]])
        x_hat = sae.decode(codes, scale)
        whole = _margin(probe, x, x_hat, labels)
        for name, order in orders.items():
            top = order[:, : max(sizes)].to(x.device)[labels]  # [images, k]
            z, directions = codes.take_along_dim(top[:, None], 2), sae.W_dec[top]
            # The decoder is linear, so taking features' parts away equals decoding without them.
            ablated = (x_hat - z[..., :k] @ directions[:, :k] * scale.std for k in sizes)
            margins = torch.stack([_margin(probe, x, each, labels) for each in ablated], 1)
            drops[name].append((whole[:, None] - margins).cpu())
    return {name: torch.cat(parts).double() for name, parts in drops.items()}


def _holdout(probe: Probe) -> Iterator[tuple[Tensor, Tensor]]:
    source = probe.source
    labels = source.labels.to(source.device).split(source.batch)
    return zip(source.residuals("holdout", probe.sae.spec.layer, "all"), labels, strict=True)


def _margin(probe: Probe, x: Tensor, new: Tensor, labels: Tensor) -> Tensor:
    spec = probe.sae.spec
    return logit_margin(probe.source.logits_with(x, spec.layer, spec.tokens, new), labels)


def _by_class(probe: Probe, values: Tensor) -> Tensor:
    """Sums over each class's images, which rank its features as the means do."""
    sums = values.new_zeros(len(probe.source.images.class_names), values.shape[1])
    return sums.index_add_(0, probe.source.labels, values)
