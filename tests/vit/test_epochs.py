"""Epochs of a given length."""

import pytest
import torch

from labbook_vit.training import epoch_order


@pytest.mark.parametrize("seen", [4, 10, 27])
def test_an_epoch_shows_every_image_equally_often_to_within_one(seen):
    order = epoch_order(10, seen, torch.Generator().manual_seed(0))
    counts = order.bincount(minlength=10)
    assert len(order) == seen
    assert counts.max() - counts.min() <= 1


def test_runs_on_different_amounts_of_data_take_equal_steps(cli, tiny):
    for images in (5, 60):
        run = cli("run", *tiny, "--per-class", images, "--steps-per-epoch", 4, "--json").json
        assert (run["notes"]["train_images"], run["notes"]["steps"]) == (4 * images, 12)
