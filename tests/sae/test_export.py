"""Exports, read by the format's description and by SAELens itself."""

import json
import os
import subprocess

import pytest
import torch
from safetensors.torch import load_file, save_file

import labbook
from labbook_vision.activations import Activations
from labbook_vision.stream import Tap
from sae.toys import ARCHS as PLAIN

ARCHS = ["balanced", *PLAIN]

PEER = """
import sys
from safetensors.torch import load_file, save_file
from sae_lens import SAE

for folder in sys.argv[1:]:
    sae, x = SAE.load_from_disk(folder), load_file("inputs.safetensors")["x"]
    save_file({"codes": sae.encode(x), "output": sae(x)}, folder + ".safetensors")
"""


def holdout(vit):
    return torch.cat(list(Activations(vit, torch.device("cpu")).read("holdout", Tap(1))))


def by_the_format(folder, x):
    config = json.loads((folder / "cfg.json").read_text())
    w, kind = load_file(folder / "sae_weights.safetensors"), config["architecture"]
    assert w["W_enc"].shape == (config["d_in"], config["d_sae"])
    mean, std = x.mean(-1, keepdim=True), x.std(-1, keepdim=True)
    divisor = std + 1e-5
    if config["normalize_activations"] == "none":
        mean, std, divisor = 0, 1, 1
    q = ((x - mean) / divisor - w["b_dec"]) @ w["W_enc"]
    if kind == "gated":
        z = (q + w["b_gate"] > 0) * (q * w["r_mag"].exp() + w["b_mag"]).relu()
    else:
        z = (q + w["b_enc"]).relu()
    if kind == "jumprelu":
        z = z * (z > w["threshold"])
    if kind == "topk":
        z = z * (z >= z.topk(config["k"]).values[..., -1:])
    return (z @ w["W_dec"] + w["b_dec"]) * std + mean


@pytest.mark.parametrize("arch", ARCHS)
def test_an_export_keeps_the_outputs(cli, train_sae, vit, folder, arch):
    run, x = train_sae("--arch", arch, "--tokens", "cls"), holdout(vit)
    cli("export", run.id, "--to", "exported")
    torch.testing.assert_close(
        by_the_format(folder / "exported", x), labbook.open().load(run.id)(x)
    )
    metadata = json.loads((folder / "exported" / "cfg.json").read_text())["metadata"]
    assert (metadata["hook_name"], metadata["tokens"]) == ("blocks.1.hook_resid_post", "cls")


@pytest.mark.slow
def test_saelens_loads_every_export_and_agrees(cli, train_sae, vit):
    python = os.environ.get("LABBOOK_PEER_PYTHON")
    if not python:
        pytest.skip("needs SAELens: set $LABBOOK_PEER_PYTHON to a Python that has it")
    runs = {arch: train_sae("--arch", arch) for arch in ARCHS}
    runs["paper"] = train_sae("--preset", "paper")
    for name, run in runs.items():
        cli("export", run.id, "--to", name)
    x = holdout(vit)
    save_file({"x": x}, "inputs.safetensors")
    subprocess.run([python, "-c", PEER, *runs], check=True)
    for name, run in runs.items():
        sae, theirs = run.config.load(run), load_file(f"{name}.safetensors")
        assert theirs["codes"].any()
        torch.testing.assert_close(theirs, {"codes": sae.encode(x)[0], "output": sae(x)})
