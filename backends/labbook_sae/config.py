"""The flags of the sae backend, and their checks. This module imports no torch."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from labbook.backend import Data, Preset, StoredRun
from labbook.errors import UsageError, unknown
from labbook_sae import sizing
from labbook_sae.spec import Arch, Spec
from labbook_vision.config import MAX_BATCH, VisionBackend
from labbook_vision.data import identify
from labbook_vision.parent import BackboneBackend, TrainingSplit, backbone_config
from labbook_vision.stream import Tap, Tokens

PENALTIES: dict[Arch, float] = {"relu": 1.0, "gated": 1.0, "jumprelu": 0.1}
"""The default --l1 of the architectures that take one. The others take --k."""
DEFAULT_K = 32
BALANCED_TRAINING = {"lr": 1e-2, "warmup_steps": 10, "batch": 512}
PLAIN_TRAINING = {"lr": 4e-3, "warmup_steps": 100, "batch": 256}
FIXED_SIZES = {"tokens": "cls", "expansion": 20, "steps": 1000}
"""The defaults with --split sae_train."""
PLAIN_ONLY = ("objective", "bias_init", "encoder_init", "rescale")
MAX_WEIGHTS = 2**29
"""Entries of the encoder. Training holds eight such matrices in float32: 16 GiB."""
MAX_CODES = 2**30
"""Entries of one batch's [batch, features] matrix."""


