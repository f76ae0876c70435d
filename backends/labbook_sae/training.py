"""The one training loop, for every architecture."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from labbook.backend import Run
from labbook_sae.architectures import ARCHITECTURES
from labbook_sae.autoencoder import Autoencoder, Batch, Fit, Scale, normalize
from labbook_sae.checkpoints import to_tensors
from labbook_sae.config import SaeConfig
from labbook_sae.spec import Spec
from labbook_vision.classifier import warmup_cosine
from labbook_vision.hardware import send
from labbook_vision.state import TrainingState

CURVE_POINTS = 12
MEDIAN_SAMPLE = 1000
TIED_GAIN = 0.1
"""A tied encoder starts short, or half of all features would each rebuild part of the input."""
PENALTY_WARMUP = 0.05
"""The share of a scale-free run over which the sparsity penalty rises from zero."""


def train(
    config: SaeConfig, spec: Spec, vectors: Tensor, run: Run, dtype: torch.dtype
) -> Autoencoder:
    """Fit an autoencoder to raw activations [count, width], on their device, and save it."""
    generator = torch.Generator().manual_seed(config.seed)
    sample = vectors[torch.randperm(len(vectors), generator=generator)[:MEDIAN_SAMPLE]]
    # Training sees u / unit, so that one penalty and one rate suit every layer of every model.
    unit = spread(normalize(sample)[0]) if config.objective == "scale-free" else 1.0
    sae = initial(config, spec, sample.cpu(), unit, generator).to(vectors.device)
    optimizer = torch.optim.Adam(sae.parameters(), fused=True)
    logged, saved = evenly(CURVE_POINTS, config.steps), evenly(config.checkpoints, config.steps)
    state = TrainingState({"sae": sae}, optimizer, {"batches": generator})
    for step in run.steps(config.steps, state):
        chosen = send(
            torch.randint(len(vectors), [config.batch], generator=generator), vectors.device
        )
        batch = make_batch(config, vectors.index_select(0, chosen), unit, step, dtype)
        fit = sae.fit(batch)
        fit.loss.backward()
        rate = config.lr * warmup_cosine(step, config.steps, config.warmup_steps)
        update(sae, optimizer, rate)
        if step + 1 in logged:
            run.log(step + 1, **curve_point(fit, batch))
        if step + 1 in saved and step + 1 < config.steps:
            run.save(to_tensors(finished(sae, unit)), f"step-{step + 1}")
    sae = finished(sae, unit)
    run.save(to_tensors(sae))
    return sae


def evenly(count: int, steps: int) -> set[int]:
    """Up to `count` evenly spaced step numbers, ending with the last."""
    return {steps * part // count for part in range(1, count + 1)}


def spread(u: Tensor) -> float:
    """The root mean square distance of a coordinate from its mean; 1 for constant vectors."""
    distance = (u - u.mean(0)).square().mean().sqrt().item()
    return distance if distance > 1e-6 else 1.0


def geometric_median(points: Tensor, iterations: int = 200) -> Tensor:
    """The point with the least total distance to `points`, by Weiszfeld's iteration."""
    points = points.double()
    median = points.mean(0)
    for _ in range(iterations):
        weights = 1 / (points - median).norm(dim=1).clamp(min=1e-12)
        median, before = weights @ points / weights.sum(), median
        if (median - before).norm() <= 1e-8 * median.norm():
            break
    return median.float()


def initial(
    config: SaeConfig, spec: Spec, sample: Tensor, unit: float, generator: torch.Generator
) -> Autoencoder:
    """An untrained autoencoder for inputs u / unit, from a sample of raw activations."""

    def unit_rows(rows: int, columns: int) -> Tensor:
        return F.normalize(torch.empty(rows, columns).uniform_(-1, 1, generator=generator))

    sae = ARCHITECTURES[spec.arch](spec)
    sae.W_dec.data = unit_rows(spec.features, spec.width)
    if config.encoder_init == "tied":
        sae.encoder.data = sae.W_dec.data * TIED_GAIN
    else:
        sae.encoder.data = unit_rows(spec.width, spec.features).T.contiguous()
    points = sample if config.bias_init == "raw" else normalize(sample)[0]
    sae.b_dec.data = geometric_median(points) / unit
    return sae


def make_batch(config: SaeConfig, x: Tensor, unit: float, step: int, dtype: torch.dtype) -> Batch:
    """Raw activations with the objective that applies to them at this step."""
    u, scale = normalize(x)
    penalty = config.l1 or 0.0
    if config.objective == "prisma":
        return Batch(u, prisma_error(x, scale), penalty, dtype)
    penalty *= min(1.0, (step + 1) / (PENALTY_WARMUP * config.steps))
    return Batch(u / unit, squared_error, penalty, dtype)


def squared_error(difference: Tensor) -> Tensor:
    """The squared length of the error, averaged over the batch."""
    return difference.square().sum() / len(difference)


def prisma_error(x: Tensor, scale: Scale) -> Callable[[Tensor], Tensor]:
    """ViT-Prisma's loss: raw squared errors over each vector's distance from the batch's mean."""
    distance = (x - x.mean(0)).norm(dim=1, keepdim=True)
    weight = scale.std.square() / distance.clamp(min=1e-6)
    return lambda difference: (weight * difference.square()).mean()


@torch.no_grad()
def update(sae: Autoencoder, optimizer: torch.optim.Optimizer, rate: float) -> None:
    """One step of Adam on the clipped gradient, keeping the decoder's rows at unit length."""
    torch.nn.utils.clip_grad_norm_(sae.parameters(), 1.0)
    W_dec, grad = sae.W_dec, sae.W_dec.grad
    assert grad is not None
    grad.addcmul_(W_dec, torch.linalg.vecdot(grad, W_dec)[:, None], value=-1)
    optimizer.param_groups[0]["lr"] = rate
    optimizer.step()
    optimizer.zero_grad()
    W_dec.div_(W_dec.norm(dim=1, keepdim=True))


@torch.no_grad()
def curve_point(fit: Fit, batch: Batch) -> dict[str, float]:
    """The loss and the features per vector of one training batch."""
    return {"loss": fit.loss.item(), "l0": fit.codes.count_nonzero().item() / len(batch.u)}


def finished(sae: Autoencoder, unit: float) -> Autoencoder:
    """A frozen copy with the training unit folded into its weights."""
    frozen = copy.deepcopy(sae).requires_grad_(False)
    frozen.rescale(unit)
    return frozen
