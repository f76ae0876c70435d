"""Small runs of every backend on a device and on the CPU, and how far their results differ."""

import json

import numpy as np
import timm
import torch
from safetensors.torch import save_file

from benchmarks.timing import labbook

SAE = "sae --steps 3 --expansion 2 --batch 8 --skip monosemanticity"
BILINEAR = "bilinear --data a.npz --hidden 8 --epochs 2 --attack-steps 2"
VIT = "vit --data a.npz --image-size 8 --patch 4 --depth 2 --width 8 --epochs 2 --batch 32"
FROZEN = "test_vit.r160_in1k"
COMPARED = {  # in order: an SAE takes the newest model as its parent
    "vit": f"{VIT} --augment full --flip --normalize paper",
    "sae on an MLP's output": f"{SAE} --measures ablation --hook mlp",
    "sae relu": f"{SAE} --l1 1 --measures ablation,validation --views 1",
    "sae paper preset": f"{SAE} --preset paper --tokens all",
    "sae gated": f"{SAE} --arch gated",
    "sae jumprelu": f"{SAE} --arch jumprelu",
    "sae topk": f"{SAE} --arch topk",
    "sae matryoshka": f"{SAE} --arch matryoshka",
    "bilinear": f"{BILINEAR} --attack pgd --noise 0 --measures masks",
    "bilinear, three layers": f"{BILINEAR} --layers 3 --noise 0",
    "pretrained": f"pretrained --data a.npz --model {FROZEN} --weights w.safetensors "
    "--image-size 32",
    "sae on the frozen model": SAE,
}
UNCOMPARED = {  # these draw on the device, or may compute in bf16
    "vit with dropout": f"{VIT} --dropout 0.1",
    "sae, default precision": SAE,
    "bilinear with noise": f"{BILINEAR} --noise-kind image-l2",
}
SMOOTH = {  # counts and accuracies can jump with rounding
    *("cross_entropy", "effective_rank", "explained_variance", "recon_ce", "ce_zero"),
    *("margin_drop", "test_loss", "spectral_mass", "effective_pixels"),
}
SMALL = 0.01
"""A result below this is compared as if it were this large."""


def compare(device):
    """For each run by name: its largest relative `difference`, an `error`, or neither."""
    write_inputs()
    outcomes = {}
    for name, command in (COMPARED | UNCOMPARED).items():
        try:
            if name in COMPARED:
                found = results(f"{command} --precision fp32", device, "device.db")
                expected = results(f"{command} --precision fp32", "cpu", "cpu.db")
                outcomes[name] = {"difference": difference(found, expected)}
            else:
                results(command, device, "device.db")
                outcomes[name] = {}
        except RuntimeError as error:
            outcomes[name] = {"error": str(error)}
    return outcomes


def write_inputs():
    pixels = np.random.default_rng(0).integers(0, 256, (150, 8, 8, 3), dtype=np.uint8)
    pixels[:, 0] = 0  # rarely lit, for the masks
    np.savez("a.npz", x_train=pixels, y_train=np.arange(150) % 3)
    torch.manual_seed(0)
    save_file(timm.create_model(FROZEN, img_size=32).state_dict(), "w.safetensors")


def results(command, device, db):
    run = json.loads(labbook("run", *command.split(), "--device", device, "--db", db, "--json"))
    smooth = [each for each in run["results"] if each["name"] in SMOOTH]
    return {(each["name"], str(each["at"])): float(each["value"]) for each in smooth}


def difference(found, expected):
    """NaN if a result is missing or NaN on either side."""
    if not expected or found.keys() != expected.keys():
        return float("nan")
    gaps = [abs(found[key] - value) / max(abs(value), SMALL) for key, value in expected.items()]
    return float(np.max(gaps))
