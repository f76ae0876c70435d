"""The report's sections on studies: all claims first, then each study's tables and figures."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from labbook.formats import Table, counted, join_words
from labbook.report.context import ReportContext, data_labels
from labbook.report.document import (
    Block,
    Folded,
    Heading,
    Judgement,
    Link,
    Numbers,
    Paragraph,
    Section,
)
from labbook.studies import claims, verdicts
from labbook.studies.definition import built_in
from labbook.studies.instance import StudyInstance
from labbook.studies.tables_and_figures import exhibit_blocks


def study_sections(
    source: ReportContext, trials: Sequence[StudyInstance], pictures: bool
) -> list[Section]:
    judged = [[claims.judge(source, t, claim) for claim in t.study.claim] for t in trials]
    sections = [_claims(source, trials, judged)] if any(judged) else []
    for number, trial in enumerate(trials, 1):
        blocks: list[Block] = [
            Paragraph(trial.study.title),
            Paragraph(_runs(source, trial), "faint"),
            _scale(trial),
        ]
        for exhibit in trial.study.exhibit:
            blocks += exhibit_blocks(source, trial, exhibit, pictures)
        sections.append(Section(f"study-{number}", trial.prefix, blocks, group="Studies"))
    return sections


def _claims(
    source: ReportContext, trials: Sequence[StudyInstance], judged: Sequence[Sequence[Judgement]]
) -> Section:
    section = Section("claims", "Claims")
    rows: list[list[object]] = []
    details: list[Block] = []
    for number, (trial, judgements) in enumerate(zip(trials, judged, strict=True), 1):
        if not judgements:
            continue
        anchor, found = f"claims-{number}", [each.verdict for each in judgements]
        rows.append([Link(trial.prefix, anchor), *map(found.count, verdicts.Verdict)])
        words = f"{trial.prefix}, {counted(len(found), 'claim')}: {claims.tally(found)}"
        section.highlights.append(Link(words, anchor, small=trial.study.title))
        details += [
            Heading(f"{trial.prefix}: {trial.study.title}", anchor),
            Paragraph(f"{trial.study.source} {_runs(source, trial)}".strip()),
            _scale(trial),
            *judgements,
        ]
    rule = [Paragraph(line) for line in verdicts.RULE]
    section.blocks = [
        Numbers(Table(["study", *(each.value for each in verdicts.Verdict)], rows)),
        *_not_started(source, trials),
        Folded("How a verdict is reached", rule),
        *details,
    ]
    return section


def _scale(trial: StudyInstance) -> Paragraph:
    return Paragraph(f"Scale {trial.scale}. {trial.study.scale.differs}", "warning")


def _not_started(source: ReportContext, trials: Sequence[StudyInstance]) -> list[Block]:
    started = {trial.name for trial in trials}
    others = [name for name in built_in() if name not in started]
    if not others or not started & built_in().keys():
        return []
    command = source.command("study", others[0], "--scale", "small")
    return [Paragraph(f"Not run in this lab book: {join_words(others, 8)}.", "faint", [command])]


def _runs(source: ReportContext, trial: StudyInstance) -> str:
    started = [name for name in trial.sweeps if name in source.snapshot.sweeps]
    nodes = [source.snapshot.nodes[run_id] for run_id in sorted(source.snapshot.members(started))]
    statuses = Counter(node.run.status for node in nodes)
    words = f"Runs: {join_words([f'{n} {status}' for status, n in statuses.most_common()], 7)}"
    if data := sorted(data_labels(nodes)):
        words += f", on {join_words(data)}"
    if waiting := len(trial.sweeps) - len(started):
        words += f"; {counted(waiting, 'sweep')} not started"
    return f"{words}."
