"""What a script's config and curves mean for its run.

Live logging and `import` share these rules, so a run comes out the same by either way.
"""

from __future__ import annotations

import argparse
import dataclasses
import hashlib
import math
import re
import struct
from collections.abc import Mapping, Sequence
from enum import Enum
from types import SimpleNamespace
from typing import Any

_LOSS = re.compile(
    r"loss|cross_?entropy|perplexity|objective|criterion"
    r"|(?<![a-z])(nll|xent|b?ce|r?mse|mae|ppl|elbo|kld?|cost)(?![a-z])"
)
_NO_LOSS = re.compile(
    r"accuracy|precision|recall|score|corr|(?<![a-z])(acc|f1|auc|auroc|map|m?iou|lr|norm|scale|best)"
    r"(?![a-z])"
)
_BOOKKEEPING = re.compile(
    r"(.*[._])?("
    r"(out|output|save|log|logging|ckpt|checkpoint|results?|run|work|cache|root|wandb)"
    r"_?(dir|path|folder)|(run|exp|experiment)_?(name|id)"
    r"|user_?name|host_?name|e_?mail|master_addr|master_port|wandb_(entity|user)"
    r"|api_?key|secret|password|(hub|hf|auth|access|api)_token"
    r")|user|host|entity|author|token",
    re.IGNORECASE,
)
_ADDRESS = re.compile(r"[\w.+-]{1,64}@[\w-]{1,63}\.[a-zA-Z]{2}")
_PATH = re.compile(
    r"""(?<![^\s'"=:,;(\[{@])((~[a-zA-Z_][\w.-]*|~)?/(?=[^\s/])|[A-Za-z]:[\\/]|\\\\|\w{2,20}://)"""
    r"""[^\s'"]*( [^\s'"=:/\\~-]+[/\\][^\s'"]*)*"""  # a folder's name may hold a space
)
_HOME = re.compile(r"^(\w+://[^/]*|([A-Za-z]:)?(/home|/Users)/[^/]+|/root(?=/|$)|~[^/]*)")
_LAUNCH = re.compile(
    r"(.*[._])?(time_?stamp|date_?time|[ug]uid|job_?id|(log|out|output)_?file(_?name)?"
    r"|log_?name)|date|today"
)
_CLOCK = re.compile(r"(.*[._])?(time|now|start|started|created|launched)(_at)?")
_STAMP = re.compile(
    r"(?<!\d)20\d\d[-/_]?[01]\d[-/_]?[0-3]\d[-_T ][0-2]\d[-:_]?[0-5]\d([-:_]?[0-5]\d(\.\d+)?)?"
    r"(Z|[-+]\d\d:\d\d)?(?!\d)|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
)
_INPUT = re.compile(
    r"(?<![a-z])(data(set)?|model|pretrained|ckpt|checkpoint|weights|init|load|resume|from|parent"
    r"|teacher|base|source|cutoff|split|until|end)(?![a-z])"
)


def settings(config: object, prefix: str = "") -> dict[str, Any]:
    """A config as parameters: `{"opt": {"lr": 0.1}}` gives `opt.lr`, and all values fit in JSON.

    It may be a mapping, a dataclass or an argparse namespace. Left out are settings that only say
    who ran it, when, or where its output went: they would tell a rerun from its run.
    """
    found = {}
    for key, value in (_fields(config) or {}).items():
        name = prefix + without_private(str(key))
        if _fields(value) is not None:
            found.update(settings(value, f"{name}."))
        elif not _BOOKKEEPING.fullmatch(name):
            found[name] = _plain(value)
    return without_stamps(found)


def without_stamps(params: Mapping[str, Any]) -> dict[str, Any]:
    """Without what is new at each launch: times, uuids, job ids. In a longer text they become *.

    One that names an input, as `pretrained` or `data_timestamp` does, is a setting like any other.
    """
    kept = {}
    for name, value in params.items():
        words = _words(name)
        is_unix_time = isinstance(value, int | float) and value > 1e9 and _CLOCK.fullmatch(words)
        if isinstance(value, bool) or _INPUT.search(words):
            kept[name] = value
        elif not (is_unix_time or _LAUNCH.fullmatch(words) or _STAMP.fullmatch(str(value))):
            kept[name] = _STAMP.sub("*", value) if isinstance(value, str) else value
    return kept


