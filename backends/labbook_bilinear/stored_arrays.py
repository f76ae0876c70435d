"""The few small arrays that the database keeps, so that figures need no checkpoint."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from labbook.backend import Run, StoredRun
from labbook.errors import NotApplicable, Unavailable

if TYPE_CHECKING:
    from torch import Tensor

    from labbook_bilinear.decomposition import Decomposition

SIGNS = {"positive": 1, "negative": -1}
MAX_K = 30
"""Truncation is measured at every k up to this, and at the full width."""
KEPT_EIGENVALUES = 40
KEPT_SPECTRA = 20
KEPT_CLASSES = 10
KEPT_PIXELS = 16_000
"""For each sign: ten classes of MNIST, or five of CIFAR."""
MAX_ALL_PIXELS = 10**6
"""For each sign, when every class is kept."""
LEVELS = 15
"""Steps from zero to a pattern's peak: enough for a picture, and they compress well."""


def keep_class_names(run: Run, names: list[str]) -> None:
    """Store the names as JSON bytes, since arrays are numeric."""
    run.array("class_names", np.frombuffer(json.dumps(names).encode(), np.uint8))


def class_names(run: StoredRun) -> list[str]:
    """The names of the run's classes, by number."""
    stored = run.arrays("class_names")
    if not stored:
        raise Unavailable(f"Run {run.id} has no trained model. See why with: labbook show {run.id}")
    names: list[str] = json.loads(stored["class_names"].tobytes())
    return names


def keep_spectrum(
    run: Run, decomposition: Decomposition, sums: Tensor, image_shape: list[int]
) -> None:
    """Store the largest eigenvalues and the two outermost patterns of a few classes."""
    run.array(
        "spectrum/largest",
        decomposition.by_magnitude()[:KEPT_SPECTRA, :KEPT_EIGENVALUES].cpu().numpy(),
    )
    total = len(decomposition.values)
    count = min(total, KEPT_CLASSES, max(1, KEPT_PIXELS // decomposition.embed.shape[1]))
    classes = np.arange(count) * total // count
    _keep(
        run, "spectrum", classes, *outermost(decomposition, sums, classes.tolist(), 1, image_shape)
    )


def keep_all_patterns(
    run: Run, decomposition: Decomposition, sums: Tensor, image_shape: list[int]
) -> None:
    """Store the two outermost patterns of every class."""
    classes = np.arange(len(decomposition.values))
    if len(classes) * decomposition.embed.shape[1] > MAX_ALL_PIXELS:
        raise NotApplicable("These patterns are too large to keep. Draw them from the checkpoint.")
    found = outermost(decomposition, sums, classes.tolist(), 1, image_shape)
    _keep(run, "all_patterns", classes, *found)


def _keep(
    run: Run, measure: str, classes: NDArray[Any], values: NDArray[Any], patterns: NDArray[Any]
) -> None:
    run.array(f"{measure}/classes", classes)
    run.array(f"{measure}/values", values)
    run.array(f"{measure}/patterns", np.rint(patterns * LEVELS).astype(np.int8))


def outermost(
    decomposition: Decomposition, sums: Tensor, classes: list[int], top: int, image_shape: list[int]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Eigenvalues [classes, signs, top], and their patterns as images, ready to show.

    Each pattern takes the sign that makes it look like its class's images, whose `sums` are given.
    """
    some = decomposition.of_classes(classes).aligned_with(sums[classes])
    ends = [some.outermost(top, sign) for sign in SIGNS.values()]
    values = np.stack([end.values.cpu().numpy() for end in ends], axis=1)
    patterns = np.stack([end.patterns().cpu().numpy() for end in ends], axis=1)
    return values, to_unit_peak(patterns).reshape(*values.shape, *image_shape)


def to_unit_peak(patterns: NDArray[Any]) -> NDArray[Any]:
    """Flat patterns, each scaled so that its largest magnitude is 1."""
    peak = np.abs(patterns).max(-1, keepdims=True)
    scaled: NDArray[Any] = patterns / np.where(peak > 0, peak, 1)
    return scaled
