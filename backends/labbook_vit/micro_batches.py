"""How many images go through the model at once: what fits a CPU's cache, or a GPU's memory."""

import math

import torch

from labbook.backend import Run
from labbook_vision.hardware import gpu_memory
from labbook_vit.shape import Shape

CPU_PART = 1600 * 192
"""Values of the residual stream in one micro-batch: a block's work then fits in the cache."""
SHARE_OF_ALL, SHARE_OF_FREE = 0.25, 0.5
"""Of a GPU's memory. The rest is for the optimizer, the allocator's waste and other jobs."""
MAX_IMAGES, MAX_VALUES = 2**15, 2**31 - 1
"""In one tensor. Some GPU kernels count images in 16 bits, or values in 32."""


def part_size(shape: Shape, device: torch.device, dtype: torch.dtype = torch.float32) -> int:
    """The most images to put through the model at once."""
    if device.type == "cpu":
        # A wide model needs as many rows as ViT-Tiny to keep its matrix products efficient. With
        # very many tokens, it is the attention scores that fill the memory.
        per_token = max(min(shape.width, 192), shape.heads * shape.tokens // 4)
        return max(1, CPU_PART // (shape.tokens * per_token))
    free, total = gpu_memory(device)
    budget = min(SHARE_OF_ALL * total, SHARE_OF_FREE * free)
    fitting = int(budget / bytes_per_image(shape, device, dtype))
    largest_tensor = shape.tokens * max(2 * shape.depth * shape.width, shape.heads * shape.tokens)
    return max(1, min(fitting, MAX_IMAGES, MAX_VALUES // largest_tensor))


def training_part_size(run: Run, shape: Shape, device: torch.device, dtype: torch.dtype) -> int:
    """A resumed run keeps its size if that still fits, since dropout is drawn for each part."""
    size = part_size(shape, device, dtype)
    if device.type == "cpu":
        return size
    noted = run.noted("micro_batch")
    free, _ = gpu_memory(device)
    if isinstance(noted, int) and noted * bytes_per_image(shape, device, dtype) <= free:
        size = noted
    run.note(micro_batch=size)
    return size


def bytes_per_image(shape: Shape, device: torch.device, dtype: torch.dtype) -> int:
    """About what autograd keeps for the backward pass, with dropout, and a block's work on top."""
    # For each token, two float32 residuals; and in `dtype` two norms, three vectors for attention
    # and its output, the MLP's hidden layer before and after GELU, and two dropout masks.
    per_token = shape.width * (2 * 4 + 16 * dtype.itemsize)
    head_width = shape.width // shape.heads
    # Only CUDA has a fused attention to train with, which keeps no scores, and not for any head.
    if device.type != "cuda" or head_width % 8:
        per_token += 4 * (shape.heads * shape.tokens + 3 * shape.width)
    pixels = 3 * 4 * shape.channels * shape.image_size**2  # scaled, normalized, and as patches
    return pixels + (shape.depth + 2) * shape.tokens * per_token


def part_count(size: int, device: torch.device, batch: int) -> int:
    """How many micro-batches a batch makes. Results must not change with the number of cores."""
    if device.type == "cpu" and 2 * batch > size:
        return min(batch, 2 * math.ceil(batch / size / 2))  # even, to keep two cores equally busy
    return math.ceil(batch / size)
