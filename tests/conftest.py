"""Every test gets its own folder and lab book; the session gets its own cache and config."""

import json
import os
import re
import shutil
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest

from labbook.cli.main import main
from labbook.registry.database import Database

ROOT = Path(__file__).parents[1]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI provides all but a GPU, so there any other skip hides a test that never ran."""
    report = yield
    strict = os.environ.get("LABBOOK_TEST_NO_SKIPS")
    if strict and report.skipped and not re.search("CUDA|GPU|MPS", str(report.longrepr)):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session", autouse=True)
def signals():
    """Background jobs ignore SIGINT, nohup SIGHUP, and labbook leaves an ignored signal alone."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    models = os.environ.get("HF_HOME", Path.home() / ".cache" / "huggingface")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", str(models))  # slow tests download a model only once
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        patch.setenv("XDG_CONFIG_HOME", str(folder / "config"))
        patch.setenv("LABBOOK_DB", str(folder / "labbook.db"))
        patch.setenv("LABBOOK_ENERGY", "off")
        yield folder


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LABBOOK_DB", str(tmp_path / "labbook.db"))
    return tmp_path


@pytest.fixture
def book(folder):
    return Database(folder / "labbook.db")


def _refuse(constant):
    raise AssertionError(f"{constant} is not strict JSON")


@dataclass
class Output:
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout, parse_constant=_refuse)


@pytest.fixture
def cli(capsys):
    """Call labbook in this process, and check its exit code."""

    def call(*args, code=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(arg) for arg in args])
        output = Output(*capsys.readouterr())
        assert (ended.value.code or 0) == code, output.stdout + output.stderr
        return output

    return call


@pytest.fixture(scope="session")
def gpu():
    """For tests marked `gpu`: the device that `make gpu-check` names, or the first that works."""
    from labbook_vision.hardware import pick_device

    name = os.environ.get("LABBOOK_TEST_DEVICE", "auto")
    device = pick_device(name)
    if name == "auto" and device.type == "cpu":
        pytest.skip("needs a GPU")
    return device


@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("google-chrome")
    if path is None:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


def _data_folder(variable, default, what):
    path = Path(os.environ.get(variable, default))
    if not path.is_dir():
        pytest.skip(f"needs {what}: set ${variable} to its folder")
    return path


@pytest.fixture(scope="session")
def shared_data():
    default = ROOT.parent / "shared" / "data"
    return _data_folder("LABBOOK_TEST_DATA", default, "MNIST and the GTSRB and CIFAR samples")


@pytest.fixture(scope="session")
def fashion_mnist():
    default = "/usr/share/datasets/fashion-mnist"
    return _data_folder("LABBOOK_TEST_FASHION_MNIST", default, "Fashion-MNIST's IDX files")
