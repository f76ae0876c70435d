"""Pictures of features. The lab book holds only image indices; pixels come from the data set."""

from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from labbook.backend import StoredRun
from labbook.errors import Unavailable, UsageError
from labbook.style import COLORS, new_figure
from labbook_sae.eval_context import EvalContext, open_context
from labbook_sae.evaluation import EXTREMES, TOP_IMAGES, top_images
from labbook_vision.parent import backbone_config

GAP = 0.06
"""Between pictures, as a share of one."""
CPU = torch.device("cpu")


def extreme_features(run: StoredRun) -> Figure:
    """The most monosemantic features on the left, and the least on the right."""
    scores, top = _scores(run), run.arrays("top/")
    features = top["top/features"].tolist()
    titles = []
    for place, feature in enumerate(features):
        end = "Most" if 2 * place < len(features) else "Least"
        titles.append(f"{end} monosemantic: feature {feature}, score {scores[feature]:.2f}")
    try:
        context = open_context(run, CPU)
    except Unavailable:  # a shared lab book often comes without its checkpoints
        context = None
    return _gallery(run, context, features, top["top/images"].tolist(), titles)


def active_features(run: StoredRun) -> Figure:
    """The features with the highest mean activation, for a run that has no scores."""
    context = open_context(run, CPU)
    means, order = context.holdout.codes.mean(0).sort(descending=True, stable=True)
    features = order[means > 0][: 2 * EXTREMES].tolist()
    if not features:
        raise Unavailable(f"No feature of run {run.id} fires on the holdout.")
    note = f"The most active features; `labbook eval {run.id}` ranks them by monosemanticity."
    figure = _chosen(run, context, features)
    figure.suptitle(note, fontsize=9)
    return figure


def one_feature(run: StoredRun, feature: int) -> Figure:
    """The images on which any one feature fires most."""
    context = open_context(run, CPU)
    count = context.sae.spec.features
    if not 0 <= feature < count:
        raise UsageError(f"Run {run.id} has no feature {feature}. Choose from 0 to {count - 1}.")
    if not context.holdout.codes[:, feature].any():
        raise UsageError(
            f"Feature {feature} of run {run.id} fires on no holdout image. Choose another."
        )
    return _chosen(run, context, [feature])


def score_histogram(run: StoredRun) -> Figure:
    """The scores of the live features. This needs neither data nor weights."""
    scores = _scores(run)
    figure, axes = new_figure()
    panel, baseline = axes[0, 0], run.results("monosemanticity_baseline")[0][1]
    panel.hist(scores[~np.isnan(scores)], bins=40, color=COLORS[0])
    panel.axvline(baseline, color=COLORS[1], label="an uninformative feature")
    panel.set(xlabel="monosemanticity", ylabel="features")
    panel.legend(frameon=False)
    return figure


def _chosen(run: StoredRun, context: EvalContext, features: list[int]) -> Figure:
    codes = context.holdout.codes
    titles = [
        f"Feature {each}: fires on {codes[:, each].count_nonzero():,} of {len(codes):,} images"
        for each in features
    ]
    images = top_images(context, torch.tensor(features)).tolist()
    return _gallery(run, context, features, images, titles)


def _gallery(
    run: StoredRun,
    context: EvalContext | None,
    features: list[int],
    images: list[list[int]],
    titles: list[str],
) -> Figure:
    """A panel for each feature, down the left column and then the right."""
    assert run.data is not None
    pictures = backbone_config(run.parent).images(run.data)
    rows, columns = (len(features) + 1) // 2, min(2, len(features))
    size = 3 + 4 * columns, 0.6 + (1.65 if context else 1) * rows
    figure, axes = new_figure(rows, columns, size)
    for panel in axes.flat:
        panel.set_axis_off()
    for panel, feature, indices, title in zip(axes.T.flat, features, images, titles, strict=False):
        shown = [index for index in indices if index >= 0]
        pixels = pictures.take(shown)
        _draw_row(panel, pixels.transpose(0, 2, 3, 1), 1 + GAP, "gray", 255)
        if context:
            heat = context.patch_codes(pixels)[..., feature].numpy()
            _draw_row(panel, heat, 0, "magma", heat.max() or 1)
        panel.set(xlim=(0, TOP_IMAGES * (1 + GAP) - GAP), ylim=(0 if context else 1 + GAP, 2 + GAP))
        panel.set_title(title, fontsize=10)
    caption = _caption(context)
    if run.data.synthetic:
        caption += " Synthetic data."
    figure.supxlabel(caption, fontsize=7)
    return figure


def _draw_row(
    panel: Axes, pictures: np.typing.NDArray[Any], bottom: float, colours: str, most: float
) -> None:
    for place, picture in enumerate(pictures):
        left = place * (1 + GAP)
        extent = left, left + 1, bottom, bottom + 1
        panel.imshow(picture, colours, vmin=0, vmax=most, extent=extent)


def _caption(context: EvalContext | None) -> str:
    if context is None:
        return "Heat maps are left out, since the checkpoints are not at hand."
    words = "Under each image, the feature on its patches (black: silent)."
    if context.sae.spec.tokens == "cls":
        words += " Patches are out of distribution for a CLS autoencoder."
    return words


def _scores(run: StoredRun) -> np.typing.NDArray[np.float32]:
    stored = run.arrays("monosemanticity")
    if not stored:
        raise Unavailable(
            f"Run {run.id} has no monosemanticity scores. Add them with `labbook eval {run.id}`."
        )
    scores = stored["monosemanticity"].astype(np.float32)
    if np.isnan(scores).all():
        raise Unavailable(f"Every feature of run {run.id} is dead, so none has a score.")
    return scores
