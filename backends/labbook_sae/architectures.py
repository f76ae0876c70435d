"""The six published architectures: each an activation function and a loss."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from labbook_sae.autoencoder import Batch, Fit, PlainAutoencoder
from labbook_sae.sparse_ops import Projection, Sparse, largest, take
from labbook_sae.spec import Arch, Spec

AUXK_WEIGHT = 1 / 32
IDLE_VECTORS = 50_000
"""AuxK trains the features that have not fired on this many vectors in a row."""
THRESHOLD_RATE = 0.1
"""How fast BatchTopK's threshold follows each batch's smallest activation; at SAELens's 0.01, it
lags behind a short run."""
NESTED = (16, 4, 1)
"""Matryoshka's dictionaries: the first sixteenth of the features, the first quarter, and all."""
JUMP_START, JUMP_BANDWIDTH = 0.2, 1.0
"""For inputs of unit spread. A feature that starts below its threshold everywhere may stay so."""


class Relu(PlainAutoencoder):
    """ReLU with an L1 penalty."""

    def activate(self, pre: Tensor) -> Tensor:
        return pre.relu()

    def fit(self, batch: Batch) -> Fit:
        entries = self.project(batch).above()
        z = entries.pre.relu()
        u_hat = entries.decode(z, self.W_dec) + self.b_dec
        return Fit(batch.error(u_hat - batch.u) + _penalty(z, batch), z)


class Gated(PlainAutoencoder):
    """A gate chooses the features and takes the L1 penalty; a tied path sets their sizes."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)  # b_enc is the gate's bias
        self.r_mag = nn.Parameter(torch.zeros(spec.features))
        self.b_mag = nn.Parameter(torch.zeros(spec.features))

    def activate(self, pre: Tensor) -> Tensor:
        return _gated(pre, self.b_enc, self.r_mag.exp(), self.b_mag)

    def fit(self, batch: Batch) -> Fit:
        entries = self.project(batch).above()
        z = _gated(entries.pre, *map(entries.of, (self.b_enc, self.r_mag.exp(), self.b_mag)))
        u_hat = entries.decode(z, self.W_dec) + self.b_dec
        # The gate's step has no gradient, so the gate learns to reconstruct on a frozen decoder.
        gate = entries.pre.relu()
        via_gate = entries.decode(gate, self.W_dec.detach()) + self.b_dec.detach()
        errors = batch.error(u_hat - batch.u) + batch.error(via_gate - batch.u)
        return Fit(errors + _penalty(gate, batch), z)

    def rescale(self, factor: float) -> None:
        super().rescale(factor)
        self.b_mag.data *= factor


class JumpRelu(PlainAutoencoder):
    """A learned threshold for each feature, with a penalty on the number that fire."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.log_threshold = nn.Parameter(torch.full([spec.features], math.log(JUMP_START)))

    @property
    def threshold(self) -> Tensor:
        """A feature fires strictly above this."""
        return self.log_threshold.exp()

    def activate(self, pre: Tensor) -> Tensor:
        return pre * (pre > self.threshold)

    def fit(self, batch: Batch) -> Fit:
        entries = self.project(batch).above(self.threshold - JUMP_BANDWIDTH / 2)
        fires = _Step.apply(entries.pre - entries.of(self.threshold))
        z = entries.pre * fires
        u_hat = entries.decode(z, self.W_dec) + self.b_dec
        return Fit(batch.error(u_hat - batch.u) + _penalty(fires, batch), z)

    def rescale(self, factor: float) -> None:
        super().rescale(factor)
        self.log_threshold.data += math.log(factor)


class TopK(PlainAutoencoder):
    """Each vector keeps its k largest pre-activations; AuxK revives idle features."""

    idle: Tensor

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        assert spec.k is not None
        self.k = spec.k
        self.register_buffer("idle", torch.zeros(spec.features, dtype=torch.int64))

    def activate(self, pre: Tensor) -> Tensor:
        values, indices = pre.topk(self.k, sorted=False)
        return torch.zeros_like(pre).scatter(-1, indices, values.relu())

    def fit(self, batch: Batch) -> Fit:
        projection = self.project(batch)
        entries = Sparse(projection, self.select(projection.pre))
        z = entries.pre.relu()
        nested = [entries.decode(part, self.W_dec) + self.b_dec for part in self.parts(z, entries)]
        loss = torch.stack([batch.error(each - batch.u) for each in nested]).mean()
        self.idle.add_(len(batch.u)).mul_(entries.per_feature(z.detach()) == 0)
        revival = self.auxk(projection, batch.u - nested[-1], batch)
        return Fit(loss + AUXK_WEIGHT * revival, z)

    def select(self, pre: Tensor) -> Tensor:
        """The row-major positions of the entries that a training batch keeps."""
        return largest(pre, self.k)

    def parts(self, z: Tensor, entries: Sparse) -> list[Tensor]:
        """The codes that must each reconstruct the input; the last is the whole."""
        return [z]

    def auxk(self, projection: Projection, residual: Tensor, batch: Batch) -> Tensor:
        """How badly the strongest idle features explain what the others have left."""
        idle = self.idle >= IDLE_VECTORS
        if idle.is_cpu and not idle.any():  # elsewhere, asking would cost a wait
            return residual.new_zeros([])
        count = min(self.spec.width // 2, self.spec.features)
        barred = torch.where(idle, 0.0, -torch.inf).to(batch.dtype)
        entries = Sparse(projection, largest(projection.pre + barred, count))
        explained = entries.decode(entries.pre.relu() * entries.of(idle), self.W_dec)
        return batch.error(explained - residual.detach()) * (idle.sum() / count).clamp(max=1)


class BatchTopK(TopK):
    """A batch keeps its batch × k largest pre-activations; later, a saved threshold does."""

    threshold: Tensor

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.register_buffer("threshold", torch.zeros([]))

    def activate(self, pre: Tensor) -> Tensor:
        return pre * (pre > self.threshold)

    def select(self, pre: Tensor) -> Tensor:
        positions = largest(pre.view(1, -1), len(pre) * self.k)
        smallest = take(pre, positions).min().float().relu()
        followed = self.threshold.lerp(smallest, THRESHOLD_RATE)
        self.threshold.copy_(torch.where(self.threshold > 0, followed, smallest))
        return positions

    def rescale(self, factor: float) -> None:
        super().rescale(factor)
        self.threshold *= factor


class Matryoshka(BatchTopK):
    """BatchTopK in which the first features must also reconstruct without the later ones."""

    def parts(self, z: Tensor, entries: Sparse) -> list[Tensor]:
        return [z * (entries.columns < math.ceil(self.spec.features / n)) for n in NESTED]


ARCHITECTURES: dict[Arch, type[PlainAutoencoder]] = {
    "relu": Relu,
    "topk": TopK,
    "batchtopk": BatchTopK,
    "jumprelu": JumpRelu,
    "gated": Gated,
    "matryoshka": Matryoshka,
}


def _penalty(sizes: Tensor, batch: Batch) -> Tensor:
    """The sparsity term: summed over features, averaged over the batch."""
    return sizes.sum().float() * (batch.penalty / len(batch.u))


def _gated(pre: Tensor, b_gate: Tensor, gain: Tensor, b_mag: Tensor) -> Tensor:
    return (pre > 0) * ((pre - b_gate) * gain + b_mag).relu()


class _Step(torch.autograd.Function):
    """The step function, with a rectangle around zero standing in for its derivative."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x.sign().relu_()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        near: Tensor = ctx.saved_tensors[0].abs() < JUMP_BANDWIDTH / 2
        return grad * near / JUMP_BANDWIDTH
