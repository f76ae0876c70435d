"""Sparse probing: how well k features tell one class from the rest (SAEBench's method)."""

import math

import torch
from torch import Tensor

RIDGE = 1e-3
"""On standardized features. It keeps the weights finite where a class is separable."""
NEWTON_STEPS = 12
CLASSES_AT_ONCE = 64


def accuracy(
    train: Tensor, train_labels: Tensor, test: Tensor, test_labels: Tensor, k: int
) -> float:
    """The mean over classes of a probe's balanced accuracy, for which chance is 0.5.

    A class's probe is a logistic regression on the k columns of [images, features] whose means
    differ most between that class and the rest, in training.
    """
    classes = torch.tensor(sorted(set(train_labels.tolist()) & set(test_labels.tolist())))
    if len(classes) < 2:
        return math.nan
    scores = []
    for some in classes.split(CLASSES_AT_ONCE):
        member = train_labels == some[:, None]  # [classes, images]
        signed = balanced_weights(member) * (2 * member - 1)
        chosen = (signed.float() @ train).abs().topk(min(k, train.shape[1])).indices
        x, x_test = (each[:, chosen].permute(1, 0, 2).double() for each in (train, test))
        mean, std = x.mean(1, keepdim=True), x.std(1, keepdim=True).clamp(min=1e-12)
        weights = fit_logistic(_with_ones((x - mean) / std), member)
        guess = (_with_ones((x_test - mean) / std) @ weights)[..., 0] > 0
        truth = test_labels == some[:, None]
        scores.append((balanced_weights(truth) * (guess == truth)).sum(1))
    return torch.cat(scores).mean().item()


def balanced_weights(member: Tensor) -> Tensor:
    """For each class, weights of the images that give its members half and the others half."""
    inside = member.sum(1, keepdim=True).double()
    return torch.where(member, 0.5 / inside, 0.5 / (member.shape[1] - inside))


def fit_logistic(x: Tensor, member: Tensor) -> Tensor:
    """Weights [classes, inputs, 1] for x [classes, images, inputs], whose last input is 1.

    Newton's method, which halves a step for as long as it would raise that class's loss.
    """
    share, target = balanced_weights(member)[..., None], member.double()[..., None]
    ridge = torch.full((x.shape[2], 1), RIDGE, dtype=torch.float64)
    ridge[-1] = 1e-12

    def loss(w: Tensor) -> Tensor:
        misfit = share * torch.nn.functional.softplus((1 - 2 * target) * (x @ w))
        return misfit.sum(1, keepdim=True) + (ridge * w.square()).sum(1, keepdim=True) / 2

    weights = x.new_zeros(len(x), x.shape[2], 1)
    for _ in range(NEWTON_STEPS):
        p, before = (x @ weights).sigmoid(), loss(weights)
        gradient = x.mT @ (share * (p - target)) + ridge * weights
        curvature = x.mT @ (x * (share * p * (1 - p))) + ridge[:, 0].diag()
        step = torch.linalg.solve(curvature, gradient)
        if step.abs().max() < 1e-4:
            break
        while (worse := loss(weights - step) > before + 1e-12).any():
            step = torch.where(worse, step / 2, step)
        weights = weights - step
    return weights


def _with_ones(x: Tensor) -> Tensor:
    return torch.cat([x, torch.ones_like(x[..., :1])], 2)
