"""The losses and their fast gradients, against the papers' formulas under plain autograd."""

import gc
import math
import weakref

import pytest
import torch

from labbook_sae import architectures, sparse_ops
from labbook_sae.autoencoder import normalize
from labbook_sae.checkpoints import from_tensors, to_tensors
from sae.toys import ARCHS, random_batch, random_sae, seeded


def keep_top(pre, k):
    return pre.relu() * (pre >= pre.topk(k).values[..., -1:])


def plain_loss(sae, u, penalty):
    def error(z, W_dec=sae.W_dec, b_dec=sae.b_dec):
        return (z @ W_dec + b_dec - u).square().sum(1).mean()

    arch, q = sae.spec.arch, (u - sae.b_dec) @ sae.W_enc
    pre = q + sae.b_enc
    if arch == "relu":
        return error(pre.relu()) + penalty * pre.relu().sum(1).mean()
    if arch == "gated":
        z = (pre > 0) * (q * sae.r_mag.exp() + sae.b_mag).relu()
        via_gate = error(pre.relu(), sae.W_dec.detach(), sae.b_dec.detach())
        return error(z) + via_gate + penalty * pre.relu().sum(1).mean()
    if arch == "jumprelu":
        ramp = ((pre - sae.threshold) / architectures.JUMP_BANDWIDTH).clamp(-0.5, 0.5)
        fires = (pre > sae.threshold) + (ramp - ramp.detach())
        return error(pre * fires) + penalty * fires.sum(1).mean()
    if arch == "topk":
        return error(keep_top(pre, sae.k))
    z = keep_top(pre.flatten(), sae.k * len(u)).view_as(pre)
    sizes = [4, 15, 60] if arch == "matryoshka" else [60]
    return sum(error(z[:, :size], sae.W_dec[:size]) for size in sizes) / len(sizes)


def assert_same_gradients(sae, loss, expected):
    torch.testing.assert_close(loss, expected)
    parameters = list(sae.parameters())
    ours, plain = (torch.autograd.grad(each, parameters) for each in (loss, expected))
    torch.testing.assert_close(ours, plain, atol=1e-5, rtol=1e-4)
    assert all(gradient.any() for gradient in ours)


@pytest.mark.parametrize("sparse_below", [0, 1], ids=["dense", "sparse"])
@pytest.mark.parametrize("arch", ARCHS)
def test_loss_and_gradients_equal_the_plain_formula(arch, sparse_below, monkeypatch):
    monkeypatch.setitem(sparse_ops.SPARSE_BELOW, torch.float32, sparse_below)
    sae, batch = random_sae(arch), random_batch()
    assert_same_gradients(sae, sae.fit(batch).loss, plain_loss(sae, batch.u, batch.penalty))


@pytest.mark.parametrize("sparse_below", [0, 1], ids=["dense", "sparse"])
@pytest.mark.parametrize("arch", ARCHS)
def test_bf16_gradients_point_the_same_way(arch, sparse_below, monkeypatch):
    monkeypatch.setitem(sparse_ops.SPARSE_BELOW, torch.bfloat16, sparse_below)
    sae = random_sae(arch)
    losses = [sae.fit(random_batch(200, dtype=d)).loss for d in (torch.bfloat16, torch.float32)]
    rough, exact = (torch.autograd.grad(loss, list(sae.parameters())) for loss in losses)
    for a, b in zip(rough, exact, strict=True):
        assert torch.cosine_similarity(a.flatten(), b.flatten(), 0) > 0.98


@pytest.mark.parametrize("arch", ARCHS)
def test_a_batch_on_which_nothing_fires(arch):
    sae, batch = random_sae(arch), random_batch()
    sae.b_enc.data -= 100
    fit = sae.fit(batch)
    fit.loss.backward()
    torch.testing.assert_close(fit.loss, plain_loss(sae, batch.u, batch.penalty))
    assert not sae.encoder.grad.any()


@pytest.mark.parametrize("idle_count", [4, 30])
def test_auxk_detaches_the_residual_and_decodes_without_b_dec(idle_count):
    sae, batch = random_sae("topk"), random_batch()
    sae.b_enc.data += 1
    idle = torch.arange(60) < idle_count
    sae.idle[idle] = architectures.IDLE_VECTORS
    residual = torch.randn(batch.u.shape, generator=seeded(2)).requires_grad_()
    loss = sae.auxk(sae.project(batch), residual, batch)
    assert torch.autograd.grad(loss, residual, allow_unused=True, retain_graph=True)[0] is None

    pre = ((batch.u - sae.b_dec) @ sae.W_enc + sae.b_enc)[:, idle]
    explained = keep_top(pre, min(6, idle_count)) @ sae.W_dec[idle]
    expected = (explained - residual.detach()).square().sum(1).mean() * min(1, idle_count / 6)
    assert_same_gradients(sae, sae.auxk(sae.project(batch), residual, batch), expected)


