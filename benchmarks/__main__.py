"""Runs the benchmarks in a scratch folder, and prints a Markdown table as the rows arrive."""

import argparse
import contextlib
import importlib
import os
import tempfile
from pathlib import Path

from benchmarks.timing import spelt

GROUPS = [
    *("vit", "sae", "topk", "pretrained", "defaults", "bilinear"),
    *("recording", "queries", "features", "measures", "importing", "browser"),
]


def line(row):
    peers = sorted(row.peers.items(), key=lambda peer: peer[1])
    cells = [f"{name}: {spelt(s, row.items)} ({s / row.seconds:.1f}x)" for name, s in peers]
    own = row.remark or spelt(row.seconds, row.items)
    if row.operations:
        share = row.operations / row.seconds / row.fastest
        own += f", {share:.0%} of {row.fastest / 1e9:,.0f} GFLOP/s"
    return f"| {row.work} | {own} | {'; '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="|".join(GROUPS), help="default: all")
    parser.add_argument("--mnist", default="mnist", help="a local copy, in place of a download")
    parser.add_argument("--cifar", default="cifar100", help="likewise; 6,050 images or more")
    parser.add_argument("--tune", action="store_true", help="search the peers' learning rates")
    parser.add_argument("--rounds", type=int, default=3, help="timings behind each median")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"there is no group {unknown.pop()}")
    for name, local in {"MNIST": Path(arguments.mnist), "CIFAR": Path(arguments.cifar)}.items():
        os.environ[f"LABBOOK_BENCH_{name}"] = str(local.resolve() if local.exists() else local)
    os.environ["LABBOOK_BENCH_TUNE"] = "1" if arguments.tune else ""
    os.environ["LABBOOK_BENCH_ROUNDS"] = str(arguments.rounds)
    os.environ["LABBOOK_ENERGY"] = "off"
    print("| Work | labbook | Peers, fastest first (labbook's speed-up) |\n|---|--:|---|")
    modules = [importlib.import_module(f"benchmarks.{name}") for name in arguments.groups or GROUPS]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        # Caches start empty, and made-up data sets stay out of the user's own. CLIP stays put.
        os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
        os.environ["XDG_CONFIG_HOME"] = os.environ["XDG_CACHE_HOME"] = folder
        for module in modules:
            for row in module.rows():
                print(line(row), flush=True)


main()
