"""From runs to a browser: every check comes first, and then the model's pass."""

from collections.abc import Sequence
from pathlib import Path

from labbook.backend import StoredRun
from labbook.errors import UsageError
from labbook_sae.browser.gallery import Gallery, choose
from labbook_sae.browser.page import FeatureBrowser
from labbook_sae.browser.scan import scan
from labbook_sae.config import SaeConfig
from labbook_sae.eval_context import EvalContext, open_context
from labbook_vision.hardware import pick_device

MAX_IMAGES = 20_000
MAX_ACTIVATIONS = 2**28
"""Entries of the [images, features] matrix: 1 GiB."""
MAX_PATCHES = 2**24
"""Features × patches. Each feature has some 40 heat maps, which a web browser must hold."""


def open_browser(
    runs: Sequence[StoredRun], files: Sequence[Path], max_images: int, split: str, device: str
) -> FeatureBrowser:
    """The browser of the first run, which is compared with the second if there is one."""
    if not 2 <= max_images <= MAX_IMAGES:
        raise UsageError(f"--max-images {max_images} is not possible. Use 2 to {MAX_IMAGES:,}.")
    if split not in ("all", "holdout"):
        raise UsageError(f'There is no split "{split}" to browse. Use all or holdout.')
    for run in runs:
        _check_is_sae(run)
    if len(runs) == 2:
        _check_same_data(*runs)
    contexts = [open_context(run, pick_device(device)) for run in runs]
    if len(runs) == 2:
        _check_same_width(runs, contexts)
    gallery = choose(contexts[0].activations, max_images, split == "holdout", files)
    for run, context in zip(runs, contexts, strict=True):
        _check_size(run, context, gallery)
    scans = scan(contexts, gallery)
    other = FeatureBrowser(runs[1], scans[1], gallery) if len(runs) == 2 else None
    return FeatureBrowser(runs[0], scans[0], gallery, other)


def _check_is_sae(run: StoredRun) -> None:
    if not isinstance(run.config, SaeConfig):
        raise UsageError(
            f"Run {run.id} is not an SAE, so it has no features. "
            "Name one from `labbook ls --where backend=sae`, or train one with `labbook run sae`."
        )


def _check_same_data(run: StoredRun, other: StoredRun) -> None:
    assert run.data is not None and other.data is not None
    if run.id == other.id:
        raise UsageError(f"--against names run {run.id} itself. Name another SAE.")
    if run.data.fingerprint != other.data.fingerprint:
        raise UsageError(
            f'Run {other.id} used other data ("{other.data.name}") than run {run.id} '
            f'("{run.data.name}"). Give --against an SAE on the same data.'
        )


def _check_same_width(runs: Sequence[StoredRun], contexts: Sequence[EvalContext]) -> None:
    width, other = (context.sae.spec.width for context in contexts)
    if width != other:
        raise UsageError(
            f"Run {runs[1].id} reads vectors of width {other}, and run {runs[0].id} of width "
            f"{width}. Give --against an SAE of the same width."
        )


def _check_size(run: StoredRun, context: EvalContext, gallery: Gallery) -> None:
    features, patches = context.sae.spec.features, context.activations.shape.grid**2
    if features * patches > MAX_PATCHES:
        raise UsageError(
            f"At {patches:,} patches a page can hold {MAX_PATCHES // patches:,} features, and run "
            f"{run.id} has {features:,}. Draw single ones: labbook plot {run.id} "
            "--figure top_images --set feature=0"
        )
    if features * len(gallery) > MAX_ACTIVATIONS:
        most = MAX_ACTIVATIONS // features - len(gallery.own)
        raise UsageError(f"Run {run.id} has {features:,} features. Use --max-images {most}.")
