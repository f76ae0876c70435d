"""What logs leave unsaid: settings that are only in a folder's name, and whether a run ended."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from labbook.exchange import names
from labbook.exchange.draft import Draft
from labbook.exchange.reshaping import python_value
from labbook.grouping import grouped
from labbook.registry.records import canonical
from labbook.stats.units import is_seed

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


def cut_short(drafts: Iterable[Draft]) -> list[Draft]:
    """Of the runs whose logs don't say how they ended, those that seem not to have."""
    unsure = [draft for draft in drafts if draft.status is None]
    planned = [draft for draft in unsure if _epochs_planned(draft) and _epochs_done(draft)]
    short = [draft for draft in planned if _epochs_done(draft) < _epochs_planned(draft)]
    found = [] if _stop_early(short, planned) else short
    for alike in grouped(unsure, lambda draft: canonical([draft.project, draft.params])).values():
        longest = max(draft.last_step() for draft in alike)
        short = [draft for draft in alike if draft.curves and draft.last_step() < longest]
        if any(map(is_seed, alike[0].params)) or not _stop_early(short, alike):
            found += short
    return list({id(each): each for each in found if not _may_have_lost_patience(each)}.values())


def _stop_early(short: list[Draft], every: list[Draft]) -> bool:
    """If most runs end short, each at a step of its own, early stopping did it."""
    lengths = {(draft.last_step(), _epochs_done(draft)) for draft in short}
    return len(lengths) > 1 and len(short) > len(every) / 2


def _setting(draft: Draft, pattern: str) -> float:
    for name, value in draft.params.items():
        if re.fullmatch(pattern, name.lower()) and type(value) in (int, float):
            return float(value)
    return 0


def _epochs_planned(draft: Draft) -> float:
    return _setting(draft, r"((train|trainer|training)\.)?(max_|num_|n_|num_train_)?epochs")


def _epochs_done(draft: Draft) -> float:
    """At most, since some count from 0; or 0 if it is not known."""
    epoch = draft.epoch
    if epoch is None:
        epoch = (draft.last_values() | draft.summary).get("epoch")
    return 0 if epoch is None else epoch + 1


def _may_have_lost_patience(draft: Draft) -> bool:
    patience = _setting(draft, r".*patience")
    return patience > 0 and (_epochs_done(draft) or draft.last_step()) > patience
