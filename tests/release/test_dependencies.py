"""pyproject.toml declares what the source imports, and nothing else."""

import ast
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text())
FRAMEWORKS = {"lightning", "transformers"}
"""Only the callbacks for these import them, and whoever uses one has the framework."""


def imported():
    folders = SETTINGS["tool"]["setuptools"]["package-dir"]
    names = set()
    for path in (path for each in folders.values() for path in (ROOT / each).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names.add(node.module)
            elif isinstance(node, ast.Call) and ast.unparse(node.func) == "library":
                names.add(node.args[0].value)  # how the importers load a tracker's reader
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names - folders.keys()


def pins():
    """What users install, as `make test-lowest` pins it."""
    script = [sys.executable, ROOT / ".ci" / "lowest.py"]
    lines = subprocess.run(script, capture_output=True, text=True, check=True).stdout.splitlines()
    return [Requirement(line) for line in lines]


def test_every_dependency_has_a_minimum_to_test():
    loose = [pin.name for pin in pins() if not str(pin.specifier).startswith("==")]
    assert loose == ["pydantic_core"]  # pydantic pins it


def test_imports_and_dependencies_match():
    owners = packages_distributions() | {"mlflow": ["mlflow-skinny"]}  # it may not be installed
    used = {canonicalize_name(owners.get(name, [name])[0]) for name in imported() - FRAMEWORKS}
    assert used == {canonicalize_name(pin.name) for pin in pins()}
