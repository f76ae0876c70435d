"""The report's sections on studies: all claims first, then each study's tables and figures."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from labbook.formats import Table, counted, join_words
from labbook.report import terms
from labbook.report.context import ReportContext, data_labels
from labbook.report.document import (
    Block,
    Folded,
    Heading,
    Link,
    Numbers,
    Paragraph,
    Section,
    Terms,
)
from labbook.studies import claims, headlines, verdicts
from labbook.studies.definition import built_in
from labbook.studies.instance import StudyInstance
from labbook.studies.tables_and_figures import exhibit_blocks


def study_sections(
    context: ReportContext, instances: Sequence[StudyInstance], pictures: bool
) -> list[Section]:
    has_claims = any(instance.study.claim for instance in instances)
    sections = [_claims(context, instances)] if has_claims else []
    for number, instance in enumerate(instances, 1):
        blocks: list[Block] = [
            Paragraph(instance.study.title),
            Paragraph(_runs(context, instance), "faint"),
            _scale(instance),
        ]
        for exhibit in instance.study.exhibit:
            blocks += exhibit_blocks(context, instance, exhibit, pictures)
        sections.append(Section(f"study-{number}", instance.prefix, blocks, group="Studies"))
    return sections


def _claims(context: ReportContext, instances: Sequence[StudyInstance]) -> Section:
    section = Section("claims", "Claims")
    rows: list[list[object]] = []
    details: list[Block] = []
    told: set[str] = set()
    for number, instance in enumerate(instances, 1):
        anchor, judged = f"claims-{number}", []
        for place, arms in enumerate(claims.arms_of(instance.study.claim), 1):
            judged.append(claims.judge_arms(context, instance, arms, f"{anchor}-{place}"))
            # A study's largest scale comes first, and speaks for it.
            if instance.name not in told:
                section.highlights += headlines.finding(context, instance, arms, judged[-1])
        if not judged:
            continue
        told.add(instance.name)
        found = [arm.verdict for claim in judged for arm in claim.arms]
        rows.append([Link(instance.prefix, anchor), *map(found.count, verdicts.Verdict)])
        words = f"{instance.prefix}, {counted(len(found), 'claim')}: {claims.tally(found)}."
        section.highlights.append(Link(instance.study.title, anchor, small=words))
        details += [
            Heading(f"{instance.prefix}: {instance.study.title}", anchor),
            Paragraph(f"{instance.study.source} {_runs(context, instance)}".strip()),
            _scale(instance),
            *judged,
        ]
    rule = [Paragraph(line) for line in verdicts.RULE]
    section.blocks = [
        Paragraph("Each verdict says whether these runs agree with a claim."),
        Numbers(Table(["study", *(each.value for each in verdicts.Verdict)], rows)),
        *_not_started(context, instances),
        Terms(terms.STATISTICS),
        Folded("How a verdict is reached", rule),
        *details,
    ]
    return section


def _scale(instance: StudyInstance) -> Paragraph:
    return Paragraph(f"Scale {instance.scale}. {instance.study.scale.differs}", "warning")


def _not_started(context: ReportContext, instances: Sequence[StudyInstance]) -> list[Block]:
    started = {instance.name for instance in instances}
    others = [name for name in built_in() if name not in started]
    if not others or not started & built_in().keys():
        return []
    command = context.command("study", others[0], "--scale", "small")
    return [Paragraph(f"Not run in this lab book: {join_words(others, 8)}.", "faint", [command])]


def _runs(context: ReportContext, instance: StudyInstance) -> str:
    started = [name for name in instance.sweeps if name in context.snapshot.sweeps]
    nodes = [context.snapshot.nodes[run_id] for run_id in sorted(context.snapshot.members(started))]
    statuses = Counter(node.run.status for node in nodes)
    words = f"Runs: {join_words([f'{n} {status}' for status, n in statuses.most_common()], 7)}"
    if data := sorted(data_labels(nodes)):
        words += f", on {join_words(data)}"
    if waiting := len(instance.sweeps) - len(started):
        words += f"; {counted(waiting, 'sweep')} not started"
    return f"{words}."
