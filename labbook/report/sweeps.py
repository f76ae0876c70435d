"""A section for each sweep: what varied, what mattered, and the curves."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from labbook.display.pivot import pivot
from labbook.errors import LabbookError
from labbook.formats import Table, counted, format_param, join_words, span, text
from labbook.grouping import grouped
from labbook.query.columns import order, split
from labbook.query.frame import by_lineage
from labbook.query.snapshot import Node
from labbook.report import behind, effects_section, sweep_figures, sweep_findings, terms
from labbook.report.context import ReportContext, data_labels
from labbook.report.document import Block, Folded, Heading, Numbers, Paragraph, Section, Terms
from labbook.report.effect_screening import MAX_METRICS, screen
from labbook.report.experiment import Experiment
from labbook.stats.summary import summarize
from labbook.stats.sweep_groups import outermost
from labbook.stats.units import count_units

MAX_SWEEPS = 20
MAX_ROWS = 64
FEW_ROWS = 10
MAX_LEVELS = 12


def sweep_sections(context: ReportContext) -> list[Section]:
    """The newest sweeps, then the runs that are in none."""
    shown = context.only or context.sweeps[:MAX_SWEEPS]
    snapshot = context.snapshot
    nodes = {name: [snapshot.nodes[run_id] for run_id in snapshot.sweeps[name]] for name in shown}
    members = {name: frozenset(node.run.identity for node in nodes[name]) for name in shown}
    groups = outermost(members)
    sections = []
    for name in shown:
        outer = next(names[0] for own, names in groups.items() if members[name] <= own)
        if outer == name:
            sections.append(_section(context, name, nodes[name]))
        else:
            sections.append(_inner_section(context, name, outer))
    loose = [node for node in context.nodes if not snapshot.sweeps_of(node.run)]
    if loose and not context.only:
        sections.append(_section(context, None, loose))
    if older := context.sweeps[len(shown) :]:
        words = f"These have no section here: {', '.join(older)}. Ask for any by name."
        command = context.command("report", sweep=older[0])
        sections.append(Section("older", "Older sweeps", [Paragraph(words, commands=[command])]))
    return sections


def sweep_anchor(context: ReportContext, name: str | None) -> str:
    """By position, since a name can be any text."""
    if name is None:
        return "loose"
    position = context.sweeps.index(name)
    return f"sweep-{position + 1}" if context.only or position < MAX_SWEEPS else "older"


def _inner_section(context: ReportContext, name: str, outer: str) -> Section:
    words = f"All its runs are in {outer} too, and are counted there. To see them alone:"
    paragraph = Paragraph(words, commands=[context.command("report", sweep=name)])
    return Section(sweep_anchor(context, name), name, [paragraph], group="Sweeps")


def _section(context: ReportContext, name: str | None, nodes: Sequence[Node]) -> Section:
    section = Section(sweep_anchor(context, name), name or "Runs outside sweeps")
    section.group = "Sweeps" if name else ""
    for note in context.snapshot.sweep_notes.get(name or "", ()):
        section.blocks.append(Paragraph(f"Note: {note.text}"))
    kinds = sorted(by_lineage(nodes).values(), key=lambda each: each[0].lineage.depth)
    for number, members in enumerate(kinds):
        experiment = Experiment(context, name, members)
        if kinds[1:]:
            section.blocks.append(Heading(f"The {experiment.backend} runs"))
        section.blocks.append(Paragraph(describe(members)))
        if not experiment.metrics and not context.curves.names(members):
            continue
        anchor = f"{section.anchor}-{number}"
        questions = screen(experiment)
        factor = sweep_figures.main_factor(experiment, questions)
        figures = sweep_figures.result_figures(experiment, questions)
        parts = {
            "What varied": varied(experiment),
            "What mattered": effects_section.what_mattered(experiment, questions, anchor),
            "Results": figures + _means(experiment, bool(figures)),
            "Curves": sweep_figures.curve_figures(experiment, factor),
        }
        for title, blocks in parts.items():
            heading = f"{experiment.backend}: {title.lower()}" if kinds[1:] else title
            if blocks:
                section.blocks += [Heading(heading), *blocks]
        section.highlights += sweep_findings.highlights(
            experiment, questions, anchor, section.anchor
        )
    return section


def describe(nodes: Sequence[Node]) -> str:
    """Such as "14 sae runs on 2 vit runs, trained on signs (synthetic)." """
    lineage = nodes[0].lineage
    words = counted(len(nodes), f"{lineage.backend} run")
    if lineage.depth:
        parents = len({node.run.parent_id for node in nodes})
        words += f" on {counted(parents, f'{lineage.chain[-2].backend} run')}"
    if data := data_labels(nodes):
        words += f", trained on {join_words(data)}"
    if all(node.run.imported for node in nodes):
        by_script = all(node.run.heartbeat is not None for node in nodes)
        words += ", logged by a script" if by_script else ", imported"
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
        sizes = [count_units(each, column.depth) for each in levels.values()]
        size = span(sizes)
        values = ", ".join(map(format_param, ordered))
        if len(ordered) > MAX_LEVELS:
            values = f"{len(ordered)} values, from {text(ordered[0])} to {text(ordered[-1])}"
        rows.append([column.label, values, f"{size} {experiment.population.backend(column.depth)}"])
    meanings = terms.define([experiment.lineage], [row[0] for row in rows if row[0] != "seed"])
    table = Table(["setting", "values", "runs at each"], rows)
    return [Numbers(table), Terms(meanings)] if rows else []


def _means(experiment: Experiment, fold: bool) -> list[Block]:
    """The results without coordinates, for each combination of settings if there are few."""
    context, options = experiment.context, experiment.options
    plain = [name for name in experiment.metrics if not experiment.coordinates(name)]
    names = [experiment.name(name) for name in plain[:MAX_METRICS]]
    if not names or len(split(experiment.rows, experiment.factors)) > MAX_ROWS:
        return []
    by = [factor.label for factor in experiment.factors]
    with suppress(LabbookError):  # such as a name that means two things in another lineage
        summary = summarize(context.snapshot, names, by, options)
        down = [*summary.splits, *summary.by]
        cells = grouped(summary.groups, lambda group: tuple(map(group.at.get, down)))
        table = pivot(summary)
        if len(cells) <= FEW_ROWS // 2 < len(names):
            table, cells = _turned(table), grouped(summary.groups, lambda group: (group.metric,))
        runs = [behind.means(summary, groups) for groups in cells.values()]
        command = context.command(
            "table", metric=",".join(names), rows=",".join(by), options=options
        )
        block = Numbers(table, command, runs)
        blocks: list[Block] = [block, Terms(terms.define([experiment.lineage], names))]
        if fold and len(runs) > FEW_ROWS:
            return [Folded("All means, with intervals", blocks)]
        return blocks
    return []


def _turned(table: Table) -> Table:
    """A row for each result, where there are many results and few settings."""
    keys = table.columns[: table.keys]
    headings = [", ".join(map("{} = {}".format, keys, row)) or "mean" for row in table.rows]
    rows = list(zip(table.columns, *table.rows, strict=True))[table.keys :]
    return replace(table, columns=["result", *headings], rows=rows, keys=1)
