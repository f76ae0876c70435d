"""What a trained model scores on its holdout, computed in float32 from the checkpoint."""

import math
from itertools import combinations, product

import torch
from torch import Tensor
from torch.nn import functional as F

from labbook.backend import Run
from labbook.errors import NotApplicable
from labbook_bilinear.attacks import robust_images, survives_logit_attack
from labbook_bilinear.backprop import Backprop
from labbook_bilinear.config import config_of
from labbook_bilinear.decomposition import (
    Decomposition,
    effective_count,
    energy_share,
    spectral_mass,
)
from labbook_bilinear.images import Images
from labbook_bilinear.loading import load_images, load_model
from labbook_bilinear.masks import mask_outcomes, permuted, unit_masks
from labbook_bilinear.model import BilinearMLP, model_input
from labbook_bilinear.stored_arrays import MAX_K, keep_all_patterns, keep_spectrum
from labbook_vision.classifier import accuracy_and_loss
from labbook_vision.hardware import device_for

TOP = 5
"""Eigenvectors in the spectral mass and in the sparsity of patterns."""
RARE = 0.01
"""A pixel is rarely lit if its mean over the training images is below this."""
NO_RARE_PIXELS = f"no pixel has a mean below {RARE}"
MASK_STDS = (0.025, 0.05, 0.1, 0.2, 0.3)
MAX_PAIRED_CLASSES = 100


def score(backprop: Backprop, images: Images) -> tuple[float, float]:
    """The accuracy and the mean cross-entropy."""
    logits = torch.cat([backprop.logits(pixels) for pixels, _ in images.batches()])
    return accuracy_and_loss(logits, images.labels)


def accuracy(run: Run) -> None:
    """Record the accuracy on clean test and training images."""
    backprop = Backprop.of(_model(run)).folded()
    on_test, loss = score(backprop, _images(run, "holdout"))
    on_train, _ = score(backprop, _images(run, "train"))
    run.result(
        accuracy=on_test, test_loss=loss, train_accuracy=on_train, train_test_gap=on_train - on_test
    )


def spectrum(run: Run) -> None:
    """Record what the eigendecomposition shows."""
    model = _model(run)
    decomposition = model.decompose()
    _record_masses(run, decomposition)
    test = _images(run, "holdout")
    _record_truncation(run, decomposition, test, model.center)
    _record_sparsity(run, decomposition)
    sums = test.class_sums(len(decomposition.values), model.center)
    keep_spectrum(run, decomposition, sums, model.image_shape.tolist())


def robustness(run: Run) -> None:
    """Record the share of test images that each attack never fools, and that neither does."""
    config = config_of(run)
    backprop = Backprop.of(_model(run)).folded()
    test = _images(run, "holdout")
    attacks = {
        "fgsm": (config.test_fgsm_eps or config.eps, 1),
        "pgd": (config.test_pgd_eps or config.eps, config.attack_steps),
    }
    # Large batches, since they shrink as their images are fooled.
    robust = {
        name: torch.cat([robust_images(backprop, *batch, eps, steps) for batch in test.batches(4)])
        for name, (eps, steps) in attacks.items()
    }
    robust["worst"] = robust["fgsm"] & robust["pgd"]
    for name, survives in robust.items():
        run.result(robust_accuracy=int(survives.sum()) / len(survives), at={"attack": name})


def logit_attack(run: Run) -> None:
    """Record the share of test images that survive the study's own FGSM."""
    config, model = config_of(run), _model(run)
    eps = config.test_fgsm_eps or config.eps
    batches = _images(run, "holdout").batches()
    survives = torch.cat([survives_logit_attack(model, *batch, eps) for batch in batches])
    run.result(logit_fgsm_accuracy=int(survives.sum()) / len(survives))


