"""The ViT's forward and backward passes written out by hand, for the CPU.

They compute what `model.py` and autograd do, with less work between the matrix products: weights
arrive already cast, no graph is built, heads are copied once each way, and attention is plain
products, which a CPU differentiates several times as fast as the fused kernel. The residual
stream, LayerNorm and the loss stay in float32. `d_x` is the loss's gradient by `x`.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from labbook_vision.kernels import linear, softmax
from labbook_vit.model import NORM_EPS, patches
from labbook_vit.shape import Shape

aten = torch.ops.aten


class Backprop:
    """The passes over one micro-batch, which leave its gradient in `grads`."""

    def __init__(self, shape: Shape, weights: dict[str, Tensor], dtype: torch.dtype) -> None:
        self.shape, self.weights, self.dtype = shape, weights, dtype
        self.grads: dict[str, Tensor] = {}
        # Going back, each is freed once read: the next result lands in memory that is in cache.
        self.saved: dict[str, tuple[Tensor, ...]] = {}

    def forward(self, images: Tensor, masks: Tensor | None = None) -> Tensor:
        """Float32 logits; the arguments are those of `VisionTransformer.forward`."""
        x = self.weights["pos_embed"].repeat(len(images), 1, 1)
        x[:, :1] += self.weights["cls_token"]
        x[:, 1:] += self.linear(
            "patch_embed.proj", patches(images, self.shape.patch).to(self.dtype)
        )
        for index in range(self.shape.depth):
            name = f"blocks.{index}"
            kept = 1 if index == self.shape.depth - 1 else self.shape.tokens
            branch = self.attention(f"{name}.attn", self.norm(f"{name}.norm1", x), kept)
            x = x[:, :kept] + dropped(branch, masks, index, 0)
            branch = self.mlp(f"{name}.mlp", self.norm(f"{name}.norm2", x))
            x = x + dropped(branch, masks, index, 1)
        return self.linear("head", self.norm("norm", x))[:, 0].float()

    def backward(self, d_logits: Tensor, masks: Tensor | None = None) -> None:
        """Compute the gradient for the last forward pass."""
        d_x = self.d_norm("norm", self.d_linear("head", d_logits[:, None].to(self.dtype)))
        for index in reversed(range(self.shape.depth)):
            name = f"blocks.{index}"
            d_branch = dropped(d_x.to(self.dtype), masks, index, 1)
            d_x += self.d_norm(f"{name}.norm2", self.d_mlp(f"{name}.mlp", d_branch))
            d_branch = dropped(d_x.to(self.dtype), masks, index, 0)
            d_input = self.d_norm(f"{name}.norm1", self.d_attention(f"{name}.attn", d_branch))
            d_input[:, : d_x.shape[1]].add_(d_x)
            d_x = d_input
        self.grads["pos_embed"] = d_x.sum(0, keepdim=True)
        self.grads["cls_token"] = self.grads["pos_embed"][:, :1]
        self.d_weights("patch_embed.proj", d_x[:, 1:].to(self.dtype))

    def linear(self, name: str, x: Tensor) -> Tensor:
        self.saved[name] = (x,)
        return linear(x, self.weights[f"{name}.weight"].flatten(1), self.weights[f"{name}.bias"])

    def d_weights(self, name: str, d_y: Tensor) -> None:
        x, d_y = self.saved.pop(name)[0].flatten(0, 1), d_y.flatten(0, 1)
        self.grads[f"{name}.weight"] = linear(d_y.T, x.T).view_as(self.weights[f"{name}.weight"])
        self.grads[f"{name}.bias"] = d_y.sum(0)

    def d_linear(self, name: str, d_y: Tensor) -> Tensor:
        self.d_weights(name, d_y)
        return linear(d_y, self.weights[f"{name}.weight"].T)

    def norm(self, name: str, x: Tensor) -> Tensor:
        affine = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        y, mean, inverse_std = torch.native_layer_norm(x, x.shape[2:], *affine, NORM_EPS)
        self.saved[name] = x, mean, inverse_std, *affine
        return y.to(self.dtype)

    def d_norm(self, name: str, d_y: Tensor) -> Tensor:
        x, *rest = self.saved.pop(name)
        found: tuple[Tensor, ...] = aten.native_layer_norm_backward.default(
            d_y.float(), x, x.shape[2:], *rest, [True, True, True]
        )
        d_x, self.grads[f"{name}.weight"], self.grads[f"{name}.bias"] = found
        return d_x

    def mlp(self, name: str, x: Tensor) -> Tensor:
        hidden = self.linear(f"{name}.fc1", x)
        self.saved[name] = (hidden,)
        return self.linear(f"{name}.fc2", F.gelu(hidden))

    def d_mlp(self, name: str, d_y: Tensor) -> Tensor:
        d_hidden = self.d_linear(f"{name}.fc2", d_y)
        aten.gelu_backward.grad_input(d_hidden, *self.saved.pop(name), grad_input=d_hidden)
        return self.d_linear(f"{name}.fc1", d_hidden)

    def attention(self, name: str, x: Tensor, queries: int) -> Tensor:
        qkv = self.linear(f"{name}.qkv", x).unflatten(2, (3, self.shape.heads, -1))
        q, k, v = qkv.permute(2, 0, 3, 1, 4).contiguous()  # each [batch, heads, tokens, d]
        q = q[:, :, :queries].mul_(q.shape[3] ** -0.5).contiguous()
        shares = softmax(q @ k.mT)
        self.saved[name] = q, k, v, shares
        return self.linear(f"{name}.proj", (shares @ v).transpose(1, 2).flatten(2))

    def d_attention(self, name: str, d_y: Tensor) -> Tensor:
        q, k, v, shares = self.saved.pop(name)
        batch, heads, tokens, d = k.shape
        d_mixed = self.d_linear(f"{name}.proj", d_y).unflatten(2, (heads, d))
        d_mixed = d_mixed.transpose(1, 2).contiguous()
        d_scores = d_softmax(d_mixed @ v.mT, shares)
        d_qkv = k.new_empty(batch, tokens, 3, heads, d)
        d_q, d_k, d_v = d_qkv.permute(2, 0, 3, 1, 4)
        torch.mul(d_scores @ k, d**-0.5, out=d_q[:, :, : q.shape[2]])
        d_q[:, :, q.shape[2] :].zero_()
        d_k.copy_(d_scores.mT @ q)
        d_v.copy_(shares.mT @ d_mixed)
        return self.d_linear(f"{name}.qkv", d_qkv.flatten(2))


def d_softmax(d_y: Tensor, y: Tensor) -> Tensor:
    """The gradient by softmax's input, from its output `y`."""
    # A bf16 row shorter than one vector of 32 would take torch's slow scalar loop.
    dtype = torch.float32 if y.shape[-1] < 32 else y.dtype
    d_x: Tensor = aten._softmax_backward_data.default(d_y.to(dtype), y.to(dtype), -1, dtype)
    return d_x.to(y.dtype)


def dropped(branch: Tensor, masks: Tensor | None, block: int, which: int) -> Tensor:
    """A branch's output, or its gradient, after dropout."""
    return branch if masks is None else branch * masks[block, which, :, : branch.shape[1]]
