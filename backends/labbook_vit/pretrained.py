"""Start from one of timm's plain ViTs."""

from functools import cache
from typing import Any

import timm
import torch
from safetensors.torch import load_file
from timm.models import vision_transformer
from timm.models._manipulate import adapt_input_conv
from torch import Tensor, nn

from labbook.errors import UsageError, unknown
from labbook_vision.timm_weights import description, full_name, transformer_names, weights_file
from labbook_vit.config import VitConfig
from labbook_vit.model import NORM_EPS, VisionTransformer
from labbook_vit.shape import Shape

EXAMPLE = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
FINE_TUNING_RATE = 1e-4


def inherited_settings(config: VitConfig) -> dict[str, Any]:
    """The settings that follow from `config.pretrained`. This downloads the weights."""
    assert config.pretrained is not None
    name = full_name(config.pretrained)
    if name is None:
        raise unknown("pretrained timm model", config.pretrained, transformer_names())
    shape, given = plain_shape(name), config.model_fields_set
    fixed = {"depth": shape.depth, "width": shape.width, "heads": shape.heads}
    for field, value in fixed.items():
        if field in given and getattr(config, field) not in (value, None):
            raise UsageError(f'"{name}" has {field} {value}. Leave out --{field}.')
    weights_file(name)
    defaults = {
        "patch": shape.patch,
        "image_size": shape.image_size,
        "normalize": "pretrained",
        "lr": FINE_TUNING_RATE,
    }
    free = {field: value for field, value in defaults.items() if field not in given}
    # No scheme is used, so a choice of one must not make a different run.
    return {"pretrained": name, "init": VitConfig.model_fields["init"].default, **fixed, **free}


@cache
def plain_shape(name: str) -> Shape:
    """The model's sizes, if it computes just what our ViT does."""
    refusal = UsageError(
        f'"{name}" is not a plain ViT (CLS pooling, learned positions, exact GELU, no LayerScale, '
        f"registers or extra norms), so it is not supported. Use one such as {EXAMPLE}. "
        "To study it frozen, see `labbook run pretrained --help`."
    )
    if not timm.models.is_model_in_modules(name, ["vision_transformer", "deit"]):
        raise refusal
    with torch.device("meta"):
        theirs: Any = timm.create_model(name, num_classes=2)
        if not _plain_layers(theirs):
            raise refusal
        size, patch = theirs.patch_embed.img_size[0], theirs.patch_embed.patch_size[0]
        heads = theirs.blocks[0].attn.num_heads
        shape = Shape(size, patch, 3, 2, len(theirs.blocks), theirs.embed_dim, heads)
        if _sizes(theirs) != _sizes(VisionTransformer(shape)):
            raise refusal
    return shape


def _plain_layers(model: Any) -> bool:
    """Check what the parameters' names and sizes can't show."""
    plain = type(model) is vision_transformer.VisionTransformer and model.global_pool == "token"
    return plain and all(
        type(block) is vision_transformer.Block
        and isinstance(block.norm1, nn.LayerNorm)
        and block.norm1.eps == NORM_EPS
        and type(activation := getattr(block.mlp, "act", None)) is nn.GELU
        and activation.approximate == "none"
        for block in model.blocks
    )


def _sizes(model: nn.Module) -> dict[str, torch.Size]:
    return {name: each.shape for name, each in model.state_dict().items()}


@cache
def pixel_statistics(name: str) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The channel means and deviations that the model was trained with."""
    found = description(name)
    return found.mean, found.std


def pretrained_weights(name: str, shape: Shape) -> dict[str, Tensor]:
    """The weights fitted to our image size, patch and channels, with a new head of zeros."""
    with torch.device("meta"):
        target: Any = timm.create_model(name, img_size=shape.image_size, patch_size=shape.patch)
    stored = {key: each.float() for key, each in load_file(weights_file(name)).items()}
    weights = vision_transformer.checkpoint_filter_fn(stored, target)
    patches = "patch_embed.proj.weight"
    return weights | {
        patches: adapt_input_conv(shape.channels, weights[patches]),
        "head.weight": torch.zeros(shape.classes, shape.width),
        "head.bias": torch.zeros(shape.classes),
    }
