"""The shared loop, against a plain one, and the choice of hardware."""

import os
import platform
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load, save
from torch.nn import functional as F

from labbook.errors import UsageError
from labbook_vision.classifier import Epochs, fit, warmup_cosine
from labbook_vision.hardware import pick_device, pick_dtype

X = torch.randn(10, 4, generator=torch.Generator().manual_seed(0))
Y = torch.arange(10) % 3


class Recorder:
    """As much of a run as the loop uses; it can stop after a step, or start from a snapshot."""

    def __init__(self, stop=None, resume=None):
        self.stop, self.resume, self.points = stop, resume, []

    def steps(self, total, state):
        if self.resume:
            state.load_state_dict(load(self.resume.snapshot))
        for step in range(self.resume.stop if self.resume else 0, total):
            if step == self.stop:
                self.snapshot = save(state.state_dict())
                raise KeyboardInterrupt
            yield step

    def log(self, step, **values):
        self.points.append((step, values))


def parts():
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 3)
    return (
        model,
        torch.optim.AdamW(model.parameters(), fused=True),
        torch.Generator().manual_seed(1),
    )


def train(run, epochs, keep_best=None):
    model, optimizer, generator = parts()

    def gradient(at):
        model.zero_grad()
        loss = F.cross_entropy(model(X[at] + torch.randn(len(at), 4, generator=generator)), Y[at])
        loss.backward()
        return loss

    history = fit(
        run,
        model,
        optimizer,
        epochs,
        order=lambda: torch.randperm(10, generator=generator),
        rate=lambda step: 0.3 / (1 + step),
        gradient=gradient,
        evaluate=lambda: {"loss_of_all": F.cross_entropy(model(X), Y).item() / 3},
        generators={"all": generator},
        keep_best=keep_best,
    )
    return model, history


@pytest.mark.parametrize("drop_last", [False, True])
def test_it_equals_a_plain_loop(drop_last):
    model, optimizer, generator = parts()
    losses = []
    for _ in range(2):
        for at in torch.randperm(10, generator=generator).split(4)[: 2 if drop_last else 3]:
            optimizer.param_groups[0]["lr"] = 0.3 / (1 + len(losses))
            model.zero_grad()
            noisy = X[at] + torch.randn(len(at), 4, generator=generator)
            losses.append(F.cross_entropy(model(noisy), Y[at]))
            losses[-1].backward()
            optimizer.step()
    run = Recorder()
    found, _ = train(run, Epochs(2, 10, 4, drop_last))
    assert torch.equal(found.weight, model.weight)
    logged = [values["loss"] for _, values in run.points if "loss" in values]
    assert logged == pytest.approx(torch.stack(losses).view(2, -1).mean(1).tolist())


def test_the_best_epoch_is_kept_if_asked_for():
    model, history = train(Recorder(), Epochs(4, 10, 4), keep_best="loss_of_all")
    scores = history["loss_of_all"]
    assert len(scores) == 4
    assert F.cross_entropy(model(X), Y).item() / 3 == max(scores) != scores[-1]


@pytest.mark.parametrize("keep_best", [None, "loss_of_all"])
@pytest.mark.parametrize("stop", range(9))
def test_resuming_after_any_step_changes_nothing(stop, keep_best):
    epochs, whole, first = Epochs(3, 10, 4), Recorder(), Recorder(stop)
    expected, expected_history = train(whole, epochs, keep_best)
    with pytest.raises(KeyboardInterrupt):
        train(first, epochs, keep_best)
    second = Recorder(resume=first)
    model, history = train(second, epochs, keep_best)
    assert torch.equal(model.weight, expected.weight)
    assert history == expected_history
    assert first.points + second.points == whole.points


def test_a_run_goes_on_from_the_generator_of_another_kind_of_device():
    epochs, first = Epochs(3, 10, 4), Recorder(stop=4)
    with pytest.raises(KeyboardInterrupt):
        train(first, epochs)
    cuda_state = torch.zeros(16, dtype=torch.uint8)  # a seed and an offset
    first.snapshot = save(load(first.snapshot) | {"generator/all": cuda_state})
    _, history = train(Recorder(resume=first), epochs)
    assert len(history["loss_of_all"]) == 3


def test_a_set_smaller_than_the_batch_still_gives_a_step():
    assert Epochs(3, 10, 64, drop_last=True).steps == 3


def test_the_schedule_matches_torchs():
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    theirs = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20)
    assert [warmup_cosine(step, 24, 4) for step in range(4)] == [0.25, 0.5, 0.75, 1]
    for step in range(4, 24):
        assert warmup_cosine(step, 24, 4) == pytest.approx(theirs.get_last_lr()[0])
        optimizer.step()
        theirs.step()


@pytest.mark.parametrize("name", ["tpu", "cuda:99", "cuda:x", "cpu:", "cpu:-1", ""])
def test_a_device_that_is_not_there_is_refused(name):
    with pytest.raises(UsageError, match="no device"):
        pick_device(name)


def test_a_named_precision_is_obeyed():
    assert pick_dtype("fp32", pick_device("cpu")) == torch.float32
    assert pick_dtype("bf16", pick_device("cpu")) == torch.bfloat16


@pytest.mark.skipif(platform.machine() != "x86_64", reason="imitates an older x86 CPU")
def test_auto_takes_float32_on_a_cpu_without_bf16():
    code = "from labbook_vision.hardware import *; print(pick_dtype('auto', pick_device('cpu')))"
    older = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
    output = subprocess.check_output([sys.executable, "-c", code], env=older, text=True)
    assert output.strip() == "torch.float32"
