"""An SAE's features as DataFrames. The page shows these very tables."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import entr

from labbook.backend import StoredRun
from labbook.errors import UsageError, unknown
from labbook_sae.browser import matching, scores
from labbook_sae.browser.gallery import Gallery
from labbook_sae.browser.scan import Scan
from labbook_sae.browser.scores import BANDS, BINS, PER_BAND, TOP
from labbook_vision.data.raw import Indices


class FeatureTables:
    """An image is named by its index in the data set; the user's own are -1, -2 and so on.

    A feature's activation on an image is its largest on the tokens that the SAE was trained on.
    """

    def __init__(
        self, run: StoredRun, scan: Scan, gallery: Gallery, other: FeatureTables | None = None
    ) -> None:
        self.run, self.scan, self.gallery, self.other = run, scan, gallery, other
        self._counted = scan.activations[: scan.counted]
        self._tops = self._counted.max(0)

    def __repr__(self) -> str:
        images, features = self._counted.shape
        return f"<{features:,} features of run {self.run.id} over {images:,} images>"

    def features(self) -> pd.DataFrame:
        """One row for each feature: how often and how strongly it fires, its class and scores."""
        images = np.count_nonzero(self._counted, axis=0)
        table = pd.DataFrame({"feature": np.arange(len(images)), "images": images})
        table["rate"] = images / self.scan.counted
        if self.scan.spec.tokens != "cls":
            patches = self.scan.counted * self.scan.grid**2
            table["patch_rate"] = self.patch_histograms.sum(1) / patches
        table["max"] = self._tops
        table["mean"] = self._counted.sum(0, dtype=np.float64) / table["images"].replace(0, np.nan)
        if (stored := self.run.arrays("monosemanticity").get("monosemanticity")) is not None:
            table["monosemanticity"] = stored.astype(np.float32)
        if self.gallery.class_names:
            classes = self.class_scores
            best = classes.drop_duplicates("feature").set_index("feature")
            table["class"], table["f1"] = self._class_names(best["label"]), best["f1"]
            bits = pd.Series(entr(classes["share"].to_numpy()) / np.log(2))
            table["entropy"] = bits.groupby(classes["feature"]).sum()
        if self.other:
            matches = self._matches.set_index("feature")
            table["match"] = matches["match"].astype("Int64")
            table["similarity"] = matches[matches.attrs["by"]]
        return table

    def images(self) -> pd.DataFrame:
        """One row for each image: its file, class and split, and how many features fire on it."""
        gallery = self.gallery
        splits = np.where(gallery.held_out, "holdout", "train").tolist()
        table = pd.DataFrame({"image": gallery.ids, "file": gallery.names})
        if gallery.class_names:
            table["class"] = self._class_names(pd.Series(gallery.labels))
        table["split"] = splits + ["own"] * len(gallery.own)
        table["features"] = np.count_nonzero(self.scan.activations, axis=1)
        return table

    def activations(self) -> pd.DataFrame:
        """Every activation, with a row for each image and a column for each feature."""
        table = pd.DataFrame(self.scan.activations, index=self.gallery.ids, copy=True)
        return table.rename_axis(index="image", columns="feature")

    def examples(self, feature: int | None = None) -> pd.DataFrame:
        """The images that the page shows of a feature, or of all: the top ones, then each band."""
        features, places = np.nonzero(self.example_positions >= 0)
        positions = self.example_positions[features, places]
        bands = ["top"] * TOP
        for band in reversed(range(BANDS)):
            bands += [f"{band / BANDS:.0%}-{(band + 1) / BANDS:.0%}"] * PER_BAND
        table = pd.DataFrame({"feature": features, "band": np.array(bands)[places]})
        table["activation"] = self.scan.activations[positions, features]
        about = self.images().drop(columns="features").iloc[positions].reset_index(drop=True)
        return self._of(feature, table.join(about))

    def histogram(self, feature: int) -> pd.DataFrame:
        """How many `images` and `patches` have an activation from `low` to `high`, and above 0."""
        edges = np.linspace(0, self._tops[self._checked(feature)], BINS + 1)
        table = pd.DataFrame({"low": edges[:-1], "high": edges[1:]})
        table["images"] = scores.histograms(self._counted[:, [feature]], self._tops[[feature]])[0]
        if self.scan.spec.tokens != "cls":
            table["patches"] = self.patch_histograms[feature]
        return table

    def feature_classes(self, feature: int | None = None) -> pd.DataFrame:
        """The classes on which a feature fires, or each one, the best picked out first."""
        return self._of(feature, self._named(self.class_scores))

    def class_features(self, name: str | int) -> pd.DataFrame:
        """The features that fire on a class, those that pick it out best first."""
        table, name = self._named(self.class_scores), str(name)  # a digit's name is its number
        if name not in self.gallery.class_names:
            raise unknown("class", name, self.gallery.class_names)
        table = table[table["class"] == name]
        return table.sort_values("f1", ascending=False, kind="stable", ignore_index=True)

    def image_features(self, image: int | str) -> pd.DataFrame:
        """The features that fire on an image, strongest first. It may be given by its file name."""
        row = self.scan.activations[self._position(image)]
        features = scores.ranked(row)
        table = pd.DataFrame({"feature": features, "activation": row[features]})
        table["of_max"] = table["activation"] / pd.Series(self._tops[features]).replace(0, np.nan)
        return table

    def heat_map(self, feature: int, image: int | str) -> pd.DataFrame:
        """A feature on each patch of an image, by row and column."""
        pair = np.array([self._position(image)]), np.array([self._checked(feature)])
        return pd.DataFrame(self.scan.heat_maps(*pair).reshape(self.scan.grid, -1))

    def neighbours(self, feature: int | None = None) -> pd.DataFrame:
        """The features that fire on the same images as this one, or as each one."""
        return self._of(feature, self._neighbours)

    def matches(self) -> pd.DataFrame:
        """Each feature's best match in the other SAE. `attrs` has the measure and chance."""
        return self._matches.copy()

    @cached_property
    def example_positions(self) -> Indices:
        """`scores.examples`, as positions in the gallery."""
        return scores.examples(self._counted)

    @cached_property
    def patch_histograms(self) -> Indices:
        """[features, BINS], for an SAE that was trained on patches."""
        return self.scan.patch_histograms(self._tops)

    @cached_property
    def class_scores(self) -> pd.DataFrame:
        """`scores.class_scores`, each feature's best class first."""
        table = scores.class_scores(self._counted, self.gallery.labels)
        return table.sort_values(["feature", "f1"], ascending=[True, False], ignore_index=True)

    @cached_property
    def _neighbours(self) -> pd.DataFrame:
        return matching.neighbours(self.scan)

    @cached_property
    def _matches(self) -> pd.DataFrame:
        if self.other is None:
            raise UsageError("There is no second SAE to match. Give `browse` one as `against`.")
        return matching.best_matches(self.scan, self.other.scan)

    def _class_names(self, labels: pd.Series[int]) -> pd.Series[str]:
        return labels.map(dict(enumerate(self.gallery.class_names)))

    def _named(self, table: pd.DataFrame) -> pd.DataFrame:
        if not self.gallery.class_names:
            raise UsageError(f"The images of run {self.run.id} have no labels, and so no classes.")
        named = table.assign(label=self._class_names(table["label"]))
        return named.rename(columns={"label": "class"})

    def _of(self, feature: int | None, table: pd.DataFrame) -> pd.DataFrame:
        if feature is not None:
            table = table[table["feature"] == self._checked(feature)]
        return table.reset_index(drop=True)

    def _checked(self, feature: int) -> int:
        if feature not in range(len(self._tops)):
            last = len(self._tops) - 1
            raise UsageError(f"Run {self.run.id} has no feature {feature!r}. Use 0 to {last}.")
        return feature

    def _position(self, image: int | str) -> int:
        known = self.gallery.names if isinstance(image, str) else self.gallery.ids.tolist()
        found = [position for position, each in enumerate(known) if each == image]
        if len(found) != 1:
            cause = "names several images" if found else "is not among the images"
            raise UsageError(f"{image!r} {cause}. Give a number from the table `images()`.")
        return found[0]
