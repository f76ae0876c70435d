"""A batch's gradient, computed in parts: by hand on CPU threads, or by autograd on a GPU."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from labbook_vision.hardware import autocast
from labbook_vision.private_ops import agrees
from labbook_vit.backprop import Backprop
from labbook_vit.init import initialize
from labbook_vit.micro_batches import part_count
from labbook_vit.model import VisionTransformer
from labbook_vit.shape import Shape


def dropout_masks(
    shape: Shape, images: Tensor, rate: float, seed: int, dtype: torch.dtype
) -> Tensor | None:
    """For each block and branch, 0 with probability `rate` and else 1 / (1 - rate)."""
    if rate == 0:
        return None
    size = (shape.depth, 2, len(images), shape.tokens, shape.width)
    if images.is_cpu:
        # Sixteen raw bits for each value come many times as fast as torch's uniform numbers.
        bits = np.random.SFC64(seed).random_raw(math.ceil(math.prod(size) / 4)).view(np.uint16)
        kept = torch.from_numpy((bits[: math.prod(size)] >= round(rate * 2**16)).view(np.uint8))
    else:
        generator = torch.Generator(images.device).manual_seed(seed)
        kept = torch.rand(size, generator=generator, device=images.device) >= rate
    return kept.view(size).to(dtype).mul_(1 / (1 - rate))


class GradientPath(ABC):
    """A way to put batches through a model, forwards and backwards, `part` images at a time."""

    def __init__(
        self, model: VisionTransformer, dtype: torch.dtype, dropout: float, part: int
    ) -> None:
        self.model, self.dtype, self.dropout, self.part = model, dtype, dropout, part
        self.device = model.cls_token.device

    @abstractmethod
    def gradient(self, images: Tensor, targets: Tensor, seed: int, clip: float) -> Tensor:
        """Set every `.grad` for the mean cross-entropy against soft targets, and return it."""

    @abstractmethod
    def logits(self, images: Tensor) -> Tensor:
        """Float32 logits, without dropout."""

    def parts(self, images: Tensor, targets: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Micro-batches of nearly equal size."""
        count = part_count(self.part, self.device, len(images))
        return list(zip(images.tensor_split(count), targets.tensor_split(count), strict=True))


class Autograd(GradientPath):
    """The plain path, and the one for GPUs, where attention has a fast fused kernel."""

    def gradient(self, images: Tensor, targets: Tensor, seed: int, clip: float) -> Tensor:
        self.model.zero_grad()
        total = images.new_zeros(())
        for index, (x, y) in enumerate(self.parts(images, targets)):
            masks = dropout_masks(self.model.shape, x, self.dropout, seed + index, self.dtype)
            with autocast(self.device, self.dtype):
                logits = self.model(x, masks)
            loss = F.cross_entropy(logits.float(), y, reduction="sum") / len(images)
            loss.backward()
            total += loss.detach()
        if clip:
            nn.utils.clip_grad_norm_(self.model.parameters(), clip)
        return total

    def logits(self, images: Tensor) -> Tensor:
        with torch.no_grad(), autocast(self.device, self.dtype):
            return torch.cat([self.model(x) for x in images.split(self.part)]).float()


