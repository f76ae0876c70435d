"""The feature browser: an SAE's features as DataFrames, and as one offline page."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import labbook
from labbook.errors import UsageError

if TYPE_CHECKING:
    from labbook_sae.browser.page import FeatureBrowser

__all__ = ["browse"]

DEFAULT_IMAGES = 2000


def browse(
    run: str | None = None,
    *,
    against: str | None = None,
    images: str | Path | Sequence[str | Path] = (),
    max_images: int = DEFAULT_IMAGES,
    split: Literal["all", "holdout"] = "all",
    device: str = "auto",
    db: str | Path | None = None,
) -> FeatureBrowser:
    """Put images through an SAE. The arguments are the flags of `labbook browse`.

    Mistakes raise `LabbookError`, before the model has seen any image.
    """
    book = labbook.open(db)
    if run is None:
        finished = book.frame(where="backend = sae and status = done")
        if finished.empty:
            raise UsageError(
                "There is no finished SAE to browse. Train one with `labbook run sae`."
            )
        run = finished["id"].iloc[-1]
    runs = [book.stored(each) for each in (run, against) if each is not None]
    files = [images] if isinstance(images, str | Path) else images
    from labbook_sae.browser.opening import open_browser  # torch, which `--help` is spared

    return open_browser(runs, [Path(each) for each in files], max_images, split, device)
