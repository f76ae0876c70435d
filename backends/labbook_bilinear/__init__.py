"""Bilinear MLPs, whose weights can be read through an eigendecomposition."""

from labbook_bilinear.backend import Bilinear

__all__ = ["Bilinear"]
