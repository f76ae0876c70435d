"""Tries labbook on a GPU, and prints a table for a bug report. It downloads nothing."""

import argparse
import contextlib
import os
import sys
import tempfile

from benchmarks.gpu_check import report
from labbook.errors import UsageError
from labbook_vision.devices import find_gpus
from labbook_vision.hardware import pick_device


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto", help="such as cuda:1; cpu tries this check")
    parser.add_argument("--tiny", action="store_true", help="time next to nothing")
    arguments = parser.parse_args()
    try:
        device = pick_device(arguments.device)
    except UsageError as error:
        sys.exit(str(error))
    if arguments.device == "auto" and device.type == "cpu":
        sys.exit(f"There is no GPU to check: {find_gpus().why_not()}")

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        # Made-up data sets and their activations stay out of the user's own folders.
        os.environ.update(XDG_CONFIG_HOME=folder, XDG_CACHE_HOME=folder)
        os.environ.update(HF_HUB_OFFLINE="1", LABBOOK_ENERGY="off")
        print(f"Running the tests on {device}.", file=sys.stderr)
        lines = report.test_lines(str(device))
        print("Comparing results with the CPU's.", file=sys.stderr)
        lines += report.result_lines(str(device))
        print("Timing.", file=sys.stderr)
        lines += report.speed_lines(str(device), "tiny" if arguments.tiny else "full")
    print(f"\n{report.machine(device)}\n\n| Check | Outcome | Details |\n|---|---|---|")
    print(*lines, sep="\n")
    sys.exit(any(line.outcome == report.FAILED for line in lines))


main()
