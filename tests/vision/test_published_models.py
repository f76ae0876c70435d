"""Published weights give the embeddings that their own libraries' loaders do."""

import numpy as np
import open_clip
import pytest
import timm
import torch
from PIL import Image

import labbook
from labbook.errors import Unavailable
from labbook_pretrained.loading import find_model


def by_the_library(name, size):
    if name.startswith("ViT"):
        model, _, transform = open_clip.create_model_and_transforms(
            "ViT-B-32-quickgelu", "openai", force_image_size=size
        )
        return model.visual.eval(), transform
    model = timm.create_model(name, pretrained=True, img_size=size).eval()
    config = timm.data.resolve_data_config({"img_size": size}, model=model)
    return model, timm.data.create_transform(**config)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "size"), [("vit_small_patch14_reg4_dinov2.lvd142m", 56), ("ViT-B-32.openai", 96)]
)
def test_a_published_model_at_another_size(cli, folder, name, size):
    try:
        find_model(name).published_weights()
    except Unavailable as why:
        pytest.skip(f"needs the weights: {why}")
    (folder / "photos").mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (20, 30, 45, 3))):
        image = Image.fromarray(pixels.astype(np.uint8))
        image.save(folder / "photos" / f"{index}.png")
    flags = ["--model", name, "--image-size", size, "--data", "photos", "--skip", "geometry"]
    run = cli("run", "pretrained", *flags, "--json").json
    ours = labbook.open().load(run["id"])
    theirs, transform = by_the_library(name, size)
    with torch.no_grad():
        expected = theirs(transform(image)[None])
    found = ours(ours.preprocess(ours.pixels([image])))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
