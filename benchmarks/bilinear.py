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
from torch.utils.data import DataLoader, RandomSampler, TensorDataset

from benchmarks import processor
from benchmarks.timing import Measurement, at_its_best, in_turn, labbook, ours, skipping, timed
from labbook import open as open_book
from labbook_bilinear.model import BilinearMLP
from labbook_vision.data import identify, load

BATCH, WIDTH, EPS, STEPS = 2048, 256, 0.3, 40
PEER_BATCHES = (BATCH, 512, 1024, 4096)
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


def whole(images):
    return images // BATCH * BATCH


def training_operations(epochs, attack):
    data = load(identify(DATA).data)
    forward, both = processor.operations_per_image(PlainMLP(), (784,))
    # An attack's step goes forwards, and as far back to the pixels. Its images are then added.
    per_image = 2 * both + STEPS * 2 * forward if attack == "pgd" else both
    train, test = len(data.split("train")), len(data.split("holdout"))
    return epochs * (whole(train) * per_image + test * forward)


def peer_pgd(model):
    import torchattacks

    return torchattacks.PGD(model, EPS, 2.5 * EPS / STEPS, STEPS, random_start=False)


def plain_loop(train, test, epochs, noise, attack, batch):
    """The study's training, as one would write it: float32, a DataLoader and autograd."""
    torch.manual_seed(42)
    model = PlainMLP()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0.5)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    data = TensorDataset(*train)
    # As many images as labbook's whole batches hold, whatever the batch size.
    loader = DataLoader(data, batch, sampler=RandomSampler(data, num_samples=whole(len(data))))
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


def peer_training(epochs, noise, attack, batch):
    train, test = tensors("train"), tensors("holdout")
    peer_pgd(PlainMLP())  # its import is not timed
    adversary = peer_pgd if attack == "pgd" else None
    return timed(plain_loop, train, test, epochs, noise, adversary, batch)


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


def peer_evaluation(folder, run, batch):
    model = open_book(Path(folder, "labbook.db")).load(run)
    images, labels = tensors("holdout")
    adversary = peer_pgd(model)

    def evaluate():
        for x, y in zip(images.split(batch), labels.split(batch), strict=True):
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


def training_row(work, epochs, noise=0, attack="none", precision="auto", **variables):
    settings, peer = (epochs, noise, attack), "torchattacks" if attack == "pgd" else "plain loop"
    contenders = {"labbook": ours(labbook_training, *settings, precision, **variables)}
    contenders |= at_its_best(peer, peer_training, *settings, batches=PEER_BATCHES, **variables)
    return Measurement.of(
        work,
        in_turn(contenders),
        operations=training_operations(epochs, attack),
        fastest=ours(processor.fastest_product, precision, **variables)(),
    )


def rows():
    yield training_row("bilinear, 20 epochs", 20)
    yield training_row("the same with input noise", 20, noise=0.4)
    if processor.BF16:
        yield training_row("the same without noise, float32", 20, precision="fp32")
    if processor.has_more_than_avx2():
        yield training_row(f"the same, {processor.EMULATED}", 20, **processor.AVX2_ONLY)
    yield training_row("PGD-40 training, one epoch", 1, noise=0.15, attack="pgd")
    for kind, attack, epochs in (("undefended", "none", 20), ("PGD-trained", "pgd", 8)):
        run = train(Path(kind, "labbook.db"), "--attack", attack, "--epochs", epochs)
        contenders = {"labbook": ours(labbook_evaluation, kind, run)}
        contenders |= at_its_best("torchattacks", peer_evaluation, kind, run, batches=PEER_BATCHES)
        yield Measurement.of(f"PGD-40 evaluation, {kind} model", in_turn(contenders))
    contenders = {"labbook": ours(labbook_decomposition), "plain": ours(peer_decomposition)}
    yield Measurement.of("decomposition, 100 classes", in_turn(contenders))
