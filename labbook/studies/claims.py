"""Each claim of a study, set beside what the lab book's rows say."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from labbook.display.answers import answer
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
from labbook.query.where import parse
from labbook.registry.records import SETTLED, Status
from labbook.report import sizes
from labbook.report.context import ReportContext
from labbook.report.document import Block, JudgedClaim, Judgement, Paragraph, Size
from labbook.report.stats_tables import adjusted_with, label_of
from labbook.stats.findings import Family, Findings, TestResult
from labbook.stats.summary import Group
from labbook.stats.units import unit_noun
from labbook.studies import verdicts
from labbook.studies.definition import Claim
from labbook.studies.evidence import Evidence
from labbook.studies.instance import StudyInstance
from labbook.studies.verdicts import Assessment, Verdict

FEW = 3
"""Up to this many tests or means are spelt out. Of more, the two extremes are."""


class _Found(NamedTuple):
    assessments: list[Assessment]
    blocks: list[Block]
    answer: str
    sizes: list[Size]


def judge(context: ReportContext, instance: StudyInstance, claim: Claim) -> Judgement:
    try:
        evidence = Evidence(context, instance, claim)
        found = _means(evidence, claim) if claim.kind == "mean" else _tests(evidence, claim)
        artefact = _at_ceiling(evidence, claim) or _shown_by_control(evidence, claim)
    except LabbookError as error:
        return Judgement(Verdict.NOT_RUN, claim.published, [str(error)], arm=claim.arm)
    verdict, lines = verdicts.overall(found.assessments), _lines(found.assessments)
    if obstacle := _obstacle(evidence, instance, claim) or artefact:
        verdict = Verdict.INCONCLUSIVE
        lines.append(obstacle)
    said = found.answer
    if verdict == Verdict.DISAGREES and not any(each.firm for each in found.assessments):
        said += " But an effect in the claim's direction, of a size that counts, is ruled out."
    rule = Paragraph(f"Tested: {verdicts.expectation(claim)}. {claim.note}".strip())
    blocks = [rule, *found.blocks]
    return Judgement(verdict, claim.published, lines, blocks, said.strip(), found.sizes, claim.arm)


def arms_of(claims: Sequence[Claim]) -> list[list[Claim]]:
    """The claims, with those together that are arms of one."""
    found: list[list[Claim]] = []
    for claim in claims:
        if found and claim.arm and found[-1][0].arm and found[-1][0].text == claim.text:
            found[-1].append(claim)
        else:
            found.append([claim])
    return found


def judge_arms(
    context: ReportContext, instance: StudyInstance, arms: Sequence[Claim], anchor: str
) -> JudgedClaim:
    judged = JudgedClaim(arms[0].text, [judge(context, instance, arm) for arm in arms], anchor)
    for arm in arms:
        with suppress(LabbookError):  # its sweep has not been started
            named = [each.name for each in parse(arm.where).comparisons()] if arm.where else []
            judged.terms |= Evidence(context, instance, arm).terms(*named)
    return judged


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


def _means(evidence: Evidence, claim: Claim) -> _Found:
    summary, blocks = evidence.means()
    apart, spell = [*summary.splits, *summary.by], _spelling(claim)
    found = _Found([], blocks, "", [])
    groups = summary.groups
    if claim.half_width:
        halves, more = evidence.of(claim.half_width).means()
        groups = [_widened(group, halves.groups) for group in groups]
        blocks += more
    for group in groups:
        verdict, place = verdicts.of_mean(group, claim), {n: group.at.get(n) for n in apart}
        found.assessments.append(Assessment(verdict, True, group.centre, _mean_line(group, apart)))
        detail = f"one {unit_noun(group.unit)}"
        if group.n > 1:
            interval = f"95% interval {spell(group.low)} to {spell(group.high)}"
            detail = f"mean of {counted(group.n, unit_noun(group.unit))}, {interval}"
        found.sizes.append(Size(describe_at(place), spell(group.centre), detail))
    return found


def _widened(group: Group, halves: Sequence[Group]) -> Group:
    half = next((each.centre for each in halves if each.at == group.at), math.nan)
    return replace(group, low=group.centre - half, high=group.centre + half)


def _at_ceiling(evidence: Evidence, claim: Claim) -> str:
    if claim.ceiling is None:
        return ""
    tests = evidence.tests(claim.kind)[0].tests
    middle = median(y for test in tests for y in test.values[1])
    if not middle >= claim.ceiling:
        return ""
    return f"No verdict: {claim.metric} is at its ceiling, with a median of {number(middle)}."


def _shown_by_control(evidence: Evidence, claim: Claim) -> str:
    if not claim.control:
        return ""
    tests = evidence.of(claim.control).tests(claim.kind)[0].tests
    if not any(verdicts.as_claimed(test, claim) for test in tests):
        return ""
    return f"No verdict: the control, {claim.control}, shows the same effect."


def _tests(evidence: Evidence, claim: Claim) -> _Found:
    tests, blocks = evidence.tests(claim.kind, claim.shift_margin)
    answers = []
    for family in tests.families:
        if not family.untestable:
            answers.append(prefixed(label_of(tests, family), answer(family, claim.shift_margin)))
    found = _Found([], blocks, " ".join(answers) if len(answers) <= FEW else "", [])
    for family in tests.families:
        for test in family.tests:
            verdict, line = verdicts.of_test(test, claim), _test_line(test, tests, family)
            found.assessments.append(
                Assessment(verdict, test.significant, test.outcome.effect, line)
            )
            if claim.headline and test.values:
                found.sizes.append(sizes.of_test(test, _spelling(claim)))
    return found


def _spelling(claim: Claim) -> sizes.Spelling:
    if claim.headline and claim.headline.percent:
        return "{:.2%}".format if claim.exact else "{:.1%}".format
    return sizes.briefly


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


def _test_line(test: TestResult, found: Findings, family: Family) -> str:
    places = [describe_at(test.at)]
    if test.levels and test.values:
        places.append(f"{test.by} {' v '.join(map(format_param, test.levels))}")
    place = ", ".join(filter(None, places))
    effect = with_interval(test.outcome.effect, test.outcome.interval, 2)
    size = test.sizes
    line = f"{test.test.effect_name} {effect}, n = {size}, p = {p_value(test.outcome.p)}"
    if (count := adjusted_with(found, family)) > 1:
        line += f" (Holm p = {p_value(test.p_holm)} among these {count} tests)"
    if test.confounded:
        line = f"confounded with {join_words(test.confounded)}, n = {size}"
    if test.outcome.constant:
        line = f"constant values, n = {size}"
    if test.levels and test.values:
        medians = map(number, test.medians)
        line += f"; medians {' v '.join(medians)}"
    return prefixed(place, f"{line}.")


def _outdated(context: ReportContext, instance: StudyInstance, name: str | None) -> str:
    """A run of this sweep, or of one that it builds on, with a number that the file lacks."""
    if name is None:
        return ""
    sweep = next(each for each in instance.study.sweep if each.name == name)
    grid = instance.study.scale.settings.get(sweep.backend, {}) | sweep.grid
    for key in grid.keys() - {key for arm in sweep.arms for key in arm}:
        wanted = grid[key] if isinstance(grid[key], list) else [grid[key]]
        if not all(isinstance(each, int | float) for each in wanted):
            continue  # a backend may spell out a word, such as "auto"
        for run_id in context.snapshot.sweeps.get(instance.sweep(name), ()):
            value = context.snapshot.nodes[run_id].run.params.get(key)
            if isinstance(value, int | float) and value not in wanted:
                return f"run {run_id} still has {key} = {format_param(value)}"
    return _outdated(context, instance, sweep.parent)


def _obstacle(evidence: Evidence, instance: StudyInstance, claim: Claim) -> str:
    """Why no verdict can be given, whatever the numbers say."""
    runs = [node.run for node in evidence.nodes]
    settled = {run.identity for run in runs if run.status in SETTLED}
    if left := {run.identity for run in runs} - settled:
        return f"No verdict yet: the sweep has {counted(len(left), 'run')} left to finish."
    if outdated := _outdated(evidence.context, instance, claim.sweep):
        return (
            f"No verdict: the study was edited after it ran, and {outdated}. "
            "Run it again with a --label, or remove such runs."
        )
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
