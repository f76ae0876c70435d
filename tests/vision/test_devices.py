"""The code for CUDA and MPS, run on a mock of a GPU and compared with the CPU's."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from torch.utils import backend_registration

SAE = "run sae --steps 3 --expansion 2 --batch 8 --skip monosemanticity"
BILINEAR = "run bilinear --data a.npz --hidden 8 --epochs 2 --attack-steps 2"
VIT = "run vit --data a.npz --image-size 8 --patch 4 --depth 2 --width 8 --epochs 2 --batch 32"
ALIKE = [
    f"{VIT} --augment full --flip --normalize paper",
    f"{SAE} --measures ablation --hook mlp",
    f"{SAE} --l1 1 --measures ablation,validation --views 1",
    f"{SAE} --preset paper --tokens all",
    *(f"{SAE} --arch {arch}" for arch in ("gated", "jumprelu", "topk", "matryoshka")),
    f"{BILINEAR} --attack pgd --noise 0 --measures masks",
]
OWN_DRAWS = [f"{VIT} --dropout 0.1", f"{BILINEAR} --noise-kind image-l2"]
SMOOTH = {  # counts and accuracies can jump with rounding
    *("cross_entropy", "effective_rank", "explained_variance", "recon_ce", "ce_zero"),
    *("margin_drop", "test_loss", "spectral_mass", "effective_pixels"),
}


@pytest.mark.skipif(
    not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="this torch can't mock a GPU",
)
def test_every_backend_gives_the_cpus_results_on_another_device(cli, monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 256, (150, 8, 8, 3), dtype=np.uint8)
    pixels[:, 0] = 0  # rarely lit, for the masks
    np.savez("a.npz", x_train=pixels, y_train=np.arange(150) % 3)
    monkeypatch.setenv("LABBOOK_SNAPSHOT_SECONDS", "0")
    common = "--precision fp32 --device cpu --json"
    commands = [f"{each} {common}" for each in ALIKE + OWN_DRAWS]
    script = Path(__file__).with_name("mock_gpu.py")
    output = subprocess.check_output([sys.executable, script, *commands], text=True)

    runs = dict(zip(commands, printed(output), strict=True))
    for command, mocked in list(runs.items())[: len(ALIKE)]:
        plain = cli(*command.split(), "--db", "cpu.db").json
        assert values(mocked) == pytest.approx(values(plain), rel=1e-3, abs=1e-5), command


def printed(text):
    while text := text.lstrip():
        run, end = json.JSONDecoder().raw_decode(text)
        text = text[end:]
        yield run


def values(run):
    found = {(r["name"], str(r["at"])): r["value"] for r in run["results"] if r["name"] in SMOOTH}
    assert found
    return found
