"""Each measure against its plain definition."""

import itertools
import math

import numpy as np
import pytest
import scipy.special
import scipy.stats
import torch

from labbook_sae import measures
from sae.toys import seeded


def pair_loop(a, embeddings):
    with np.errstate(invalid="ignore"):
        w = (a - a.min()) / (a.max() - a.min())
        total = weight = np.float64(0)
        for i, j in itertools.combinations(range(len(a)), 2):
            e, f = embeddings[i], embeddings[j]
            total += w[i] * w[j] * (e @ f) / np.linalg.norm(e) / np.linalg.norm(f)
            weight += w[i] * w[j]
        return total / weight


@pytest.mark.parametrize("seed", range(3))
def test_monosemanticity_equals_the_pair_loop(seed, monkeypatch):
    monkeypatch.setattr(measures, "IMAGES_AT_ONCE", 7)
    generator = seeded(seed)
    codes = (torch.randn(20, 30, generator=generator) + torch.linspace(-3, 3, 30)).relu()
    embeddings = torch.randn(20, 8, generator=generator) + 1
    expected = [pair_loop(a, embeddings.double().numpy()) for a in codes.T.double().numpy()]
    np.testing.assert_allclose(measures.monosemanticity(codes, embeddings), expected, atol=1e-9)
    assert 0 < measures.firing_counts(codes)["dead"] == np.isnan(expected).sum() < 30


def test_features_at_the_edge_of_dead():
    never, once, constant, bump = [0, 0, 0, 0], [0, 3, 0, 0], [2, 2, 2, 2], [2, 2, 5, 2]
    twice, lopsided, tiny = [1, 0, 4, 0], [1e3, 0, 1e-4, 0], [9, 9.00001, 9.00002, 9]
    codes = torch.tensor([never, once, constant, bump, twice, lopsided, tiny]).T
    embeddings = torch.randn(4, 5, generator=seeded())
    scores = measures.monosemanticity(codes, embeddings)
    cosines = [torch.cosine_similarity(embeddings[i], embeddings[2], 0) for i in (0, 0, 1)]
    assert scores[:4].isnan().all()
    np.testing.assert_allclose(scores[4:], cosines, atol=1e-5)
    counts = measures.firing_counts(codes)
    assert counts == {"dead": 4, "never_fires": 1, "fires_once": 1, "constant": 2}


def test_all_features_dead():
    assert measures.monosemanticity(torch.zeros(4, 3), torch.eye(4)).isnan().all()


def test_the_baseline_is_the_mean_cosine_over_pairs():
    embeddings = torch.randn(9, 4, generator=seeded()) + 1
    pairs = [torch.cosine_similarity(e, f, 0) for e, f in itertools.combinations(embeddings, 2)]
    assert measures.mean_cosine(embeddings) == pytest.approx(np.mean(pairs), abs=1e-6)


@pytest.mark.parametrize("batch", [1, 7, 50])
def test_explained_variance_divides_totals_whatever_the_batch(batch):
    x = torch.randn(50, 2, 6, generator=seeded()) * torch.arange(1, 7) + 100
    noisy, mean = x + torch.randn(x.shape, generator=seeded(1)), x.mean((0, 1)).expand_as(x)
    plain = 1 - (noisy - x).square().sum() / (x - mean).square().sum()
    for x_hat, expected in [(x, 1), (mean, 0), (noisy, plain.item())]:
        totals = measures.Totals()
        for part, part_hat in zip(x.split(batch), x_hat.split(batch), strict=True):
            totals.add(part, part_hat, (part > 100).float())
        assert totals.explained_variance == pytest.approx(expected, abs=1e-6)
        assert totals.l0 == (x > 100).sum().item() / 100


def test_constant_activations_have_no_explained_variance():
    totals, x = measures.Totals(), torch.full([9, 4], 0.1)
    totals.add(x, x + 1, x)
    assert math.isnan(totals.explained_variance)


@pytest.mark.parametrize("features", [3, 40])
def test_usage_counts_positive_top_fives_with_ties_to_the_lower_index(features):
    codes = torch.randint(-8, 3, [300, features], generator=seeded()).relu().float()
    counts = np.zeros(features)
    for row in codes.tolist():
        for feature in sorted(range(features), key=lambda j: (-row[j], j))[:5]:
            counts[feature] += row[feature] > 0
    assert measures.usage(codes) == ((counts > 0).sum(), counts.max() / 1500, counts.argmax())


def test_usage_when_collapsed_and_when_silent():
    assert measures.usage(torch.arange(9.0).expand(20, -1)) == (5, 0.2, 4)
    diversity, frequency, commonest = measures.usage(torch.zeros(4, 9))
    assert (diversity, frequency) == (0, 0)
    assert math.isnan(commonest)


def test_gini_is_half_the_relative_mean_difference():
    codes = torch.randn(6, 16, 10, generator=seeded()).relu()
    for image, value in zip(codes, measures.gini(codes), strict=True):
        a = image[:, image.mean(0).argmax()].numpy()
        assert value.item() == pytest.approx(abs(a[:, None] - a).mean() / a.mean() / 2, abs=1e-6)


def test_gini_of_uniform_single_and_silent_images():
    codes = torch.tensor([[2.0, 2, 2, 2], [0, 7, 0, 0], [0, 0, 0, 0]])[..., None]
    np.testing.assert_allclose(measures.gini(codes), [0, 0.75, np.nan], atol=1e-12)


def test_cross_entropy_and_kl_match_scipy():
    clean, spliced = torch.randn(2, 30, 5, generator=seeded()).double()
    p, q = (scipy.special.softmax(each.numpy(), 1) for each in (clean, spliced))
    labels = torch.arange(30) % 5
    assert measures.cross_entropy(clean, labels) == pytest.approx(
        -np.log(p[range(30), labels]).mean()
    )
    assert measures.kl_divergence(clean, spliced) == pytest.approx(
        scipy.stats.entropy(p, q, axis=1).mean()
    )


def test_recovery_is_unclipped_and_undefined_when_zeroing_is_free():
    assert measures.recovered(clean=1, spliced=0.5, zero=2) == 1.5
    assert measures.recovered(clean=1, spliced=4, zero=2) == -2
    assert math.isnan(measures.recovered(clean=1, spliced=1, zero=1.0001))
    assert math.isnan(measures.recovered(clean=1, spliced=1, zero=0.5))


def test_logit_margin():
    logits = torch.tensor([[3.0, 1, 2], [3, 1, 2]])
    assert measures.logit_margin(logits, torch.tensor([0, 1])).tolist() == [1, -2]
