"""The features that have no peer, each small and ten times as large.

Commands are timed as whole processes, and Python calls after their imports.
"""

import shlex
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import labbook
from benchmarks.queries import fill_labbook, make_runs
from benchmarks.timing import LABBOOK, ours, process, small_and_large, timed

IMAGES, RUNS, CLASSES = (10_000, 100_000), (1_000, 10_000), 43
COMMANDS = {
    "stats effects": "--metric dead --by wd",
    "stats power": "--metric dead --by wd --difference 0.2",
    "plot": "--y dead --x layer --by wd --out {name}.png",
    "report": "--out {name}.html",
    "export": "--out {name}.csv",
    "import": "{name}.csv --db imported-{name}.db",
    "merge": "{name}.db --db merged-{name}.db",
    "watch": "--once",
    "note": "sae 'A remark.'",
    "tag": "sae best",
    "rename": "sae saes",
}
CALLS = {
    "stats effects": lambda book: book.effects("dead", "wd"),
    "stats power": lambda book: book.power("dead", "wd", 0.2),
    "plot": lambda book: book.plot("dead", "layer", "wd").savefig("python.png"),
    "report": lambda book: book.report("python.html"),
}


def write_layouts(count):
    """PNG files of GTSRB's sizes in class folders, and the same as a table and as Parquet."""
    random, root, rows = np.random.default_rng(0), Path(f"images-{count}"), []
    for index in range(count):
        side = int(random.integers(28, 72))
        coarse = Image.fromarray(random.integers(256, size=(12, 12, 3), dtype=np.uint8))
        file = root / str(index % CLASSES) / f"{index}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        coarse.resize((side, side)).save(file, compress_level=1)
        rows.append({"image": file, "label": index % CLASSES})
    table, parquet, listed = pd.DataFrame(rows), Path(f"train-{count}.parquet"), root / "labels.csv"
    yield "PNG files", root
    table.assign(image=[file.relative_to(root) for file in table.image]).to_csv(listed, index=False)
    yield "PNG files with a table of labels", listed
    table.assign(image=[{"bytes": file.read_bytes()} for file in table.image]).to_parquet(parquet)
    yield "images in Parquet", parquet


def data_seconds(count):
    seconds = {}
    for index, (layout, path) in enumerate(write_layouts(count)):
        name = f"images-{count}-{index}"
        add = partial(process, LABBOOK, "data", "add", name, path, XDG_CACHE_HOME=Path.cwd() / name)
        seconds[f"first load of {layout}"] = timed(add)
        seconds[f"second load of {layout}"] = timed(add)
    return seconds


def call_seconds(command, count):
    CALLS[command](labbook.open("imports.db"))
    return timed(CALLS[command], labbook.open(f"runs-{count}.db"))


def book_seconds(count):
    name, seconds = f"runs-{count}", {}
    fill_labbook(Path(f"{name}.db"), *make_runs(count))
    for command, rest in COMMANDS.items():
        words = shlex.split(f"{command} {rest.format(name=name)}")
        run = partial(process, LABBOOK, *words, LABBOOK_DB=f"{name}.db")
        seconds[f"`{command}`"] = timed(run)
        if command in CALLS:
            seconds[f"`{command}` from Python"] = ours(call_seconds, command, count)()
    return seconds


def rows():
    fill_labbook(Path("imports.db"), *make_runs(80))
    yield from small_and_large(book_seconds, RUNS, " runs")
    yield from small_and_large(data_seconds, IMAGES, "")
