"""`labbook run vit`, as a user meets it."""

import json
import math
import signal
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import labbook
from labbook.errors import UsageError
from labbook_vit import Vit, training
from labbook_vit.inputs import augmented


def value(run, name, **at):
    (found,) = (each for each in run["results"] if each["name"] == name and each["at"] == at)
    return found["value"]


def weights(run, db=None):
    return labbook.open(db).load(run["id"]).state_dict()


def holdout(bars):
    stored = np.load(bars)
    return stored["x_test"], torch.from_numpy(stored["y_test"])


def test_a_run_learns_and_timm_reproduces_its_results_from_the_export(cli, tiny, bars, folder):
    run = cli("run", *tiny, "--json").json
    assert value(run, "accuracy") > 0.9
    assert {each["name"] for each in run["results"]} == set(Vit.reports)

    cli("export", run["id"], "--to", "out")
    model = timm.create_model("local-dir:out", pretrained=True).eval()
    assert model.pretrained_cfg["label_names"][0] == "bar left"
    pixels, labels = holdout(bars)
    scope = {"x": torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255}
    exec((folder / "out/README.md").read_text().split("```python")[2].split("```")[0], scope)
    with torch.no_grad():
        logits = model(scope["x"])
        cls = (
            model.blocks[0](model._pos_embed(model.patch_embed(scope["x"])))[:, 0].double().numpy()
        )
    assert value(run, "accuracy") == (logits.argmax(1) == labels).double().mean().item()
    loss = torch.nn.functional.cross_entropy(logits, labels).item()
    assert value(run, "cross_entropy") == pytest.approx(loss, rel=1e-4)
    singular = np.linalg.svd(cls - cls.mean(0), compute_uv=False)
    shares = singular / singular.sum()
    expected = {
        "effective_rank": np.exp(-(shares * np.log(shares)).sum()),
        "condition_number": np.linalg.cond(cls - cls.mean(0)),
        "residual_norm": np.linalg.norm(cls, axis=1).mean(),
    }
    assert {name: value(run, name, layer=0) for name in expected} == pytest.approx(
        expected, rel=1e-3
    )


@pytest.mark.parametrize("normalize", ["image", "paper"])
def test_an_exports_loader_normalizes_as_training_did(cli, tiny, bars, normalize):
    run = cli("run", *tiny, "--normalize", normalize, "--json").json
    cli("export", run["id"], "--to", "out")
    pixels, labels = holdout(bars)
    model = torch.hub.load("out", "vit", source="local")
    logits = model(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255)
    loss = torch.nn.functional.cross_entropy(logits, labels).item()
    assert value(run, "cross_entropy") == pytest.approx(loss, rel=1e-4)


def test_timms_own_transform_fits_an_export_of_the_paper_preset(cli, tiny, bars):
    output = cli("run", *tiny, "--preset", "paper", "--json")
    run = output.json
    assert 'turns "bar left" into "bar right"' in " ".join(output.stderr.split())
    assert run["params"].items() >= {"init": "prisma", "augment": "full", "warmup": 0.1}.items()
    cli("export", run["id"], "--to", "out")
    model = timm.create_model("local-dir:out", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=model))
    pixels, labels = holdout(bars)
    logits = model(torch.stack([transform(Image.fromarray(each)) for each in pixels]))
    loss = torch.nn.functional.cross_entropy(logits, labels).item()
    assert value(run, "cross_entropy") == pytest.approx(loss, rel=1e-4)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_an_interrupted_run_ends_as_an_uninterrupted_one(cli, tiny, precision, monkeypatch):
    flags = [*tiny, "--augment", "full", "--dropout", "0.1", "--precision", precision, "--json"]
    whole = cli("run", *flags, "--db", "whole.db").json
    steps, gradient = [], training.batch_gradient

    def interrupting(*args):
        steps.append(None)
        if len(steps) == 12:  # in the middle of the second epoch
            signal.raise_signal(signal.SIGINT)
        return gradient(*args)

    monkeypatch.setattr(training, "batch_gradient", interrupting)
    cli("run", *flags, code=130)
    torch.manual_seed(123)
    resumed = cli("run", *flags)
    assert "Resuming at step 12" in resumed.stderr
    assert resumed.json["results"] == whole["results"]
    torch.testing.assert_close(weights(resumed.json), weights(whole, "whole.db"), atol=0, rtol=0)


@pytest.mark.parametrize("decay", ["all", "matrices"])
def test_the_recorded_shrinkage_is_what_decay_does_to_the_weights(cli, tiny, decay, monkeypatch):
    def no_gradient(config, path, *_):
        path.total.zero_()
        return torch.zeros(())

    monkeypatch.setattr(training, "batch_gradient", no_gradient)
    flags = [*tiny, "--epochs", "1", "--decay", decay, "--json"]
    start, output = weights(cli("run", *flags).json), cli("run", *flags, "--wd", "10")
    end, shrinkage = weights(output.json), output.json["notes"]["shrinkage"]
    assert shrinkage < 0.8
    assert f"{shrinkage:.3g}" in output.stderr
    for name in ("head.weight", "patch_embed.proj.weight", "norm.weight", "pos_embed"):
        spared = decay == "matrices" and name in ("norm.weight", "pos_embed")
        expected = start[name] * (1 if spared else shrinkage)
        torch.testing.assert_close(end[name], expected, rtol=0.01, atol=0)


