"""`make gpu-check` without a GPU: on a mock of one, on the CPU, and with checks that fail."""

import json
import math
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils import backend_registration

from benchmarks.gpu_check import report, results
from benchmarks.timing import ROOT
from labbook_vision.devices import find_gpus


def python(*arguments, **variables):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "HF_HUB_OFFLINE": "1"} | variables
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.skipif(
    not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="this torch can't mock a GPU",
)
def test_every_backend_gives_the_cpus_results_on_a_mock_gpu():
    done = python(Path(__file__).with_name("mock_gpu.py"), LABBOOK_SNAPSHOT_SECONDS="0")
    assert done.returncode == 0, done.stderr
    outcomes = json.loads(done.stdout)
    alike = {"difference": pytest.approx(0, abs=1e-3)}
    expected = dict.fromkeys(results.COMPARED, alike) | {name: {} for name in results.UNCOMPARED}
    assert outcomes == expected


@pytest.mark.slow
def test_the_whole_check_on_the_cpu():
    done = python("-m", "benchmarks.gpu_check", "--device", "cpu", "--tiny")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "| GPU tests | ok |" in done.stdout
    assert done.stdout.count("| ok | differs from the CPU") == len(results.COMPARED)
    assert done.stdout.count("labbook is") == (2 if report.has_saelens() else 1)
    assert str(Path.home()) not in done.stdout


def test_without_a_gpu_it_says_so_and_fails():
    if "mps" in find_gpus().working:
        pytest.skip("MPS can't be hidden")
    done = python("-m", "benchmarks.gpu_check", CUDA_VISIBLE_DEVICES="")
    assert (done.returncode, done.stdout) == (1, "")
    assert "There is no GPU to check" in done.stderr


@pytest.mark.parametrize(
    ("found", "outcome"),
    [({"a": 2.01}, "ok"), ({"a": 2.1}, "FAILED"), ({"a": math.nan}, "FAILED"), ({}, "FAILED")],
)
def test_a_result_must_be_there_and_near_the_cpus(found, outcome):
    difference = results.difference({"b": 0.0, **found}, {"b": 0.0, "a": 2.0})
    assert report.judged("vit", difference).outcome == outcome


def test_an_error_is_one_cell_without_names_of_host_or_user(monkeypatch):
    monkeypatch.setattr(platform, "node", lambda: "lab-box")
    error = "Traceback\nCUDA error: a|b in /home/someone/run.py on lab-box\nCompile with X."
    line = str(report.judged("vit", error=error))
    assert line == r"| vit | FAILED | CUDA error: a\|b in run.py on <host> |"


def test_a_check_that_hangs_is_ended(monkeypatch):
    monkeypatch.setattr(report, "SECONDS", dict.fromkeys(report.SECONDS, 0.01))
    monkeypatch.delenv("LABBOOK_PEER_PYTHON", raising=False)
    lines = (
        report.test_lines("cpu") + report.result_lines("cpu") + report.speed_lines("cpu", "tiny")
    )
    assert all("not finished" in line.details for line in lines[:-1])
    assert [line.check for line in lines if line.outcome != "FAILED"] == [
        "the same by timm",
        "the same by SAELens",
    ]
    assert "make peers" in lines[-1].details


def test_failed_tests_are_listed_and_no_tests_are_a_failure(folder):
    (folder / "test_it.py").write_text("def test_a(): pass\ndef test_b(): raise OSError('no')")
    done = python("-m", "pytest", "--junitxml", "tests.xml", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    summary, failed = report.lines_of_junit(folder / "tests.xml", done.returncode)
    assert summary.details.startswith("1 passed, 1 failed")
    assert failed == ("test_b", "FAILED", "OSError: no")
    assert report.lines_of_junit(folder / "absent.xml", 0)[0].outcome == "FAILED"


def test_the_heading_names_the_card(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Some Card")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 0))
    monkeypatch.setattr(report, "gpu_memory", lambda _: (0, 2**34))
    heading = report.machine(torch.device("cuda"))
    assert heading.startswith("Device: Some Card, ") and "16 GiB, without bf16" in heading
