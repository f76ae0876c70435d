"""A decoded data set with its splits, and subsets of it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from labbook.errors import UsageError, unknown
from labbook_vision.data.raw import Indices, Pixels
from labbook_vision.data.splits import HOLDOUT, LEFT_OUT, SPLITS, VIT_TRAIN


@dataclass(frozen=True, eq=False)
class SplitSet:
    """Labels and splits. An index means the same image at every size and in every subset."""

    labels: Indices
    """-1 for an image that has no label, or whose class a subset leaves out."""
    class_names: list[str]
    """Empty if the images have no labels."""
    splits: Indices
    """Each image's position in `SPLITS`, or -1."""
    shuffle_keys: Indices
    """A subset takes a class's images in the order of these."""

    def __len__(self) -> int:
        return len(self.labels)

    def split(self, name: str) -> Indices:
        """The ascending indices of one of the five splits, or of "train": all but the holdout."""
        if name == "train":
            return np.flatnonzero((self.splits != HOLDOUT) & (self.splits != LEFT_OUT))
        if name not in SPLITS:
            raise unknown("split", name, [*SPLITS, "train"])
        indices = np.flatnonzero(self.splits == SPLITS.index(name))
        if not len(indices):
            raise UsageError(
                f"These classes have too few images to fill the {name} split. "
                "Use more classes, or add images."
            )
        return indices

    def subset(self, classes: int | None = None, per_class: int | None = None) -> Self:
        """The largest `classes` classes, with `per_class` images of each in `vit_train`."""
        total = len(self.class_names)
        if not total:
            if classes is None and per_class is None:
                return self
            raise UsageError("These images have no labels. Leave out --classes and --per-class.")
        if classes is not None and not 2 <= classes <= total:
            raise UsageError(
                f"--classes {classes} is not possible: the data has {total} classes. "
                f"Use a number from 2 to {total}."
            )
        counts = np.bincount(self.labels[self.splits == VIT_TRAIN], minlength=total)
        kept = np.sort(np.argsort(-counts, kind="stable")[:classes])
        new_labels = np.full(total + 1, LEFT_OUT)  # the extra entry maps -1 to itself
        new_labels[kept] = np.arange(len(kept))
        labels = new_labels[self.labels]
        splits = np.where(labels == LEFT_OUT, LEFT_OUT, self.splits)
        if per_class is not None:
            self._check_enough(counts, kept, per_class)
            splits[self._beyond(per_class)] = LEFT_OUT
        names = [self.class_names[label] for label in kept]
        return replace(self, labels=labels, class_names=names, splits=splits)

    def _check_enough(self, counts: Indices, kept: Indices, per_class: int) -> None:
        smallest = kept[counts[kept].argmin()]
        if not 1 <= per_class <= counts[smallest]:
            enough = int((counts >= per_class).sum())
            other_way = f", or --classes {enough}" if 2 <= enough < len(kept) else ""
            raise UsageError(
                f'--per-class {per_class} is not possible: "{self.class_names[smallest]}" has '
                f"{counts[smallest]} images for training the ViT. "
                f"Use --per-class from 1 to {counts[smallest]}{other_way}."
            )

    def _beyond(self, per_class: int) -> Indices:
        """The images of `vit_train` that come after the first `per_class` of their class."""
        train = np.flatnonzero(self.splits == VIT_TRAIN)
        train = train[np.lexsort((self.shuffle_keys[train], self.labels[train]))]
        labels = self.labels[train]
        place_in_class = np.arange(len(train)) - np.searchsorted(labels, labels)
        return train[place_in_class >= per_class]


@dataclass(frozen=True, eq=False)
class ImageSet(SplitSet):
    """A data set whose images are all one square."""

    images: Pixels
    """[images, channels, size, size], mapped read-only from the cache."""
