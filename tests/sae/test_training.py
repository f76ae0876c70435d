"""The training loop, on activations with a known dictionary."""

import math

import pytest
import scipy.optimize
import torch
from torch.nn import functional as F

from labbook_sae import Sae
from labbook_sae.autoencoder import normalize
from labbook_sae.checkpoints import from_tensors
from labbook_sae.plain_training import geometric_median, initial
from labbook_sae.spec import Spec
from sae.toys import ARCHS, Notebook, fitted, planted, seeded, sparsity

X, DICTIONARY = planted()


def l0(sae, x=X):
    return sae.encode(x)[0].count_nonzero().item() / len(x)


@pytest.mark.parametrize("arch", ARCHS)
def test_each_architecture_recovers_a_planted_dictionary(arch):
    x, dictionary = planted(width=32, atoms=48)
    # Matryoshka's first 32 features must also stand in for all 48 atoms, which slows it.
    steps = 2400 if arch == "matryoshka" else 600
    sae = fitted(x, steps=steps, lr=0.02, **sparsity(arch, l1=1.5, k=2))
    matches = (dictionary @ sae.W_dec.T).amax(1)  # under 0.5 by chance
    assert matches.mean() > 0.95
    assert (matches > 0.9).float().mean() > 0.9
    assert l0(sae, x) < 6
    torch.testing.assert_close(sae.W_dec.norm(dim=1), torch.ones(128))


def test_matryoshkas_first_features_reconstruct_alone():
    def error_of_first_quarter(arch):
        sae = fitted(X, steps=200, arch=arch, k=2)
        codes, scale = sae.encode(X)
        return (sae.decode(codes * (torch.arange(96) < 24), scale) - X).square().sum()

    assert error_of_first_quarter("matryoshka") < 0.8 * error_of_first_quarter("batchtopk")


@pytest.mark.parametrize("arch", ARCHS)
def test_l0_responds_to_the_sparsity_setting(arch):
    loose, tight = (
        l0(fitted(X, steps=120, **sparsity(arch, l1, k))) for l1, k in [(0.03, 12), (3, 2)]
    )
    assert 0 < tight < loose / 2


def test_the_default_objective_ignores_the_residual_norm():
    small, large = (fitted(X * norm, steps=100, l1=1) for norm in (1, 100))
    assert l0(large, 100 * X) == pytest.approx(l0(small), rel=0.02)
    torch.testing.assert_close(large(100 * X) / 100, small(X), atol=0.02, rtol=0)


def test_the_default_objective_copes_with_a_large_common_direction():
    x = X + 30 * torch.randn(24, generator=seeded())
    sae = fitted(x, steps=200, l1=1)
    assert (sae(x) - x).square().sum() < 0.2 * (x - x.mean(0)).square().sum()
    assert l0(sae, x) < 15


def test_b_dec_starts_in_the_space_where_it_is_subtracted():
    x = 50 * (X + torch.randn(24, generator=seeded()))
    normalized, raw = (
        fitted(x[:900], steps=1, lr=1e-9, l1=1, bias_init=each).b_dec
        for each in ("normalized", "raw")
    )
    torch.testing.assert_close(normalized, geometric_median(normalize(x[:900])[0]))
    torch.testing.assert_close(raw, geometric_median(x[:900]))


def test_geometric_median_minimizes_the_total_distance():
    points = torch.randn(40, 3, generator=seeded()).exp()
    best = scipy.optimize.minimize(
        lambda m: (points.double() - torch.tensor(m)).norm(dim=1).sum().item(), [1.0, 1, 1]
    )
    assert geometric_median(points).tolist() == pytest.approx(best.x, abs=1e-3)


