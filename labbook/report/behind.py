"""The runs behind a test or a mean, with the columns that a list of them should start with."""

from __future__ import annotations

from collections.abc import Sequence

from labbook.report.document import Behind
from labbook.stats.findings import Family
from labbook.stats.summary import Group, Summary

FEW_PLACES = 12
"""Of more coordinates than this, a list shows each run's range."""


def tests(family: Family) -> list[Behind]:
    """One for each row of the family's table."""
    found = []
    for test in family.tests:
        places = [family.at | test.at]
        if 0 < len(test.levels) <= FEW_PLACES and test.values:  # the factor may be a coordinate
            places = [places[0] | {test.by: level} for level in test.levels]
        factor = test.by.removesuffix("^2") if test.bend else test.by
        found.append(Behind(test.runs, [factor, test.metric], places))
    return found


def means(summary: Summary, groups: Sequence[Group]) -> Behind:
    """For the groups in one row of a table."""
    runs = [run for group in groups for run in group.runs]
    places = list({repr(group.at): summary.common | group.at for group in groups}.values())
    metrics = dict.fromkeys(group.metric for group in groups)
    return Behind(runs, [*summary.by, *metrics], places if len(places) <= FEW_PLACES else ())
