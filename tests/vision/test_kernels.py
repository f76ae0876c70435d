"""The choice of kernels, and the private operators of torch behind the fast ones."""

import platform
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from labbook.errors import UsageError
from labbook_bilinear import training
from labbook_vision import hardware, kernel_choice, kernels, private_ops

CPU = torch.device("cpu")
x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86 CPU")


@pytest.fixture(autouse=True)
def restart(monkeypatch, folder):
    """Forget what this process knows, as a new one would. The cache starts empty."""

    def forget():
        for each in (*vars(private_ops).values(), kernel_choice._remembered):
            if hasattr(each, "cache_clear"):
                each.cache_clear()
        kernels._chosen = None

    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
    monkeypatch.delenv(kernel_choice.VARIABLE, raising=False)
    forget()
    yield forget
    forget()


@pytest.fixture
def winners(monkeypatch):
    """What the next measurements will find."""
    names = []

    def measure():
        time.sleep(0.05)
        return names.pop(0)

    monkeypatch.setattr(kernel_choice, "_measure_in_another_process", measure)
    return names


def sampled_product_and_plain():
    left, right = torch.randn(5, 7), torch.randn(9, 7)
    rows, columns = (torch.rand(5, 9) < 0.4).nonzero().T.contiguous()
    starts = torch.searchsorted(rows, torch.arange(5))
    found = private_ops.sampled_product(left, right, rows, columns, starts)
    return found, (left @ right.T)[rows, columns]


@x86
def test_torch_still_has_the_private_operators():
    assert private_ops.has_onednn()
    assert private_ops.has_fused_sampled_product(CPU)
    torch.testing.assert_close(*sampled_product_and_plain())
    # Called directly, since labbook takes an error for a no.
    torch.ops.mkldnn._is_mkldnn_bf16_supported()
    torch.cpu._is_amx_tile_supported()
    has_bf16 = torch.cpu._is_avx512_bf16_supported()
    if sys.platform == "linux" and "avx512_bf16" in Path("/proc/cpuinfo").read_text():
        assert has_bf16


@pytest.mark.parametrize("name", kernel_choice.KERNELS)
def test_either_choice_gives_torchs_results(name):
    kernels.use(name)
    x, weight, bias = torch.randn(3, 5, 7), torch.randn(7, 9).T, torch.randn(9)
    torch.testing.assert_close(kernels.linear(x, weight, bias), F.linear(x, weight, bias))
    torch.testing.assert_close(kernels.softmax(x), x.softmax(-1))


@pytest.mark.parametrize("changed", [None, lambda x, *_: x], ids=["gone", "wrong"])
def test_no_result_needs_a_private_operator(monkeypatch, changed):
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", changed, raising=False)
    monkeypatch.setattr(torch.ops.aten, "_embedding_bag_per_sample_weights_backward", changed)
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    kernels.use("onednn")
    assert kernels.in_use() == "torch"
    for dtype in (torch.float32, torch.bfloat16):
        x = torch.randn(4, 4, dtype=dtype)
        assert torch.equal(kernels.linear(x, x, x[0]), F.linear(x, x, x[0]))
    torch.testing.assert_close(*sampled_product_and_plain())
    assert hardware.pick_dtype("auto", CPU) == torch.float32


@pytest.mark.parametrize(("speed_up", "name"), [(0.8, "torch"), (1.1, "torch"), (2, "onednn")])
def test_onednn_needs_a_clear_lead_and_disturbed_rounds_do_not_count(monkeypatch, speed_up, name):
    slowdowns = iter([9, 1, 1, 9, 9, 9, 1, 9, 9, 1])

    def seconds(linear):
        return next(slowdowns) / (1 if linear is F.linear else speed_up)

    monkeypatch.setattr(kernel_choice, "_cpu_seconds", seconds)
    assert kernel_choice.measure() == name


@x86
def test_the_real_measurement_names_a_winner():
    assert kernel_choice._measure_in_another_process() in kernel_choice.KERNELS


@x86
def test_jobs_agree_and_only_another_processor_measures_again(winners, restart, monkeypatch):
    winners += ["onednn", "torch"]
    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(kernel_choice.for_this_processor) for _ in range(4)]
    assert [job.result() for job in jobs] == ["onednn"] * 4
    restart()
    assert (kernels.in_use(), winners) == ("onednn", ["torch"])
    restart()
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX")
    assert (kernels.in_use(), winners) == ("torch", [])


@x86
def test_a_damaged_answer_is_measured_again(winners, restart, folder):
    winners += ["torch", "onednn"]
    kernels.in_use()
    for file in (folder / "cache" / "labbook" / "kernels").iterdir():
        file.write_bytes(b"\xff")
    restart()
    assert kernels.in_use() == "onednn"


def test_without_a_cache_folder_every_process_takes_torchs(winners, folder):
    (folder / "cache").write_text("a file")
    winners.append("onednn")
    assert kernels.in_use() == "torch"


def test_an_unknown_name_is_refused(monkeypatch):
    monkeypatch.setenv(kernel_choice.VARIABLE, "mkl")
    with pytest.raises(UsageError, match="torch or onednn"):
        kernels.in_use()


@x86
@pytest.mark.parametrize(("first", "later"), [("torch", "onednn"), ("onednn", "torch")])
def test_a_resumed_run_keeps_its_kernels(cli, monkeypatch, first, later):
    # Sums this long round differently in the two libraries.
    pixels = np.random.default_rng(0).integers(0, 256, (100, 24, 24, 3), dtype=np.uint8)
    np.savez("a.npz", x_train=pixels, y_train=np.arange(100) % 3)
    command = "run bilinear --data a.npz --hidden 32 --epochs 4 --precision fp32 --device cpu"
    command = [*command.split(), "--skip", "robustness,spectrum", "--json"]
    monkeypatch.setenv(kernel_choice.VARIABLE, first)
    whole = cli(*command, "--db", "whole.db").json
    real = training.set_gradients

    def interrupting(*arguments):
        monkeypatch.setattr(training, "set_gradients", real)
        signal.raise_signal(signal.SIGINT)
        return real(*arguments)

    monkeypatch.setattr(training, "set_gradients", interrupting)
    cli(*command, code=130)
    monkeypatch.setenv(kernel_choice.VARIABLE, later)
    resumed, new = cli(*command).json, cli(*command, "--db", "new.db").json
    assert [run["notes"]["kernels_used"] for run in (whole, resumed, new)] == [first, first, later]
    assert resumed["checkpoints"] == whole["checkpoints"]
    assert resumed["results"] == whole["results"]


@x86
def test_a_later_measure_takes_the_runs_kernels_and_the_next_run_its_own(cli, monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 256, (100, 8, 8, 3), dtype=np.uint8)
    np.savez("b.npz", x_train=pixels, y_train=np.arange(100) % 3)
    command = "run vit --data b.npz --image-size 8 --depth 1 --width 8 --epochs 1 --device cpu"
    runs = []
    for seed, name in enumerate(("torch", "onednn")):
        monkeypatch.setenv(kernel_choice.VARIABLE, name)
        runs.append(cli(*command.split(), "--seed", seed, "--skip", "geometry", "--json").json)
        assert kernels.in_use() == name
    cli("eval", runs[0]["id"], "--measures", "geometry", "--device", "cpu")
    assert kernels.in_use() == "torch"
