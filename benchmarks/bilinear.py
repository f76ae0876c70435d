"""The bilinear backend on MNIST, beside a plain PyTorch loop and torchattacks.

Each timing starts after the imports. labbook goes through its command line, lab book and
checkpoint included.
"""

import json
import os
import shutil
import tempfile
from pathlib import Path

import torch
import torch._dynamo  # the first optimizer imports it, on both sides
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.timing import Row, in_turn, labbook, ours, skipping, theirs, timed
from labbook import open as open_book
from labbook_bilinear.model import BilinearMLP
from labbook_vision.data import identify, load

BATCH, WIDTH, EPS, STEPS = 2048, 256, 0.3, 40
DATA = os.environ["LABBOOK_BENCH_MNIST"]


class PlainMLP(nn.Module):
    def __init__(self, pixels=784, classes=10):
        super().__init__()
        self.embed = nn.Linear(pixels, WIDTH, bias=False)
        self.block = nn.Linear(WIDTH, 2 * WIDTH, bias=False)
        self.head = nn.Linear(WIDTH, classes, bias=False)

    def forward(self, images):
        left, right = self.block(self.embed(images.flatten(1))).chunk(2, dim=1)
        return self.head(left * right)


def tensors(split):
    images = load(identify(DATA).data)
    indices = images.split(split)
    return torch.from_numpy(images.images[indices]) / 255, torch.from_numpy(images.labels[indices])


def peer_pgd(model):
    import torchattacks

    return torchattacks.PGD(model, EPS, 2.5 * EPS / STEPS, STEPS, random_start=False)


def plain_loop(train, test, epochs, noise=0.0, attack=None):
    """The study's training, as one would write it: float32, a DataLoader and autograd."""
    torch.manual_seed(42)
    model = PlainMLP()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0.5)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    loader = DataLoader(TensorDataset(*train), BATCH, shuffle=True, drop_last=True)
    adversary = attack and attack(model)
    for _ in range(epochs):
        for images, labels in loader:
            if noise:
                hit = torch.rand(len(images)) < 0.5
                images[hit] += noise * torch.randn(int(hit.sum()), *images.shape[1:])
            loss = F.cross_entropy(model(images), labels)
            if adversary:
                loss = (loss + F.cross_entropy(model(adversary(images, labels)), labels)) / 2
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        schedule.step()
        with torch.no_grad():
            (model(test[0]).argmax(1) == test[1]).float().mean().item()


def peer_training(epochs, noise, attack):
    train, test = tensors("train"), tensors("holdout")
    peer_pgd(PlainMLP())  # its import is not timed
    return timed(plain_loop, train, test, epochs, noise, peer_pgd if attack == "pgd" else None)


def train(db, *flags):
    paper = ("run", "bilinear", "--preset", "paper", "--data", DATA, *skipping("bilinear"))
    return json.loads(labbook(*paper, *flags, "--again", "--db", db, "--json"))["id"]


def labbook_training(epochs, noise, attack, precision):
    train("bilinear.db", "--epochs", 1, "--hidden", 2)  # imports
    flags = ("--epochs", epochs, "--noise", noise, "--attack", attack, "--precision", precision)
    return timed(train, "bilinear.db", *flags)


def labbook_evaluation(folder, run):
    """PGD-40 on the test set, and also FGSM, and loading the model and the images."""
    train("bilinear.db", "--epochs", 1, "--hidden", 2)
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        db = shutil.copytree(folder, Path(scratch, "copy")) / "labbook.db"
        return timed(labbook, "eval", run, "--measures", "robustness", "--db", db)


def peer_evaluation(folder, run):
    model = open_book(Path(folder, "labbook.db")).load(run)
    images, labels = tensors("holdout")
    adversary = peer_pgd(model)

    def evaluate():
        for x, y in zip(images.split(BATCH), labels.split(BATCH), strict=True):
            ((model(x).argmax(1) == y) & (model(adversary(x, y)).argmax(1) == y)).sum().item()

    return timed(evaluate)


def peer_decomposition():
    """CIFAR-100's shape: all interaction matrices, their eigenpairs, and ten patterns a class."""
    model = PlainMLP(3072, 100).requires_grad_(False)
    left, right = model.block.weight.chunk(2)

    def decompose():
        interactions = torch.einsum("co,oi,oj->cij", model.head.weight, left, right)
        _, vectors = torch.linalg.eigh((interactions + interactions.mT) / 2)
        return vectors[..., -10:].mT @ model.embed.weight

    return timed(decompose)


def labbook_decomposition():
    model = BilinearMLP((3, 32, 32), 100, WIDTH, 1, center=True)
    return timed(lambda: model.decompose().outermost(10).patterns())


def rows():
    for work, settings, precision in [
        ("bilinear, 20 epochs", (20, 0, "none"), "auto"),
        ("the same with input noise", (20, 0.4, "none"), "auto"),
        ("the same without noise, float32", (20, 0, "none"), "fp32"),
        ("PGD-40 training, one epoch", (1, 0.15, "pgd"), "auto"),
    ]:
        peer = "torchattacks" if "pgd" in settings else "plain loop"
        contenders = {
            "labbook": ours(labbook_training, *settings, precision),
            peer: theirs(peer_training, *settings),
        }
        yield Row.of(work, in_turn(contenders))
    for kind, attack, epochs in (("undefended", "none", 20), ("PGD-trained", "pgd", 8)):
        run = train(Path(kind, "labbook.db"), "--attack", attack, "--epochs", epochs)
        contenders = {
            "labbook": ours(labbook_evaluation, kind, run),
            "torchattacks": theirs(peer_evaluation, kind, run),
        }
        yield Row.of(f"PGD-40 evaluation, {kind} model", in_turn(contenders))
    contenders = {"labbook": ours(labbook_decomposition), "plain": ours(peer_decomposition)}
    yield Row.of("decomposition, 100 classes", in_turn(contenders))
