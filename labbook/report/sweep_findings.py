"""What a sweep found, for the report's opening: the largest effects on its main results."""

from __future__ import annotations

import re
import statistics
from collections.abc import Sequence
from contextlib import suppress

from labbook import plugins
from labbook.display.answers import answer
from labbook.errors import LabbookError
from labbook.formats import join_words, prefixed
from labbook.grouping import grouped
from labbook.plotting.drawing import Look
from labbook.report import sizes, stats_tables, sweep_figures, terms
from labbook.report.document import Finding, Link
from labbook.report.effect_screening import Question, could_hold
from labbook.report.effects_section import anchors_of
from labbook.report.experiment import Experiment
from labbook.stats.findings import TestResult
from labbook.stats.tests import Layout

MAX_RESULTS = 3
VERBS = {1: "rises with", -1: "falls with", 0: "differs by"}
_HELD_OUT = re.compile(r"(?<![a-z])(val|valid|validation|eval|test)(?![a-z])", re.IGNORECASE)


def highlights(
    experiment: Experiment, questions: Sequence[Question], anchor: str, section: str
) -> list[Finding | Link]:
    """Effects that hold, or if none could, leads. Without either, one line that says so."""
    if not questions:
        return []
    tests = [test for question in questions for test in question.tests]
    only_leads = not could_hold(tests)
    found = [q for q in questions if (q.leads if only_leads else q.holding)]
    if not found:
        return [_nothing(experiment, questions, section)]
    anchors = anchors_of(questions, anchor)
    by_metric = grouped(found, lambda question: question.metric)
    metrics = _in_order(experiment, list(by_metric))
    findings = []
    for metric in metrics[:MAX_RESULTS]:
        first, *others = sorted(by_metric[metric], key=lambda question: -_size(question))
        findings.append(_finding(experiment, first, others, anchors[id(first)], only_leads))
        findings[-1].rank = len(findings) - 1
    findings[0].about = [*findings[0].about, *_notes(experiment)]
    if rest := metrics[MAX_RESULTS:]:
        words = (
            f"{'Further leads:' if only_leads else 'Settings also change'} {join_words(rest, 6)}"
        )
        return [*findings, Link(words, section, small=f"{_source(experiment)}.")]
    return [*findings]


def _in_order(experiment: Experiment, metrics: Sequence[str]) -> list[str]:
    """The backend's headline results first. Where none says which matter, as for imported runs,
    those on held-out data do."""
    declared = plugins.declared(experiment.backend)
    if declared.reports:
        return sorted(metrics, key=lambda name: name not in declared.headline)
    return sorted(metrics, key=lambda name: not _HELD_OUT.search(name))


def _typical(question: Question) -> TestResult:
    """The middle one of its significant tests, since the largest would flatter the effect."""
    tests = question.holding or question.leads
    if len({repr(test.levels) for test in tests}) > 1:  # levels against the lowest: the farthest
        by_levels = grouped(tests, lambda test: repr(test.levels)).values()
        tests = max(by_levels, key=lambda own: statistics.median(map(_size_in, own)))
    return sorted(tests, key=_size_in)[(len(tests) - 1) // 2]


def _size_in(test: TestResult) -> float:
    return sizes.change_in(test).size


def _size(question: Question) -> float:
    return _size_in(_typical(question))


def _finding(
    experiment: Experiment, question: Question, others: Sequence[Question], anchor: str, lead: bool
) -> Finding:
    metric, factor, test = question.metric, question.factor, _typical(question)
    family = next(f for f in question.findings.families if any(t is test for t in f.tests))
    about = []
    if test.test.layout not in (Layout.POINTS, Layout.ALL_LEVELS):  # these would repeat the title
        about.append(prefixed(stats_tables.label_of(question.findings, family), answer(family)))
    if names := list(dict.fromkeys(each.factor.label for each in others if each.factor != factor)):
        about.append(f"It also changes with {join_words(names, 6)}, by less.")
    verb = VERBS[question.direction]
    if test.bend:
        verb = "is lowest at a middling" if test.outcome.effect > 0 else "is highest at a middling"
    caveat = f"{_source(experiment)}."
    if (count := len(question.holding or question.leads)) < len(question.asked):
        caveat += f" Found in {count} of its {len(question.asked)} tests."
    if lead:
        caveat += " Confirm it with new seeds: these are too few to allow for all the tests."
    title = f"{metric} {verb} {factor.label}"
    if lead:
        title += " (a lead)"
    if len(experiment.context.snapshot.sweeps) > 1:  # two sweeps may find opposite things
        title = prefixed(experiment.sweep or "Outside sweeps", title)
    finding = Finding(
        title,
        about,
        [sizes.of_test(test)],
        Link("The tests and their runs", anchor),
        measure=plugins.declared(experiment.backend).counts.get(metric, metric),
        caveat=caveat,
        terms=terms.define([experiment.lineage], [experiment.name(metric), factor.label]),
    )
    finding.terms |= {name: terms.STATISTICS[name] for name in ("[low, high]", "p")}
    with suppress(LabbookError):  # more groups than a figure holds
        look = Look(title="", size=sweep_figures.BESIDE_A_FINDING)
        finding.picture = sweep_figures.result_figure(experiment, metric, factor, look)
    return finding


def _nothing(experiment: Experiment, questions: Sequence[Question], anchor: str) -> Link:
    factors = join_words(list(dict.fromkeys(question.factor.label for question in questions)), 6)
    words = f"No clear effect of {factors}"
    if not any(question.tests for question in questions):
        words = f"No test of {factors} is possible yet"
    elif all(question.powerless or question.confounded for question in questions):
        words = f"These runs can't tell the effect of {factors}"
    elif leads := list(dict.fromkeys(q.metric for q in questions if q.leads)):
        words += f", but leads on {join_words(leads)}"
    return Link(words, anchor, small=" ".join([f"{_source(experiment)}.", *_notes(experiment)]))


def _source(experiment: Experiment) -> str:
    words = f"From the {experiment.backend} runs "
    words += f"of the sweep {experiment.sweep}" if experiment.sweep else "outside sweeps"
    if any(row.node.run.synthetic for row in experiment.rows):
        words += ", on synthetic data"
    return words


def _notes(experiment: Experiment) -> list[str]:
    notes = experiment.context.snapshot.sweep_notes.get(experiment.sweep or "", ())
    return [f"Note: {note.text}" for note in notes]
