"""open_clip's image towers."""

from typing import Any

import open_clip
from open_clip.factory import load_state_dict
from open_clip.model import resize_pos_embed
from torch import nn
from torchvision.transforms import Compose

from labbook.errors import UsageError
from labbook_pretrained.from_timm import timm_layout
from labbook_pretrained.library import Layout, LibraryModel
from labbook_vision import hub
from labbook_vision.state import prefixed, under

WEIGHTS = "open_clip_model.safetensors"
NO_TEXT = {"context_length": 1, "vocab_size": 1, "width": 1, "heads": 1, "layers": 1}
"""The text tower is never run, and a real one takes seconds to build, or a download."""
QUICK_GELU = "-quickgelu"


class OpenClipModel(LibraryModel):
    """ARCHITECTURE.TAG, or with the user's own weights an architecture alone."""

    @property
    def architecture(self) -> str:
        """open_clip's name for the network."""
        return self.name.partition(".")[0]

    @property
    def published(self) -> dict[str, Any]:
        """What open_clip knows of the weights with this tag."""
        return dict(open_clip.get_pretrained_cfg(self.architecture, self.name.partition(".")[2]))

    def build(self, size: int | None, weights: str | None = None) -> nn.Module:
        config = open_clip.get_model_config(self.architecture)
        vision = config["vision_cfg"] | {"timm_model_pretrained": False, "output_tokens": False}
        from_timm = "timm_model_name" in vision
        if size is not None and not from_timm:
            vision["image_size"] = size
        model = open_clip.CLIP(
            config["embed_dim"], vision, NO_TEXT, config.get("quick_gelu", False)
        )
        if weights is not None:
            stored = load_state_dict(weights)
            tower = prefixed("visual.", under("visual.", stored) or stored)  # or the tower's alone
            resize_pos_embed(tower, model)
            model.visual.load_state_dict(under("visual.", tower))
        if from_timm and size not in (None, vision["image_size"]):
            model.visual.trunk.set_input_size((size, size))
        visual: nn.Module = model.visual
        return visual

    def layout(self, network: Any) -> Layout | None:
        if hasattr(network, "trunk"):
            return timm_layout(network.trunk)
        if not hasattr(network, "transformer"):
            return None
        sizes = network.image_size[0], network.patch_size[0], network.grid_size[0]
        return Layout(list(network.transformer.resblocks), *sizes, prefix_tokens=1, has_cls=True)

    def transform(self, size: int) -> Compose:
        names = ("mean", "std", "interpolation", "resize_mode")
        settings = {name: self.published.get(name) for name in names}
        return open_clip.image_transform(size, is_train=False, **settings)

    def published_weights(self) -> str:
        repository, _, file = self.published.get("hf_hub", "").rpartition("/")
        if not repository:
            raise UsageError(
                f'"{self.name}" has no weights on Hugging Face. Give a file with --weights.'
            )
        return hub.fetch(repository, file or WEIGHTS, self.name)


def names() -> list[str]:
    """All that have published weights."""
    return [f"{architecture}.{tag}" for architecture, tag in open_clip.list_pretrained()]


def find(name: str, own_weights: bool) -> OpenClipModel | None:
    """The model of this name, with the activation function that its weights were trained with."""
    if own_weights and name in open_clip.list_models():
        return OpenClipModel(name)
    if name not in names():
        return None
    model = OpenClipModel(name)
    if model.published.get("quick_gelu") and not model.architecture.endswith(QUICK_GELU):
        quick = name.replace(".", f"{QUICK_GELU}.", 1)
        return OpenClipModel(quick) if quick in names() else model
    return model
