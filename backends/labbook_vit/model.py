"""The Vision Transformer, written plainly, with timm's parameter names."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from labbook_vision.kernels import linear
from labbook_vit.shape import MLP_RATIO, Shape

NORM_EPS = 1e-6


class Linear(nn.Linear):
    """Torch's layer, with a faster kernel where there is one."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class PatchEmbed(nn.Module):
    """A linear map of each patch, stored as the convolution that it equals."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.patch = shape.patch
        self.proj = nn.Conv2d(shape.channels, shape.width, shape.patch, stride=shape.patch)

    def forward(self, images: Tensor) -> Tensor:
        # Unlike cuDNN's convolutions, a matrix product is deterministic and never uses TF32.
        return linear(patches(images, self.patch), self.proj.weight.flatten(1), self.proj.bias)


def patches(images: Tensor, patch: int) -> Tensor:
    """Cut [batch, channels, size, size] into [batch, patches, channels × patch × patch]."""
    tiles: Tensor = images.unflatten(3, (-1, patch)).unflatten(2, (-1, patch))
    return tiles.permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2)


class Attention(nn.Module):
    """Multi-head self-attention."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = Linear(width, 3 * width)
        self.proj = Linear(width, width)

    def forward(self, x: Tensor, queries: int) -> Tensor:
        """The output for the first `queries` tokens, which attend to all."""
        q, k, v = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q[:, :, :queries], k, v)  # [batch, heads, q, d]
        out: Tensor = self.proj(mixed.transpose(1, 2).flatten(2))
        return out


class Mlp(nn.Module):
    """Two linear maps around an exact GELU."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.fc1 = Linear(width, MLP_RATIO * width)
        self.fc2 = Linear(MLP_RATIO * width, width)

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.fc2(F.gelu(self.fc1(x)))
        return out


class Block(nn.Module):
    """A pre-norm transformer block."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width, NORM_EPS)
        self.attn = Attention(width, heads)
        self.norm2 = nn.LayerNorm(width, NORM_EPS)
        self.mlp = Mlp(width)

    def forward(self, x: Tensor, cls_only: bool = False, masks: Tensor | None = None) -> Tensor:
        """The next residual stream. `masks` [2, batch, tokens, width] scale the two branches."""
        kept = 1 if cls_only else x.shape[1]
        branch = self.attn(self.norm1(x), kept)
        x = x[:, :kept] + (branch if masks is None else branch * masks[0, :, :kept])
        branch = self.mlp(self.norm2(x))
        out: Tensor = x + (branch if masks is None else branch * masks[1, :, :kept])
        return out


class VisionTransformer(nn.Module):
    """A ViT that classifies from its CLS token. Dropout is an argument, so no mode can leak it."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.cls_token = nn.Parameter(torch.zeros(1, 1, shape.width))
        self.pos_embed = nn.Parameter(torch.zeros(1, shape.tokens, shape.width))
        self.patch_embed = PatchEmbed(shape)
        self.blocks = nn.ModuleList(Block(shape.width, shape.heads) for _ in range(shape.depth))
        self.norm = nn.LayerNorm(shape.width, NORM_EPS)
        self.head = Linear(shape.width, shape.classes)

    def forward(self, images: Tensor, masks: Tensor | None = None) -> Tensor:
        """Logits for preprocessed images; dropout `masks` are [depth, 2, batch, tokens, width]."""
        return self.logits_from(self.embed(images), -1, masks)

    def embed(self, images: Tensor) -> Tensor:
        """The residual stream before the first block, [batch, tokens, width]."""
        cls = self.cls_token.expand(len(images), -1, -1)
        return torch.cat([cls, self.patch_embed(images)], 1) + self.pos_embed

    def residuals(self, images: Tensor) -> Iterator[Tensor]:
        """The raw residual stream [batch, tokens, width] after block 0, 1, ..., computed lazily."""
        x = self.embed(images)
        for block in self.blocks:
            x = block(x)
            yield x

    def cls_by_layer(self, images: Tensor) -> Tensor:
        """The CLS token's residual stream after every block, [depth, batch, width]."""
        x, found = self.embed(images), []
        for block in self.blocks:
            x = block(x, block is self.blocks[-1])
            found.append(x[:, 0].clone())
        return torch.stack(found)

    def logits_from(self, residual: Tensor, layer: int, masks: Tensor | None = None) -> Tensor:
        """Go on to the logits from the residual stream after block `layer`."""
        logits: Tensor = self.head(self.embedding_from(residual, layer, masks))
        return logits

    def embedding_from(self, residual: Tensor, layer: int, masks: Tensor | None = None) -> Tensor:
        """Go on from there to the normalized CLS token, which the head reads."""
        last = self.shape.depth - 1
        for index in range(layer + 1, last + 1):
            # The head reads only CLS, so the last block need not update the patches.
            own_masks = None if masks is None else masks[index]
            residual = self.blocks[index](residual, index == last, own_masks)
        embedding: Tensor = self.norm(residual[:, 0])
        return embedding
