"""The `vit` backend: a Vision Transformer that classifies images."""

from labbook_vit.backend import Vit

__all__ = ["Vit"]
