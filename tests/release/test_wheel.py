"""The wheel, built from the sdist as an index would build it, and used away from this tree."""

import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
FOLDERS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]


def run(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy without the leftovers of earlier builds, which could hide a missing file."""
    copy = tmp_path_factory.mktemp("source") / "labbook"
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "*.db.files")
    shutil.copytree(ROOT, copy, ignore=ignored)
    return copy


@pytest.fixture(scope="module")
def dist(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, source)
    return folder


def test_the_wheel_has_every_file_of_the_packages_and_the_sdist_no_lab_book(source, dist):
    wanted = {
        str(Path(*package.split("."), path.relative_to(source / folder)))
        for package, folder in FOLDERS.items()
        for path in (source / folder).rglob("*")
        if path.is_file()
    }
    with zipfile.ZipFile(next(dist.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == wanted
    with tarfile.open(next(dist.glob("*.tar.gz"))) as sdist:
        assert not [name for name in sdist.getnames() if name.endswith(".db")]


def test_the_installed_wheel_does_the_main_job_in_an_empty_folder(dist, tmp_path_factory, folder):
    home = tmp_path_factory.mktemp("venv")
    venv.create(home)
    python, labbook = home / "bin" / "python", home / "bin" / "labbook"
    pip = [sys.executable, "-m", "pip", "--python", python]
    run(*pip, "install", "--no-deps", next(dist.glob("*.whl")))
    # Borrow the dependencies, which take gigabytes. A bare path activates no editable install.
    site = Path(sysconfig.get_path("purelib", vars={"base": str(home)}))
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    tiny = "--depth 1 --width 16 --image-size 8 --epochs 1 --classes 3 --per-class 24"
    for command in (
        f"sweep vit --name wd --wd 0,5 --seeds 4 {tiny}",
        "sweep sae --parent wd --steps 10 --expansion 2 --skip monosemanticity",
        "run bilinear --hidden 8 --image-size 8 --epochs 1",
        "study collapse --copy mine.toml",
        "report",
    ):
        run(labbook, *command.split())
    assert "n = 4 v 4 vit runs" in run(
        labbook, "stats", "mannwhitney", "--metric", "explained_variance", "--by", "wd"
    )
    assert "8 vit runs" in (folder / "report.html").read_text()
    for package in FOLDERS:
        where = run(python, "-c", f"import {package} as package; print(package.__file__)")
        assert Path(where).is_relative_to(site)
