"""FGSM, PGD and adversarial masks."""

import pytest
import torch
from torch.nn import functional as F

from labbook_bilinear.attacks import attack, robust_images, survives_logit_attack
from labbook_bilinear.backprop import Backprop
from labbook_bilinear.masks import dual_patterns, mask_outcomes, permuted, unit_masks


def plain_step(model, pixels, labels, size):
    pixels = pixels.detach().requires_grad_()
    (gradient,) = torch.autograd.grad(F.cross_entropy(model(pixels), labels), pixels)
    return pixels.detach() + size * gradient.sign()


def plain_pgd(model, pixels, labels, eps, steps):
    """Every iterate, the clean images first."""
    path = [pixels]
    for _ in range(steps):
        moved = plain_step(model, path[-1], labels, 2.5 * eps / steps)
        path.append((pixels + (moved - pixels).clamp(-eps, eps)).clamp(0, 1))
    return path


def share_equal(first, second):
    return ((first - second).abs() < 1e-5).float().mean()


@pytest.mark.parametrize("clip", [True, False])
def test_one_step_is_fgsm(make_model, batch, clip):
    model = make_model().float()
    expected = plain_step(model, *batch, 0.25)
    attacked = attack(Backprop.of(model), *batch, 0.25, 1, clip)
    torch.testing.assert_close(attacked, expected.clamp(0, 1) if clip else expected)


@pytest.mark.parametrize(
    ("hidden", "layers", "center"), [(12, 1, False), (24, 1, True), (24, 2, False)]
)
@pytest.mark.parametrize("shift", [0, -0.4], ids=["clean", "outside 0 to 1"])
def test_pgd_matches_autograd(make_model, batch, hidden, layers, center, shift):
    model, pixels, labels = make_model(hidden, layers, center), batch[0] + shift, batch[1]
    expected = plain_pgd(model, pixels.double(), labels, 0.3, 40)[-1]
    attacked = attack(Backprop.of(model).folded(), pixels, labels, 0.3, 40)
    assert share_equal(attacked, expected) > 0.99


def test_pgd_in_bf16_raises_the_loss_as_far(make_model, batch):
    model, (pixels, labels) = make_model().float(), batch
    low, full = (
        F.cross_entropy(model(attack(Backprop.of(model, dtype), *batch, 0.1, 40)), labels).item()
        for dtype in (torch.bfloat16, torch.float32)
    )
    assert low == pytest.approx(full, rel=0.01)
    assert full > 1.2 * F.cross_entropy(model(pixels), labels)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("eps", [0.001, 0.1, 0.3, 1.0])
@pytest.mark.parametrize("steps", [1, 7, 40])
def test_attacks_stay_in_the_ball_and_in_the_unit_box(make_model, batch, dtype, eps, steps):
    pixels, labels = batch
    before = pixels.clone()
    attacked = attack(Backprop.of(make_model(), dtype), pixels, labels, eps, steps)
    assert (attacked - pixels).abs().max().item() == pytest.approx(eps, abs=1e-6)
    assert attacked.min() >= 0 and attacked.max() <= 1
    assert torch.equal(pixels, before)


@pytest.mark.parametrize("eps", [0.005, 0.02, 0.5])
def test_survivors_are_right_at_every_iterate(make_model, batch, eps, monkeypatch):
    monkeypatch.setattr("labbook_bilinear.attacks.BATCH_MULTIPLE", 5)
    model, pixels = make_model().float(), batch[0]
    labels = model(pixels).argmax(1)
    labels[:8] = (labels[:8] + 1) % 4
    path = plain_pgd(model, pixels, labels, eps, 10)
    expected = torch.stack([model(each).argmax(1) == labels for each in path]).all(0)
    assert torch.equal(robust_images(Backprop.of(model), pixels, labels, eps, 10), expected)
    assert expected.any() == (eps < 0.5)


def test_a_saturated_softmax_does_not_pass_for_robustness(make_model, batch):
    model, pixels = make_model().float(), batch[0]
    model.head.weight.data *= 1e6
    labels = model(pixels).argmax(1)
    assert torch.equal(plain_step(model, pixels, labels, 0.3), pixels)
    assert robust_images(Backprop.of(model), pixels, labels, 0.3, 40).sum() == 0


