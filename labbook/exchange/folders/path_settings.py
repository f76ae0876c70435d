"""Settings that are only in the names of a run's folders."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from labbook.exchange import names
from labbook.exchange.reshaping import python_value

_NUMBER = r"-?\d+(?:\.\d+)?(?:e-?\d+)?"
_PAIRS = [
    re.compile(rf"([a-z][\w.]*?)=({_NUMBER}(?![^\W_]|\.)|[^\W_]+(?:\.[^\W_]+)*)", re.I),
    re.compile(rf"{names.SETTING_WORD.pattern}[_-]?({_NUMBER})(?![\d.])", re.I),
]
_TIME = re.compile(
    r"[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d|20\d\d-?\d\d-?\d\d([-_T ]?\d\d[-:]?\d\d([-:]?\d\d)?)?"
    r"|\d\d-\d\d-\d\d|\d{9,}(\.\d+)?"
)
_COUNTED = re.compile(r"(?<![^\W_])(version|run|trial|rep|repeat|replicate|exp|v)[_-]?\d+$", re.I)
_SAYS_NOTHING = re.compile(
    r"\d*|(lightning_|tb_|csv_)?logs?|runs?|outputs?|multirun|tb|tensorboard|events|fit|train\d*",
    re.IGNORECASE,
)


def settings_in_path(parts: Sequence[str]) -> dict[str, Any]:
    """`adam/lr0.1_seed3/version_0` gives lr and seed, and the rest as folder = "adam"."""
    found, words = {}, []
    for part in parts:
        part = _TIME.sub("", part)
        for pattern in _PAIRS:
            for name, text in pattern.findall(part):
                found[name.lower()] = int(text) if text.isdecimal() else python_value(text)
            part = pattern.sub("", part)
        part = "_".join(re.findall(r"[^\s_,-]+", _COUNTED.sub("", part)))
        if not _SAYS_NOTHING.fullmatch(part):
            words.append(part)
    return found | ({"folder": "/".join(words)} if words else {})


def drop_numbering(settings: list[dict[str, Any]]) -> None:
    """PPO_1, PPO_2 and PPO_3 are replicates of PPO. Numbers that don't count up are settings."""
    matches = [re.fullmatch(r"(.+)_(\d{1,4})", each.get("folder", "")) for each in settings]
    numbers = defaultdict(set)
    for numbered in filter(None, matches):
        numbers[numbered[1]].add(int(numbered[2]))
    for each, match in zip(settings, matches, strict=True):
        if match and min(own := numbers[match[1]]) <= 1 and max(own) - min(own) < len(own):
            each["folder"] = match[1]


def other_ranks(entries: Sequence[str]) -> list[str]:
    """Of rank0, rank1, rank2 and so on, all but the first. LoRA's ranks don't count up from 0."""
    alike: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for name in entries:
        match = re.fullmatch(r"(.*(?<![a-z])rank[_-]?)(\d{1,6})(?!\d)(.*)", name, re.IGNORECASE)
        if match and "lora" not in name.lower():
            alike[match[1], match[3]][int(match[2])] = name
    others = []
    for ranks in alike.values():
        if max(ranks) == len(ranks) - 1:
            others += [name for rank, name in ranks.items() if rank > 0]
    return others