def resemblance(run: Run) -> None:
    """Record the absolute cosine between the most positive patterns of every two classes."""
    model = _model(run)
    if model.head.out_features > MAX_PAIRED_CLASSES:
        raise NotApplicable(f"Classes are compared only if there are at most {MAX_PAIRED_CLASSES}.")
    units = F.normalize(model.decompose().outermost(1).patterns()[:, 0]).cpu()
    cosines = (units @ units.T).abs().tolist()
    for label, other in combinations(range(len(units)), 2):
        run.result(class_cosine=cosines[label][other], at={"class": label, "other_class": other})


def all_patterns(run: Run) -> None:
    """Store the two outermost patterns of every class."""
    model = _model(run)
    sums = _images(run, "holdout").class_sums(model.head.out_features, model.center)
    keep_all_patterns(run, model.decompose(), sums, model.image_shape.tolist())


def masks(run: Run) -> None:
    """Record what masks do, on all pixels and on rarely lit ones, beside their controls."""
    model = _model(run)
    decomposition = model.decompose()
    test, rare = _images(run, "holdout"), _rare_pixels(run)
    inputs = torch.cat([model_input(pixels, model.center) for pixels, _ in test.batches()])
    sums = test.class_sums(len(decomposition.values), model.center)
    # The standard deviations are in pixels, and centring doubles them.
    scales = inputs.new_tensor(MASK_STDS) * (2 if model.center else 1)
    generator = torch.Generator().manual_seed(run.config.seed)
    regions = {"all": torch.ones_like(rare)}
    if rare.any():
        regions["rare"] = rare
    for space, (region, allowed) in product(("pixel", "hidden"), regions.items()):
        built = unit_masks(decomposition, sums.sum(0) - sums, allowed, space)
        for kind, each in {"dual": built, "permuted": permuted(built, allowed, generator)}.items():
            correct, targeted = mask_outcomes(decomposition, inputs, test.labels, each, scales)
            for std, right, fooled in zip(MASK_STDS, correct, targeted, strict=True):
                run.result(
                    mask_accuracy=right.item(),
                    mask_target_rate=fooled.item(),
                    at={"mask": kind, "space": space, "pixels": region, "std": std},
                )


def _record_masses(run: Run, decomposition: Decomposition) -> None:
    tops = {
        "positive": decomposition.outermost(TOP).values,
        "magnitude": decomposition.by_magnitude()[:, :TOP],
    }
    for order, top_values in tops.items():
        masses = spectral_mass(top_values.cpu(), decomposition.values.cpu())
        for label, mass in enumerate(masses.tolist()):
            run.result(spectral_mass=mass, at={"class": label, "order": order})
        run.result(mean_spectral_mass=masses.mean().item(), at={"order": order})


def _record_truncation(run: Run, decomposition: Decomposition, test: Images, center: bool) -> None:
    width = len(decomposition.embed)
    ks = [*range(1, min(MAX_K + 1, width)), width]
    hits = [
        decomposition.truncated_logits(model_input(pixels, center), ks).max(2).indices
        == labels[:, None]
        for pixels, labels in test.batches()
    ]
    for k, correct in zip(ks, torch.cat(hits).sum(0).tolist(), strict=True):
        run.result(truncated_accuracy=correct / len(test.labels), at={"k": k})


def _record_sparsity(run: Run, decomposition: Decomposition) -> None:
    patterns, rare = decomposition.outermost(TOP).patterns().cpu(), _rare_pixels(run).cpu()
    run.result(
        effective_eigenvalues=effective_count(decomposition.values.cpu()).mean().item(),
        effective_pixels=effective_count(patterns).mean().item(),
    )
    if rare.any():
        run.result(rare_pixel_energy=energy_share(patterns, rare).mean().item())
    else:
        run.result(rare_pixel_energy=math.nan, reason=NO_RARE_PIXELS)


def _rare_pixels(run: Run) -> Tensor:
    return _images(run, "train").mean() < RARE


def _model(run: Run) -> BilinearMLP:
    return load_model(run).to(device_for(run))


def _images(run: Run, split: str) -> Images:
    return Images.of(load_images(run), split, device_for(run))
