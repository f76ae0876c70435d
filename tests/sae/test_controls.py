"""The controls, sparse probing and agreement, against numpy's and scipy's plain forms."""

import itertools

import numpy as np
import pytest
import scipy.optimize
import torch
from torch.nn import functional as F

from labbook_sae import agreement, controls, probing
from labbook_vit.trained import load_images, load_model
from sae.toys import seeded


def patches(vit, split):
    model, images = load_model(vit), load_images(vit)
    pixels = torch.from_numpy(images.images[images.split(split)])
    return list(model.residuals(model.preprocess(pixels)))[1][:, 1:].flatten(0, 1)


def explained(x, x_hat):
    return float(1 - ((x - x_hat) ** 2).sum() / ((x - x.mean(0)) ** 2).sum())


def test_pca_is_fitted_on_training_images_and_scored_on_the_holdout(run_sae, vit):
    run = run_sae("--steps", 30, "--k", 3)
    train, test = patches(vit, "train"), patches(vit, "holdout").numpy()
    mean = train.numpy().mean(0)
    axes = np.linalg.svd(train.numpy() - mean, full_matrices=False)[2][:3]
    expected = {
        "pca_explained_variance": explained(test, (test - mean) @ axes.T @ axes + mean),
        "train_explained_variance": explained(train, run.config.load(run)(train)),
        "features": 64,
        "dead_share": run.values["dead"] / 64,
    }
    assert {name: run.values[name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_a_run_prints_its_headline_with_the_controls(cli, vit):
    lines = cli("run", "sae", "--steps", 10).stdout.splitlines()
    assert any("explained_variance" in line and "pca_explained" in line for line in lines)
    assert len(lines) <= 12


def test_a_dictionary_that_memorizes_says_so(run_sae):
    flags = ["--tokens", "cls", "--k", 1, "--steps", 100]
    assert "too few images" in run_sae(*flags, "--split", "sae_train", "--layer", 0).said
    assert "too few images" not in run_sae("--steps", 30).said


def plain_probe(train, labels, test, test_labels, k):
    scores = []
    for label in np.unique(labels):
        y, truth = labels == label, test_labels == label
        chosen = np.argsort(-abs(train[y].mean(0) - train[~y].mean(0)))[:k]
        mean, std = train[:, chosen].mean(0), train[:, chosen].std(0, ddof=1)

        def loss(w, x=(train[:, chosen] - mean) / std, y=y):
            z = x @ w[1:] + w[0]
            misfit = np.logaddexp(0, -z[y]).mean() + np.logaddexp(0, z[~y]).mean()
            return (misfit + probing.RIDGE * w[1:] @ w[1:]) / 2

        w = scipy.optimize.minimize(loss, np.zeros(k + 1), tol=1e-10).x
        guess = (test[:, chosen] - mean) / std @ w[1:] + w[0] > 0
        scores.append((guess[truth].mean() + (~guess[~truth]).mean()) / 2)
    return np.mean(scores)


@pytest.mark.parametrize("k", controls.PROBE_SIZES)
def test_probing_equals_a_logistic_regression_for_each_class(k):
    random = np.random.default_rng(k)
    labels = random.choice(4, 600, p=[0.55, 0.3, 0.1, 0.05])
    x = np.maximum(random.normal(size=(600, 30)) + random.normal(size=(4, 30))[labels] - 1, 0)
    parts = x[:400], labels[:400], x[400:], labels[400:]
    tensors = [torch.from_numpy(each) for each in parts]
    found = probing.accuracy(tensors[0].float(), tensors[1], tensors[2].float(), tensors[3], k)
    assert found == pytest.approx(plain_probe(*parts, k), abs=2e-3)


def test_a_feature_for_each_class_scores_one_and_silence_a_half():
    labels = torch.arange(60) % 3
    marks = F.one_hot(labels).float()
    assert probing.accuracy(marks, labels, marks, labels, 5) == pytest.approx(1)
    assert probing.accuracy(0 * marks, labels, 0 * marks, labels, 1) == pytest.approx(0.5)


def test_a_run_probes_its_codes_and_the_neurons_with_the_right_labels(run_sae, vit):
    run, images = run_sae("--steps", 30), load_images(vit)
    sae = run.config.load(run)
    for name, encode in {"": lambda x: sae.encode(x)[0], "_neurons": torch.clone}.items():
        parts = []
        for split in ("train", "holdout"):
            pooled = encode(patches(vit, split)).unflatten(0, (-1, 4)).mean(1)
            parts += [pooled.double().numpy(), images.labels[images.split(split)]]
        for at, value in run.results(f"probe_accuracy{name}"):
            assert value == pytest.approx(plain_probe(*parts, at["k"]), abs=0.01)


def test_the_random_dictionary_keeps_k_projections_of_each_token():
    x, directions = torch.randn(3, 5, 8, generator=seeded()), torch.randn(20, 8, generator=seeded())
    pre = x @ directions.T
    expected = (pre.relu() * (pre >= pre.topk(4).values[..., -1:])).mean(1)
    torch.testing.assert_close(controls.pooled_top_k(x, directions, 4), expected)


def test_matching_is_the_best_of_all_pairings():
    first, second = F.normalize(torch.randn(2, 6, 3, generator=seeded()), dim=2)
    pairings = [(first * second[list(order)]).sum(1) for order in itertools.permutations(range(6))]
    best = max(pairings, key=torch.sum)
    expected = (best >= 0.7).float().mean().item(), best.mean().item()
    assert agreement.match(first, second) == pytest.approx(expected)


def test_seeds_on_one_parent_are_compared_beside_chance(cli, vit, vit_flags):
    cli("sweep", "vit", *vit_flags, "--name", "vits", "--seeds", 2)
    flags = "--parent vits --name saes --seeds 2 --steps 100 --k 2 --measures agreement"
    cli("sweep", "sae", *flags.split())
    runs = [run for run in cli("export", "--format", "json").json if run["backend"] == "sae"]
    by_parent = {}
    for run in runs:
        values = {each["name"]: each["value"] for each in run["results"]}
        assert values["matched_cosine"] > values["matched_cosine_chance"]
        by_parent.setdefault(run["parent"], set()).add(values["matched_cosine"])
    assert [len(each) for each in by_parent.values()] == [1, 1]
