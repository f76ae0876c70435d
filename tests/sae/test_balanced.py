"""The default autoencoder, its stream of vectors, and the sizes that it chooses."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from labbook_sae import Sae, balanced, sizing
from labbook_sae.spec import Spec
from labbook_sae.vectors import InMemory, Shuffled
from labbook_vision.stream import StreamShape
from sae.toys import Notebook, fitted, planted, seeded

X, _ = planted()
SKEWED = 7 * X * torch.logspace(-1, 1, 24) + 30


def trainer(steps=30):
    config = Sae(k=3, steps=100, batch=64, lr=0.01, warmup_steps=1)
    spec = Spec("balanced", 24, 96, 3, 0, "cls", "")
    made = balanced.BalancedTrainer(config, spec, InMemory(SKEWED), seeded(), torch.float32)
    for step in range(steps):
        made.step(SKEWED[64 * step :][:64], step)
    return made


def plainly(made, u):
    pre = u @ made.whitening @ made.encoder.T + made.b_enc
    codes = pre.relu() * (pre >= pre.topk(3).values[:, -1:])
    return codes @ made.W_dec + made.b_dec


def test_the_gradients_are_autograds():
    made = trainer()
    u = (SKEWED[-50:] - made.mean) / made.unit
    made.set_gradients(u)
    weights = list(made.requires_grad_().parameters())
    expected = torch.autograd.grad((plainly(made, u) - u).square().sum() / 2, weights)
    torch.testing.assert_close(
        [each.grad for each in weights], list(expected), atol=1e-4, rtol=1e-4
    )


def test_the_saved_weights_are_the_trained_function_in_raw_units():
    made, x = trainer(), SKEWED[-50:]
    sae = made.finished()
    expected = plainly(made, (x - made.mean) / made.unit) * made.unit + made.mean
    for output in (sae(x), sae.decode(*sae.encode(x)), sae.codes_and_output(x)[1]):
        torch.testing.assert_close(output, expected, atol=1e-3, rtol=1e-4)
    assert sae.encode(x.view(5, 10, 24))[0].count_nonzero(2).max() == 3


def test_half_whitening_takes_the_root_of_the_covariance():
    u = (SKEWED - SKEWED.mean(0)).double()
    seen = u @ balanced.half_whitening(u.float()).double()
    ratio = torch.linalg.eigvalsh(seen.T.cov()) / torch.linalg.eigvalsh(u.T.cov()).sqrt()
    torch.testing.assert_close(ratio[1:], ratio[-1].expand(23), rtol=1e-3, atol=0)


def test_it_recovers_a_planted_dictionary():
    x, dictionary = planted(count=20_000, width=32, atoms=48)
    sae = fitted(x, steps=600, k=3, expansion=2)
    assert ((dictionary @ sae.W_dec.T).amax(1) > 0.9).float().mean() > 0.9


def test_the_nudge_keeps_features_alive(monkeypatch):
    def silent():
        return (fitted(X, steps=300, k=2, expansion=8).encode(X)[0].amax(0) == 0).sum()

    nudged = silent()
    monkeypatch.setattr(balanced, "NUDGE", 0)
    assert nudged < silent() / 2


def test_the_noise_does_not_drown_data_of_few_dimensions(monkeypatch):
    x = torch.randn(2000, 24, generator=seeded()) * torch.logspace(0, -4, 24)
    noisy = fitted(x, steps=300, k=6)
    monkeypatch.setattr(balanced, "NOISE", 0)
    plain = fitted(x, steps=300, k=6)
    assert (noisy(x) - x).square().sum() < 1.2 * (plain(x) - x).square().sum()


def test_the_scale_and_the_offset_of_the_activations_make_no_difference():
    small, large = fitted(X, steps=5, k=3), fitted(100 * X + 50, steps=5, k=3)
    assert F.cosine_similarity(small.W_dec, large.W_dec).mean() > 0.999


def test_identical_vectors_are_rebuilt():
    x, notebook = X[:1].expand(50, -1), Notebook()
    torch.testing.assert_close(fitted(x, notebook, steps=2, k=3)(x), x, atol=0.1, rtol=0)


@pytest.mark.parametrize("buffer", [1, 20, 1000])
def test_the_stream_gives_each_vector_once_an_epoch_within_its_buffer(buffer):
    chunks = torch.arange(95.0)[:, None].split(7)
    stream = Shuffled(chunks.__getitem__, [len(each) for each in chunks], buffer, seed=0)
    batches, drawn = stream.batches(0, 10, seeded()), []
    for _ in range(19):
        drawn.append(next(batches)[:, 0])
        assert len(stream._held) <= max(buffer, 7)
    first, second = torch.cat(drawn).view(2, 95)
    assert first.sort().values.tolist() == second.sort().values.tolist() == list(range(95))
    assert not torch.equal(first, second) and (first.diff() == 1).float().mean() < 0.3
    for step in (3, 9, 14):
        assert torch.equal(next(stream.batches(step, 10, seeded()))[:, 0], drawn[step])


def test_default_sizes_never_outgrow_the_data():
    random = np.random.default_rng(0)
    for _ in range(200):
        images, shape = (
            int(10 ** random.uniform(2, 6)),
            StreamShape(384, 12, random.choice([4, 16])),
        )
        per_image = shape.count(sizing.default_tokens(images, shape))
        size = sizing.default_size(images, per_image, 384, 32)
        assert 64 <= size <= images * per_image / 12
        assert sizing.default_steps(images, per_image, 512) * 512 >= images * per_image


def test_models_of_different_widths_and_grids_get_the_same_defaults():
    def defaults(images, shape):
        per_image = shape.count(tokens := sizing.default_tokens(images, shape))
        size = sizing.default_size(images, per_image, shape.width, 32)
        return tokens, size, sizing.default_steps(images, per_image, 512)

    for images in (850, 7000, 50_000):
        assert defaults(images, StreamShape(384, 12, 16)) == defaults(
            images, StreamShape(768, 12, 7)
        )


def test_the_default_trains_on_all_but_the_holdout_and_records_its_sizes(run_sae, cli):
    run = run_sae("--steps", 100)
    settings = run.config.model_dump(include={"arch", "split", "tokens", "dict_size", "k"})
    assert settings == {
        "arch": "balanced",
        "split": "train",
        "tokens": "patches",
        "dict_size": 64,
        "k": 4,
    }
    assert cli("show", run.id, "--json").json["notes"]["training_vectors"] == 300 * 4
    assert run.values["explained_variance"] > run.values["pca_explained_variance"]
    assert run_sae("--steps", 100, "--dict-size", 64, "--tokens", "patches").id == run.id


def test_no_steps_give_an_untrained_sae(run_sae):
    for arch in ("balanced", "relu"):
        untrained, trained = (run_sae("--arch", arch, "--steps", steps) for steps in (0, 100))
        assert untrained.values["explained_variance"] < trained.values["explained_variance"]


@pytest.mark.parametrize("given", [{"l1": 2}, {"bias_init": "normalized"}, {"arch": "relu"}])
def test_a_setting_of_the_relu_still_means_the_relu_as_it_was(vit, given):
    before = {"arch": "relu", "tokens": "cls", "expansion": 20, "steps": 1000, "lr": 4e-3}
    before |= {"warmup_steps": 100, "batch": 256, **Sae.added}
    assert Sae(**given).prepare(vit)[0].model_dump().items() >= before.items()
