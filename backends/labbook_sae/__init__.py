"""The sae backend: sparse autoencoders on a vision transformer, and their measures."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from labbook_sae.backend import Sae

__all__ = ["Sae"]


def __getattr__(name: str) -> object:
    """`labbook --help` imports this package for `browse`, and is spared the backend's pydantic."""
    if name != "Sae":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from labbook_sae.backend import Sae

    return Sae
