"""The page: the tables packed for its script, with the heat maps that they need."""

import base64
import zlib
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from labbook_sae.agreement import SHARED_COSINE
from labbook_sae.browser import scores
from labbook_sae.browser.description import describe, differences
from labbook_sae.browser.scan import Scan
from labbook_sae.browser.tables import FeatureTables
from labbook_sae.browser.target import check_target, write_target
from labbook_vision.data.raw import Indices

CLASSES_PER_FEATURE, FEATURES_PER_CLASS = 5, 60
FEATURES_PER_IMAGE = 32
OWN_HEAT_MAPS = 32_000
"""Shared out among the user's own pictures, so that a few of them show all their features."""
COMPARED = 8
"""Top images on which a feature and its match are compared."""
LEVELS = 15
"""Shades of a heat map, beside silence. More would not be seen, and would not compress."""
SCRIPTS = ("data.js", "widgets.js", "charts.js", "lists.js", "feature.js", "image.js", "main.js")


class FeatureBrowser(FeatureTables):
    """What `browse` returns: the tables, and the page that shows them."""

    def write(self, out: str | Path = "features.html") -> Path:
        """Write the page, which holds the images, and return its path."""
        check_target(Path(out))
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
        )
        template = environment.get_template("page.html")
        write_target(Path(out), template.render(page=content(self), scripts=SCRIPTS))
        return Path(out)


def content(tables: FeatureTables) -> dict[str, Any]:
    """All that the page shows. Here an image is its position in the gallery."""
    gallery, scan = tables.gallery, tables.scan
    thumbnails: dict[bytes, int] = {}
    on_images = _strongest_features(scan)
    examples = tables.example_positions
    wanted = [_pairs(examples, np.arange(len(examples))), on_images[["image", "feature"]]]
    page = {
        "notice": gallery.notice,
        "layout": {"top": scores.TOP, "bands": scores.BANDS, "perBand": scores.PER_BAND}
        | {"bins": scores.BINS, "levels": LEVELS, "compared": COMPARED},
        "images": {
            "counted": scan.counted,
            "id": packed(gallery.ids),
            "label": packed(gallery.labels),
            "heldOut": packed(gallery.held_out),
            "name": gallery.names,
            "features": packed(tables.images()["features"]),
        },
        "classNames": gallery.class_names,
        "sae": _sae(tables, wanted, thumbnails) | _details(tables),
        "onImages": _columns(on_images),
    }
    if tables.other:
        page |= _comparison(tables, tables.other, thumbnails)
    return page | {"thumbnails": [base64.b64encode(each).decode() for each in thumbnails]}


def _sae(
    tables: FeatureTables, wanted: list[pd.DataFrame], thumbnails: dict[bytes, int]
) -> dict[str, Any]:
    """What is shown of either SAE. `thumbnails` gains those that it doesn't have yet."""
    scan, examples = tables.scan, tables.example_positions
    features = tables.features()
    if "class" in features:
        numbers = {name: number for number, name in enumerate(tables.gallery.class_names)}
        features["class"] = features["class"].map(numbers)
    return {
        "run": tables.run.id,
        "about": describe(tables),
        "tokens": scan.spec.tokens,
        "grid": scan.grid,
        "features": _columns(features.astype(np.float64)),
        "examples": packed(examples),
        "patchMax": packed(scan.patch_max),
        "heat": _heat_maps(scan, pd.concat(wanted)),
        "thumbnail": packed([thumbnails.setdefault(t, len(thumbnails)) for t in scan.thumbnails]),
    }


