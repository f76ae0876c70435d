"""Lab books that earlier releases wrote open whole. books/write.py makes one for a release."""

import json
import shlex
import shutil
from importlib.metadata import version
from pathlib import Path

import pytest

import labbook

BOOKS = Path(__file__).with_name("books")


@pytest.fixture(params=sorted(BOOKS.glob("*.zip")), ids=lambda path: path.stem)
def expected(request, folder):
    shutil.unpack_archive(request.param, folder)
    return json.loads((folder / "expected.json").read_text())


def within(old, new):
    """A later release may add keys, but must keep every value."""
    if isinstance(old, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return type(old) is type(new) and old == new


def test_this_release_has_a_fixture():
    assert (BOOKS / f"{version('labbook')}.zip").exists()


def test_every_run_reads_as_it_did(expected, cli):
    runs = cli("export", "--format", "json").json
    for old, new in zip(expected["runs"], runs, strict=True):
        assert within(old, new), (old, new)


def test_its_sweeps_have_nothing_left_to_do(expected, cli):
    for command in expected["commands"]:
        sweep = cli(*shlex.split(command), "--dry-run", "--json").json
        assert {run["status"] for run in sweep["runs"]} == {"done"}, command


def test_its_checkpoints_and_arrays_still_serve(expected, cli):
    newest = {run["backend"]: run["id"] for run in expected["runs"]}
    for backend in ("vit", "sae", "bilinear"):
        assert list(labbook.open().load(newest[backend]).parameters())
    cli("data", "add", "images", "images.npz")
    child = cli("run", "sae", "--steps", "2", "--skip", "monosemanticity", "--json").json
    assert (child["status"], child["parent"]) == ("done", newest["vit"])
    cli("plot", newest["bilinear"], "--figure", "eigenvectors", "--out", "patterns.png")
    assert Path("patterns.png").read_bytes().startswith(b"\x89PNG")
