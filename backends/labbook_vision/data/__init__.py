"""Image data sets: found by name or path, decoded once, and split the same way everywhere."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from labbook_vision.data.names import mirror_pairs
from labbook_vision.data.sources import DatasetInfo, find_name, identify, load, load_originals

if TYPE_CHECKING:
    from labbook_vision.data.imageset import ImageSet
    from labbook_vision.data.originals import Originals

__all__ = [
    "DatasetInfo",
    "ImageSet",
    "Originals",
    "find_name",
    "identify",
    "load",
    "load_originals",
    "mirror_pairs",
]
_LAZY = {"ImageSet": "imageset", "Originals": "originals"}


def __getattr__(name: str) -> object:
    """Import numpy only for those who ask for these types, so that `--help` stays fast."""
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
