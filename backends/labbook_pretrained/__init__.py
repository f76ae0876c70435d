"""The pretrained backend: a frozen transformer from timm or open_clip, with a linear head."""

from labbook_pretrained.backend import Pretrained

__all__ = ["Pretrained"]
