"""The training loop that image classifiers share, and its schedules and evaluation."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from labbook.backend import Run
from labbook_vision.state import TrainingState, prefixed, under

LOG_EVERY = 50
"""Steps between points of the loss curve. Only then does the host wait for the device."""


@dataclass(frozen=True)
class Epochs:
    """How a training set is cut into steps."""

    count: int
    images: int
    batch: int
    drop_last: bool = False

    @property
    def steps_each(self) -> int:
        """Steps in one epoch; at least one, even if the only batch is a partial one."""
        whole, rest = divmod(self.images, self.batch)
        if rest and not self.drop_last:
            return whole + 1
        return max(1, whole)

    @property
    def steps(self) -> int:
        """Steps in the whole run."""
        return self.count * self.steps_each


def warmup_cosine(time: int, total: int, warmup: int = 0) -> float:
    """The share of the peak rate at step or epoch `time`: a linear rise, then a half cosine."""
    if time < warmup:
        return (time + 1) / warmup
    return (1 + math.cos(math.pi * (time - warmup) / (total - warmup))) / 2


def fit(
    run: Run,
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    epochs: Epochs,
    *,
    order: Callable[[], Tensor],
    rate: Callable[[int], float],
    gradient: Callable[[Tensor], Tensor],
    evaluate: Callable[[], Mapping[str, float]],
    generators: Mapping[str, torch.Generator],
    keep_best: str | None = None,
) -> dict[str, list[float]]:
    """Train `model`, and return what `evaluate` gave after each epoch, by name.

    `order()` draws an epoch's image indices, on the model's device. `rate(step)` is the learning
    rate. `gradient(indices)` sets every parameter's `.grad` anew and returns the batch's loss.
    They may draw only from `generators`, which are saved for resuming. The model ends with the
    weights of the last epoch at which `keep_best` was highest, or else with the final ones.
    """
    state = TrainingState({"model": model}, optimizer, generators)
    kept = state.tensors
    for step in run.steps(epochs.steps, state):
        position = step % epochs.steps_each
        if position == 0:
            kept["order"] = order()
        for group in optimizer.param_groups:
            group["lr"] = rate(step)
        loss = gradient(kept["order"][position * epochs.batch : (position + 1) * epochs.batch])
        optimizer.step()
        kept["loss_sum"] = loss.detach().float() + kept.get("loss_sum", 0)

        epoch_ends = position + 1 == epochs.steps_each
        if epoch_ends or (position + 1) % LOG_EVERY == 0:
            mean_loss = kept["loss_sum"].item() / (position % LOG_EVERY + 1)
            kept["loss_sum"].zero_()
            run.log(step + 1, loss=mean_loss, lr=rate(step))
        if epoch_ends:
            with torch.no_grad():
                scores = evaluate()
            run.log(step + 1, **scores)
            _record_epoch(kept, scores, model, keep_best)
    if best := under("best/", kept):
        model.load_state_dict(best)
    return {name: _as_floats(values) for name, values in under("history/", kept).items()}


def _record_epoch(
    kept: dict[str, Tensor], scores: Mapping[str, float], model: nn.Module, keep_best: str | None
) -> None:
    """Add an epoch's scores to the history, and copy the weights if they are the best so far."""
    history = {name: _as_floats(values) for name, values in under("history/", kept).items()}
    for name, score in scores.items():
        history.setdefault(name, []).append(score)
        # As bits, since a resumed run's tensors go to the device, and MPS has no float64.
        kept[f"history/{name}"] = torch.tensor(history[name], dtype=torch.float64).view(torch.int64)
    if keep_best is not None and scores[keep_best] >= max(history[keep_best]):
        kept |= prefixed("best/", {name: each.clone() for name, each in model.state_dict().items()})


def _as_floats(bits: Tensor) -> list[float]:
    return bits.cpu().view(torch.float64).tolist()


def accuracy_and_loss(logits: Tensor, labels: Tensor) -> tuple[float, float]:
    """The share of correct answers, and the mean cross-entropy; logits are [images, classes]."""
    correct = int((logits.argmax(1) == labels).sum())
    return correct / len(labels), F.cross_entropy(logits.float(), labels).item()
