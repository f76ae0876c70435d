"""Training, presets and measures, through the command line."""

import json
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from labbook_bilinear import Bilinear, training
from labbook_bilinear.config import paper


def tensors(path, split):
    arrays = np.load(path)
    images = torch.from_numpy(arrays[f"x_{split}"]).permute(0, 3, 1, 2)
    return images.flatten(1) / 255, torch.from_numpy(arrays[f"y_{split}"])


def plain_training(path, drop_last, fgsm):
    """The study's loop, with a DataLoader, autograd and torch's own schedule."""
    torch.manual_seed(7)
    embed, block, head = (nn.Linear(a, b, bias=False) for a, b in [(64, 16), (16, 32), (16, 4)])
    weights = [embed.weight, block.weight, head.weight]

    def model(x):
        left, right = block(embed(x)).chunk(2, dim=1)
        return head(left * right)

    torch.manual_seed(7)
    optimizer = torch.optim.AdamW(weights, 0.01, weight_decay=0.5)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 6)
    loader = DataLoader(TensorDataset(*tensors(path, "train")), 32, True, drop_last=drop_last)
    (test, answers), accuracies = tensors(path, "test"), []
    for _ in range(6):
        for x, y in loader:
            loss = F.cross_entropy(model(x.requires_grad_()), y)
            if fgsm:
                (gradient,) = torch.autograd.grad(loss, x, retain_graph=True)
                attacked = (x.detach() + 0.1 * gradient.sign()).clamp(0, 1)
                loss = loss / 2 + F.cross_entropy(model(attacked), y) / 2
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        schedule.step()
        accuracies.append((model(test).argmax(1) == answers).float().mean().item())
    return weights, accuracies


@pytest.mark.parametrize(("drop_last", "fgsm"), [(True, False), (False, False), (True, True)])
def test_training_equals_a_plain_loop(train, stored, value, grey, drop_last, fgsm):
    flags = ["--drop-last"] * drop_last + ["--attack", "fgsm", "--eps", 0.1] * fgsm
    run = train("--seed", 7, "--noise", 0, "--wd", 0.5, "--no-center", *flags)
    weights, accuracies = plain_training(grey, drop_last, fgsm)
    model = stored(run).config.load(stored(run))
    torch.testing.assert_close(list(model.parameters()), weights, atol=1e-3, rtol=0)
    assert value(run, "accuracy") == pytest.approx(accuracies[-1])
    assert value(run, "epoch_mean_accuracy") == pytest.approx(np.mean(accuracies))


@pytest.mark.parametrize("data", ["grey", "colour"])
def test_results_follow_from_the_final_weights(train, stored, value, data, request):
    path = request.getfixturevalue(data)
    run = train("--data", path, "--hidden", 40, "--center" if data == "colour" else "--no-center")
    model = stored(run).config.load(stored(run))
    on_train, on_test = (
        (model(x).argmax(1) == y).float().mean().item()
        for x, y in (tensors(path, "train"), tensors(path, "test"))
    )
    assert value(run, "accuracy") == pytest.approx(on_test) and on_test > 0.9
    assert value(run, "train_test_gap") == pytest.approx(on_train - on_test, abs=1e-6)
    assert value(run, "truncated_accuracy", k=40) == value(run, "accuracy")
    ks = [r["at"]["k"] for r in run["results"] if r["name"] == "truncated_accuracy"]
    assert sorted(ks) == [*range(1, 31), 40]
    squares = model.decompose().values[2].numpy() ** 2
    for order, top in {"positive": squares[-5:], "magnitude": np.sort(squares)[-5:]}.items():
        mass = value(run, "spectral_mass", order=order, **{"class": 2})
        assert mass == pytest.approx(top.sum() / squares.sum(), rel=1e-5)
    frame = tensors(path, "train")[0].sum(0) == 0
    energy = model.decompose().patterns()[:, -5:] ** 2
    share = (energy[..., frame].sum(2) / energy.sum(2)).mean().item()
    assert value(run, "rare_pixel_energy") == pytest.approx(share, rel=1e-4)
    assert {r["name"] for r in run["results"]} <= set(Bilinear.reports)


def test_adversarial_training_buys_robustness(train, value):
    flags = ["--noise", 0, "--eps", 0.2, "--attack-steps", 5, "--epochs", 12]
    plain, hardened = train(*flags), train(*flags, "--attack", "pgd")
    scores = {name: value(hardened, "robust_accuracy", attack=name) for name in ("fgsm", "pgd")}
    assert scores["pgd"] > value(plain, "robust_accuracy", attack="pgd") + 0.05
    assert value(hardened, "robust_accuracy", attack="worst") <= min(scores.values())


def test_each_attack_can_be_tested_at_its_own_radius(train, value):
    run = train("--test-fgsm-eps", 1e-6, "--test-pgd-eps", 1)
    assert value(run, "robust_accuracy", attack="fgsm") == value(run, "accuracy")
    assert value(run, "robust_accuracy", attack="pgd") < 0.05


def test_masks_beat_their_permuted_control(train, value, make_data):
    data = make_data("bilinear-ten", classes=10, side=20, train=400)
    run = train("--data", data, "--measures", "masks", "--hidden", 128, "--lr", 0.001)
    mask, control = (
        value(run, "mask_target_rate", mask=kind, space="hidden", pixels="all", std=0.3)
        for kind in ("dual", "permuted")
    )
    assert mask > control
    assert value(run, "mask_accuracy", mask="dual", space="pixel", pixels="rare", std=0.025) > 0.9


