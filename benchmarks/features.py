"""The features that have no peer, each small and ten times as large, as whole commands."""

from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.queries import fill_labbook, make_runs
from benchmarks.timing import LABBOOK, Measurement, process, timed


def make_folder(root, count):
    """PNG files of GTSRB's sizes, in 43 class folders."""
    random = np.random.default_rng(0)
    for index in range(count):
        side = int(random.integers(28, 72))
        coarse = Image.fromarray(random.integers(256, size=(12, 12, 3), dtype=np.uint8))
        folder = root / str(index % 43)
        folder.mkdir(parents=True, exist_ok=True)
        coarse.resize((side, side)).save(folder / f"{index}.png", compress_level=1)


def data_rows(count):
    root = Path(f"images-{count}")
    make_folder(root, count)
    for which in ("first", "second"):
        seconds = timed(process, LABBOOK, "data", "add", root.name, root)
        yield Measurement(f"{which} load of {count:,} PNG files", seconds)


def book_rows(count):
    book, table = Path(f"features-{count}.db"), f"runs-{count}.csv"
    fill_labbook(book, *make_runs(count))
    for label, words in {
        "report": ["report", "--out", f"report-{count}.html", "--db", book],
        "merge": ["merge", book, "--db", f"merged-{count}.db"],
        "export": ["export", "--out", table, "--db", book],
        "import": ["import", table, "--db", f"imported-{count}.db"],
    }.items():
        yield Measurement(f"`{label}`, {count:,} runs", timed(process, LABBOOK, *words))


def rows():
    for count in (10_000, 100_000):
        yield from data_rows(count)
    for count in (1_000, 10_000):
        yield from book_rows(count)
