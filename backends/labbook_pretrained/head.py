"""The linear head: a logistic regression on the frozen model's embeddings."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from labbook.backend import Run
from labbook_pretrained.config import PretrainedConfig
from labbook_pretrained.loading import weights_hash
from labbook_vision.activations import OUTPUT, Activations
from labbook_vision.classifier import accuracy_and_loss
from labbook_vision.hardware import training_hardware
from labbook_vision.state import json_tensor

MAX_IMAGES = 50_000
"""Of more, a random sample trains the head."""
PENALTIES = (1e-1, 1e-2, 1e-3, 1e-4)
"""On half the squared weights, for standardized embeddings. Each fit starts from the one before."""
ITERATIONS = 60


def train(config: PretrainedConfig, run: Run) -> None:
    """Save what identifies the backbone, and where there are labels the head."""
    assert run.data is not None
    device, _ = training_hardware(run, config.precision)
    activations = Activations(run, device, run)
    facts = {
        "model": config.model,
        "image_size": config.size,
        "data": run.data.fingerprint,
        "sha256": weights_hash(config),
        "class_names": activations.class_names,
    }
    tensors = {"backbone": json_tensor(facts)}
    if activations.class_names:
        batches = activations.read_first("train", OUTPUT, math.ceil(MAX_IMAGES / activations.batch))
        embeddings = torch.cat([each.cpu() for each in batches])
        indices = activations.indices("train")[: len(embeddings)]
        labels = activations.labels("train")[: len(embeddings)]
        checking = torch.from_numpy(np.isin(indices, activations.images.data.split("vit_val")))
        tensors |= fit(run, embeddings, labels, checking, len(activations.class_names))
    run.save(tensors)


def fit(run: Run, x: Tensor, labels: Tensor, checking: Tensor, classes: int) -> dict[str, Tensor]:
    """The head whose penalty gives the least cross-entropy on the images marked `checking`."""
    mean, std = x.mean(0), x.std(0).clamp(min=1e-6)
    x = (x - mean) / std
    weight, bias = torch.zeros(classes, x.shape[1]), torch.zeros(classes)
    fits = []
    for number in run.steps(len(PENALTIES)):
        weight, bias = regression(x[~checking], labels[~checking], weight, bias, PENALTIES[number])
        accuracy, loss = accuracy_and_loss(F.linear(x[checking], weight, bias), labels[checking])
        fits.append((loss, accuracy, PENALTIES[number], weight, bias))
    _, accuracy, penalty, weight, bias = min(fits, key=lambda each: each[0])
    run.result(val_accuracy=accuracy)
    run.note(train_images=int((~checking).sum()), head_penalty=penalty)
    return {"head.weight": weight / std, "head.bias": bias - (weight / std) @ mean}


def regression(
    x: Tensor, labels: Tensor, weight: Tensor, bias: Tensor, penalty: float
) -> tuple[Tensor, Tensor]:
    """Minimize the mean cross-entropy plus the penalty by L-BFGS, which draws nothing at random."""
    weight, bias = weight.clone().requires_grad_(), bias.clone().requires_grad_()
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=ITERATIONS, history_size=20, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        misfit = F.cross_entropy(F.linear(x, weight, bias), labels)
        loss = misfit + penalty / 2 * weight.square().sum()
        loss.backward()
        return loss

    optimizer.step(objective)
    return weight.detach(), bias.detach()
