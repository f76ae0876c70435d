"""The model's forward and backward passes, written out.

Without autograd the weights are cast once per batch, not once per attack step, and an attack
computes no weight gradients.
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from labbook_bilinear.model import BilinearMLP, inverse_rms, model_input
from labbook_vision.kernels import linear


@dataclass(frozen=True)
class Backprop:
    """A model's matrices in one number format, from the input to the logits."""

    matrices: list[Tensor]
    center: bool
    norm_eps: Tensor | None
    first_block: int = 1
    """Where the bilinear layers start in `matrices`. They go on up to the head."""

    @classmethod
    def of(cls, model: BilinearMLP, dtype: torch.dtype = torch.float32) -> Self:
        """The model's present weights."""
        matrices = [weight.detach().to(dtype) for weight in model.parameters()]
        return cls(matrices, model.center, model.norm_eps)

    def folded(self) -> Self:
        """The same function with the embedding folded into L and R, if that is less work."""
        embed, block, *rest = self.matrices
        if len(block) * embed.shape[1] >= embed.numel() + block.numel():
            return self
        return replace(self, matrices=[linear(block, embed.T), *rest], first_block=0)

    def forward(self, pixels: Tensor) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """The logits, and each matrix's input and output."""
        x = model_input(pixels, self.center).to(self.matrices[0].dtype)
        trace = []
        for index, matrix in enumerate(self.matrices):
            y = linear(x, matrix)
            trace.append((x, y))
            x = torch.mul(*y.chunk(2, dim=1)) if self._is_block(index) else y
        if self.norm_eps is None:
            return x.float(), trace
        # The head is linear, so scaling its output does as well as scaling its input.
        return x.float() * inverse_rms(trace[-1][0].float(), self.norm_eps), trace

    def logits(self, pixels: Tensor) -> Tensor:
        """Logits [images, classes], in float32."""
        return self.forward(pixels)[0]

    def weight_gradients(self, pixels: Tensor, labels: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The mean cross-entropy, and its gradient for each matrix."""
        logits, trace = self.forward(pixels)
        log_p = _log_softmax(logits)
        loss = -log_p.gather(1, labels[:, None]).mean()
        d_logits = log_p.exp().scatter_add_(1, labels[:, None], -torch.ones_like(log_p[:, :1]))
        d_outputs = self._backward(d_logits / len(labels), trace)
        return loss, [linear(d.T, x.T) for d, (x, _) in zip(d_outputs, trace, strict=True)]

    def input_gradient(self, pixels: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and for each image a positive multiple of its cross-entropy's gradient."""
        logits, trace = self.forward(pixels)
        # p - onehot is (1 - p_true) times this. That factor rounds to 0 for a confident model,
        # which would then only seem robust, and an attack uses nothing but the sign.
        rivals = _log_softmax(logits.scatter(1, labels[:, None], -torch.inf)).exp_()
        d_first = self._backward(rivals.scatter_(1, labels[:, None], -1.0), trace)[0]
        return logits, linear(d_first, self.matrices[0].T)

    def _backward(self, d_logits: Tensor, trace: list[tuple[Tensor, Tensor]]) -> list[Tensor]:
        """The gradient at each matrix's output."""
        d_head, d = self._through_head(d_logits, trace[-1][0])
        d_outputs = [d_head]
        for index in reversed(range(len(self.matrices) - 1)):
            d_outputs.insert(0, _product_rule(d, trace[index][1]) if self._is_block(index) else d)
            if index > 0:
                d = linear(d_outputs[0], self.matrices[index].T)
        return d_outputs

    def _through_head(self, d_logits: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """The gradients at the head's output, and at its input `hidden`."""
        head = self.matrices[-1]
        if self.norm_eps is None:
            d_head = d_logits.to(head.dtype).contiguous()
            return d_head, linear(d_head, head.T)
        scale = inverse_rms(hidden.float(), self.norm_eps)
        d_head = (d_logits * scale).to(head.dtype).contiguous()
        d, unit = linear(d_head, head.T), hidden * scale
        # The logits don't depend on the length of `hidden`, so no gradient points along it.
        return d_head, (d - unit * (d * unit).mean(1, keepdim=True)).to(head.dtype)

    def _is_block(self, index: int) -> bool:
        return self.first_block <= index < len(self.matrices) - 1


def _product_rule(d_product: Tensor, factors: Tensor) -> Tensor:
    """The gradient at [left, right], given the one at left * right."""
    left, right = factors.chunk(2, dim=1)
    d_factors = torch.empty_like(factors)
    d_left, d_right = d_factors.chunk(2, dim=1)
    torch.mul(d_product, right, out=d_left)
    torch.mul(d_product, left, out=d_right)
    return d_factors


def _log_softmax(logits: Tensor) -> Tensor:
    # Transposed, the CPU's vectors run along the batch instead of along ten classes.
    return logits.T.contiguous().log_softmax(0).T
