"""The rule that turns tests and means into a verdict on a claim."""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from labbook.formats import number
from labbook.stats.findings import ALPHA, Shift, TestResult
from labbook.stats.summary import Group
from labbook.stats.tests import TESTS, Layout
from labbook.studies.definition import Claim

RULE = [
    "A claim that a result rises or falls: a test agrees if it is significant in that direction "
    "(two-sided, Holm-adjusted within its table, p < 0.05). It disagrees if it is significant in "
    "the other, or if its 95% interval rules out an effect as large as the margin.",
    "A claim of no effect: a test agrees if its interval lies within the margin, and otherwise "
    "disagrees if it is significant. The margin is 0.33 for delta and r, and 0.2 for tau, unless "
    "the claim sets its own. If all pairs are equal, the interval is the 95% bound on the share "
    "of unequal ones. A margin in the metric's own units makes it a test of equivalence.",
    "A test is inconclusive if it is confounded, or has too few runs ever to be significant. A "
    "result that is one number throughout, such as no dead feature in any run, can't be tested: "
    "it counts neither for a claim nor against it.",
    "A claim gets no verdict if its control shows the same effect, or if its result is at its "
    "ceiling.",
    "A claim of a value: a mean agrees if its interval lies inside the claim's range, and "
    "disagrees if it lies wholly outside. A single run is judged by its value.",
    "A claim agrees if all of its tests or means agree. It disagrees if one mean or one "
    "significant test does, or else if all of its tests do, since intervals are not adjusted. "
    "Otherwise it is inconclusive, as it is at toy scale, while its sweep is unfinished or holds "
    "runs from before the study was edited, and if it "
    "needs the paper's own design and data and lacks them. Nothing is adjusted across claims.",
]


class Verdict(StrEnum):
    AGREES = "agrees"
    DISAGREES = "disagrees"
    INCONCLUSIVE = "inconclusive"
    UNTESTABLE = "can't be tested"
    NOT_RUN = "not run"


class Assessment(NamedTuple):
    """What one test or mean says of a claim."""

    verdict: Verdict
    firm: bool
    """Whether it can refute the claim alone."""
    size: float
    words: str


def margin_of(claim: Claim) -> float:
    return claim.margin or TESTS[claim.kind].margin


def of_test(test: TestResult, claim: Claim) -> Verdict:
    margin, (low, high) = margin_of(claim), test.outcome.interval
    if test.at_bound or (test.test.layout == Layout.POINTS and len(set(test.values[0])) == 1):
        return Verdict.UNTESTABLE
    if test.outcome.smallest_p >= ALPHA or test.confounded:
        return Verdict.INCONCLUSIVE
    if claim.shift_margin and claim.expect == "same":
        return _either(bool(test.equivalent(claim.shift_margin)), test.significant)
    if claim.shift_margin:
        margin = claim.shift_margin
        bounds = [each.shift or Shift() for each in [test, *test.extremes]]
        low, high = min(each.low for each in bounds), max(each.high for each in bounds)
    elif test.test.layout == Layout.MODEL:  # without a margin, no interval rules the effect out
        low, high = -math.inf, math.inf
    else:
        for extreme in test.extremes:
            low = min(low, extreme.outcome.interval[0])
            high = max(high, extreme.outcome.interval[1])
    if test.test.layout == Layout.PAIRS and test.outcome.constant:
        # r describes unequal pairs, and there are none: bound how common they could be instead.
        high = 1 - ALPHA ** (1 / len(test.values[0]))
        low = -high
    if claim.expect == "same":
        return _either(-margin < low and high < margin, test.significant)
    largest = high if claim.expect == "rises" else -low
    return _either(as_claimed(test, claim), test.significant or largest < margin)


def as_claimed(test: TestResult, claim: Claim) -> bool:
    """Whether a test is significant in the claim's direction."""
    sign = {"rises": 1, "falls": -1}.get(claim.expect or "", 0)
    return test.significant and sign * test.outcome.effect > 0


def of_mean(group: Group, claim: Claim) -> Verdict:
    assert claim.between is not None
    least, most = claim.between
    low, high = (group.low, group.high) if group.n > 1 else (group.centre, group.centre)
    return _either(least <= low and high <= most, high < least or most < low)


def overall(assessments: Sequence[Assessment]) -> Verdict:
    found = {each.verdict for each in assessments} - {Verdict.UNTESTABLE}
    if not found:
        return Verdict.UNTESTABLE
    refuted = any(each.firm and each.verdict == Verdict.DISAGREES for each in assessments)
    return _either(found == {Verdict.AGREES}, refuted or found == {Verdict.DISAGREES})


def _either(agrees: bool, disagrees: bool) -> Verdict:
    if agrees:
        return Verdict.AGREES
    return Verdict.DISAGREES if disagrees else Verdict.INCONCLUSIVE


def expectation(claim: Claim) -> str:
    """What the claim predicts, in the lab book's names."""
    if claim.between is not None and claim.kind == "mean":
        bounds = zip(("at least", "at most"), claim.between, strict=True)
        ends = [f"{words} {number(bound)}" for words, bound in bounds if math.isfinite(bound)]
        return f"{claim.metric} is {' and '.join(ends)}"
    verb = "does not change" if claim.expect == "same" else claim.expect
    return (
        f"{claim.metric} {verb} with {claim.by}; margin {claim.shift_margin or margin_of(claim):g}"
    )
