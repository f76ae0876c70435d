"""The sizes of a transformer's residual stream, and places in it. This module imports no torch."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Tokens = Literal["cls", "patches", "all"]
"""`all` is CLS and the patches. Registers are none of the three."""


class Tap(NamedTuple):
    """A place at which a transformer is read."""

    layer: int
    """A block, from 0. Layer -1 is what enters the first."""
    hook: str | None = None
    """A module of that block, whose output is read in place of the block's."""
    tokens: Tokens | Literal["mean"] | None = None
    """None keeps the whole sequence, registers too. `mean` is one token: the patches' mean."""


@dataclass(frozen=True)
class StreamShape:
    """A sequence is CLS, if the model has one, then any registers, then the patches by row."""

    width: int
    depth: int
    grid: int
    """Patches along one side of an image."""
    prefix_tokens: int = 1
    """The tokens before the patches."""
    has_cls: bool = True
    head_reads_only_cls: bool = True
    """Whether the patches are known to make no difference after the last block."""

    @property
    def length(self) -> int:
        """Tokens in a sequence."""
        return self.prefix_tokens + self.grid**2

    @property
    def default_layer(self) -> int:
        """The last but one: after the last, the output may no longer depend on the patches."""
        return max(self.depth - 2, 0)

    def positions(self, tokens: Tokens) -> slice | list[int]:
        """The one token selector: training, splicing and counting all index the token axis so."""
        if tokens == "cls":
            return slice(1)
        if tokens == "patches" or not self.has_cls:
            return slice(self.prefix_tokens, None)
        if self.prefix_tokens == 1:
            return slice(None)
        return [0, *range(self.prefix_tokens, self.length)]

    def count(self, tokens: Tokens) -> int:
        """How many of these tokens an image has."""
        positions = self.positions(tokens)
        return len(range(self.length)[positions] if isinstance(positions, slice) else positions)
