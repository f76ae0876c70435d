"""The model, its written-out passes, and its eigendecomposition."""

import math

import numpy as np
import pytest
import scipy.linalg
import torch
from torch import nn
from torch.nn import functional as F

from labbook.errors import NotApplicable
from labbook_bilinear import decomposition
from labbook_bilinear.backprop import Backprop
from labbook_bilinear.decomposition import effective_count, energy_share, spectral_mass
from labbook_bilinear.model import BilinearMLP, model_input


@pytest.mark.parametrize(
    ("shape", "classes", "counts", "total"),
    [
        ((1, 28, 28), 10, [401_408, 524_288, 5_120], 930_816),
        ((3, 32, 32), 10, [1_572_864, 524_288, 5_120], 2_102_272),
        ((3, 32, 32), 100, [1_572_864, 524_288, 51_200], 2_148_352),
    ],
)
def test_width_512_has_the_parameter_counts_of_table_1(shape, classes, counts, total):
    sizes = [w.numel() for w in BilinearMLP(shape, classes, 512, 1, False).parameters()]
    assert (sizes, sum(sizes)) == (counts, total)


def test_weights_start_as_seeded_linear_layers_do():
    model = BilinearMLP((1, 6, 6), 4, 12, 1, False)
    model.initialize(torch.Generator().manual_seed(42))
    torch.manual_seed(42)
    layers = [nn.Linear(a, b, bias=False) for a, b in [(36, 12), (12, 24), (12, 4)]]
    assert all(
        torch.equal(w, each.weight) for w, each in zip(model.parameters(), layers, strict=True)
    )


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("layers", [1, 2, 3])
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-4), (torch.bfloat16, 0.15)])
def test_written_out_gradients_match_autograd(make_model, batch, layers, center, dtype, error):
    model, (pixels, labels) = make_model(layers=layers, center=center), batch
    expected = F.cross_entropy(model(pixels.double()), labels)
    expected.backward()
    loss, gradients = Backprop.of(model, dtype).weight_gradients(pixels, labels)
    assert loss.item() == pytest.approx(expected.item(), rel=error)
    for weight, gradient in zip(model.parameters(), gradients, strict=True):
        assert (gradient - weight.grad).norm() < error * weight.grad.norm()


@pytest.mark.parametrize(("hidden", "matrices"), [(12, 3), (24, 2)])
def test_folding_keeps_the_logits_and_happens_only_where_it_saves(
    make_model, batch, hidden, matrices
):
    model = make_model(hidden).float()
    folded = Backprop.of(model).folded()
    assert len(folded.matrices) == matrices
    torch.testing.assert_close(folded.logits(batch[0]), model(batch[0]))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("hidden", [2, 12, 50])
def test_eigenvector_terms_sum_to_the_logits(make_model, batch, hidden, seed):
    model, pixels = make_model(hidden, center=seed % 2 == 1, seed=seed), batch[0].double()
    found, inputs = model.decompose(), model_input(pixels, model.center)
    terms = found.values * torch.einsum("cip,np->nci", found.patterns(), inputs) ** 2
    torch.testing.assert_close(terms.sum(2), model(pixels))
    torch.testing.assert_close(found.terms(inputs), terms)


def test_eigenvalues_are_those_of_the_symmetric_interaction_matrix(make_model):
    model = make_model()
    _, block, head = (w.detach().numpy() for w in model.parameters())
    for row, values in zip(head, model.decompose().values, strict=True):
        matrix = block[:12].T @ np.diag(row) @ block[12:]
        np.testing.assert_allclose(values, scipy.linalg.eigvalsh((matrix + matrix.T) / 2))


def test_truncation_keeps_the_largest_magnitudes_and_all_of_them_are_the_model(make_model, batch):
    model, pixels = make_model(), batch[0].double()
    found = model.decompose()
    logits, terms = found.truncated_logits(pixels, [3, 12]), found.terms(pixels)
    for label, values in enumerate(found.values.tolist()):
        top = sorted(range(12), key=lambda i: -abs(values[i]))[:3]
        torch.testing.assert_close(logits[:, 0, label], terms[:, label, top].sum(1))
    torch.testing.assert_close(logits[:, 1], model(pixels))


def test_ends_count_from_the_outermost_eigenvalue(make_model):
    found = make_model().decompose()
    assert torch.equal(found.outermost(3).values, found.values.topk(3).values)
    assert torch.equal(found.outermost(3, -1).values, found.values.topk(3, largest=False).values)
    torch.testing.assert_close(found.outermost(3).patterns()[:, 1], found.patterns()[:, -2])


def test_mass_and_sparsity_by_hand():
    values = torch.tensor([[-3.0, 0.0, 4.0]])
    assert spectral_mass(values[:, 2:], values).item() == pytest.approx(16 / 25)
    assert effective_count(values).item() == pytest.approx(49 / 25)
    assert effective_count(torch.tensor([2.0, -2.0, 2.0, 0.0])).item() == pytest.approx(3)
    assert energy_share(values, torch.tensor([True, True, False])).item() == pytest.approx(9 / 25)


def test_a_deep_model_refuses_to_decompose(make_model):
    with pytest.raises(NotApplicable, match="degree 4"):
        make_model(layers=2).decompose()


def test_too_many_eigenvectors_are_refused_before_any_is_computed():
    width = 1024
    head = torch.zeros(math.ceil(decomposition.MAX_ENTRIES / width**2) + 1, width)
    with pytest.raises(NotApplicable, match="--hidden"):
        decomposition.decompose(head, head, head, head)
