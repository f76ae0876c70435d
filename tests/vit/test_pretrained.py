"""Starting from timm's ViTs."""

import huggingface_hub
import pytest
import timm
import torch

from labbook.errors import Unavailable, UsageError
from labbook_vision import hub
from labbook_vit import Vit, pretrained
from labbook_vit.pretrained import EXAMPLE
from labbook_vit.training import new_model


@pytest.fixture
def downloaded():
    try:
        pretrained.weights_file(EXAMPLE)
    except Unavailable as error:
        pytest.skip(str(error))


@pytest.mark.parametrize(
    "name",
    [
        "resnet18.a1_in1k",
        "vit_small_patch14_dinov2.lvd142m",  # LayerScale
        "vit_base_patch32_clip_224.openai",  # a norm before the first block
        "vit_base_patch16_siglip_224.webli",  # attention pooling
        "deit3_small_patch16_224.fb_in1k",  # LayerScale too
        "deit_tiny_distilled_patch16_224.fb_in1k",  # a second token
        "vit_tiny_r_s16_p8_224.augreg_in21k",  # a convolutional stem
    ],
)
def test_other_architectures_are_refused_by_name(cli, bars, name):
    stderr = cli("run", "vit", "--data", bars, "--pretrained", name, code=2).stderr
    assert f'"{name}" is not a plain ViT' in " ".join(stderr.split())


def test_a_misspelt_name_gets_the_nearest():
    with pytest.raises(UsageError, match=f'Did you mean "{EXAMPLE}"'):
        Vit(pretrained=EXAMPLE.replace("tiny", "tyni")).prepare(None)


def test_a_size_that_contradicts_the_model_is_refused():
    with pytest.raises(UsageError, match=r"has depth 12\. Leave out --depth"):
        Vit(pretrained=EXAMPLE, depth=4).prepare(None)


def test_a_failed_download_is_one_message(monkeypatch):
    def offline(*args, **kwargs):
        raise TimeoutError

    monkeypatch.setattr(hub, "cached", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", offline)
    with pytest.raises(Unavailable, match="could not be downloaded"):
        Vit(pretrained=EXAMPLE).prepare(None)


def test_plain_vits_of_any_size_are_accepted():
    assert pretrained.plain_shape(EXAMPLE).heads == 3
    assert pretrained.plain_shape("vit_small_patch8_224.dino").patch == 8
    assert pretrained.plain_shape("deit_base_patch16_224.fb_in1k").width == 768


@pytest.mark.slow
@pytest.mark.parametrize(("size", "patch", "channels"), [(224, 16, 3), (32, 8, 3), (64, 16, 1)])
def test_real_weights_give_timms_features(size, patch, channels, downloaded):
    config = Vit(pretrained=EXAMPLE, image_size=size, patch=patch)
    ours = new_model(config, config.shape(channels, 2), torch.Generator())
    theirs = timm.create_model(EXAMPLE, True, img_size=size, patch_size=patch, in_chans=channels)
    images = torch.randn(2, channels, size, size, generator=torch.Generator().manual_seed(0))
    *_, last = ours.residuals(images)
    expected = theirs.eval().forward_features(images)
    torch.testing.assert_close(ours.norm(last), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.slow
def test_fine_tuning_learns(cli, bars, downloaded):
    flags = ["--pretrained", "vit_tiny_patch16_224", "--image-size", 32, "--batch", 8]
    run = cli("run", "vit", "--data", bars, *flags, "--epochs", 2, "--json").json
    inherited = {"pretrained": EXAMPLE, "patch": 16, "normalize": "pretrained", "lr": 1e-4}
    assert run["params"].items() >= inherited.items()
    assert {each["name"]: each["value"] for each in run["results"]}["accuracy"] > 0.9
