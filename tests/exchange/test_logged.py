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
