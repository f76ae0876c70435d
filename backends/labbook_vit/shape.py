"""The sizes of a ViT. This module imports no torch, so a config can be checked quickly."""

from dataclasses import dataclass

MLP_RATIO = 4


@dataclass(frozen=True)
class Shape:
    """The sizes that define a ViT."""

    image_size: int
    patch: int
    channels: int
    classes: int
    depth: int
    width: int
    heads: int

    @property
    def grid(self) -> int:
        """Patches along one side."""
        return self.image_size // self.patch

    @property
    def tokens(self) -> int:
        """The CLS token, which comes first, and the patches in row-major order."""
        return 1 + self.grid**2