class Threaded(GradientPath):
    """The CPU path. Each thread takes whole micro-batches, so cores seldom wait for each other."""

    def __init__(
        self,
        model: VisionTransformer,
        dtype: torch.dtype,
        dropout: float,
        part: int,
        pool: ThreadPoolExecutor,
    ) -> None:
        super().__init__(model, dtype, dropout, part)
        self.pool = pool
        self.masters = {name: each.detach() for name, each in model.named_parameters()}
        self.weights = {
            name: each if "norm" in name or name in ("cls_token", "pos_embed") else each.to(dtype)
            for name, each in self.masters.items()
        }
        self.total = torch.empty(sum(each.numel() for each in self.masters.values()))
        pieces = self.total.split([each.numel() for each in self.masters.values()])
        self.grads: dict[str, Tensor] = {}
        for (name, parameter), piece in zip(model.named_parameters(), pieces, strict=True):
            parameter.grad = self.grads[name] = piece.view_as(parameter)

    def gradient(self, images: Tensor, targets: Tensor, seed: int, clip: float) -> Tensor:
        self._cast_weights()
        loss: Future[Tensor] | None = None
        for index, (x, y) in enumerate(self.parts(images, targets)):
            loss = self.pool.submit(self._add_part, x, y, len(images), seed + index, loss)
        assert loss is not None
        mean_loss = loss.result()
        if clip and (norm := float(self.total.dot(self.total).sqrt())) > clip:
            self.total *= clip / norm
        return mean_loss

    def logits(self, images: Tensor) -> Tensor:
        self._cast_weights()
        parts = self.pool.map(lambda x: self._backprop().forward(x), images.split(self.part))
        return torch.cat(list(parts))

    def _add_part(
        self, images: Tensor, targets: Tensor, batch: int, seed: int, before: Future[Tensor] | None
    ) -> Tensor:
        """Add a micro-batch's gradient to the total, and return the loss so far."""
        backprop = self._backprop()
        masks = dropout_masks(self.model.shape, images, self.dropout, seed, self.dtype)
        log_p = backprop.forward(images, masks).log_softmax(1)
        backprop.backward((log_p.exp() - targets) / batch, masks)
        loss = -(targets * log_p).sum() / batch
        totals, own = list(self.grads.values()), [backprop.grads[name] for name in self.grads]
        if before is None:
            torch._foreach_copy_(totals, own)
        else:
            loss += before.result()  # in turn, so that the sum doesn't depend on the threads' pace
            torch._foreach_add_(totals, own)
        return loss

    def _cast_weights(self) -> None:
        torch._foreach_copy_(list(self.weights.values()), list(self.masters.values()))

    def _backprop(self) -> Backprop:
        return Backprop(self.model.shape, self.weights, self.dtype)


@contextmanager
def fastest_path(
    model: VisionTransformer, dtype: torch.dtype, dropout: float, part: int, batch: int
) -> Iterator[GradientPath]:
    """The way to compute gradients on the model's device."""
    if not (model.cls_token.is_cpu and hand_written_pass_works()):
        yield Autograd(model, dtype, dropout, part)
        return
    threads = torch.get_num_threads()
    workers = min(threads, part_count(part, torch.device("cpu"), batch))
    pool = ThreadPoolExecutor(workers, initializer=_use_threads, initargs=(threads // workers,))
    # Between steps, idle helpers of this thread spin on the cores that the workers need.
    torch.set_num_threads(max(1, threads // 2))
    try:
        yield Threaded(model, dtype, dropout, part, pool)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


@cache
def hand_written_pass_works() -> bool:
    """`Threaded` calls private operators of torch, so it is first held to autograd's gradient."""
    shape = Shape(image_size=4, patch=2, channels=1, classes=2, depth=2, width=4, heads=2)
    generator = torch.Generator().manual_seed(0)
    with torch.random.fork_rng(devices=[]):
        model = VisionTransformer(shape)
    initialize(model.state_dict(), shape, "prisma", generator)
    images, targets = torch.randn(2, 1, 4, 4, generator=generator), torch.eye(2)

    def gradient(path: GradientPath) -> Tensor:
        path.gradient(images, targets, seed=0, clip=0)
        grads = [each.grad for each in model.parameters() if each.grad is not None]
        return nn.utils.parameters_to_vector(grads)

    with torch.enable_grad(), ThreadPoolExecutor(1) as pool:
        return agrees(
            lambda: gradient(Threaded(model, torch.float32, 0, 1, pool)),
            lambda: gradient(Autograd(model, torch.float32, 0, 1)),
        )


def _use_threads(count: int) -> None:
    torch.get_num_threads()  # a thread's first call resets its count to the process's
    torch.set_num_threads(count)
