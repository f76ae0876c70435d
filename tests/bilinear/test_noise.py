"""Input noise."""

import pytest
import scipy.stats
import torch

from labbook_bilinear.noise import add_noise

pytestmark = pytest.mark.parametrize("overlap", [False, True])


def noise(level, kind, probability, overlap, generator=None, shape=(512, 784)):
    generator = generator or torch.Generator().manual_seed(0)
    return add_noise(torch.ones(shape), level, kind, probability, generator, overlap) - 1


def test_std_noise_is_gaussian_within_an_image_and_within_a_pixel(overlap):
    drawn = noise(0.4, "std", 1, overlap)
    assert drawn.std().item() == pytest.approx(0.4, rel=0.02)
    for sample in (drawn[3], drawn[:, 5]):
        assert scipy.stats.kstest(sample, scipy.stats.norm(0, 0.4).cdf).pvalue > 0.01


def test_neither_images_nor_pixels_are_correlated(overlap):
    drawn = noise(1, "std", 1, overlap)
    for rows in (drawn, drawn.T):
        correlations = torch.corrcoef(rows).fill_diagonal_(0)
        assert correlations.std().item() == pytest.approx(rows.shape[1] ** -0.5, rel=0.1)
        assert correlations.abs().max() < 0.3


def test_norms_are_per_image_or_per_batch(overlap):
    torch.testing.assert_close(noise(2, "image-l2", 1, overlap).norm(dim=1), torch.full([512], 2.0))
    whole = noise(1, "batch-l2", 1, overlap, shape=(2048, 784))
    assert whole.double().norm().item() == pytest.approx(1, rel=1e-3)
    assert whole.std().item() == pytest.approx(0.0008, abs=2e-5)


@pytest.mark.parametrize("probability", [0, 0.25, 1])
def test_an_image_is_hit_whole_or_not_at_all(overlap, probability):
    hit = (noise(1, "std", probability, overlap) != 0).float().mean(1)
    assert ((hit == 0) | (hit > 0.99)).all()
    assert hit.mean().item() == pytest.approx(probability, abs=0.05)


def test_every_batch_gets_new_noise_even_for_tiny_images(overlap):
    generator = torch.Generator().manual_seed(0)
    first, second = (noise(1, "std", 1, overlap, generator, (3, 4)) for _ in range(2))
    assert len(torch.cat([first, second]).unique()) == 24
