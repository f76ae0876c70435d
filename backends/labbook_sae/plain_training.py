"""Training for the six published architectures: Adam on the gradient of each one's loss."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from labbook_sae.architectures import ARCHITECTURES
from labbook_sae.autoencoder import Batch, PlainAutoencoder, Scale, normalize
from labbook_sae.config import SaeConfig
from labbook_sae.spec import Spec
from labbook_sae.vectors import Vectors
from labbook_vision.classifier import warmup_cosine
from labbook_vision.state import TrainingState

MEDIAN_SAMPLE, MEDIAN_ITERATIONS = 1000, 200
TIED_GAIN = 0.1
"""A tied encoder starts short, or half of all features would each rebuild part of the input."""
PENALTY_WARMUP = 0.05
"""The share of a scale-free run over which the sparsity penalty rises from zero."""


class PlainTrainer:
    """Trains on u / unit, so that one penalty and one rate suit every layer of every model."""

    def __init__(
        self,
        config: SaeConfig,
        spec: Spec,
        vectors: Vectors,
        generator: torch.Generator,
        dtype: torch.dtype,
    ) -> None:
        self.config, self.dtype = config, dtype
        sample = vectors.sample(MEDIAN_SAMPLE, generator)
        # Each vector is normalized, so the trained SAE needs no trace of this factor.
        self.gain = config.rescale / sample.norm(dim=1).mean().item() if config.rescale else 1.0
        sample = sample * self.gain
        self.unit = spread(normalize(sample)[0]) if config.objective == "scale-free" else 1.0
        self.sae = initial(config, spec, sample.cpu(), self.unit, generator).to(sample.device)
        self.optimizer = torch.optim.Adam(self.sae.parameters(), fused=True)
        self.state = TrainingState({"sae": self.sae}, self.optimizer, {"batches": generator})

    def step(self, x: Tensor, step: int) -> tuple[Tensor, Tensor]:
        """Learn from a batch. Returns its loss and its codes."""
        config = self.config
        assert config.lr and config.steps and config.warmup_steps is not None
        fit = self.sae.fit(make_batch(config, x * self.gain, self.unit, step, self.dtype))
        fit.loss.backward()
        rate = config.lr * warmup_cosine(step, config.steps, config.warmup_steps)
        update(self.sae, self.optimizer, rate)
        return fit.loss.detach(), fit.codes.detach()

    def finished(self) -> PlainAutoencoder:
        """A frozen copy with the training unit folded into its weights."""
        frozen = copy.deepcopy(self.sae).requires_grad_(False)
        frozen.rescale(self.unit)
        return frozen


def spread(u: Tensor) -> float:
    """The root mean square distance of a coordinate from its mean; 1 for constant vectors."""
    distance = (u - u.mean(0)).square().mean().sqrt().item()
    return distance if distance > 1e-6 else 1.0


def geometric_median(points: Tensor) -> Tensor:
    """The point with the least total distance to `points`, by Weiszfeld's iteration."""
    points = points.double()
    median = points.mean(0)
    for _ in range(MEDIAN_ITERATIONS):
        weights = 1 / (points - median).norm(dim=1).clamp(min=1e-12)
        median, before = weights @ points / weights.sum(), median
        if (median - before).norm() <= 1e-8 * median.norm():
            break
    return median.float()


def initial(
    config: SaeConfig, spec: Spec, sample: Tensor, unit: float, generator: torch.Generator
) -> PlainAutoencoder:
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
    assert config.steps is not None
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
def update(sae: PlainAutoencoder, optimizer: torch.optim.Optimizer, rate: float) -> None:
    """One step of Adam on the clipped gradient, keeping the decoder's rows at unit length."""
    torch.nn.utils.clip_grad_norm_(sae.parameters(), 1.0)
    W_dec, grad = sae.W_dec, sae.W_dec.grad
    assert grad is not None
    grad.addcmul_(W_dec, torch.linalg.vecdot(grad, W_dec)[:, None], value=-1)
    optimizer.param_groups[0]["lr"] = rate
    optimizer.step()
    optimizer.zero_grad()
    W_dec.div_(W_dec.norm(dim=1, keepdim=True))