def test_the_best_validation_epoch_is_the_one_kept(cli, tiny, monkeypatch):
    seen = []

    def validate(config, path, *_):
        seen.append(path.model.head.weight.detach().clone())
        return {"val_accuracy": [0.2, 0.7, 0.5][len(seen) - 1]}

    monkeypatch.setattr(training, "validate", validate)
    run = cli("run", *tiny, "--json").json
    assert (value(run, "best_epoch"), value(run, "val_accuracy")) == (2, 0.7)
    assert torch.equal(weights(run)["head.weight"], seen[1])


def test_a_subset_sets_the_head_and_the_training_images(cli, tiny):
    output = cli("run", *tiny, "--classes", "2", "--per-class", "5", "--json")
    assert len(weights(output.json)["head.bias"]) == 2
    assert "Training on 10 images" in output.stderr


def test_grey_images_train_under_the_paper_preset(cli, tiny, bars):
    stored = dict(np.load(bars))
    np.savez("grey.npz", **stored | {name: stored[name][..., 0] for name in ("x_train", "x_test")})
    run = cli("run", *tiny, "--data", "grey.npz", "--preset", "paper", "--json").json
    cli("export", run["id"], "--to", "out")
    assert timm.create_model("local-dir:out", pretrained=True)(torch.zeros(1, 1, 16, 16)).shape == (
        1,
        4,
    )


def test_smoothing_gives_torchs_smoothed_loss():
    config = Vit(depth=1, width=8, augment="none", smoothing=0.2)
    generator = torch.Generator().manual_seed(0)
    model = training.new_model(config, config.shape(3, 5), generator)
    pixels = torch.randint(256, (5, 3, 32, 32), dtype=torch.uint8, generator=generator)
    logits, labels = model(augmented(config, pixels, generator)), torch.arange(5)
    expected = torch.nn.functional.cross_entropy(logits, labels, label_smoothing=0.2)
    with training.fastest_path(model, torch.float32, 0, 100, 5) as path:
        found = training.batch_gradient(config, path, pixels, labels, generator)
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("normalize", ["image", "paper"])
def test_a_loaded_model_preprocesses_as_it_was_measured(cli, tiny, bars, normalize):
    run = cli("run", *tiny, "--epochs", 1, "--normalize", normalize, "--json").json
    model, (pixels, labels) = labbook.open().load(run["id"]), holdout(bars)
    pixels = torch.from_numpy(pixels).permute(0, 3, 1, 2)
    loss = torch.nn.functional.cross_entropy(model(model.preprocess(pixels)), labels)
    assert loss.item() == pytest.approx(value(run, "cross_entropy"), rel=1e-5)
    for wrong in (pixels / 255, pixels[..., :8, :8]):
        with pytest.raises(UsageError, match=r"uint8 of the shape \[batch, 3, 16, 16\]"):
            model.preprocess(wrong)


def test_a_loss_that_is_not_finite_ends_the_run_as_diverged(cli, tiny, monkeypatch):
    monkeypatch.setattr(training, "augmented", lambda config, pixels, _: pixels * math.nan)
    cli("run", *tiny, code=1)
    assert [run["status"] for run in cli("ls", "--json").json] == ["diverged"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--wd -1", "--wd can't be -1"),
        ("--patch 5", "--patch 5 does not divide --image-size 16"),
        ("--patch 1 --image-size 128", "the limit is 4,096"),
        ("--depth 48 --width 2048", "Lower --depth or --width"),
        ("--heads 3", "among 3 attention heads"),
        ("--warmup 4", "longer than the run"),
        ("--wd 500", "erase the weights"),
        ("--classes 5", "the data has 4 classes"),
        ("--per-class 1000", "--per-class 1000 is not possible"),
        ("--normalize pretrained", "needs a model"),
    ],
)
def test_bad_settings_are_refused_before_training(cli, tiny, flags, message):
    stderr = cli("run", *tiny, *flags.split(), code=2).stderr
    assert message in " ".join(stderr.split())
    assert "Training" not in stderr


def test_the_config_imports_nothing_heavy():
    code = "import json, sys, labbook_vit; print(json.dumps(list(sys.modules)))"
    loaded = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert not {"torch", "numpy", "timm"} & set(loaded)


@pytest.mark.gpu
def test_a_run_learns_on_a_gpu(cli, tiny, gpu):
    flags = ["--device", gpu, "--augment", "full", "--dropout", "0.1", "--epochs", "10"]
    assert value(cli("run", *tiny, *flags, "--json").json, "accuracy") > 0.8