@pytest.mark.parametrize("layers", [2, 3])
def test_deep_models_learn_and_say_why_they_have_no_spectrum(cli, quick, value, layers):
    output = cli(
        "run",
        "bilinear",
        *quick,
        "--layers",
        layers,
        "--center",
        "--lr",
        0.003,
        "--epochs",
        20,
        "--json",
    )
    assert value(output.json, "accuracy") > 0.7
    assert f"degree {2**layers}" in output.stderr
    assert "spectral_mass" not in {r["name"] for r in output.json["results"]}


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_interrupted_and_resumed_equals_uninterrupted(cli, quick, stored, monkeypatch, precision):
    flags = ["--noise", 0.3, "--noise-prob", 0.5, "--attack", "pgd", "--attack-steps", 2]
    command = [
        "run",
        "bilinear",
        *quick,
        "--hidden",
        16,
        *flags,
        "--precision",
        precision,
        "--json",
    ]
    real, calls = training.set_gradients, []

    def interrupting(*args):
        calls.append(1)
        if len(calls) == 17:
            signal.raise_signal(signal.SIGINT)
        return real(*args)

    monkeypatch.setattr(training, "set_gradients", interrupting)
    cli(*command, code=130)
    resumed = cli(*command).json
    assert len(calls) == 6 * 7
    whole = cli(*command, "--again").json
    assert resumed["id"] != whole["id"]
    assert stored(resumed).checkpoints() == stored(whole).checkpoints()
    assert resumed["results"] == whole["results"]


@pytest.mark.parametrize(
    "flags", [["--hidden", 2], ["--batch", 5000, "--drop-last"], ["--image-size", 4]]
)
def test_extreme_settings_still_give_every_measure(train, flags):
    names = {r["name"] for r in train(*flags, "--measures", "masks")["results"]}
    assert {"accuracy", "spectral_mass", "robust_accuracy", "mask_accuracy"} <= names


def test_a_run_that_blows_up_ends_as_diverged(cli, quick):
    run = cli("run", "bilinear", *quick, "--lr", 100, "--wd", 100, "--json", code=1).json
    assert run["status"] == "diverged"


@pytest.mark.parametrize(
    "flags", [["--layers", 4], ["--eps", 8], ["--noise-prob", 2], ["--attack", "cw"]]
)
def test_bad_settings_name_their_flag(cli, quick, flags):
    assert flags[0] in cli("run", "bilinear", *quick, *flags, code=2).stderr


def test_large_images_are_refused_with_a_way_out(cli, make_data):
    path = make_data("bilinear-large", classes=2, side=130, train=12, test=4)
    assert "--image-size" in cli("run", "bilinear", "--data", path, code=2).stderr


def test_the_preset_follows_the_data_and_the_attack(grey, colour, make_data):
    def preset(data, *names, **given):
        values = paper({"data": str(data)} | given)
        return [values.get(name) for name in names]

    recipe = ("center", "drop_last", "noise_prob", "epochs")
    hundred = make_data("bilinear-hundred", classes=100, channels=3, train=600, test=100)
    assert preset(grey, *recipe) == [False, True, 0.5, 20]
    assert preset(colour, *recipe) == [True, False, 1, 20]
    assert preset(hundred, *recipe) == [True, False, 1, 60]
    attack = ("noise", "eps", "clip_attack", "test_fgsm_eps", "test_pgd_eps")
    assert preset(grey, *attack) == [0, 0.3, True, 0.25, 0.3]
    assert preset(grey, *attack, attack="fgsm") == [0.15, 0.25, False, 0.25, 0.3]
    assert preset(grey, *attack, attack="pgd") == [0.15, 0.3, True, 0.25, 0.3]
    assert preset(grey, "test_fgsm_eps", "test_pgd_eps", eps=0.1) == [None, None]


def test_an_export_gives_the_logits_without_labbook(cli, train, stored, colour, folder):
    run = train("--data", colour, "--no-center")
    cli("export", run["id"], "--to", "out")
    embed = load_file(folder / "out/model.safetensors")["embed.weight"]
    pairs, pixels = load_file(folder / "out/decomposition.safetensors"), tensors(colour, "test")[0]
    overlaps = torch.einsum("cih,nh->nci", pairs["eigenvectors"], pixels @ embed.T)
    logits = stored(run).config.load(stored(run))(pixels)
    torch.testing.assert_close(
        (pairs["eigenvalues"] * overlaps**2).sum(2), logits, atol=1e-3, rtol=0
    )
    assert json.loads((folder / "out/config.json").read_text())["class_names"][0] == "$a_"


def test_a_model_too_large_to_decompose_is_still_exported(cli, train, folder, monkeypatch):
    monkeypatch.setattr("labbook_bilinear.decomposition.MAX_ENTRIES", 4 * 16**2 - 1)
    run = train()
    assert run["status"] == "done"
    assert "spectral_mass" not in {each["name"] for each in run["results"]}
    cli("export", run["id"], "--to", "out")
    assert {file.stem for file in (folder / "out").iterdir()} == {"model", "config"}


def test_importing_the_backend_loads_nothing_heavy():
    heavy = "{'torch', 'numpy', 'matplotlib', 'pandas'}"
    code = f"import sys, labbook_bilinear; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.gpu
def test_a_gpu_learns_as_the_cpu_does(train, value, gpu):
    flags = ["--noise", 0.2, "--attack", "pgd", "--eps", 0.1, "--measures", "masks"]
    run = train(*flags, "--precision", "auto", "--device", gpu)
    assert value(run, "accuracy") > 0.9
