"""Writes a release's upgrade fixture: python tests/release/books/write.py

The archive holds a small lab book with its checkpoints, the images that it was trained on, the
commands that made it, and what the release read back from it. Never rewrite an older one.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np

VIT = "--depth 2 --width 8 --image-size 8 --patch 4 --epochs 2 --batch 16 --data images.npz"
TRAINING = [
    f"sweep vit --name wd --wd 0,5 --seeds 2 {VIT}",
    "sweep sae --name saes --parent wd --arch relu,topk --expansion 2 --steps 20 "
    "--skip monosemanticity",
    "sweep bilinear --name widths --hidden 8 --seeds 2 --epochs 2 --data images.npz",
]
RESULTS = """\
model,wd,label,layer,dead,status
a,0,007,3,0.5,done
a,0,007,10,NaN,done
b,0.1,=1+1,3,-inf,done
b,0.1,=1+1,10,,failed
"""
SCRIPT = """\
import labbook

with labbook.init(project="own", name="first try", tags=["pilot"], config={"lr": 0.1}) as run:
    run.log({"loss": 0.5}, step=1)
"""
LABELS = ["tag wd baseline", "note wd 'Short runs, für den Test.'"]


def labbook(command):
    call = [sys.executable, "-m", "labbook", *shlex.split(command)]
    return subprocess.run(call, stdout=subprocess.PIPE, text=True, check=True).stdout


def write_images():
    draw = np.random.default_rng(0)
    labels = np.arange(120) % 3
    pixels = draw.integers(0, 200, (3, 8, 8, 3))[labels] + draw.integers(0, 50, (120, 8, 8, 3))
    np.savez_compressed("images.npz", x_train=pixels.astype(np.uint8), y_train=labels)


def fill():
    write_images()
    for command in TRAINING:
        labbook(command)
    Path("results.csv").write_text(RESULTS)
    labbook("import results.csv --backend other --metrics dead --unit model --sweep été")
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
    for command in LABELS:
        labbook(command)
    runs = json.loads(labbook("export --format json"))
    Path("expected.json").write_text(json.dumps({"commands": TRAINING, "runs": runs}))


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name(version("labbook"))
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as home:
        os.environ |= {"XDG_CACHE_HOME": home, "XDG_CONFIG_HOME": home, "LABBOOK_DB": "labbook.db"}
        os.chdir(folder)
        fill()
        labbook("gc")
        shutil.make_archive(str(archive), "zip", folder)
