"""From a name to a checked config, and from a run to its model and images."""

import warnings
from collections.abc import Iterator
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import nn

from labbook.backend import Data, StoredRun
from labbook.errors import Unavailable, UsageError, is_out_of_memory, unknown
from labbook_pretrained import from_timm, own_weights
from labbook_pretrained.config import DEFAULT_SIZE, EXAMPLE, PretrainedConfig
from labbook_pretrained.library import Layout, LibraryModel
from labbook_pretrained.model import FrozenModel, fitted
from labbook_vision import timm_weights
from labbook_vision.backbone import ModelImages
from labbook_vision.data import load_originals
from labbook_vision.data.raw import Indices, Pixels
from labbook_vision.state import from_json_tensor, under
from labbook_vision.stream import StreamShape

MAX_GRID = 64


@cache
def find_model(name: str, own_weights: bool = True) -> LibraryModel:
    """The model of this name in timm, or else in open_clip."""
    if timm_model := from_timm.find(name, own_weights):
        return timm_model
    from labbook_pretrained import from_open_clip  # a second to import

    if clip_model := from_open_clip.find(name, own_weights):
        return clip_model
    error = unknown("model", name, [*timm_weights.transformer_names(), *from_open_clip.names()])
    if error.suggestions:
        raise error
    raise UsageError(
        f'There is no model "{name}". Use a name from timm.list_pretrained(), such as {EXAMPLE}, '
        "or from open_clip.list_pretrained(), such as ViT-B-32.openai."
    )


def resolved(config: PretrainedConfig) -> dict[str, Any]:
    """The model's full name, its image size and its weights' record, all checked."""
    model = find_model(config.model, config.weights is not None)
    _, own = _blank(model, None)
    size = config.image_size or min(own.image_size, DEFAULT_SIZE // own.patch * own.patch)
    if size % own.patch:
        lower = size // own.patch * own.patch
        nearest = " or ".join(str(each) for each in (lower, lower + own.patch) if each)
        raise UsageError(
            f"--image-size {size} is no multiple of the {own.patch} pixels of a patch of "
            f'"{model.name}". Use --image-size {nearest}.'
        )
    if size > MAX_GRID * own.patch:
        raise UsageError(
            f"--image-size {size} gives more than the limit of {MAX_GRID**2:,} patches. "
            f"Use at most {MAX_GRID * own.patch}."
        )
    skeleton(model.name, size)
    weights = config.weights and own_weights.register(config.weights)
    return {"model": model.name, "image_size": size, "weights": weights}


def _blank(model: LibraryModel, size: int | None) -> tuple[nn.Module, Layout]:
    """The network without memory for its weights."""
    with torch.device("meta"), warnings.catch_warnings(action="ignore"):
        try:
            network = model.build(size)
        except (RuntimeError, NotImplementedError, TypeError):  # some CNNs compute as they build
            raise model.refusal() from None
    layout = model.layout(network)
    if layout is None:
        raise model.refusal()
    return network, layout


@cache
def skeleton(name: str, size: int) -> FrozenModel:
    """A model without weights, whose blocks are known to pass on one sequence of tokens."""
    model = find_model(name)
    network, layout = _blank(model, size)
    shapes: list[Any] = []
    for block in layout.blocks:
        block.register_forward_hook(lambda _, args, x: shapes.append(getattr(x, "shape", ())))
    network.eval()(torch.empty(2, 3, size, size, device="meta"))
    length = layout.prefix_tokens + layout.grid**2
    if len(shapes) != len(layout.blocks) or len(set(shapes)) != 1 or shapes[0][:-1] != (2, length):
        raise model.refusal()
    sizes = shapes[0][-1], len(layout.blocks), layout.grid, layout.prefix_tokens
    shape = StreamShape(*sizes, layout.has_cls, head_reads_only_cls=False)
    return FrozenModel(network, layout.blocks, shape, size, model.transform(size))


@cache
def hook_widths(config: PretrainedConfig) -> dict[str, int]:
    """The modules of a block that an SAE can read, with their widths."""
    inputs = torch.empty(2, 3, config.size, config.size, device="meta")
    return skeleton(config.model, config.size).hook_widths(inputs)


def weights_path(config: PretrainedConfig) -> str:
    """The backbone's file: the user's own, or the published one, downloaded if need be."""
    if config.weights is not None:
        return own_weights.locate(config.weights, config.model)
    return find_model(config.model).published_weights()


def weights_hash(config: PretrainedConfig) -> str:
    """The SHA-256 of that file."""
    return own_weights.sha256_of(weights_path(config))


def build_network(config: PretrainedConfig) -> nn.Module:
    """The backbone with its weights, in float32 on the CPU."""
    path = weights_path(config)
    try:
        with torch.random.fork_rng(devices=[]):
            return find_model(config.model).build(config.size, path)
    except Exception as error:  # the libraries raise a dozen types on a file that doesn't fit
        if is_out_of_memory(error):
            raise
        cause = " ".join(str(error).split())[:160]
        raise UsageError(
            f'{config.weights or path} does not hold the weights of "{config.model}" '
            f"({type(error).__name__}: {cause}). Give the right --model, and as --weights a state "
            "dict in a .safetensors, .pt, .pth or .bin file."
        ) from error


@cache
def check_weights(config: PretrainedConfig) -> None:
    """Refuse a file that doesn't fit the model, before any run is queued."""
    build_network(config)


@lru_cache(maxsize=1)
def shared_network(
    config: PretrainedConfig, sha256: str, device: torch.device, dtype: torch.dtype
) -> nn.Module:
    """The same, built once for a whole sweep. `sha256` is only part of the cache's key."""
    return build_network(config).to(device, dtype)


def assemble(config: PretrainedConfig, network: nn.Module, run: StoredRun) -> FrozenModel:
    """The backbone with the run's head, once it has one."""
    known, layout = skeleton(config.model, config.size), find_model(config.model).layout(network)
    assert layout is not None
    model = FrozenModel(network, layout.blocks, known.stream, config.size, known.transform)
    if "final" not in run.checkpoints():
        return model
    saved = run.weights()
    if from_json_tensor(saved["backbone"])["sha256"] != weights_hash(config):
        raise Unavailable(
            f'The published weights of "{config.model}" have changed since run {run.id}. '
            f"Run it anew: labbook run pretrained --from {run.id} --again"
        )
    if head := under("head.", saved):
        classes, size = head["weight"].shape
        model.head = nn.Linear(size, classes, device="meta")
        model.head.load_state_dict(head, assign=True)
    return model.requires_grad_(False)


def model_images(config: PretrainedConfig, data: Data) -> ModelImages:
    """The user's own files, resized and cropped when they are asked for."""
    originals = load_originals(data)
    fit = partial(fitted, skeleton(config.model, config.size).transform)

    def batches(indices: Indices, size: int) -> Iterator[Pixels]:
        return map(np.stack, originals.batches(indices, fit, size, at_least=config.size))

    return ModelImages(originals, batches, fit)
