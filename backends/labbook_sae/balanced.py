"""The default autoencoder: a TopK, trained so that all of its features stay in use.

Four things set it apart from a plain TopK. Its decoder starts at data points, so that every feature
has vectors to fire on. Its encoder sees a half-whitened input, so that a few large directions don't
pick the winners. The bias of a feature that fires too rarely is nudged up, in place of an auxiliary
loss. And the gradients are written by hand, on the k entries of each vector that are not zero.
"""

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional as F

from labbook_sae.autoencoder import Autoencoder, Scale
from labbook_sae.config import SaeConfig
from labbook_sae.sparse_ops import Pattern, largest, take
from labbook_sae.spec import Spec
from labbook_sae.vectors import Vectors
from labbook_vision.kernels import linear
from labbook_vision.state import TrainingState

SAMPLE = 16_384
"""Vectors from which the mean, the covariance and the first decoder are taken."""
DATA_SHARE = 0.8
"""Of a decoder row at the start; the rest is a random direction."""
BETAS = (0.7, 0.99)
ENCODER_RATE, BIAS_RATE = 0.3, 2.0
"""Multiples of --lr, which is the decoder's. Its rows have length 1, and the encoder's less."""
FLAT = 0.2
"""The share of the run after which the learning rate falls, in a line, to 0."""
RARE, NUDGE, RATE_MEMORY = 0.1, 0.01, 0.05
"""Below a tenth of the mean firing rate, averaged over some 20 steps, a bias gains 0.01 a step."""
NOISE, NOISELESS_EPOCHS = 0.3, 5
"""A vector that is seen often gets up to this share of another, so that it isn't memorized. White
noise would do as well on wide data, but drowns the small directions of narrow data."""


class Balanced(Autoencoder):
    """A TopK autoencoder on raw activations: no vector is normalized, so k numbers describe it."""

    def activate(self, pre: Tensor) -> Tensor:
        return self._spread(pre, self._select(pre))

    def encode(self, x: Tensor) -> tuple[Tensor, Scale]:
        ones = torch.ones_like(x[..., :1])
        return self.activate(self._project(x)), Scale(torch.zeros_like(ones), ones)

    def forward(self, x: Tensor) -> Tensor:
        pre = self._project(x)
        return self._decode(pre, self._select(pre))

    def codes_and_output(self, x: Tensor) -> tuple[Tensor, Tensor]:
        pre = self._project(x)
        positions = self._select(pre)
        return self._spread(pre, positions), self._decode(pre, positions)

    def _project(self, x: Tensor) -> Tensor:
        return linear(x - self.b_dec, self.encoder, self.b_enc).contiguous()

    def _select(self, pre: Tensor) -> Tensor:
        assert self.spec.k is not None
        return largest(pre.detach().view(-1, self.spec.features), self.spec.k)

    def _spread(self, pre: Tensor, positions: Tensor) -> Tensor:
        codes = pre.new_zeros(pre.numel()).scatter_(0, positions, take(pre, positions).relu())
        return codes.view(pre.shape)

    def _decode(self, pre: Tensor, positions: Tensor) -> Tensor:
        positions = positions.view(-1, self.spec.k or 1)
        weights, features = take(pre, positions).relu(), positions % self.spec.features
        decoded = F.embedding_bag(features, self.W_dec, mode="sum", per_sample_weights=weights)
        return decoded.view(*pre.shape[:-1], -1) + self.b_dec


