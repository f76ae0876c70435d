"""The energy extra counts, and stays off the network whatever codecarbon's config says."""

import os
import subprocess
import sys

import pytest

GUARDED = """
import sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        print("tried the network", file=sys.stderr)
        raise OSError("refused")
sys.addaudithook(refuse)
from labbook.cli.main import main
main(["sweep", "walk", "--seeds", "2", "--length", "20"])
"""
CONFIG = """
[codecarbon]
country_iso_code = FRA
output_methods = csv,api
api_endpoint = http://127.0.0.1:9
emissions_endpoint = http://127.0.0.1:9
"""


@pytest.mark.slow
def test_energy_is_recorded_offline(folder, monkeypatch, runs, cli):
    pytest.importorskip("codecarbon")
    monkeypatch.delenv("LABBOOK_ENERGY")
    monkeypatch.setenv("TOY_PAUSE", "0.02")
    (folder / "nvidia-smi").touch(0o755)  # without a driver, of which it warns on import
    (folder / "nvidia-smi").write_text("#!/bin/sh\n")
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    (folder / ".codecarbon.config").write_text(CONFIG)
    done = subprocess.run(
        [sys.executable, "-c", GUARDED], capture_output=True, text=True, check=True
    )
    assert "tried the network" not in done.stderr
    assert "codecarbon" not in done.stderr
    assert not list(folder.glob("*.csv"))
    assert len(runs("done")) == 2
    for run in runs():
        assert 0.1 < run.energy_kwh * 3.6e6 / run.wall_seconds < 2000  # watts
        assert 0.01 < run.co2e_kg / run.energy_kwh < 0.12  # France's grid, not the world's 0.475
        assert f"({run.energy_kind})" in cli("show", run.id).stdout
        assert run.energy_kind in ("measured", "estimated")


BROKEN = """
import os, sys
from types import SimpleNamespace

def reach(place):
    with open("reached", "a") as file:
        print(place, file=file)
    if os.environ["BREAK_AT"] == place:
        raise TypeError(place)

reach("import")

class OfflineEmissionsTracker:
    _hardware = []

    def __init__(self, **settings):
        reach("init")
        if os.environ["BREAK_AT"] == "exit":
            sys.exit(1)

    def start_task(self):
        reach("start")

    def stop_task(self):
        reach("stop")
        if os.environ["BREAK_AT"] != "result":
            return SimpleNamespace(energy_consumed=1, emissions=1)
"""


@pytest.mark.parametrize("fault", ["old", "import", "init", "exit", "start", "stop", "result"])
def test_a_broken_or_old_meter_fails_no_run(folder, monkeypatch, start, runs, fault):
    version = "3.2.10" if fault == "old" else "3.10.0"
    (folder / "codecarbon.py").write_text(BROKEN)
    (folder / f"codecarbon-{version}.dist-info").mkdir()
    metadata = f"Name: codecarbon\nVersion: {version}\n"
    (folder / f"codecarbon-{version}.dist-info" / "METADATA").write_text(metadata)
    monkeypatch.delenv("LABBOOK_ENERGY")
    # `python -m` looks in the current folder first.
    said = start("sweep", "walk", "--seeds", "2", BREAK_AT=fault).communicate()[1]
    assert [(run.status, run.energy_kwh) for run in runs()] == [("done", None)] * 2
    assert said.count("No energy is recorded") == 1
    assert (folder / "reached").exists() == (fault != "old")  # an old one may go online
