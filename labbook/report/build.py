"""Puts a report together from its sections."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from importlib.metadata import version

from labbook.formats import join_words
from labbook.query.snapshot import collector_paused
from labbook.report import cost, overview, run_list
from labbook.report.context import ReportContext
from labbook.report.document import Finding, JudgedClaim, Report, Section, Terms
from labbook.report.sweeps import sweep_sections

Part = Callable[[ReportContext], list[Section]]
"""Writes some sections. Their highlights go into the overview."""


def build(
    context: ReportContext, title: str, extra: Sequence[Part] = (), first: Sequence[Part] = ()
) -> Report:
    """The overview, the `first` parts, the sweeps, the `extra` parts, cost, and the run list."""
    parts = [*first, sweep_sections, *extra, cost.cost, run_list.run_list]
    with collector_paused():
        body = [section for part in parts for section in part(context)]
        opening = overview.opening(context, [line for each in body for line in each.highlights])
    for section in [*opening, *body]:
        _define_once(section)
    subtitle = context.book.path.name
    if context.only:
        subtitle += f", only {join_words(context.only)}"
    subtitle += f" · {time.strftime('%Y-%m-%d %H:%M UTC', time.gmtime())}"
    return Report(title, f"{subtitle} · labbook {version('labbook')}", [*opening, *body])


def _define_once(section: Section) -> None:
    """Once in each section, since readers jump to one."""
    defined: set[str] = set()
    for block in section.blocks:
        if isinstance(block, Terms | JudgedClaim | Finding):
            block.terms = {k: words for k, words in block.terms.items() if words not in defined}
            defined.update(block.terms.values())