class BalancedTrainer(nn.Module):
    """Trains on u = (x - mean) / unit, and folds that and the whitening into the weights after."""

    mean: Tensor
    unit: Tensor
    whitening: Tensor
    firing: Tensor
    """The share of vectors on which each feature has lately fired."""

    def __init__(
        self,
        config: SaeConfig,
        spec: Spec,
        vectors: Vectors,
        generator: Generator,
        dtype: torch.dtype,
    ) -> None:
        super().__init__()
        assert config.steps is not None and config.batch and config.lr and spec.k
        self.spec, self.dtype, self.k = spec, dtype, spec.k
        self.steps, self.warmup, self.lr = config.steps, config.warmup_steps or 1, config.lr
        epochs = config.steps * config.batch / vectors.total
        self.noise = NOISE * (1 - NOISELESS_EPOCHS / epochs) if epochs > NOISELESS_EPOCHS else 0.0
        sample = vectors.sample(max(SAMPLE, spec.features), generator)
        self._initialize(sample.cpu(), generator)
        self.to(sample.device).requires_grad_(False)
        groups = [[self.W_dec], [self.encoder], [self.b_enc, self.b_dec]]
        self.optimizer = torch.optim.Adam(
            [{"params": each} for each in groups], betas=BETAS, fused=True
        )
        self.state = TrainingState({"trainer": self}, self.optimizer, {"batches": generator})

    def _initialize(self, sample: Tensor, generator: Generator) -> None:
        features, width = self.spec.features, self.spec.width
        self.register_buffer("mean", sample.mean(0))
        unit = (sample - self.mean).square().mean().sqrt()
        self.register_buffer("unit", unit if unit > 1e-6 * self.mean.abs().max() else unit + 1)
        u = (sample - self.mean) / self.unit
        self.register_buffer("whitening", half_whitening(u))
        self.register_buffer("firing", torch.full([features], self.k / features))
        points = F.normalize(linear(u[torch.arange(features) % len(u)], self.whitening))
        random = F.normalize(torch.randn(features, width, generator=generator))
        directions = F.normalize(random.lerp(points, DATA_SHARE))
        # The encoder starts along the decoder, at the length that gives the least squared error.
        tried = u[-1024:]
        values, chosen = linear(linear(tried, self.whitening), directions).topk(self.k)
        rebuilt = F.embedding_bag(chosen, directions, mode="sum", per_sample_weights=values.relu())
        gain = (rebuilt * tried).sum() / rebuilt.square().sum().clamp(min=1e-12)
        self.W_dec, self.encoder = nn.Parameter(directions), nn.Parameter(directions * gain)
        self.b_enc = nn.Parameter(torch.zeros(features))
        self.b_dec = nn.Parameter(torch.zeros(width))

    def step(self, x: Tensor, step: int) -> tuple[Tensor, Tensor]:
        """Learn from a batch. Returns its loss, and its codes' entries."""
        u = (x - self.mean) / self.unit
        if self.noise:
            u = u.add(u.roll(1, 0), alpha=self.noise)
        loss, codes, firing = self.set_gradients(u)
        share = min(1.0, (step + 1) / self.warmup, (1 - step / self.steps) / (1 - FLAT))
        rates = (1.0, ENCODER_RATE, BIAS_RATE)
        for group, multiple in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = self.lr * share * multiple
        self.optimizer.step()
        self.W_dec.div_(self.W_dec.norm(dim=1, keepdim=True))
        self.firing.lerp_(firing, RATE_MEMORY)
        rare = self.firing < RARE * self.k / self.spec.features
        self.b_enc.add_(rare.float(), alpha=NUDGE * share)
        return loss, codes

    def set_gradients(self, u: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Of half the summed squared error. Returns the loss, the codes and the firing rates."""
        dtype = self.dtype
        seen = linear(u.to(dtype), self.whitening.to(dtype))
        pre = linear(seen, self.encoder.to(dtype), self.b_enc.to(dtype))  # the one dense product
        positions = largest(pre, self.k)
        entries = Pattern(positions, len(u), self.spec.features)
        codes = take(pre, positions).float().relu()
        error = entries.product(codes, self.W_dec).add_(self.b_dec).sub_(u)
        fired = codes.sign()
        d_pre = entries.overlaps(error, self.W_dec) * fired
        self.W_dec.grad = entries.transposed(codes, error)
        self.encoder.grad = entries.transposed(d_pre, seen.float())
        self.b_enc.grad, self.b_dec.grad = entries.per_feature(d_pre), error.sum(0)
        return error.square().sum() / len(u), codes, entries.per_feature(fired) / len(u)

    def finished(self) -> Autoencoder:
        """The same function of raw activations."""
        sae = Balanced(self.spec).to(self.mean.device).requires_grad_(False)
        sae.encoder.copy_(linear(self.encoder, self.whitening))
        sae.W_dec.copy_(self.W_dec)
        sae.b_dec.copy_(self.mean + self.unit * self.b_dec)
        # The saved encoder sees x - b_dec, and the one in training saw x - mean.
        sae.b_enc.copy_(self.unit * (self.b_enc + sae.encoder @ self.b_dec))
        return sae


def half_whitening(u: Tensor) -> Tensor:
    """The covariance of centred vectors to the power -1/4, scaled to keep their mean square."""
    variances, axes = torch.linalg.eigh(linear(u.T, u.T).double() / len(u))
    variances = variances.clamp(min=1e-3)  # a direction that never varies is not blown up
    gains = variances**-0.25 / variances.sqrt().mean().sqrt()
    whitening: Tensor = (axes * gains) @ axes.T
    return whitening.float()
