"""The sae backend: sparse autoencoders on a vision transformer, and their measures."""

from labbook_sae.backend import Sae

__all__ = ["Sae"]
