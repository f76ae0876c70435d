"""Real architectures of timm and open_clip, cut down to a few narrow blocks of random weights."""

import json
from types import SimpleNamespace

import numpy as np
import open_clip
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from labbook.execution.stored import open_run
from labbook_pretrained import loading

SMALL = {"depth": 3, "embed_dim": 32, "num_heads": 2}
CLIP = {
    "embed_dim": 16,
    "quick_gelu": True,
    "vision_cfg": {"image_size": 64, "layers": 3, "width": 32, "head_width": 16, "patch_size": 16},
    "text_cfg": {"context_length": 4, "vocab_size": 8, "width": 8, "heads": 1, "layers": 1},
}


@pytest.fixture(autouse=True)
def small_models(monkeypatch, folder):
    """timm builds its transformers small, and nothing built so outlives the test."""
    create = timm.create_model

    def small(name, **options):
        return create(name, **options | (SMALL if name.startswith(("vit", "deit", "eva")) else {}))

    monkeypatch.setattr(timm, "create_model", small)
    monkeypatch.setattr("open_clip.timm_model.timm.create_model", small)
    monkeypatch.setattr("labbook_vision.cache.folder", lambda: folder / "activations")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(folder / "hub"))
    yield
    loading.skeleton.cache_clear()
    loading.hook_widths.cache_clear()
    loading.shared_network.cache_clear()


@pytest.fixture
def weights(folder):
    """Save a model's random weights. Returns the library's own model and its transform."""

    def make(name, size):
        torch.manual_seed(0)
        if name == "tiny-clip":
            (folder / "tiny-clip.json").write_text(json.dumps(CLIP))
            open_clip.add_model_config(folder / "tiny-clip.json")
            save_file(open_clip.create_model(name).state_dict(), folder / "own.safetensors")
            model, _, transform = open_clip.create_model_and_transforms(
                name, str(folder / "own.safetensors"), force_image_size=size
            )
            return model.visual.eval(), transform
        model = timm.create_model(name, img_size=size, num_classes=5)
        for parameter in model.parameters():  # LayerScale would hide the blocks
            parameter.data += 0.1 * torch.randn(parameter.shape)
        save_file(model.state_dict(), folder / "own.safetensors")
        model.reset_classifier(0)
        config = timm.data.resolve_data_config({"img_size": size}, model=model)
        return model.eval(), timm.data.create_transform(**config)

    return make


@pytest.fixture
def photos(folder):
    """Images of many shapes, each of two classes in its own hue, and all in one flat folder."""
    random = np.random.default_rng(0)
    (folder / "flat").mkdir()
    for index in range(80):
        pixels = random.integers(0, 150, (*random.integers(20, 50, 2), 3), dtype=np.uint8)
        pixels[..., index % 2] += 100
        (folder / "sorted" / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        for place in (folder / "flat", folder / "sorted" / "ab"[index % 2]):
            Image.fromarray(pixels).save(place / f"{index}.png")


@pytest.fixture
def run_on(cli, book, weights, photos):
    """Run a backend on a small model in float32. Returns the run, and the library's own model."""

    def run(backend, name, size, *flags, data="sorted"):
        model, transform = weights(name, size)
        own = ["--model", name, "--weights", "own.safetensors", "--image-size", size]
        shown = cli("run", "pretrained", *own, "--data", data, "--precision", "fp32", "--json").json
        if backend == "sae":
            shown = cli("run", "sae", "--steps", 20, *flags, "--json").json
        values = {each["name"]: each["value"] for each in shown["results"]}
        stored = open_run(book, shown["id"])
        return SimpleNamespace(run=stored, values=values, model=model, transform=transform)

    return run
