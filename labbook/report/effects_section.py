"""What mattered in an experiment: a grid of results by factors, and the tests behind each cell."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from labbook.formats import Table, counted, join_words, p_value
from labbook.grouping import grouped
from labbook.report import stats_tables, terms
from labbook.report.document import Block, Folded, Link, Numbers, Paragraph, Terms, Tone
from labbook.report.effect_screening import MAX_FACTORS, MAX_METRICS, Question, could_hold
from labbook.report.experiment import Experiment
from labbook.stats.findings import ALPHA
from labbook.stats.notes import texts

FIRST_ROWS = 8
ARROWS = {1: "▲", -1: "▼", 0: "◆"}
LEGEND = (
    "▲ ▼ The result rises or falls with the setting. ◆ It differs by level. A cell stands for a "
    "test at each layer, data set and so on, and leads to them; p is their smallest, adjusted "
    "within its own table. “No evidence” does not mean no effect."
)


def what_mattered(
    experiment: Experiment, questions: Sequence[Question], anchor: str
) -> list[Block]:
    if not questions:
        return []
    anchors = anchors_of(questions, anchor)
    blocks: list[Block] = [Paragraph(_verdict(questions))]
    if any(question.tests for question in questions):
        blocks += _grid(experiment, questions, anchors)
    details = [_details(question, anchors[id(question)]) for question in questions]
    tests = Folded("The tests, with their runs and commands", [Terms(terms.STATISTICS), *details])
    return [*blocks, tests]


def anchors_of(questions: Sequence[Question], anchor: str) -> dict[int, str]:
    """Where each question's tests are, by its `id`."""
    return {id(question): f"{anchor}-{index}" for index, question in enumerate(questions)}


def _grid(
    experiment: Experiment, questions: Sequence[Question], anchors: Mapping[int, str]
) -> list[Block]:
    """Results and factors with evidence come first, and rows past a screenful are folded away."""
    by_factor = grouped(questions, lambda question: question.label)
    factors = sorted(by_factor, key=lambda label: min(q.strength[0] for q in by_factor[label]))
    by_metric = grouped((q for label in factors for q in by_factor[label]), lambda q: q.metric)
    constant = [metric for metric, row in by_metric.items() if all(q.constant for q in row)]
    rows = [
        [row[0].metric, *(_cell(question, anchors[id(question)]) for question in row)]
        for row in sorted(by_metric.values(), key=lambda row: min(q.strength[0] for q in row))
        if row[0].metric not in constant
    ]
    columns = ["result", *factors]
    blocks: list[Block] = [Numbers(Table(columns, rows[:FIRST_ROWS]))]

    def defined(some: Sequence[Sequence[object]]) -> Terms:
        names = [experiment.name(str(row[0])) for row in some]
        return Terms(terms.define([experiment.lineage], names))

    blocks.append(defined(rows[:FIRST_ROWS]))
    if rest := rows[FIRST_ROWS:]:
        more: list[Block] = [Numbers(Table(columns, rest)), defined(rest)]
        blocks.append(Folded(counted(len(rest), "more result"), more))
    notes = [LEGEND]
    if bent := next((question for question in questions if question.bend), None):
        notes.append(
            f"{bent.label} asks if a result peaks or dips at middling {bent.factor.label}."
        )
    if constant:
        notes.append(f"The same in every run: {join_words(constant, 12)}.")
    return [*blocks, Paragraph(" ".join([*notes, *_not_tested(experiment)]), "faint")]


def _verdict(questions: Sequence[Question]) -> str:
    tests = [test for question in questions for test in question.tests]
    if not tests:
        return (
            "Nothing can be tested yet: there are too few runs at each setting for any p below "
            "0.05, or the results are constant. Two settings need at least four seeds each."
        )
    holding = sum(len(question.holding) for question in questions)
    leads = sum(len(question.leads) for question in questions) - holding
    if len(tests) == 1:
        return f"One test was run, and it is {'' if holding else 'not '}significant at 0.05."
    words = (
        f"Each result below was tested against each setting, in {len(tests)} tests. "
        f"{holding or 'None'} of them {'holds' if holding < 2 else 'hold'} after "
        f"Holm's correction for all {len(tests)}."
    )
    if leads:
        tables = sum(not f.untestable for q in questions for f in q.findings.families)
        words += (
            f" Within one table only, {counted(leads, 'test')} {'is' if leads == 1 else 'are'} "
            f"significant. Take {'it as a lead' if leads == 1 else 'them as leads'} to confirm "
            f"with new seeds: with {tables} tables and no true effect, up to {ALPHA * tables:.2g} "
            "would show one, on average."
        )
    if not could_hold(tests):
        words += (
            " These runs are too few for any effect, however large, to survive that correction."
        )
    return words


def _cell(question: Question, anchor: str) -> Link:
    tests = question.asked
    if not question.tests:
        if question.constant:
            return Link("constant", anchor, "faint")
        return Link("too few runs" if tests else "no test", anchor, "faint")
    if question.confounded:
        return Link("confounded", anchor, "faint")
    small = f"p = {p_value(question.p)}"
    if not question.leads:
        return Link("too few runs" if question.powerless else "no evidence", anchor, "faint", small)
    tone: Tone = "strong" if question.holding else "weak"
    text = f"{ARROWS[question.direction]} {'holds' if question.holding else 'lead'}"
    if len(tests) > 1:
        text += f" in {len(question.holding or question.leads)} of {len(tests)}"
    return Link(text, anchor, tone, small)


def _details(question: Question, anchor: str) -> Folded:
    found = question.findings
    blocks = stats_tables.blocks(found)
    blocks.append(Paragraph(" ".join(texts(found.notes)), "faint", [question.command]))
    return Folded(f"{question.metric} by {question.label}", blocks, anchor)


def _not_tested(experiment: Experiment) -> list[str]:
    omitted = {
        "since they have many coordinates": [
            name for name in experiment.metrics if name not in experiment.testable
        ],
        f"past the first {MAX_METRICS} results": experiment.testable[MAX_METRICS:],
        f"past the first {MAX_FACTORS} settings": [
            factor.label for factor in experiment.questioned[MAX_FACTORS:]
        ],
    }
    return [
        f"Not tested here, {why}: {join_words(names, 12)}."
        for why, names in omitted.items()
        if names
    ]
