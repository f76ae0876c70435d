"""The pretrained backend from the command line: names, weights, the head, and mistakes."""

import shutil
import subprocess
import sys

import huggingface_hub
import numpy as np
import pytest
import scipy.optimize
import scipy.special
import torch
from safetensors.torch import load_file

from labbook.errors import LabbookError
from labbook.execution.stored import all_runs, open_run
from labbook_pretrained import Pretrained, head, loading
from labbook_pretrained.config import EXAMPLE

OWN = ["--model", EXAMPLE, "--weights", "own.safetensors", "--image-size", 28]


@pytest.fixture
def offline(monkeypatch):
    def refuse(*_, **__):
        raise TimeoutError

    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", refuse)


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        ("--model nonsense", 2, 'There is no model "nonsense"'),
        ("--model vit_small_patch14_dinov2.lvd142", 2, f'Did you mean "{EXAMPLE}"'),
        ("--model resnet18", 2, "not a vision transformer"),
        ("--model swin_tiny_patch4_window7_224", 2, "not a vision transformer"),
        ("--model RN50.openai", 2, "not a vision transformer"),
        (f"--model {EXAMPLE} --image-size 100", 2, "Use --image-size 98 or 112"),
        (f"--model {EXAMPLE} --image-size 1022", 2, "Use at most 896"),
        (f"--model {EXAMPLE} --weights absent.pt", 2, "absent.pt: No such file"),
        (f"--model {EXAMPLE}", 1, "could not be downloaded"),
    ],
)
def test_a_mistake_gets_one_message_and_no_run(cli, book, offline, flags, code, message):
    stderr = cli("run", "sae", *flags.split(), code=code).stderr
    assert message in " ".join(stderr.split()) and stderr.count("Error") <= 2
    assert not all_runs(book)


@pytest.mark.parametrize(
    ("given", "name", "size"),
    [
        ("timm/vit_small_patch14_dinov2", EXAMPLE, 224),  # published at 518
        ("ViT-B-32.openai", "ViT-B-32-quickgelu.openai", 224),
        ("ViT-B-16-SigLIP-256.webli", "ViT-B-16-SigLIP-256.webli", 224),
    ],
)
def test_names_and_sizes_are_resolved(given, name, size):
    resolved = loading.resolved(Pretrained(model=given))
    assert (resolved["model"], resolved["image_size"]) == (name, size)


def test_weights_that_do_not_fit_are_refused(cli, weights, folder):
    weights(EXAMPLE, 28)
    stored = load_file("own.safetensors")
    del stored["blocks.1.mlp.fc1.weight"]
    torch.save(stored, "short.pt")
    (folder / "text.pt").write_text("no weights")
    for file in ("short.pt", "text.pt"):
        stderr = cli("run", "pretrained", *OWN, "--weights", file, code=2).stderr
        assert "does not hold the weights" in " ".join(stderr.split())


def test_the_lab_book_holds_neither_the_backbone_nor_its_path(cli, book, weights, photos, folder):
    weights(EXAMPLE, 28)
    child = cli("run", "sae", *OWN, "--data", "sorted", "--steps", 5, "--json").json
    parent = open_run(book, child["parent"])
    assert set(parent.weights()) == {"backbone", "head.weight", "head.bias"}
    assert parent.config.weights.startswith("own.safetensors@")
    assert str(folder).encode() not in book.path.read_bytes()

    (folder / "moved").mkdir()
    shutil.move("own.safetensors", "moved")
    assert "have moved or changed" in " ".join(cli("run", "sae", "--k", 2, code=1).stderr.split())
    again = [*OWN, "--weights", "moved/own.safetensors", "--data", "sorted", "--json"]
    assert cli("run", "pretrained", *again).json["id"] == parent.id
    cli("run", "sae", "--k", 2, "--steps", 5)
    cli("export", parent.id, "--to", "exported")
    assert load_file("exported/head.safetensors")["weight"].shape == (2, 32)


def test_seeds_share_a_checkpoint_and_sizes_never_do(cli, book, weights, photos):
    weights(EXAMPLE, 28)
    cli(
        "sweep",
        "pretrained",
        *OWN[:4],
        "--image-size",
        "28,42",
        "--data",
        "flat,sorted",
        "--seeds",
        2,
    )
    hashes = [open_run(book, run).checkpoints()["final"] for run in all_runs(book)]
    assert (len(hashes), len(set(hashes))) == (8, 4)


def test_jobs_are_not_sent_without_the_weights(offline):
    with pytest.raises(LabbookError, match="could not be downloaded") as raised:
        Pretrained(image_size=28).fetch(None, [])
    assert type(raised.value) is LabbookError


def test_the_head_is_a_penalized_logistic_regression():
    random = np.random.default_rng(0)
    labels = np.arange(90) % 3
    x = random.normal(size=(90, 4)) + random.normal(size=(3, 4))[labels]

    def loss(flat):
        logits = x @ flat[:12].reshape(3, 4).T + flat[12:]
        misfit = -scipy.special.log_softmax(logits, 1)[np.arange(90), labels].mean()
        return misfit + 0.01 / 2 * flat[:12] @ flat[:12]

    start = torch.zeros(3, 4), torch.zeros(3)
    weight, _ = head.regression(torch.tensor(x).float(), torch.tensor(labels), *start, 0.01)
    expected = scipy.optimize.minimize(loss, np.zeros(15)).x[:12]
    np.testing.assert_allclose(weight.flatten(), expected, atol=5e-3)


def test_importing_the_backend_imports_no_torch():
    code = "import sys, labbook_pretrained; assert not {'torch', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_frozen_models_are_compared_by_their_saes_seeds(cli, weights, photos):
    weights(EXAMPLE, 28)
    flags = "--data flat --seeds 4 --steps 2 --dict-size 16 --skip recovery,recovery_all_tokens"
    cli("sweep", "sae", *OWN[:4], "--image-size", "28,42", *flags.split())
    test = ("stats", "mannwhitney", "--metric", "explained_variance", "--by", "image_size")
    printed = cli(*test).stdout
    words = " ".join(printed.split())
    assert "n = 4 v 4 sae runs" in words and "trained on only 2 pretrained runs" in words