def test_the_paper_preset_follows_vit_prismas_steps():
    """ViT-Prisma's loop as it is described, in raw units and under plain autograd."""
    settings = Sae.presets["paper"]({}) | {"steps": 12, "warmup_steps": 4, "lr": 1e-3, "l1": 1e-2}
    x, config = 40 * X[:500] + 3, Sae(**settings)
    ours = fitted(x, **settings)

    generator = seeded()
    sample = x[torch.randperm(500, generator=generator)]
    start = initial(config, Spec("relu", 24, 480, None, 0, "cls", ""), sample, 1.0, generator)
    torch.testing.assert_close(start.W_enc.norm(dim=1), torch.ones(24))
    names = ["W_enc", "b_enc", "W_dec", "b_dec"]
    weights = [getattr(start, name).detach().clone().requires_grad_() for name in names]
    W_enc, b_enc, W_dec, b_dec = weights
    adam = torch.optim.Adam(weights)
    for t in range(12):
        batch = x[torch.randint(500, [256], generator=generator)]
        mu, s = batch.mean(1, keepdim=True), batch.std(1, keepdim=True)
        z = (((batch - mu) / (s + 1e-5) - b_dec) @ W_enc + b_enc).relu()
        squared = ((z @ W_dec + b_dec) * s + mu - batch).square().sum(1)
        error = (squared / (batch - batch.mean(0)).norm(dim=1)).sum() / (256 * 24)
        adam.zero_grad()
        (error + 1e-2 * z.sum(1).mean()).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        W_dec.grad -= (W_dec.grad * W_dec.data).sum(1, keepdim=True) * W_dec.data
        factor = (t + 1) / 4 if t < 4 else (1 + math.cos(math.pi * (t - 4) / 8)) / 2
        adam.param_groups[0]["lr"] = 1e-3 * factor
        adam.step()
        W_dec.data = F.normalize(W_dec.data)
    for name, expected in zip(names, weights, strict=True):
        torch.testing.assert_close(getattr(ours, name), expected, atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize("objective", ["scale-free", "prisma"])
def test_identical_vectors_give_a_finite_loss(objective):
    notebook = Notebook()
    sae = fitted(X[:1].expand(50, -1), notebook, steps=5, l1=1, objective=objective)
    assert all(math.isfinite(point["loss"]) for point in notebook.curve)
    assert sae(X).isfinite().all()


@pytest.mark.parametrize("arch", ARCHS)
def test_a_checkpoint_from_midway_needs_nothing_from_the_training_loop(arch):
    """During the warm-up the rate doesn't depend on the run's length, so two runs coincide."""
    x, notebook = X + 5 * torch.randn(24, generator=seeded()), Notebook()
    settings = sparsity(arch, l1=1, k=3) | {"warmup_steps": 20}
    fitted(x, notebook, steps=20, checkpoints=2, **settings)
    assert torch.equal(
        from_tensors(notebook.saved["step-10"])(x), fitted(x, steps=10, **settings)(x)
    )


def test_checkpoints_are_evenly_spaced_and_do_not_disturb_training():
    notebook = Notebook()
    five, one = fitted(X, notebook, steps=50, l1=1, checkpoints=5), fitted(X, steps=50, l1=1)
    assert list(notebook.saved) == ["step-10", "step-20", "step-30", "step-40", "final"]
    assert torch.equal(five(X), one(X))
    errors = [(from_tensors(each)(X) - X).square().mean() for each in notebook.saved.values()]
    assert errors[0] > errors[-1]


def test_bf16_training_ends_where_float32_does():
    exact, rough = (fitted(X, dtype=d, steps=150, l1=1) for d in (torch.float32, torch.bfloat16))
    assert l0(rough) == pytest.approx(l0(exact), rel=0.05)
    assert 0.95 < (rough(X) - X).norm() / (exact(X) - X).norm() < 1.05


def test_rescaling_is_training_on_activations_of_that_norm():
    x = X[:800] + 1
    settings = {"arch": "relu", "l1": 1e-3, "steps": 20, "objective": "prisma", "bias_init": "raw"}
    rescaled = fitted(x, rescale=300, **settings)
    by_hand = fitted(x * 300 / x.norm(dim=1).mean(), **settings)
    torch.testing.assert_close(rescaled.state_dict(), by_hand.state_dict(), atol=1e-3, rtol=1e-3)
    assert rescaled.b_dec.norm() > 10 * fitted(x, **settings).b_dec.norm()
