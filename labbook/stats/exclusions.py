"""Runs that a question is about but that give it no sample, and why."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from labbook.formats import counted, join_words
from labbook.grouping import grouped
from labbook.query.columns import Row, run_ids


class Exclusion(NamedTuple):
    row: Row
    reason: str
    dropout: bool = False
    """Whether it diverged, failed, was stopped or gave NaN: that may depend on its value."""
    levels: tuple[Any, ...] | None = None
    """Its value of each factor. None if it has none, as a parent lacks a child's settings."""


def by_reason(exclusions: Iterable[Exclusion]) -> dict[str, list[str]]:
    """Run ids under each reason."""
    reasons = grouped(exclusions, lambda each: each.reason)
    return {reason: run_ids(each.row for each in alike) for reason, alike in reasons.items()}


def describe(reasons: Mapping[str, Sequence[str]], of: str = "") -> list[str]:
    return [
        f"Left out {counted(len(ids), 'run')}{of} ({join_words(ids)}): {reason}."
        for reason, ids in reasons.items()
    ]
