"""Effective rank and condition number, on matrices whose answers are known."""

import math

import pytest
import torch

from labbook_vision.geometry import condition_number, effective_rank, singular_values


def with_spectrum(values, seed=0):
    """Activations, off centre, whose centred singular values are the given ones."""
    torch.manual_seed(seed)
    noise = torch.randn(50, len(values), dtype=torch.float64)
    left = torch.linalg.qr(noise - noise.mean(0)).Q
    right = torch.linalg.qr(torch.randn(len(values), len(values), dtype=torch.float64)).Q
    return left * torch.tensor(values) @ right + 7


@pytest.mark.parametrize("seed", range(3))
def test_known_spectra_at_any_scale_and_rotation(seed):
    singular = singular_values(10**seed * with_spectrum([2.0, 1.0, 1.0], seed))
    assert effective_rank(singular) == pytest.approx(2**1.5)
    assert condition_number(singular) == pytest.approx(2)


def test_a_missing_dimension_lowers_the_rank_and_has_no_condition_number():
    singular = singular_values(with_spectrum([3.0, 3.0, 0.0]))
    assert effective_rank(singular) == pytest.approx(2)
    assert math.isnan(condition_number(singular))


def test_fewer_images_than_dimensions_have_no_condition_number():
    singular = singular_values(torch.eye(5, 8))
    assert effective_rank(singular) == pytest.approx(4)
    assert math.isnan(condition_number(singular))


def test_constant_activations_have_neither():
    singular = singular_values(torch.full((20, 4), 0.3))
    assert math.isnan(effective_rank(singular))
    assert math.isnan(condition_number(singular))