def _fields(value: object) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, argparse.Namespace | SimpleNamespace):
        return vars(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    return None


def _plain(value: Any) -> Any:
    if isinstance(value, Enum):
        return _plain(value.value)
    if hasattr(value, "tolist") and not isinstance(value, type):  # arrays, tensors, their scalars
        return _plain(value.tolist())
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return without_float32_noise(value)
    if isinstance(value, set | frozenset):
        return sorted((_plain(each) for each in value), key=repr)
    if isinstance(value, Sequence) and not isinstance(value, str | bytes | range):
        return [_plain(each) for each in value]
    if _fields(value) is not None:
        return settings(value)
    # An object's address differs from run to run, and would make each a setting of its own.
    return without_private(re.sub(r" at 0x[0-9a-fA-F]+", "", str(value)))


def without_private(text: str) -> str:
    """Each path or URL as its last part and a hash, such as `train#3fa2b1`; an address as a hash.

    The hash keeps /data/cifar/train apart from /data/mnist/train. It ignores whose home it is in.
    """
    text = _PATH.sub(_short_path, text)
    return f"#{_short_hash(text)}" if _ADDRESS.search(text) else text


def _short_path(found: re.Match[str]) -> str:
    path = _HOME.sub("", re.sub(r"\\+", "/", found[0])).partition("?")[0].rstrip("/")
    return f"{path.rpartition('/')[2]}#{_short_hash(path)}"


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]


def without_float32_noise(value: float) -> float:
    """0.0010000000474974513 as 0.001, the setting that was rounded to float32 on its way here."""
    short = float(f"{value:.6g}")
    if len(repr(value)) < 16 or not abs(value) < 1e15:  # 2**-10 is meant as it is
        return value
    return short if struct.unpack("f", struct.pack("f", short))[0] == value else value


def backend_name(project: str) -> str:
    """A project's name, such that queries can spell `project.lr`."""
    name = re.sub(r"[^\w-]+", "-", project).strip("-") or "script"
    return f"_{name}" if name[0].isdigit() else name


def sweep_name(group: str) -> str:
    """A group's name, such that `--sweep a,b` can list it."""
    printable = "".join(each if each.isprintable() else " " for each in group.replace(",", " "))
    return " ".join(printable.split())[:200].strip()


def sample(params: Mapping[str, Any], own_id: object) -> object:
    """What, beside its settings, goes into a run's identity.

    With a seed, nothing: a second run of that seed is a repeat, which counts once. Without one,
    each run is a sample of its own.
    """
    for name, value in params.items():
        # Other seeds, such as data_seed, may be fixed while the weights are drawn afresh.
        is_the_seed = name.lower().rpartition(".")[2] in ("seed", "random_seed", "manual_seed")
        if is_the_seed and value not in (None, -1):
            return None
    return own_id


def results(last: Mapping[str, float], summary: Mapping[str, float]) -> dict[str, float]:
    """A run's results: each curve's last value, unless the summary sets that name."""
    return {**last, **summary}


def is_loss(name: str) -> bool:
    """Whether a curve's name says that it is a loss: `loss`, `val/box_loss`, `trainNLL`, `mse`."""
    words = _words(name)
    return bool(_LOSS.search(words)) and not _NO_LOSS.search(words.rpartition("/")[2])


def diverged(last: Mapping[str, float]) -> str | None:
    """The name of a loss that ended non-finite, given each curve's last value.

    Where no name says "loss", any curve may be it, but for scores: a precision of 0/0 is NaN too.
    """
    losses = [name for name in last if is_loss(name)]
    if not losses:
        losses = [name for name in last if not _NO_LOSS.search(_words(name))]
    return next((name for name in losses if not math.isfinite(last[name])), None)


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z][a-zA-Z]{2})", "_", name).lower()
