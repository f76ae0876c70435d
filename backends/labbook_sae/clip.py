"""CLIP ViT-B/32 embeddings of the holdout: the only reference that monosemanticity accepts."""

from collections.abc import Iterator
from functools import cache as once
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from labbook.backend import Run
from labbook.errors import Unavailable
from labbook_vision import cache, hub
from labbook_vision.activations import Activations
from labbook_vision.hardware import pick_dtype

MODEL = "ViT-B-32-quickgelu"
REPOSITORY, WEIGHTS = "timm/vit_base_patch32_clip_224.openai", "open_clip_model.safetensors"
"""Where open_clip keeps its "openai" weights."""
BATCH = 32


def holdout_embeddings(run: Run, activations: Activations) -> Tensor:
    """[images, 512], embedded once for all the runs on this data."""
    assert run.data is not None
    indices, device = activations.indices("holdout"), activations.device
    dtype = pick_dtype("auto", device)

    def compute(numbers: range) -> Iterator[cache.Outputs]:
        tower, transform = _load(weights_path(run), device, dtype)
        batches = activations.images.batches(indices[numbers.start * BATCH :], BATCH)
        for _, batch in zip(run.steps(len(numbers)), batches, strict=True):
            pixels = batch.transpose(0, 2, 3, 1)
            colour = np.broadcast_to(pixels, (*pixels.shape[:3], 3))
            inputs = torch.stack([transform(Image.fromarray(each)) for each in colour])
            yield {"clip": tower(inputs.to(device, dtype)).float().cpu()}

    # One image as the model gets it stands for its size and its way of cropping.
    pattern = Image.linear_gradient("L").rotate(30).resize((300, 200))
    view = activations.images.fit(pattern).tobytes()
    key = cache.key_of(
        REPOSITORY, run.data.fingerprint, view, indices.tobytes(), device.type, dtype
    )
    embeddings = cache.CachedPass(key, len(indices), BATCH, compute)
    embeddings.fill(["clip"])
    rows = torch.cat(list(embeddings.batches("clip", embeddings.numbers)))
    run.note(clip_precision="bf16" if dtype == torch.bfloat16 else "fp32")
    return rows


def weights_path(run: Run) -> str:
    """CLIP's weights on disk. They are downloaded only when the user asked for the measure."""
    if path := hub.cached(REPOSITORY, WEIGHTS):
        return path
    if not run.requested:
        raise Unavailable(
            f"CLIP's weights are not on this machine. `labbook eval {run.id}` downloads them "
            "(605 MB) and adds the measure."
        )
    run.say("Downloading CLIP ViT-B/32 (605 MB).")
    advice = f"Run `labbook eval {run.id}` again where the hub can be reached."
    return hub.download(REPOSITORY, WEIGHTS, advice)


def fetch() -> None:
    """Download the weights now, for jobs on machines that may have no network."""
    hub.fetch(REPOSITORY, WEIGHTS, "the monosemanticity measure")


@once
def _load(path: str, device: torch.device, dtype: torch.dtype) -> tuple[torch.nn.Module, Any]:
    """The image tower, and CLIP's own preprocessing."""
    import open_clip  # seconds to import, which a run with cached embeddings is spared

    model, _, transform = open_clip.create_model_and_transforms(MODEL, pretrained=path)
    return model.visual.to(device, dtype).eval().requires_grad_(False), transform
