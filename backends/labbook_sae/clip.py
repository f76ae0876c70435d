"""CLIP ViT-B/32 embeddings of the holdout: the only reference that monosemanticity accepts."""

import math
from collections.abc import Iterator
from functools import cache as once
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from labbook.backend import Run
from labbook.errors import Unavailable
from labbook_sae import cache
from labbook_sae.activations import Activations
from labbook_vision import hub
from labbook_vision.hardware import pick_dtype

MODEL = "ViT-B-32-quickgelu"
REPOSITORY, WEIGHTS = "timm/vit_base_patch32_clip_224.openai", "open_clip_model.safetensors"
"""Where open_clip keeps its "openai" weights."""
BATCH = 32


def holdout_embeddings(run: Run, activations: Activations) -> Tensor:
    """[images, 512], embedded once for all the runs on this data."""
    assert run.data is not None
    images, indices = activations.images.images, activations.images.split("holdout")
    dtype = pick_dtype("auto", activations.device)

    def compute() -> Iterator[dict[str, cache.Array]]:
        tower, transform = _load(weights_path(run), activations.device, dtype)
        for number in run.steps(math.ceil(len(indices) / BATCH)):
            pixels = images[indices[number * BATCH :][:BATCH]].transpose(0, 2, 3, 1)
            colour = np.broadcast_to(pixels, (*pixels.shape[:3], 3))
            inputs = torch.stack([transform(Image.fromarray(each)) for each in colour])
            yield {"clip": tower(inputs.to(activations.device, dtype)).float().cpu().numpy()}

    key = cache.key_of(
        REPOSITORY,
        run.data.fingerprint,
        images.shape,
        indices.tobytes(),
        activations.device.type,
        dtype,
    )
    rows = np.concatenate(list(cache.batches(key, "clip", len(indices), BATCH, compute)))
    run.note(clip_precision="bf16" if dtype == torch.bfloat16 else "fp32")
    return torch.from_numpy(rows)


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


@once
def _load(path: str, device: torch.device, dtype: torch.dtype) -> tuple[torch.nn.Module, Any]:
    """The image tower, and CLIP's own preprocessing."""
    import open_clip  # seconds to import, which a run with cached embeddings is spared

    model, _, transform = open_clip.create_model_and_transforms(MODEL, pretrained=path)
    return model.visual.to(device, dtype).eval().requires_grad_(False), transform
