"""What gets installed, and what starting labbook imports."""

import re
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

import pytest
import safetensors.numpy

from labbook.registry.tensors import dump_tensors

ROOT = Path(__file__).parents[2]


def test_the_package_list_has_every_package_in_the_tree():
    setuptools = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = {
        ".".join([name, *path.parent.relative_to(ROOT / folder).parts])
        for name, folder in setuptools["package-dir"].items()
        for path in (ROOT / folder).rglob("*.py")
    }
    assert found == set(setuptools["packages"])


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        ("--help", "torch numpy pandas sqlalchemy alembic"),
        ("run vit --help", "torch pandas sqlalchemy"),
        ("sweep sae --help", "torch pandas sqlalchemy"),
        ("backends", "torch pandas sqlalchemy"),
        ("ls", "torch pandas sqlalchemy alembic"),
        ("stats mannwhitney --metric distance --by drift", "torch sqlalchemy alembic"),
        ("run walk", "torch alembic"),
    ],
)
def test_a_command_imports_only_what_it_needs(cli, command, unwanted):
    cli("sweep", "walk", "--drift", "0,1", "--seeds", "4")
    call = [sys.executable, "-X", "importtime", "-m", "labbook", *command.split()]
    lines = subprocess.run(call, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
    assert "typer" in imported
    assert not imported & set(unwanted.split())


def test_the_state_in_the_docs_resumes_its_generator():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "backends.md").read_text(), re.S)
    exec(next(block for block in blocks if "class State" in block), names := {})
    first, resumed = names["State"](0), names["State"](1)
    first.random.normal()
    resumed.load_state_dict(safetensors.numpy.load(dump_tensors(first.state_dict())))
    assert resumed.random.normal() == first.random.normal()


def test_the_example_backend_gets_sweeps_tests_and_a_report(cli, folder):
    if find_spec("labbook_ridge") is None:
        pytest.skip("needs the example backend: pip install ./examples/ridge")
    cli("sweep", "ridge", "--name", "penalty", "--alpha", "0,1", "--seeds", "6")
    (test,) = cli("stats", "mannwhitney", "--metric", "test_error", "--by", "alpha", "--json").json
    assert test["p"] < 0.05
    cli("report")
    assert "penalty" in (folder / "report.html").read_text()
