"""SAEs on a library's model: registers are no patches, and thumbnails have the model's crop."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import Compose

from labbook.errors import UsageError
from labbook_sae.browser import browse
from pretrained.conftest import photos, run_on, small_models, weights  # noqa: F401

REGISTERS = "vit_small_patch14_reg4_dinov2.lvd142m"


@pytest.mark.parametrize(
    ("name", "size", "prefix"),
    [
        (REGISTERS, 42, 5),
        ("deit3_small_patch16_224", 48, 1),
        ("vit_base_patch16_siglip_224", 48, 0),
    ],
)
def test_heat_maps_and_thumbnails_are_of_what_the_library_computes(run_on, name, size, prefix):  # noqa: F811
    made = run_on("sae", name, size, "--tokens", "all", "--layer", 1, data="flat")
    found = browse(made.run.id, images="flat/7.png")
    inputs = made.transform(Image.open("flat/7.png"))[None]
    seen = []
    made.model.blocks[1].register_forward_hook(lambda _, args, output: seen.append(output))
    with torch.no_grad():
        made.model(inputs)
    codes = made.run.config.load(made.run).encode(seen[0][0])[0].numpy()
    without_registers = np.concatenate([codes[: min(prefix, 1)], codes[prefix:]])
    image = int(found.images().query("file == '7.png'")["image"].max())
    for each in (image, -1):
        assert np.allclose(found.activations().loc[each], without_registers.max(0), atol=1e-3)
        feature = int(codes[prefix:].max(0).argmax())
        expected = codes[prefix:, feature].reshape(3, 3)
        assert np.allclose(found.heat_map(feature, each), expected, atol=1e-3)
    shown = Image.open(io.BytesIO(found.scan.thumbnails[-1]))
    as_input = Compose(made.transform.transforms[-2:])(shown)
    assert torch.allclose(as_input, inputs[0])
    assert "f1" not in found.features() and "class" not in found.images()
    with pytest.raises(UsageError, match="no labels"):
        found.feature_classes()
    assert found.write().exists()
