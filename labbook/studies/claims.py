"""Each claim of a study, set beside what the lab book's rows say."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from labbook.errors import LabbookError
from labbook.formats import (
    counted,
    describe_at,
    format_param,
    join_words,
    number,
    p_value,
    prefixed,
    with_interval,
)
from labbook.registry.records import SETTLED, Status
from labbook.report.context import ReportContext
from labbook.report.document import Block, Judgement, Paragraph
from labbook.stats.findings import TestResult
from labbook.stats.summary import Group
from labbook.studies import verdicts
from labbook.studies.definition import Claim
from labbook.studies.evidence import Evidence
from labbook.studies.instance import StudyInstance
from labbook.studies.verdicts import Assessment, Verdict

FEW = 3
"""Up to this many tests or means are spelt out. Of more, the two extremes are."""


def judge(context: ReportContext, instance: StudyInstance, claim: Claim) -> Judgement:
    try:
        evidence = Evidence(context, instance, claim)
        assessments, blocks = _assess(evidence, claim)
    except LabbookError as error:
        return Judgement(claim.text, Verdict.NOT_RUN, claim.published, [str(error)])
    verdict, lines = verdicts.overall(assessments), _lines(assessments)
    if obstacle := _obstacle(evidence, instance, claim):
        verdict = Verdict.INCONCLUSIVE
        lines.append(obstacle)
    rule = Paragraph(f"Tested: {verdicts.expectation(claim)}. {claim.note}".strip())
    return Judgement(claim.text, verdict, claim.published, lines, [rule, *blocks])


def tally(found: Sequence[str]) -> str:
    """Such as "5 agree and 1 inconclusive"."""
    counts = Counter(found)
    words = []
    for verdict in Verdict:
        if counts[verdict] == 1:
            words.append(f"1 {verdict}")
        elif counts[verdict] > 1:
            words.append(f"{counts[verdict]} {verdict.removesuffix('s')}")
    return join_words(words)


def _assess(evidence: Evidence, claim: Claim) -> tuple[list[Assessment], list[Block]]:
    if claim.kind == "mean":
        summary, blocks = evidence.means()
        apart = [*summary.splits, *summary.by]
        return [
            Assessment(verdicts.of_mean(group, claim), True, group.centre, _mean_line(group, apart))
            for group in summary.groups
        ], blocks
    found, blocks = evidence.tests(claim.kind, claim.shift_margin)
    return [
        Assessment(verdicts.of_test(t, claim), t.significant, t.outcome.effect, _test_line(t))
        for t in found.tests
    ], blocks


def _lines(assessments: Sequence[Assessment]) -> list[str]:
    lines = [each.words for each in assessments]
    if len(assessments) > FEW:
        sized = [each for each in assessments if not math.isnan(each.size)] or assessments
        low, high = (end(sized, key=lambda each: each.size) for end in (min, max))
        ends = [f"Lowest, {low.words}", f"Highest, {high.words}"]
        lines = [f"All alike, as {low.words}"] if low is high else ends
    if len(assessments) > 1:
        lines.append(f"Of {len(assessments)}: {tally([each.verdict for each in assessments])}.")
    return lines


def _mean_line(group: Group, apart: Sequence[str]) -> str:
    place = describe_at({name: group.at.get(name) for name in apart})
    value = with_interval(group.centre, (group.low, group.high))
    size = f"n = {group.n}" if group.n > 1 else "n = 1, so no interval"
    return prefixed(place, f"{group.metric} {value}, {size}.")


def _test_line(test: TestResult) -> str:
    places = [describe_at(test.at)]
    if test.levels and test.values:
        places.append(f"{test.by} {' v '.join(map(format_param, test.levels))}")
    place = ", ".join(filter(None, places))
    effect = with_interval(test.outcome.effect, test.outcome.interval, 2)
    size = test.sizes
    line = f"{test.test.effect_name} {effect}, n = {size}, Holm p = {p_value(test.p_holm)}"
    if test.confounded:
        line = f"confounded with {join_words(test.confounded)}, n = {size}"
    if test.outcome.constant:
        line = f"constant values, n = {size}"
    if test.levels and test.values:
        medians = (number(median) for median in test.medians)
        line += f"; medians {' v '.join(medians)}"
    return prefixed(place, f"{line}.")


def _obstacle(evidence: Evidence, instance: StudyInstance, claim: Claim) -> str:
    """Why no verdict can be given, whatever the numbers say."""
    runs = [node.run for node in evidence.nodes]
    settled = {run.identity for run in runs if run.status in SETTLED}
    if left := {run.identity for run in runs} - settled:
        return f"No verdict yet: the sweep has {counted(len(left), 'run')} left to finish."
    if instance.scale == "toy":
        return "No verdict at toy scale."
    if not claim.exact:
        return ""
    if not instance.study.scale.exact:
        return "No verdict: numbers at this scale are not comparable with the paper's."
    if name := instance.study.data_of(claim.sweep):
        wanted = instance.study.data[name]
        for run in (run for run in runs if run.status == Status.DONE):
            same = run.data_fingerprint == wanted.fingerprint
            if not (same if wanted.fingerprint else run.data_name == wanted.default):
                return f"No verdict: {run.data_name} is not known to be the paper's {name}."
    return ""
