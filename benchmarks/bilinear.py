"""Time the bilinear backend beside a plain PyTorch loop and torchattacks.

    python benchmarks/bilinear.py MNIST_FOLDER [--only NAME ...] [--repeats 3] [--short]

Each timing has a process of its own, so that neither side inherits the other's heap, and starts
after the imports. labbook goes through its command line, lab book and checkpoint included.
"""

import argparse
import contextlib
import io
import multiprocessing
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import torch
import torch._dynamo  # the first optimizer imports it, on both sides
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import labbook
from labbook.cli.main import main as labbook_main
from labbook_bilinear.model import BilinearMLP
from labbook_vision.data import identify, load

BATCH, WIDTH, EPS, STEPS = 2048, 256, 0.3, 40
MEASURES = "accuracy,spectrum,robustness"


class PlainMLP(nn.Module):
    def __init__(self, pixels=784, classes=10):
        super().__init__()
        self.embed = nn.Linear(pixels, WIDTH, bias=False)
        self.block = nn.Linear(WIDTH, 2 * WIDTH, bias=False)
        self.head = nn.Linear(WIDTH, classes, bias=False)

    def forward(self, images):
        left, right = self.block(self.embed(images.flatten(1))).chunk(2, dim=1)
        return self.head(left * right)


def timed(work):
    """Wall and CPU seconds."""
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - wall, time.process_time() - cpu


def tensors(data, split):
    images = load(identify(data).data)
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


def peer_training(data, epochs, noise=0.0, pgd=False):
    train, test = tensors(data, "train"), tensors(data, "holdout")
    if pgd:
        peer_pgd(PlainMLP())  # its import is not timed
    return timed(partial(plain_loop, train, test, epochs, noise, peer_pgd if pgd else None))


def command(*words):
    with contextlib.redirect_stdout(io.StringIO()):
        try:
            labbook_main([str(word) for word in words])
        except SystemExit as ended:
            if ended.code:
                raise


def train_in(db, data, *flags):
    paper = ["run", "bilinear", "--preset", "paper", "--data", data]
    command(*paper, *flags, "--skip", MEASURES, "--db", db)


def labbook_training(data, epochs, noise=0.0, pgd=False, precision="auto"):
    flags = ["--epochs", epochs, "--noise", noise, "--attack", "pgd" if pgd else "none"]
    with tempfile.TemporaryDirectory() as folder:
        db = Path(folder, "labbook.db")
        train_in(db, data, "--epochs", 1, "--hidden", 2)  # imports, and the empty lab book
        return timed(partial(train_in, db, data, *flags, "--precision", precision))


def trained(folder, data, flags):
    """The lab book in `folder`, with one run in it. It is trained once, for all timings."""
    folder.mkdir(exist_ok=True)
    train_in(folder / "labbook.db", data, *flags)
    return labbook.open(folder / "labbook.db").frame()["id"].iloc[0]


def labbook_evaluation(folder, data, flags):
    """PGD-40 on the test set, and also FGSM, and loading the model and the images."""
    run = trained(folder, data, flags)
    with tempfile.TemporaryDirectory() as scratch:
        db = shutil.copytree(folder, Path(scratch, "copy")) / "labbook.db"
        return timed(partial(command, "eval", run, "--measures", "robustness", "--db", db))


def peer_evaluation(folder, data, flags):
    run = in_fresh_process(partial(trained, folder, data, flags))
    model = labbook.open(folder / "labbook.db").load(run)
    images, labels = tensors(data, "holdout")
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
    return timed(lambda: model.decompose().end(10).patterns())


def cases(data, scratch, short=False):
    """For each piece of work, the function that times the peer and the one that times labbook."""
    epochs = 4 if short else 20

    def training(precision="auto", **settings):
        ours = partial(labbook_training, data, precision=precision, **settings)
        return partial(peer_training, data, **settings), ours

    def evaluation(attack):
        setting = (Path(scratch, attack), data, ("--attack", attack, "--epochs", epochs))
        return partial(peer_evaluation, *setting), partial(labbook_evaluation, *setting)

    return {
        "training": training(epochs=epochs),
        "training-noise": training(epochs=epochs, noise=0.4),
        "training-fp32": training("fp32", epochs=epochs),
        "pgd-training": training(epochs=1, noise=0.15, pgd=True),
        "pgd-evaluation": evaluation("none"),
        "pgd-evaluation-robust": evaluation("pgd"),
        "decomposition": (peer_decomposition, labbook_decomposition),
    }


def in_fresh_process(function):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function).result()


def compare(peer, ours, repeats=3):
    """The median (wall, CPU) seconds of the peer and of labbook, timed in turn."""
    rounds = [(in_fresh_process(peer), in_fresh_process(ours)) for _ in range(repeats)]
    sides = zip(*rounds, strict=True)
    return [tuple(map(median, zip(*side, strict=True))) for side in sides]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="MNIST, by name or path")
    parser.add_argument("--only", nargs="+", choices=cases("", ""))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--short", action="store_true", help="4 epochs instead of 20")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = cases(args.data, scratch, args.short)
        for name in args.only or work:
            theirs, mine = compare(*work[name], args.repeats)
            for clock, before, after in zip(("wall", "CPU"), theirs, mine, strict=True):
                times = f"peer {before:6.2f} s   labbook {after:6.2f} s"
                print(f"{name:22} {clock:4} {times}   {before / after:4.1f}x", flush=True)


if __name__ == "__main__":
    main()
