"""Image data sets: found by name or path, decoded once, and split the same way everywhere."""

from typing import TYPE_CHECKING

from labbook_vision.data.names import mirror_pairs
from labbook_vision.data.sources import DatasetInfo, find_name, identify, load, load_originals

if TYPE_CHECKING:
    from labbook_vision.data.imageset import ImageSet

__all__ = [
    "DatasetInfo",
    "ImageSet",
    "find_name",
    "identify",
    "load",
    "load_originals",
    "mirror_pairs",
]


def __getattr__(name: str) -> object:
    """Import numpy only for those who ask for `ImageSet`, so that `--help` stays fast."""
    if name != "ImageSet":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from labbook_vision.data.imageset import ImageSet

    return ImageSet
