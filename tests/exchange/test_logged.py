"""The rules that live logging and import share."""

import argparse
import math
from pathlib import PurePosixPath

import numpy as np
import pytest

from labbook import logged


def test_a_config_becomes_flat_and_plain():
    config = argparse.Namespace(opt={"lr": np.float32(0.001), "betas": (0.9, 0.99)}, step=2**-10)
    assert logged.settings(config) == {"opt.lr": 0.001, "opt.betas": [0.9, 0.99], "step": 2**-10}


def test_people_and_places_stay_out_but_inputs_stay_apart():
    def data(path):
        return logged.settings({"data": path, "output_dir": "run-7", "hub_token": "x"})

    assert data(PurePosixPath("/home/ann/cifar/train")) == data(r"C:\Users\bo\cifar\train")
    assert data("/home/ann/cifar/train") != data("/home/ann/mnist/train")
    assert list(data("cifar")) == ["data"]
    for private in ("/home/ann", "/home/ann/x", "ann@example.org", "https://ann:pw@ann.org/x"):
        assert "ann" not in data(private)["data"]
    assert data("google/vit-base") == {"data": "google/vit-base"}


def test_only_a_seed_makes_repeats():
    assert logged.sample({"train.seed": 0}, "id") is None
    for params in ({}, {"seed": None}, {"seed": -1}, {"data_seed": 0}):
        assert logged.sample(params, "id") == "id"


@pytest.mark.parametrize("name", ["loss", "Loss/train", "val/box_loss", "trainNLL", "mse", "J"])
def test_a_loss_of_any_name_can_diverge(name):
    assert logged.diverged({name: math.inf, "acc": 0.1}) == name
    assert logged.diverged({name: 0.3, "precision": math.nan, "grad_norm": math.inf}) is None


@pytest.mark.parametrize(
    "value",
    [
        "python /home/alice/t.py --out=/home/alice/o",
        "/usr/bin/env -C /home/alice",
        "<_io.TextIOWrapper name='/home/alice/log.txt' mode='w'>",
        repr(r"C:\Users\Bo alice\data"),
        "~alice/x",
        {"/home/alice/a": 0.5},
    ],
)
def test_a_path_stays_out_wherever_it_stands(value):
    assert "alice" not in str(logged.settings({"x": value}))


def test_a_rerun_has_the_settings_of_its_run():
    def launch(n):
        config = {"timestamp": n, "slurm": {"job_id": n}, "logFile": f"{n}.log"}
        config |= {"start_time": 1.7e9 + n, "id": f"{n:08}-aaaa-bbbb-cccc-0123456789ab"}
        return config | {"when": f"2026-01-0{n} 10:30:00.5", "name": f"vit_2026010{n}-103000"}

    assert logged.settings(launch(1)) == logged.settings(launch(2)) == {"name": "vit_*"}
    real = {"pretrained": "2026-01-01_10-30-00", "start_time": 0.5, "tokens": 2e9, "eos": "</s>"}
    real |= {"corpus": "wiki-2024-01-01", "mix": "a / b", "task_id": 3, "use_timestamp": True}
    assert logged.settings(real) == real