def test_a_feature_is_idle_until_it_fires():
    sae, batch = random_sae("topk"), random_batch()
    sae.b_enc.data[:2] = torch.tensor([-100, 100])
    sae.idle += 7
    sae.fit(batch)
    assert sae.idle[:2].tolist() == [27, 0]


def test_jumprelus_step_sees_pre_activations():
    """After a ReLU, a far negative input would sit at zero, within reach of a low threshold."""
    sae = random_sae("jumprelu")
    sae.log_threshold.data.fill_(math.log(0.01))
    sae.b_enc.data[0] = -100
    sae.fit(random_batch()).loss.backward()
    assert sae.log_threshold.grad[0] == 0
    assert sae.log_threshold.grad[1:].any()


@pytest.mark.parametrize("arch", ARCHS)
def test_a_code_does_not_depend_on_its_batch(arch):
    sae, x = random_sae(arch), random_batch().u
    sae.fit(random_batch())
    codes, scale = sae.encode(x)
    torch.testing.assert_close(torch.stack([sae.encode(each)[0] for each in x]), codes)
    sae.encode(100 * x)  # nor does decoding use the scale of whatever was encoded last
    torch.testing.assert_close(sae.decode(codes, scale), sae(x))


@pytest.mark.parametrize("arch", ["batchtopk", "matryoshka"])
def test_a_loaded_batchtopk_cuts_at_its_saved_threshold(arch):
    sae, x = random_sae(arch, k=2), random_batch().u
    smallest = sae.fit(random_batch()).codes.min().item()
    pre = ((normalize(x)[0] - sae.b_dec) @ sae.W_enc + sae.b_enc).detach()
    assert ((pre > 0) & (pre < smallest)).any()
    codes, _ = from_tensors(to_tensors(sae)).encode(x)
    torch.testing.assert_close(codes, pre * (pre > smallest))


def test_batchtopks_threshold_follows_the_smallest_kept_activation():
    sae, smallest = random_sae("batchtopk", k=2), []
    for batch in (random_batch(20), random_batch(90)):
        smallest.append(sae.fit(batch).codes.min().item())
    assert sae.threshold.item() == pytest.approx(0.9 * smallest[0] + 0.1 * smallest[1])


@pytest.mark.parametrize("arch", ARCHS)
def test_rescaling_keeps_the_function(arch):
    sae, u = random_sae(arch), random_batch().u
    sae.fit(random_batch())
    before = sae.activate((u - sae.b_dec) @ sae.W_enc + sae.b_enc)
    sae.rescale(0.25)
    after = sae.activate((0.25 * u - sae.b_dec) @ sae.W_enc + sae.b_enc)
    torch.testing.assert_close(after, 0.25 * before)


@pytest.mark.parametrize("arch", ARCHS)
def test_a_checkpoint_is_complete_in_itself(arch):
    sae, x = random_sae(arch), random_batch().u
    sae.fit(random_batch())
    loaded = from_tensors(to_tensors(sae))
    assert (type(loaded), loaded.spec) == (type(sae), sae.spec)
    assert torch.equal(loaded(x), sae(x))


def test_the_architecture_is_never_defaulted():
    tensors = to_tensors(random_sae("topk"))
    del tensors["spec"]
    with pytest.raises(KeyError):
        from_tensors(tensors)


def test_normalization_uses_the_unbiased_deviation():
    x = 1e-3 * random_batch().u + 1e-3
    expected = (x - x.mean(1, keepdim=True)) / (x.std(1, keepdim=True) + 1e-5)
    torch.testing.assert_close(normalize(x)[0], expected)


@pytest.mark.parametrize(("columns", "k"), [(3840, 32), (97, 5), (60, 60), (64, 1)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_largest_equals_topk(columns, k, dtype):
    matrix = torch.randn(9, columns, generator=seeded()).to(dtype)
    positions = sparse_ops.largest(matrix, k)
    assert (positions.diff() > 0).all()
    chosen = matrix.take(positions).view(9, k).sort(descending=True).values
    assert torch.equal(chosen, matrix.topk(k).values)


def test_a_step_frees_its_memory_without_the_garbage_collector(monkeypatch):
    made, project = [], architectures.PlainAutoencoder.project

    def watched(sae, batch):
        projection = project(sae, batch)
        made.append(weakref.ref(projection))
        return projection

    monkeypatch.setattr(architectures.PlainAutoencoder, "project", watched)
    gc.disable()
    try:
        for arch in ARCHS:
            random_sae(arch).fit(random_batch()).loss.backward()
        assert [each() for each in made] == [None] * len(ARCHS)
    finally:
        gc.enable()


@pytest.mark.gpu
@pytest.mark.parametrize("arch", ARCHS)
def test_gpu_gradients_equal_the_plain_formula(arch, gpu):
    sae, batch = random_sae(arch).to(gpu), random_batch()
    batch = batch._replace(u=batch.u.to(gpu))
    assert_same_gradients(sae, sae.fit(batch).loss, plain_loss(sae, batch.u, batch.penalty))