@pytest.mark.slow
def test_attacks_match_torchattacks(make_model, batch):
    torchattacks = pytest.importorskip("torchattacks")
    model = make_model().float()
    pgd = torchattacks.PGD(model, 0.3, 2.5 * 0.3 / 40, 40, random_start=False)
    for peer, steps in [(torchattacks.FGSM(model, 0.3), 1), (pgd, 40)]:
        assert share_equal(attack(Backprop.of(model), *batch, 0.3, steps), peer(*batch)) > 0.99


@pytest.mark.parametrize(("hidden", "top"), [(12, 3), (50, 9)])
def test_a_dual_overlaps_only_its_own_pixel_pattern(make_model, hidden, top):
    found = make_model(hidden).decompose()
    duals, patterns = dual_patterns(found, "pixel"), found.outermost(top).patterns()
    overlaps = duals.flatten(0, 1) @ patterns.flatten(0, 1).T
    torch.testing.assert_close(overlaps, torch.eye(4 * top).double())


def test_the_two_spaces_agree_for_an_orthonormal_embedding(make_model):
    model = make_model()
    torch.nn.init.orthogonal_(model.embed.weight, generator=torch.Generator().manual_seed(0))
    found = model.decompose()
    torch.testing.assert_close(dual_patterns(found, "hidden"), dual_patterns(found, "pixel"))


def test_masks_have_unit_spread_and_push_with_the_other_classes(make_model):
    found = make_model().decompose()
    rivals = torch.randn(4, 36, generator=torch.Generator().manual_seed(0)).double()
    masks, patterns = (
        unit_masks(found, rivals, torch.ones(36, dtype=bool), "pixel"),
        found.outermost(3).patterns(),
    )
    torch.testing.assert_close(masks.std(2), torch.ones(4, 3).double())
    assert ((patterns * masks).sum(2) * (patterns * rivals[:, None]).sum(2) > 0).all()


def test_the_control_has_a_masks_values_on_the_same_pixels(make_model):
    allowed = torch.arange(36) % 3 == 0
    masks = unit_masks(make_model().decompose(), torch.ones(4, 36).double(), allowed, "hidden")
    control = permuted(masks, allowed, torch.Generator().manual_seed(0))
    assert torch.equal(control.sort().values, masks.sort().values)
    assert not torch.equal(control, masks)
    assert not control[..., ~allowed].any()


def test_mask_outcomes_match_running_the_model_on_masked_images(make_model, batch):
    model, pixels, labels = make_model(), batch[0].double(), batch[1]
    found, scales = model.decompose(), torch.tensor([0.05, 0.4]).double()
    masks = unit_masks(found, torch.ones(4, 36).double(), torch.ones(36, dtype=bool), "pixel")
    outcomes = mask_outcomes(found, pixels, labels, masks, scales)
    for scale, accuracy, targeted in zip(scales, *outcomes, strict=True):
        guesses = [(c, model(pixels + scale * m).argmax(1)) for c in range(4) for m in masks[c]]
        rates = [
            [(g == labels).float().mean(), (g[labels != c] == c).float().mean()] for c, g in guesses
        ]
        torch.testing.assert_close(torch.stack([accuracy, targeted]), torch.tensor(rates).mean(0))


def test_the_logit_attack_lowers_the_true_logit_of_each_image_alone(make_model, batch):
    model, pixels = make_model(), batch[0].double().clamp(0.1, 0.9)
    labels = model(pixels).argmax(1)
    labels[0] = (labels[0] + 1) % 4  # wrong from the start
    expected = []
    for image, label in zip(pixels, labels, strict=True):
        gradient = torch.func.grad(lambda x, at=label: model(x[None])[0, at])(image)
        attacked = (image - 0.02 * gradient.sign()).clamp(image.min(), image.max())
        expected.append(all(model(x[None]).argmax() == label for x in (image, attacked)))
    assert 0 < sum(expected) < len(expected) - 1
    assert survives_logit_attack(model, pixels, labels, 0.02).tolist() == expected
