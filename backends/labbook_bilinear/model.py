"""The bilinear MLP: an embedding, layers of the form (L h) * (R h), and a head. No biases."""

import math
from collections.abc import Mapping, Sequence
from typing import Self

import torch
from torch import Tensor, nn

from labbook.errors import NotApplicable
from labbook_bilinear.decomposition import Decomposition, decompose

NORM_EPS = 1e-30
"""It only guards against zeros: the output of three untrained layers is itself near 1e-6."""


class BilinearMLP(nn.Module):
    """Classifies images whose pixels lie in [0, 1]."""

    image_shape: Tensor
    norm_eps: Tensor | None
    """Only a model with a final norm has it, so its checkpoint shows which kind it is."""

    def __init__(
        self,
        image_shape: Sequence[int],
        classes: int,
        hidden: int,
        layers: int,
        center: bool,
        final_norm: bool = False,
    ) -> None:
        super().__init__()
        self.center = center
        self.register_buffer("image_shape", torch.tensor(image_shape))
        self.register_buffer("norm_eps", torch.tensor(NORM_EPS) if final_norm else None)
        self.embed = nn.Linear(math.prod(image_shape), hidden, bias=False)
        # Each block stacks L on top of R.
        self.blocks = nn.ModuleList(
            nn.Linear(hidden, 2 * hidden, bias=False) for _ in range(layers)
        )
        self.head = nn.Linear(hidden, classes, bias=False)

    @classmethod
    def from_weights(cls, weights: Mapping[str, Tensor], center: bool) -> Self:
        """The model that a checkpoint holds, ready to evaluate."""
        classes, hidden = weights["head.weight"].shape
        layers = sum(name.startswith("blocks.") for name in weights)
        shape = weights["image_shape"].tolist()
        model = cls(shape, classes, hidden, layers, center, final_norm="norm_eps" in weights)
        model.load_state_dict(weights)
        return model.eval().requires_grad_(False)

    def initialize(self, generator: torch.Generator) -> None:
        """Draw every matrix uniformly from ±1/sqrt(fan in), in order, as `nn.Linear` does."""
        for weight in self.parameters():
            nn.init.kaiming_uniform_(weight, a=math.sqrt(5), generator=generator)

    def forward(self, images: Tensor) -> Tensor:
        """Logits [images, classes], from [images, channels, height, width] or flat images."""
        hidden = self.embed(model_input(images, self.center))
        for block in self.blocks:
            left, right = block(hidden).chunk(2, dim=1)
            hidden = left * right
        if self.norm_eps is not None:
            hidden = hidden * inverse_rms(hidden, self.norm_eps)
        logits: Tensor = self.head(hidden)
        return logits

    def decompose(self) -> Decomposition:
        """The eigenvalues and eigenvectors of every class."""
        if len(self.blocks) > 1:
            raise NotApplicable(
                f"A model with {len(self.blocks)} layers has no spectrum: its logits are "
                f"polynomials of degree {2 ** len(self.blocks)} in the pixels, not quadratic "
                "forms. Train with --layers 1 to get one."
            )
        if self.norm_eps is not None:
            raise NotApplicable(
                "A model with --final-norm has no spectrum: its logits are not quadratic forms of "
                "the pixels. Train with --no-final-norm to get one."
            )
        embed, block, head = (weight.detach() for weight in self.parameters())
        left, right = block.chunk(2)
        return decompose(embed, left, right, head)


def inverse_rms(hidden: Tensor, eps: Tensor) -> Tensor:
    """The factor [images, 1] that gives each row a root mean square of 1."""
    return (hidden.square().mean(1, keepdim=True) + eps).rsqrt()


def model_input(images: Tensor, center: bool, in_place: bool = False) -> Tensor:
    """What the embedding sees: flat pixels, moved from [0, 1] to [-1, 1] if `center`."""
    pixels = images.flatten(1)
    if not center:
        return pixels
    return (pixels.sub_(0.5) if in_place else pixels - 0.5).mul_(2)
