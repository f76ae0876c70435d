"""`--device auto` on stand-ins for machines whose GPUs are listed but don't work."""

from types import SimpleNamespace

import pytest
import torch

from labbook.errors import UsageError
from labbook_vision import devices, hardware
from labbook_vit import Vit

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040). Please update it."
NO_KERNELS = "CUDA error: no kernel image is available for execution on the device\nCompile with..."


@pytest.fixture
def machine(monkeypatch):
    """Give torch GPUs, each with its fault or None. They compute on the CPU."""

    def install(*faults, built=True):
        def ones(*size, device):
            if fault := faults[torch.device(device).index or 0]:
                raise RuntimeError(fault)
            return torch.zeros(*size)

        monkeypatch.setattr(torch, "ones", ones)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(faults))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
        monkeypatch.setattr(torch.mps, "device_count", lambda: 0)
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
        monkeypatch.setattr(torch.backends.mps, "is_built", lambda: False)
        monkeypatch.setattr(hardware, "_announced", set())

    devices.fault_of.cache_clear()
    yield install
    devices.fault_of.cache_clear()


def choose():
    said = []
    run = SimpleNamespace(device="auto", say=said.append, note=lambda **_: None, noted={}.get)
    for _ in range(2):
        device, _ = hardware.training_hardware(run, "auto")
    (message,) = said
    return str(device), message


@pytest.mark.parametrize(
    ("faults", "built", "device", "reason"),
    [
        ([OLD_DRIVER], True, "cpu", "too old (found version 12040)). Install"),
        ([NO_KERNELS], True, "cpu", "no kernel image is available for execution on the device)"),
        ([], False, "cpu", "a build without GPU support"),
        ([], True, "cpu", "finds no GPU"),
        ([NO_KERNELS, None], True, "cuda:1", "the first GPU that works"),
    ],
)
def test_auto_takes_what_works_and_says_why_once(machine, faults, built, device, reason):
    machine(*faults, built=built)
    chosen, message = choose()
    assert chosen == device
    assert reason in message


def test_a_named_gpu_that_fails_is_an_error_with_its_cause(machine):
    machine(OLD_DRIVER)
    with pytest.raises(UsageError, match=r"too old.*--device cpu"):
        hardware.pick_device("cuda")


def test_only_working_gpus_are_offered_to_jobs(machine):
    machine(None, NO_KERNELS, None)
    assert devices.find_gpus().working == ["cuda:0", "cuda:2"]


def test_a_backend_asks_in_another_process():
    assert Vit.gpus() == devices.find_gpus().working