def paper(given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of the weight-decay paper, with ViT-Prisma's for what it leaves unsaid."""
    values: dict[str, Any] = {
        "split": "sae_train",
        "lr": 1e-5,
        "batch": 256,
        "steps": 203_125,  # 40 of Prisma's epochs, each fixed at 1.3 million vectors
        "warmup_steps": 500,
        "objective": "prisma",
        "encoder_init": "prisma",
        "bias_init": "raw",
        "checkpoints": 5,
        "precision": "fp32",
    }
    if given.get("dict_size") is None:
        values["expansion"] = 20
    arch = given.get("arch")
    if arch in (None, "balanced"):
        arch = values["arch"] = "relu"
    if arch in PENALTIES:
        values["l1"] = 1e-4
    return values


class SaeConfig(VisionBackend):
    """Everything that decides which autoencoder is trained."""

    parent_backend: ClassVar = ("vit", "pretrained")
    parent_flags: ClassVar = ("pretrained", ("model", "weights", "image_size", "data"))
    presets: ClassVar[Mapping[str, Preset]] = {"paper": paper}
    follows: ClassVar[Mapping[str, str]] = {
        "l1": "arch",
        "k": "arch",
        "dict_size": "expansion",
        "expansion": "dict_size",
    }
    prepare_ignores: ClassVar = ("seed",)
    added: ClassVar[Mapping[str, Any]] = {
        "hook": None,
        "dict_size": None,
        "split": "sae_train",
        "rescale": None,
    }

    data: str | None = Field(None, min_length=1)
    """With --model, the images to use. Without it, the parent is the newest run on this data."""
    layer: int | None = Field(None, ge=0)
    """Read the residual stream after this block, from 0. Default: the last but one (10 of 12)."""
    hook: str | None = Field(None, min_length=1)
    """Read a module of that block instead, such as mlp or attn."""
    tokens: Tokens | None = None
    """Which tokens to train on. Default: cls from 20,000 images on, and else patches."""
    split: TrainingSplit | None = None
    """train: all images but the test ones. sae_train: the 17% that a ViT never saw, with the
    paper's defaults (cls, expansion 20, 1,000 steps). Default: train, but sae_train on a ViT unless
    --arch is balanced."""
    arch: Arch | None = None
    """Default: balanced, a tuned TopK; with --l1, relu. relu, gated and jumprelu take --l1, and the
    others --k."""
    dict_size: int | None = Field(None, ge=2)
    """Number of features. Default: as many as the data can support, up to 4,096."""
    expansion: int | None = Field(None, ge=1, le=1024)
    """The number of features as a multiple of the width, in place of --dict-size."""
    l1: float | None = Field(None, ge=0, le=1e6)
    """Weight of the sparsity penalty: on L1 (default 1), or for jumprelu on L0 (default 0.1)."""
    k: int | None = Field(None, ge=1)
    """Active features per vector. Default: 32, or a quarter of the width if that is less."""
    steps: int | None = Field(None, ge=0, le=10**9)
    """Training steps; 0 gives an untrained SAE. Default: 1,000, or more to see every vector."""
    lr: float | None = Field(None, gt=0, le=1)
    """Adam's peak learning rate. Default: 0.01 for balanced, and else 0.004."""
    warmup_steps: int | None = Field(None, ge=0, le=10**9)
    """Steps over which the learning rate rises. Default: 10 for balanced, and else 100."""
    batch: int | None = Field(None, ge=2, le=MAX_BATCH)
    """Activation vectors per step. Default: 512 for balanced, and else 256."""
    views: int = Field(0, ge=0, le=1000)
    """Augmented views of each training image, beside the plain one. Each costs a pass."""
    objective: Literal["scale-free", "prisma"] = "scale-free"
    """The loss. With scale-free, --l1 means the same whatever the size of the activations."""
    bias_init: Literal["normalized", "raw"] = "normalized"
    """Start the decoder's bias from the normalized inputs, or as ViT-Prisma from the raw ones."""
    encoder_init: Literal["tied", "prisma"] = "tied"
    """Start the encoder along the decoder, or, as ViT-Prisma, independent of it."""
    rescale: float | None = Field(None, ge=1, le=1e6)
    """Train as if the activations had this mean norm, to tell an effect of scale from others."""
    checkpoints: int = Field(1, ge=1, le=100)
    """Checkpoints to keep, evenly spaced. The last is the one that is measured."""
    buffer_mb: int = Field(1024, ge=1)
    """Memory for shuffling. With --split sae_train, vectors that don't fit are left out."""

    @property
    def chosen_arch(self) -> Arch:
        """The architecture. A setting that the default one lacks asks for the first that has it."""
        if self.arch is not None:
            return self.arch
        if self.l1 is not None or self.model_fields_set & set(PLAIN_ONLY):
            return "relu"
        return "balanced"

    @model_validator(mode="after")
    def _settings_that_go_together(self) -> Self:
        arch = self.chosen_arch
        used, unused = ("l1", "k") if arch in PENALTIES else ("k", "l1")
        if getattr(self, unused) is not None:
            raise UsageError(
                f"--arch {arch} has no use for --{unused}: its sparsity is set by --{used}. "
                f"Leave it out or give --{unused} none; in a sweep, list architectures as arms."
            )
        for name in PLAIN_ONLY:
            value = getattr(self, name)
            if arch == "balanced" and value != SaeConfig.model_fields[name].default:
                flag = name.replace("_", "-")
                raise UsageError(f"--arch balanced has no --{flag} {value}. Use --arch topk.")
        if self.dict_size is not None and self.expansion is not None:
            raise UsageError("--dict-size and --expansion both set the size. Give either.")
        return self

    def prepare(self, parent: StoredRun | None) -> tuple[Self, Data | None]:
        """Check the settings against the parent's, and fill in those that follow from them."""
        assert parent is not None and parent.data is not None
        model, arch = backbone_config(parent), self.chosen_arch
        self._check_data(parent.id, parent.data)
        self._check_place(model)
        width = self._width(model)
        config = self.model_copy(update={"data": parent.data.name, "arch": arch})._filled_in(
            layer=model.stream_shape().default_layer,
            l1=PENALTIES.get(arch),
            k=None if arch in PENALTIES else max(1, min(DEFAULT_K, width // 4)),
            split="train" if arch == "balanced" else model.unseen_split,
            **(BALANCED_TRAINING if arch == "balanced" else PLAIN_TRAINING),
        )
        if config.split == "train":
            config = config._sized_to_data(model, parent.data, width)
        else:
            config = config._filled_in(**FIXED_SIZES)
        config._check_fit(model, width)
        return config, parent.data

    @property
    def tap(self) -> Tap:
        """Where a resolved config reads its parent."""
        assert self.layer is not None
        return Tap(self.layer, self.hook, self.tokens)

    def spec(self, parent: StoredRun) -> Spec:
        """The autoencoder that a resolved config stands for."""
        assert self.layer is not None and self.tokens is not None
        width, model = self._width(backbone_config(parent)), parent.checkpoints()["final"]
        sizes = width, self._features(width), self.k
        return Spec(self.chosen_arch, *sizes, self.layer, self.tokens, model, self.hook)

    def _filled_in(self, **defaults: Any) -> Self:
        if self.dict_size is not None or self.expansion is not None:
            defaults.pop("dict_size", None)
            defaults.pop("expansion", None)
        unset = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        return self.model_copy(update=unset)

    def _sized_to_data(self, model: BackboneBackend, data: Data, width: int) -> Self:
        assert self.batch is not None
        if self.tokens and self.steps is not None and (self.dict_size or self.expansion):
            return self  # so that the runs of a shared lab book can be planned without the data
        images, shape = _training_images(model, data), model.stream_shape()
        tokens = self.tokens or sizing.default_tokens(images, shape)
        return self._filled_in(
            tokens=tokens,
            dict_size=sizing.default_size(images, shape.count(tokens), width, self.k),
            steps=sizing.default_steps(images * (1 + self.views), shape.count(tokens), self.batch),
        )

    def _width(self, model: BackboneBackend) -> int:
        return model.hook_widths()[self.hook] if self.hook else model.stream_shape().width

    def _features(self, width: int) -> int:
        return self.dict_size or (self.expansion or 0) * width

    def _check_data(self, parent: str, data: Data) -> None:
        if self.data is None or self.data == data.name:
            return
        if identify(self.data, need_labels=False).data.fingerprint != data.fingerprint:
            raise UsageError(
                f'Run {parent} used "{data.name}", not "{self.data}", and an SAE uses its '
                "parent's data. Leave out --data, choose another --parent, or add --model NAME."
            )

    def _check_place(self, model: BackboneBackend) -> None:
        depth = model.stream_shape().depth
        if self.layer is not None and self.layer >= depth:
            raise UsageError(f"The model has no layer {self.layer}. Use --layer 0 to {depth - 1}.")
        if self.hook is not None and self.hook not in (hooks := model.hook_widths()):
            raise unknown("module to --hook in this model's blocks called", self.hook, hooks)

    def _check_fit(self, model: BackboneBackend, width: int) -> None:
        assert self.batch is not None
        features = self._features(width)
        if self.tokens == "cls" and not model.stream_shape().has_cls:
            raise UsageError("The model has no CLS token. Use --tokens patches.")
        if self.k is not None and self.k > features:
            raise UsageError(
                f"--k {self.k} is more than the {features} features. Lower it, or raise the size."
            )
        if features > (most := min(MAX_WEIGHTS // width, MAX_CODES // self.batch)):
            lower = f"--expansion to {most // width}" if self.expansion else "--dict-size"
            raise UsageError(
                f"At width {width} and --batch {self.batch} the limit is {most:,} features, "
                f"and this would be {features:,}. Lower {lower}."
            )


@lru_cache(maxsize=256)
def _training_images(model: BackboneBackend, data: Data) -> int:
    return len(model.images(data).data.split("train"))
