"""CLIP: when it is downloaded, what is said without it, and the figures that rest on it."""

import socket

import huggingface_hub
import numpy as np
import pytest
import torch
from huggingface_hub.constants import HF_HUB_CACHE
from PIL import Image

from labbook.errors import Unavailable, UsageError
from labbook_sae import clip, measures
from labbook_sae.eval_context import open_context

CPU = torch.device("cpu")


@pytest.fixture
def pixels_for_clip(monkeypatch):
    """A mock of CLIP that embeds an image as its pixels, and lists the batches that it saw."""
    batches = []

    def tower(inputs):
        batches.append(len(inputs))
        return inputs.flatten(1)

    monkeypatch.setattr(clip, "weights_path", lambda run: "")
    monkeypatch.setattr(
        clip, "_load", lambda *_: (tower, lambda image: torch.tensor(np.array(image)))
    )
    return batches


@pytest.fixture
def local_hub(monkeypatch):
    """A socket of this test's own in the hub's place. It refuses until it is told to listen."""
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{server.getsockname()[1]}/"
        monkeypatch.setattr(huggingface_hub, "hf_hub_url", lambda *_, **__: address)
        monkeypatch.setattr(
            huggingface_hub, "hf_hub_download", lambda *_: pytest.fail("downloaded")
        )
        monkeypatch.setattr("labbook_vision.hub.PATIENCE_SECONDS", 0.2)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server


def test_a_run_never_downloads_and_names_the_command_that_does(cli, vit, local_hub):
    local_hub.listen()
    local_hub.setblocking(False)
    output = cli("run", "sae", "--steps", 5, "--json")
    assert output.json["status"] == "done"
    assert f"labbook eval {output.json['id']}" in " ".join(output.stderr.split())
    names = {each["name"] for each in output.json["results"]}
    assert "dead" in names and "monosemanticity" not in names
    with pytest.raises(BlockingIOError):
        local_hub.accept()


@pytest.mark.parametrize("silent", [False, True], ids=["dead", "silent"])
def test_a_hub_that_does_not_answer_is_reported(cli, train_sae, local_hub, silent):
    if silent:
        local_hub.listen()
    run = train_sae()
    failed = cli("eval", run.id, "--measures", "monosemanticity", code=1)
    assert "could not be downloaded" in " ".join(failed.stderr.split())
    assert run.results("dead") and not run.results("monosemanticity")


def test_scores_use_the_plain_holdout_embedded_once(train_sae, pixels_for_clip):
    train_sae("--layer", 0)
    run = train_sae("--views", 1)
    assert sum(pixels_for_clip) == 60
    context = open_context(run, CPU)
    images = context.activations.images.data
    embeddings = torch.from_numpy(images.images[images.split("holdout")]).flatten(1)
    scores = measures.monosemanticity(context.holdout.codes, embeddings)
    assert run.values["monosemanticity"] == pytest.approx(scores.nanmean().item())
    assert run.values["monosemanticity_baseline"] == pytest.approx(measures.mean_cosine(embeddings))
    stored = run.arrays()["monosemanticity"]
    np.testing.assert_allclose(stored, scores, atol=5e-4)
    assert np.isnan(stored).sum() == run.values["dead"]


def test_the_lab_book_keeps_the_indices_of_top_images(train_sae, pixels_for_clip):
    run = train_sae()
    arrays, context = run.arrays(), open_context(run, CPU)
    features = arrays["top/features"]
    assert (np.diff(arrays["monosemanticity"][features]) <= 0).all()
    holdout = context.activations.images.data.split("holdout")
    for feature, images in zip(features, arrays["top/images"], strict=True):
        assert (
            images.tolist() == holdout[context.holdout.codes[:, feature].topk(8).indices].tolist()
        )


def test_figures_are_drawn(cli, train_sae, pixels_for_clip, folder):
    run = train_sae()
    feature = f"feature={int(run.values['most_common_feature'])}"
    for flags in (["top_images"], ["top_images", "--set", feature], ["feature_scores"]):
        cli("plot", run.id, "--figure", *flags, "--out", "figure.png")
        assert np.array(Image.open(folder / "figure.png")).std() > 10
        (folder / "figure.png").unlink()


def test_top_images_need_only_the_data(train_sae, pixels_for_clip):
    run = train_sae()
    pixels = open_context(run, CPU).activations.images.data.images[run.arrays()["top/images"][0]]
    assert len(run.config.top_images(run).axes[0].images) == 16
    run.book.files.checkpoint(run.checkpoints()["final"]).unlink()
    drawn = [each.get_array() for each in run.config.top_images(run).axes[0].images]
    np.testing.assert_array_equal(drawn, pixels.transpose(0, 2, 3, 1))


def test_a_heat_map_is_the_features_patch_codes_in_place(train_sae):
    context = open_context(train_sae("--tokens", "patches"), CPU)
    feature = context.holdout.codes[0].argmax().item()
    first = context.activations.images.data.split("holdout")[0]
    codes = context.sae.encode(next(context.holdout_batches()))[0]
    heat = context.patch_codes(context.activations.images.take([first]))[..., feature]
    torch.testing.assert_close(heat[0], codes[0, :, feature].view(2, 2), atol=1e-4, rtol=1e-4)


def test_figures_say_what_they_lack(train_sae):
    run = train_sae("--arch", "topk", "--k", 1)
    with pytest.raises(Unavailable, match=f"labbook eval {run.id}"):
        run.config.feature_scores(run)
    assert f"labbook eval {run.id}" in run.config.top_images(run).get_suptitle()
    with pytest.raises(UsageError, match="from 0 to 63"):
        run.config.top_images(run, feature=64)
    silent = open_context(run, CPU).holdout.codes.amax(0).argmin().item()
    with pytest.raises(UsageError, match="fires on no holdout image"):
        run.config.top_images(run, feature=silent)


@pytest.mark.slow
def test_real_clip_scores_match_open_clips_own_in_float32(cli, train_sae, monkeypatch):
    import open_clip

    run = train_sae()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", HF_HUB_CACHE)
    run.requested, run.say = True, print
    try:
        clip.weights_path(run)
    except Unavailable as why:
        pytest.skip(f"needs CLIP's weights: {why}")
    cli("eval", run.id, "--measures", "monosemanticity")

    model, _, transform = open_clip.create_model_and_transforms(clip.MODEL, pretrained="openai")
    context = open_context(run, CPU)
    pixels = context.activations.images.data.images[
        context.activations.images.data.split("holdout")
    ]
    inputs = [transform(Image.fromarray(each.transpose(1, 2, 0))) for each in pixels]
    with torch.no_grad():
        embeddings = model.eval().encode_image(torch.stack(inputs))
    expected = measures.monosemanticity(context.holdout.codes, embeddings)
    np.testing.assert_allclose(run.arrays()["monosemanticity"], expected, atol=5e-3)
