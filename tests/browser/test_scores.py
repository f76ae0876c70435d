"""The pure functions against their definitions, on random codes with ties and silent features."""

import numpy as np
import pytest
import torch

from labbook_sae.browser import scores


@pytest.fixture(params=range(4))
def codes(request):
    random = np.random.default_rng(request.param)
    values = random.exponential(size=(120, 12)).round(1) * (random.random((120, 12)) < 0.6)
    values[:, :3] = 0, 0.7, 0
    values[:3, 2] = 1, 2, 3
    return values.astype(np.float32)


def test_class_scores_have_the_best_of_all_thresholds(codes):
    labels = np.random.default_rng(0).integers(-1, 5, len(codes))
    table = scores.class_scores(codes, labels).set_index(["feature", "label"])
    codes, labels = codes[labels >= 0], labels[labels >= 0]
    seen = 0
    for feature, column in enumerate(codes.T):
        for label in set(labels[column > 0]):
            member, row = labels == label, table.loc[feature, label]
            f1s = []
            for threshold in column[column > 0]:
                called = column >= threshold
                f1s.append(2 * (called & member).sum() / (called.sum() + member.sum()))
            called = column >= row.threshold
            assert row.f1 == pytest.approx(max(f1s))
            assert row.precision == pytest.approx(member[called].mean())
            assert row.recall == pytest.approx(called[member].mean())
            assert row.f1 == pytest.approx(2 / (1 / row.precision + 1 / row.recall))
            assert row.share == pytest.approx(column[member].sum() / column.sum())
            seen += 1
    assert seen == len(table) > 40


def test_examples_are_the_top_images_and_then_some_of_each_quarter(codes):
    for column, chosen in zip(codes.T, scores.examples(codes), strict=True):
        firing = sorted(np.flatnonzero(column), key=lambda image: -column[image])
        assert [image for image in chosen[:16] if image >= 0] == firing[:16]
        for quarter, band in zip((3, 2, 1, 0), chosen[16:].reshape(4, 4), strict=True):
            inside = [
                i for i in firing[16:] if min(int(column[i] / column.max() * 4), 3) == quarter
            ]
            shown = [image for image in band if image >= 0]
            assert set(shown) <= set(inside)
            assert len(set(shown)) == min(4, len(inside))
            if len(inside) >= 8:  # spread over the band, not its strongest
                assert inside.index(shown[-1]) >= 0.75 * len(inside)


def test_histograms_are_numpys():
    codes = np.random.default_rng(0).normal(size=(300, 5)).clip(min=0).astype(np.float32)
    for column, counts in zip(codes.T, scores.histograms(codes, codes.max(0)), strict=True):
        assert list(counts) == list(np.histogram(column[column > 0], 24, (0, column.max()))[0])


def test_nearest_finds_the_highest_correlations_and_none_for_a_constant(codes, monkeypatch):
    monkeypatch.setattr(scores, "ROWS_AT_ONCE", 5)
    rows = scores.profiles(codes)
    found, values = scores.nearest(rows, rows, 3, skip_own=True)
    assert (found[:2] == -1).all() and np.isnan(values[:2]).all()
    correlations = np.corrcoef(codes[:, 2:].T) - 9 * np.eye(10)
    assert (found[2:] == 2 + np.argsort(-correlations)[:, :3]).all()
    assert values[2:] == pytest.approx(-np.sort(-correlations)[:, :3], abs=1e-5)


def test_nearest_leaves_places_empty_among_too_few():
    found, _ = scores.nearest(torch.eye(2), torch.eye(2), 4, skip_own=True)
    assert found.tolist() == [[1, -1, -1, -1], [0, -1, -1, -1]]
