"""Whether a run was cut short, where its log does not say how it ended."""

from __future__ import annotations

import re
from collections.abc import Iterable

from labbook.exchange.draft import Draft
from labbook.formats import join_words
from labbook.grouping import grouped
from labbook.registry.records import Status, canonical
from labbook.stats.units import is_seed


def mark_short_runs(drafts: Iterable[Draft], notes: list[str]) -> None:
    unsure = [draft for draft in drafts if draft.status is None]
    planned = [draft for draft in unsure if _epochs_planned(draft) and _epochs_done(draft)]
    short = [draft for draft in planned if _epochs_done(draft) < _epochs_planned(draft)]
    if _stop_early(short, planned):
        short = []
    for alike in grouped((draft for draft in unsure if draft.curves), _all_but_seeds).values():
        short += _shorter(alike)
    marked = []
    for draft in short:
        if draft.status is None and not _may_have_lost_patience(draft):
            draft.status = Status.INTERRUPTED
            marked.append(draft.name or f"the run on line {draft.line}")
    if marked:
        notes.append(
            "Marked as interrupted, since they end before their planned epochs or before a run "
            f"with the same settings: {join_words(marked, 8)}. "
            "If they were meant to stop there, add --keep-short."
        )


def _all_but_seeds(draft: Draft) -> str:
    return canonical([draft.project, {k: v for k, v in draft.params.items() if not is_seed(k)}])


def _shorter(alike: list[Draft]) -> list[Draft]:
    """Of runs that differ at most in their seeds, those that stop before the others."""
    longest = max(draft.last_step() for draft in alike)
    # Runs that log once for each episode end near each other, but not at one step.
    short = [draft for draft in alike if draft.last_step() < 0.95 * longest]
    if not _stop_early(short, alike):
        return short
    reruns = grouped(alike, lambda draft: canonical(draft.params))
    cut = []
    for draft in short:
        steps = [each.last_step() for each in reruns[canonical(draft.params)]]
        if any(map(is_seed, draft.params)) and draft.last_step() < max(steps):
            cut.append(draft)
    return cut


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
