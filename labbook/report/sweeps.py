"""A section for each sweep: what varied, what mattered, and the curves."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from labbook.display.pivot import pivot
from labbook.errors import LabbookError
from labbook.formats import Table, counted, format_param, join_words, text
from labbook.grouping import grouped
from labbook.query.columns import order
from labbook.query.frame import by_lineage
from labbook.query.snapshot import Node
from labbook.report import effects_section, sweep_figures
from labbook.report.context import ReportContext, data_labels, joined
from labbook.report.document import Block, Folded, Heading, Numbers, Paragraph, Section
from labbook.report.effect_screening import MAX_METRICS, screen
from labbook.report.experiment import Experiment
from labbook.stats.summary import summarize
from labbook.stats.units import split, unit_of

MAX_SWEEPS = 20
MAX_ROWS = 64
FEW_ROWS = 10
MAX_LEVELS = 12


def sweep_sections(source: ReportContext) -> list[Section]:
    """The newest sweeps, then the runs that are in none."""
    shown = source.only or source.sweeps[:MAX_SWEEPS]
    sections = [
        _section(source, name, [source.snapshot.nodes[i] for i in source.snapshot.sweeps[name]])
        for name in shown
    ]
    if not source.only and (loose := [node for node in source.nodes if not node.run.sweeps]):
        sections.append(_section(source, None, loose))
    if older := source.sweeps[len(shown) :]:
        words = f"These have no section here: {', '.join(older)}. Ask for any by name."
        command = source.command("report", sweep=older[0])
        sections.append(Section("older", "Older sweeps", [Paragraph(words, commands=[command])]))
    return sections


def sweep_anchor(source: ReportContext, name: str | None) -> str:
    """By position, since a name can be any text."""
    if name is None:
        return "loose"
    position = source.sweeps.index(name)
    return f"sweep-{position + 1}" if source.only or position < MAX_SWEEPS else "older"


def _section(source: ReportContext, name: str | None, nodes: Sequence[Node]) -> Section:
    section = Section(sweep_anchor(source, name), name or "Runs outside sweeps")
    section.group = "Sweeps" if name else ""
    kinds = sorted(by_lineage(nodes).values(), key=lambda each: each[0].lineage.depth)
    for number, members in enumerate(kinds):
        experiment = Experiment(source, name, members)
        section.blocks.append(Paragraph(describe(members)))
        if not experiment.metrics and not source.curves.names(members):
            continue
        anchor = f"{section.anchor}-{number}"
        questions = screen(experiment)
        factor = sweep_figures.main_factor(experiment, questions)
        parts = {
            "What varied": varied(experiment),
            "What mattered": effects_section.mattered(experiment, questions, anchor),
            "Results": sweep_figures.result_figures(experiment, questions) + _means(experiment),
            "Curves": sweep_figures.curve_figures(experiment, factor),
        }
        for title, blocks in parts.items():
            heading = f"{experiment.backend}: {title.lower()}" if kinds[1:] else title
            section.blocks += [Heading(heading), *blocks] if blocks else []
        section.highlights += effects_section.highlights(experiment, questions, section.anchor)
    return section


def describe(nodes: Sequence[Node]) -> str:
    """Such as "14 sae runs on 2 vit runs. Data: signs (synthetic). 13 done and 1 failed." """
    lineage = nodes[0].lineage
    words = counted(len(nodes), f"{lineage.backend} run")
    if lineage.depth:
        parents = len({node.run.parent_id for node in nodes})
        words += f" on {counted(parents, f'{lineage.chain[-2].backend} run')}"
    if data := data_labels(nodes):
        words += f", trained on {join_words(data)}"
    words += ", imported" * all(node.run.imported for node in nodes)
    statuses = Counter(node.run.status for node in nodes)
    if set(statuses) == {"done"}:
        return f"{words}."
    counts = join_words([f"{n} {status}" for status, n in statuses.most_common()], 7)
    return f"{words}: {counts}. Only those that are done count below."


def varied(experiment: Experiment) -> list[Block]:
    rows = []
    for column in experiment.varied():
        levels = experiment.levels(column)
        ordered = sorted(levels, key=order)
        sizes = {len({unit_of(row, column.depth) for row in each}) for each in levels.values()}
        size = f"{min(sizes)}" + f" to {max(sizes)}" * (len(sizes) > 1)
        values = ", ".join(map(format_param, ordered))
        if len(ordered) > MAX_LEVELS:
            values = f"{len(ordered)} values, from {text(ordered[0])} to {text(ordered[-1])}"
        rows.append([column.label, values, f"{size} {experiment.population.backend(column.depth)}"])
    return [Numbers(Table(["setting", "values", "runs at each"], rows))] if rows else []


def _means(experiment: Experiment) -> list[Block]:
    """The results without coordinates, for each combination of settings if there are few."""
    source, options = experiment.source, experiment.options
    plain = [name for name in experiment.metrics if not experiment.coordinates(name)]
    names = [experiment.name(name) for name in plain[:MAX_METRICS]]
    if not names or len(split(experiment.rows, experiment.factors)) > MAX_ROWS:
        return []
    by = [factor.label for factor in experiment.factors]
    with suppress(LabbookError):  # such as a name that means two things in another lineage
        summary = summarize(source.snapshot, names, by, options)
        down = [*summary.splits, *summary.by]
        cells = grouped(summary.groups, lambda group: tuple(map(group.at.get, down)))
        table = pivot(summary)
        if len(cells) <= FEW_ROWS // 2 < len(names):
            table, cells = _turned(table), grouped(summary.groups, lambda group: (group.metric,))
        runs = [[run for group in groups for run in group.runs] for groups in cells.values()]
        command = source.command("table", metric=joined(names), rows=joined(by), options=options)
        block = Numbers(table, command, runs)
        return [block if len(runs) <= FEW_ROWS else Folded("All means, with intervals", [block])]
    return []


def _turned(table: Table) -> Table:
    """A row for each result, where there are many results and few settings."""
    keys = table.columns[: table.keys]
    headings = [", ".join(map("{} = {}".format, keys, row)) or "mean" for row in table.rows]
    rows = list(zip(table.columns, *table.rows, strict=True))[table.keys :]
    return replace(table, columns=["result", *headings], rows=rows, keys=1)
