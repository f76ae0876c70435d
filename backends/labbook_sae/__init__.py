"""The sae backend: sparse autoencoders on a trained ViT, and the measures of their features."""

from labbook_sae.backend import Sae

__all__ = ["Sae"]
