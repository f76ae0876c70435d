"""What the figures share: their options, their data, and how a pattern is drawn."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from numpy.typing import NDArray

from labbook.backend import StoredRun
from labbook.errors import Unavailable, UsageError, unknown
from labbook.style import COLORS, DIVERGING
from labbook_bilinear.config import config_of

MAX_PANELS = 400
NEGATIVE, POSITIVE = COLORS[:2]
"""Blue and red, as in the colormap of patterns."""


def chosen_classes(text: str, names: list[str]) -> list[int]:
    """The classes in a comma-separated list of names or numbers; a name comes first."""
    known = {str(label): label for label in range(len(names))}
    known |= {name: label for label, name in enumerate(names)}
    if text == "all" and text not in known:
        return list(range(len(names)))
    parts = [text] if text in known else [part.strip() for part in text.split(",")]
    for part in parts:
        if part not in known:
            raise unknown("class", part, names)
    return list(dict.fromkeys(known[part] for part in parts))


def check_option(name: str, value: int, lowest: int, highest: int) -> None:
    """Refuse a number outside its range."""
    if not lowest <= value <= highest:
        raise UsageError(f"{name} can't be {value}. Use a number from {lowest} to {highest}.")


def check_panels(count: int) -> None:
    """Refuse a figure that nobody could read."""
    if count > MAX_PANELS:
        raise UsageError(
            f"That figure would have {count} panels, and the limit is {MAX_PANELS}. "
            "Ask for fewer classes, as with --set classes=0,1,2."
        )


def missing(run: StoredRun, measure: str) -> Unavailable:
    """The error for a figure whose measure has given nothing."""
    config = config_of(run)
    if config.layers > 1:
        return Unavailable(
            f"Run {run.id} has several layers, and so no eigenvectors. Train with --layers 1."
        )
    if config.final_norm:
        return Unavailable(
            f"Run {run.id} has a final norm, and so no eigenvectors. Train with --no-final-norm."
        )
    return Unavailable(
        f"Run {run.id} has no results of {measure}. Compute them with: "
        f"labbook eval {run.id} --measures {measure}"
    )


def stored_arrays(run: StoredRun, measure: str) -> dict[str, NDArray[Any]]:
    """A measure's arrays, by their short names."""
    arrays = run.arrays(f"{measure}/")
    if not arrays:
        raise missing(run, measure)
    return {name.removeprefix(f"{measure}/"): values for name, values in arrays.items()}


def set_heading(figure: Figure, run: StoredRun, subject: str) -> None:
    """Title a figure with its subject and its data."""
    assert run.data is not None
    synthetic = " (synthetic)" if run.data.synthetic else ""
    figure.suptitle(f"{subject}  ·  {run.data.name}{synthetic}", fontsize=10)


def short(name: str, length: int = 20) -> str:
    """A class's name, cut to fit a panel."""
    return name if len(name) <= length else name[: length - 1] + "…"


def show_signed(axes: Axes, image: NDArray[Any]) -> AxesImage:
    """Draw [channels, height, width] in [-1, 1]: red and blue, or in colour around mid-grey."""
    if len(image) == 1:
        return _show(axes, image[0], cmap=DIVERGING, vmin=-1, vmax=1)
    return show_pixels(axes, (image + 1) / 2)


def show_pixels(axes: Axes, image: NDArray[Any]) -> AxesImage:
    """Draw [channels, height, width] in [0, 1]."""
    if len(image) == 1:
        return _show(axes, image[0], cmap="gray", vmin=0, vmax=1)
    return _show(axes, np.moveaxis(image, 0, -1).clip(0, 1))


def _show(axes: Axes, image: NDArray[Any], **colours: Any) -> AxesImage:
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)
    return axes.imshow(image, interpolation="nearest", **colours)
