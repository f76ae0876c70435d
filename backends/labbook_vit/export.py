"""Write a ViT as a folder that timm loads."""

import json
from contextlib import suppress
from pathlib import Path
from textwrap import indent
from typing import Any

from safetensors.torch import save_file

from labbook.backend import StoredRun
from labbook.errors import Unavailable
from labbook_vit.config import VitConfig
from labbook_vit.inputs import IMAGE_EPS, channel_statistics
from labbook_vit.trained import load_images, load_model

ARCHITECTURE = "vit_tiny_patch16_224"
"""Any of timm's plain ViTs would do, since `model_args` sets every size."""

README = """\
# ViT of labbook run {id}

The input `x` is [batch, {channels}, {size}, {size}], resized without cropping, from 0 to 1.
This gives timm's model with the normalization of training built in:

```python
model = torch.hub.load("THIS_FOLDER", "vit", source="local")
```

`timm.create_model("local-dir:THIS_FOLDER", pretrained=True)` gives it without.
{normalization}
"""
HUBCONF = '''\
"""For torch.hub.load(THIS_FOLDER, "vit", source="local")."""

from pathlib import Path

import timm


def _normalize(model, inputs):
    (x,) = inputs
{steps}
    return x


def vit():
    """The model, for images with values from 0 to 1."""
    model = timm.create_model(f"local-dir:{{Path(__file__).parent}}", pretrained=True).eval()
    model.register_forward_pre_hook(_normalize)
    return model
'''
IMAGE_STEPS = f"""\
x = x - x.mean((1, 2, 3), keepdim=True)
x = x / (x.square().mean((1, 2, 3), keepdim=True).sqrt() + {IMAGE_EPS})"""
CHANNEL_STEPS = """\
mean, std = (x.new_tensor(model.pretrained_cfg[name]) for name in ("mean", "std"))
x = (x - mean[:, None, None]) / std[:, None, None]"""
BY_IMAGE = f"""\
Each image must then be normalized by its own mean and deviation. timm's transforms don't do this:

```python
{IMAGE_STEPS}
```"""
BY_CHANNEL = (
    "Normalize it with `mean` and `std` of `model.pretrained_cfg`, as timm's transforms do."
)


def write_for_timm(config: VitConfig, run: StoredRun, folder: Path) -> None:
    """Write model.safetensors, config.json, a loader with the preprocessing, and a README."""
    model = load_model(run)
    shape, by_image = model.shape, config.normalize == "image"
    unchanged = [0.0] * shape.channels, [1.0] * shape.channels
    mean, std = unchanged if by_image else channel_statistics(config, shape.channels)
    description: dict[str, Any] = {
        "architecture": ARCHITECTURE,
        "num_classes": shape.classes,
        "model_args": {
            "img_size": shape.image_size,
            "patch_size": shape.patch,
            "in_chans": shape.channels,
            "embed_dim": shape.width,
            "depth": shape.depth,
            "num_heads": shape.heads,
        },
        "pretrained_cfg": {
            "input_size": [shape.channels, shape.image_size, shape.image_size],
            "fixed_input_size": True,
            "interpolation": "bilinear",
            "crop_pct": 1.0,
            "crop_mode": "squash",
            "mean": mean,
            "std": std,
            "first_conv": "patch_embed.proj",
            "classifier": "head",
        },
    }
    with suppress(Unavailable):  # the weights are of use without the data, too
        description["label_names"] = load_images(run).class_names
    save_file(model.state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(description, indent=2) + "\n")
    sizes = {"channels": shape.channels, "size": shape.image_size}
    text = README.format(id=run.id, normalization=BY_IMAGE if by_image else BY_CHANNEL, **sizes)
    (folder / "README.md").write_text(text)
    steps = indent(IMAGE_STEPS if by_image else CHANNEL_STEPS, "    ")
    (folder / "hubconf.py").write_text(HUBCONF.format(steps=steps))
