"""A lab book for studying how training shapes a model's interpretability."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path

    from labbook.api import LabBook

__all__ = ["open"]


def open(path: str | Path | None = None) -> LabBook:
    """The lab book at `path`, else at $LABBOOK_DB, else the nearest labbook.db. It must exist."""
    from labbook.api import LabBook

    return LabBook(path)