def _details(tables: FeatureTables) -> dict[str, Any]:
    """What only the first SAE's features show."""
    scan, labels, classes = tables.scan, tables.gallery.labels, tables.class_scores
    activations = scan.activations[: scan.counted]
    tops = activations.max(0)
    best = classes.groupby("feature")["label"].first().reindex(range(len(tops))).to_numpy()
    by_f1 = classes.sort_values("f1", ascending=False, kind="stable")
    baseline = [value for _, value in tables.run.results("monosemanticity_baseline")]
    details = {
        "monosemanticityBaseline": packed(np.array(baseline)),
        "histograms": packed(scores.histograms(activations, tops)),
        "classHistograms": packed(scores.histograms(activations * (labels[:, None] == best), tops)),
        "featureClasses": _columns(classes.groupby("feature").head(CLASSES_PER_FEATURE)),
        "classFeatures": _columns(by_f1.groupby("label").head(FEATURES_PER_CLASS)),
        "neighbours": _columns(tables.neighbours()),
    }
    if scan.spec.tokens == "cls":
        return details
    totals = scan.patch_totals.T
    percent = 100 * _share(scan.patch_values, tops[scan.patch_features])
    return details | {
        "patchHistograms": packed(tables.patch_histograms),
        "places": packed(
            (LEVELS * _share(totals, totals.max(1)[:, None])).round().astype(np.uint8)
        ),
        "patchFeatures": packed(np.where(scan.patch_values > 0, scan.patch_features, -1)),
        "patchPercent": packed(percent.round().clip(max=255).astype(np.uint8)),
    }


def _comparison(
    tables: FeatureTables, other: FeatureTables, thumbnails: dict[bytes, int]
) -> dict[str, Any]:
    matches = tables.matches()
    features, theirs = matches["feature"].to_numpy(), matches["match"].to_numpy()
    wanted = [
        _pairs(other.example_positions[theirs, :COMPARED], theirs),
        _pairs(tables.example_positions[features, :COMPARED], theirs),
    ]
    by = matches.attrs["by"]
    return {
        "other": _sae(other, wanted, thumbnails),
        "matches": _columns(matches),
        "matching": {
            "by": by,
            "summary": packed([matches[by].median(), matches.attrs["chance"]]),
            "close": SHARED_COSINE,
            "differences": differences(tables.run, other.run),
        },
    }


def _strongest_features(scan: Scan) -> pd.DataFrame:
    images: list[int] = []
    features: list[int] = []
    own = len(scan.activations) - scan.counted
    for image, row in enumerate(scan.activations):
        most = FEATURES_PER_IMAGE if image < scan.counted else OWN_HEAT_MAPS // own
        strongest = scores.ranked(row)[:most].tolist()
        images += [image] * len(strongest)
        features += strongest
    return pd.DataFrame({"image": images, "feature": features}, dtype=np.int64)


def _pairs(images: Indices, features: Indices) -> pd.DataFrame:
    """Each feature with each image in its row."""
    rows, places = np.nonzero(images >= 0)
    return pd.DataFrame({"image": images[rows, places], "feature": features[rows]})


def _heat_maps(scan: Scan, pairs: pd.DataFrame) -> dict[str, Any]:
    """Each pair once, in the order of a key by which the script finds it."""
    keys = np.unique(pairs["feature"] * len(scan.activations) + pairs["image"])
    features, images = np.divmod(keys, len(scan.activations))
    maps = scan.heat_maps(images, features)
    peaks = maps.max(1)
    return {
        "key": packed(keys),
        "activation": packed(scan.activations[images, features]),
        "peak": packed(peaks),
        "levels": packed(_levels(maps, peaks)),
    }


def _share(values: scores.Floats, wholes: scores.Floats) -> scores.Floats:
    shares: scores.Floats = np.divide(values, wholes, out=np.zeros_like(values), where=wholes > 0)
    return shares


def _levels(maps: scores.Floats, peaks: scores.Floats) -> ArrayLike:
    """Shades of each map's own peak. They round up, so that only silence is 0."""
    shares = _share(maps, peaks[:, None])
    shares *= LEVELS
    return np.ceil(shares, out=shares).astype(np.uint8)


def _columns(table: pd.DataFrame) -> dict[str, Any]:
    return {str(name): packed(column) for name, column in table.items()}


def packed(values: ArrayLike) -> dict[str, str]:
    """Numbers as the bytes of one of JavaScript's typed arrays, deflated, in base64."""
    array = np.asarray(values)
    if array.dtype.kind == "f":
        kind, dtype = "Float32Array", "<f4"
    elif array.dtype in (np.uint8, np.bool_):
        kind, dtype = "Uint8Array", "u1"
    elif array.max(initial=0) < 2**15:
        kind, dtype = "Int16Array", "<i2"
    else:
        kind, dtype = "Int32Array", "<i4"
    deflated = zlib.compress(array.astype(dtype).tobytes(), level=4)
    return {"typed": kind, "deflated": base64.b64encode(deflated).decode()}
