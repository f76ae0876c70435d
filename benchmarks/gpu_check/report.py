"""The checks, each in a process of its own with a time limit, as the lines of a table."""

import os
import platform
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import torch

from benchmarks.gpu_check import speed
from benchmarks.gpu_check.results import compare
from benchmarks.timing import ROOT, ours, process, theirs
from labbook.execution.provenance import without_paths
from labbook_vision.hardware import gpu_memory, native_bf16

SECONDS = {"tests": 120, "results": 150, "timing": 55}
"""The limits. With five timings they add up to under ten minutes."""
TOLERANCE = 0.01
TEST_FOLDERS = ("tests/vision", "tests/vit", "tests/sae", "tests/bilinear")
FAULTS = (RuntimeError, subprocess.TimeoutExpired)
OK, FAILED, SKIPPED = "ok", "FAILED", "skipped"


class Line(NamedTuple):
    check: str
    outcome: str
    details: str

    def __str__(self):
        details = without_paths(self.details)[:200].replace("|", "\\|")
        return f"| {self.check} | {self.outcome} | {details} |"


def failure(check, fault):
    """The whole of the error goes to stderr, and its last line into the table."""
    if isinstance(fault, subprocess.TimeoutExpired):
        return Line(check, FAILED, f"not finished after {fault.timeout:.0f} s")
    print(fault, file=sys.stderr)
    lines = str(fault).strip().splitlines() or ["no message"]
    # A CUDA error ends with several lines of general advice.
    errors = [line for line in lines if "error:" in line.lower()]
    return Line(check, FAILED, (errors or lines)[-1])


def machine(device):
    """What a bug report needs to know, in a sentence or two."""
    name = device.type
    if device.type == "cuda":
        toolkit = f"ROCm {torch.version.hip}" if torch.version.hip else f"CUDA {torch.version.cuda}"
        name = f"{torch.cuda.get_device_name(device)}, {toolkit}"
    if device.type != "cpu":
        name += f", {gpu_memory(device)[1] / 2**30:.0f} GiB"
    packages = ", ".join(f"{each} {version(each)}" for each in ("labbook", "torch", "timm"))
    system = f"macOS {platform.mac_ver()[0]}" if sys.platform == "darwin" else platform.system()
    return (
        f"Device: {name}, {'with' if native_bf16(device) else 'without'} bf16.\n"
        f"{packages}, Python {platform.python_version()}, {system} on {platform.machine()}."
    )


def test_lines(device):
    options = ["-m", "gpu", "-p", "no:cacheprovider", "--junitxml", "tests.xml", "--tb=short"]
    command = [sys.executable, "-m", "pytest", *options, *(ROOT / each for each in TEST_FOLDERS)]
    environment = os.environ | {"LABBOOK_TEST_DEVICE": device}
    try:
        done = subprocess.run(command, env=environment, stdout=2, timeout=SECONDS["tests"])
    except subprocess.TimeoutExpired as fault:
        return [failure("GPU tests", fault)]
    return lines_of_junit(Path("tests.xml"), done.returncode)


def lines_of_junit(file, exit_code):
    passed, lines = 0, []
    for case in ElementTree.parse(file).iter("testcase") if file.exists() else ():
        if faults := case.findall("failure") + case.findall("error"):
            message = faults[0].get("message", "").partition("\n")[0]
            lines.append(Line(case.get("name"), FAILED, message))
        elif case.find("skipped") is None:
            passed += 1
    if exit_code or not passed:
        summary = f"{passed} passed, {len(lines)} failed; pytest ended with code {exit_code}"
        return [Line("GPU tests", FAILED, summary), *lines]
    return [Line("GPU tests", OK, f"{passed} passed")]


def result_lines(device):
    try:
        # Saving after every step also tries the resume state.
        outcomes = ours(compare, device, timeout=SECONDS["results"], LABBOOK_SNAPSHOT_SECONDS=0)()
    except FAULTS as fault:
        return [failure("results", fault)]
    return [judged(name, **outcome) for name, outcome in outcomes.items()]


def judged(name, difference=None, error=None):
    if error is not None:
        return failure(name, error)
    if difference is None:
        return Line(name, OK, "finished")
    outcome = OK if difference <= TOLERANCE else FAILED
    return Line(name, outcome, f"differs from the CPU by {difference:.1e}")


def speed_lines(device, scale):
    def timing(check, unit, call, function, *options):
        try:
            rate = call(function, device, scale, *options, timeout=SECONDS["timing"])()
        except FAULTS as fault:
            return failure(check, fault), None
        return Line(check, OK, f"{rate:,.0f} {unit}/s"), rate

    vit = timing("ViT-Tiny step", "images", ours, speed.labbook_vit, "none")
    timm = timing("the same by timm", "images", ours, speed.timm_vit)
    augmented = timing("ViT-Tiny step, `--augment full`", "images", ours, speed.labbook_vit, "full")
    sae = timing("TopK SAE step", "vectors", ours, speed.labbook_sae)
    if has_saelens():
        saelens = timing("the same by SAELens", "vectors", theirs, speed.saelens)
    else:
        saelens = Line("the same by SAELens", SKIPPED, "not installed: run `make peers`"), None
    return [vit[0], beside(*timm, vit[1]), augmented[0], sae[0], beside(*saelens, sae[1])]


def beside(line, rate, own_rate):
    """A peer's line, with labbook's speed-up. That a peer fails is no fault of labbook's."""
    if line.outcome == FAILED:
        return line._replace(outcome=SKIPPED)
    if rate is None or own_rate is None:
        return line
    return line._replace(details=f"{line.details}; labbook is {own_rate / rate:.2f}x as fast")


def has_saelens():
    python = os.environ.get("LABBOOK_PEER_PYTHON", "")
    code = "from importlib.util import find_spec; print(find_spec('sae_lens') is not None)"
    return Path(python).is_file() and process(python, "-c", code).strip() == "True"
