"""timm's transformers."""

from typing import Any

import timm
from timm.data.config import resolve_data_config
from timm.data.transforms_factory import create_transform
from torch import nn
from torchvision.transforms import Compose

from labbook_pretrained.library import Layout, LibraryModel
from labbook_vision import timm_weights


class TimmModel(LibraryModel):
    """A model without its classifier, so that it gives its pooled embedding."""

    def build(self, size: int | None, weights: str | None = None) -> nn.Module:
        options: dict[str, Any] = {} if size is None else {"img_size": size}
        if weights is not None:
            classifier = timm_weights.description(self.name).classifier or ()
            heads = (classifier,) if isinstance(classifier, str) else classifier
            stored = timm.models.load_state_dict(weights)
            kept = {
                key: each for key, each in stored.items() if key.rpartition(".")[0] not in heads
            }
            # Were timm to drop the classifier itself, it would overlook missing weights too.
            options["pretrained_cfg_overlay"] = {"state_dict": kept, "num_classes": 0}
        network: nn.Module = timm.create_model(
            self.name, pretrained=weights is not None, num_classes=0, **options
        )
        return network

    def layout(self, network: Any) -> Layout | None:
        return timm_layout(network)

    def transform(self, size: int) -> Compose:
        published = timm_weights.description(self.name).to_dict()
        return create_transform(**resolve_data_config({"img_size": size}, published))

    def published_weights(self) -> str:
        return timm_weights.weights_file(self.name)


def timm_layout(network: Any) -> Layout | None:
    """The parts of one of timm's networks, which some of open_clip's towers are too."""
    embed = getattr(network, "patch_embed", None)
    sized = all(getattr(embed, name, None) for name in ("img_size", "patch_size", "grid_size"))
    if embed is None or not sized or not hasattr(network, "blocks"):
        return None
    has_cls = getattr(network, "cls_token", None) is not None
    prefix = getattr(network, "num_prefix_tokens", int(has_cls))
    size, grid = embed.img_size[0], embed.grid_size[0]
    # A convolutional stem shrinks the image before it is cut into patches.
    patch = size // grid if hasattr(embed, "backbone") else embed.patch_size[0]
    return Layout(list(network.blocks), size, patch, grid, prefix, has_cls)


def find(name: str, own_weights: bool) -> TimmModel | None:
    """The model of this name. One that has no published weights needs the user's own."""
    if full := timm_weights.full_name(name):
        return TimmModel(full)
    return TimmModel(name) if own_weights and name in timm.list_models() else None
