"""The figures of an experiment: its results, and its training curves."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from labbook.errors import LabbookError
from labbook.formats import join_words
from labbook.grouping import grouped
from labbook.plotting import charts, curves, drawing, results
from labbook.plotting.drawing import Look
from labbook.plotting.request import figure_command
from labbook.query.columns import LAYER, Column
from labbook.report.context import ReportContext
from labbook.report.document import Behind, Block, Gallery, Paragraph, Picture
from labbook.report.effect_screening import FEW_LEVELS, Question
from labbook.report.experiment import Experiment
from labbook.stats.population import Options
from labbook.stats.summary import summarize

MAX_RESULTS = 4
MAX_CURVES = 4
MAX_PANELS = 4
MAX_STEPS = 150
BESIDE_A_FINDING = (4.4, 2.2)
"""Inches."""


def result_figures(experiment: Experiment, questions: Sequence[Question]) -> list[Block]:
    """The results with the best evidence against their strongest factor, then those that have a
    shape of their own, such as accuracy at each k."""
    varied = [q for q in questions if not q.constant]
    ranked = sorted(varied, key=lambda question: question.strength[0])  # stable: by importance
    strongest = {
        metric: min(each, key=lambda question: question.strength).factor
        for metric, each in grouped(ranked, lambda question: question.metric).items()
    }
    shaped = [metric for metric in experiment.metrics if _has_shape(experiment, metric)]
    metrics = list(strongest)[:MAX_RESULTS]
    metrics += [metric for metric in shaped if metric not in metrics][: MAX_RESULTS // 2]
    pictures = []
    for metric in metrics:
        factor = strongest.get(metric) or main_factor(experiment, questions)
        with suppress(LabbookError):  # no finite value, or more groups than a figure holds
            pictures.append(result_figure(experiment, metric, factor))
    blocks: list[Block] = [Gallery(pictures)] if pictures else []
    if pictures and sum(bool(question.tests) for question in varied) > len(pictures):
        why = "These are picked for the best evidence among many, so they flatter the effects."
        blocks.append(Paragraph(why, "faint"))
    return blocks


def main_factor(experiment: Experiment, questions: Sequence[Question]) -> Column | None:
    """The factor with the best evidence, among those whose levels can each have a colour."""
    ranked = [question.factor for question in sorted(questions, key=lambda q: q.strength)]
    factors = dict.fromkeys([*ranked, *experiment.factors])
    return next((each for each in factors if len(experiment.levels(each)) <= FEW_LEVELS), None)


def _has_shape(experiment: Experiment, metric: str) -> bool:
    return len(experiment.coordinates(metric)) == 1 and len(experiment.places[metric]) > 2


def result_figure(
    experiment: Experiment, metric: str, factor: Column | None, look: Look | None = None
) -> Picture:
    context, y = experiment.context, experiment.name(metric)
    shaped, look = _has_shape(experiment, metric), look or Look()
    levels = experiment.levels(factor) if factor else {}
    by = [factor.label] if factor and len(levels) <= FEW_LEVELS else []
    layers = [each.label for each in experiment.factors if each.name == LAYER and each != factor]
    if shaped:
        [key] = experiment.coordinates(metric)
        coordinate = Column("coordinate", key, experiment.lineage.depth)
        x = experiment.population.catalog.labelled(coordinate).label
    elif by and layers:
        x = layers[0]
    else:
        assert factor is not None
        x, by = factor.label, []
    if not shaped and len(levels) > max(FEW_LEVELS, len(experiment.rows) / 2):  # random draws
        chart = results.scatter_chart(context.snapshot, x, y, by, experiment.options)
        drawn = [value for panel in chart.panels for each in panel.series for value in each.x]
        look = replace(look, log_x=charts.spans_decades(drawn))
        return result_picture(context, chart, y, x, by, experiment.options, look)
    options = experiment.options
    summary = summarize(context.snapshot, [y], [*by, x], options)
    chart = results.from_summary(summary, x, options)
    if not _fits(chart):
        splits = [*summary.splits, *summary.redundant.names]
        options = replace(options, over=[s for s in splits if s not in results.NEVER_COLOURS])
        chart = results.means_chart(context.snapshot, x, [y], by, options)
    return result_picture(context, chart, y, x, by, options, look)


def curve_figures(experiment: Experiment, factor: Column | None) -> list[Block]:
    context = experiment.context
    names = context.curves.names([row.node for row in experiment.rows])
    names.sort(key=lambda name: ("loss" not in name, "accuracy" not in name))
    by = [factor.label] if factor else []
    options = _one_backend(experiment)
    below = [f.label for f in experiment.factors if f != factor and f.depth > 0]
    options = replace(options, over=below)
    pictures = []
    for name in names[:MAX_CURVES]:
        with suppress(LabbookError):
            chart = curves.mean_chart(context.curves, [name], by, options, most_steps=MAX_STEPS)
            command = context.command("plot", curve=name, by=",".join(by), options=options)
            pictures.append(_picture(chart, f"{name} during training.", command, by, Look()))
    blocks: list[Block] = [Gallery(pictures)] if pictures else []
    if others := names[MAX_CURVES:]:
        command = context.command("plot", curve=others[0], by=",".join(by), options=options)
        blocks.append(Paragraph(f"Also logged: {join_words(others, 12)}.", "faint", [command]))
    return blocks


def _one_backend(experiment: Experiment) -> Options:
    """A curve's name has no backend in it, and most backends have a loss."""
    context, sweep = experiment.context, experiment.sweep
    peers = (n for n in context.nodes if (sweep in n.run.sweeps if sweep else not n.run.sweeps))
    if all(node.run.backend == experiment.backend for node in peers):
        return experiment.options
    conditions = [experiment.options.where, f'backend = "{experiment.backend}"']
    return replace(experiment.options, where=" and ".join(filter(None, conditions)))


def _fits(chart: charts.Chart) -> bool:
    return len(chart.panels) <= MAX_PANELS and len(chart.labels) <= FEW_LEVELS


def result_picture(
    context: ReportContext,
    chart: charts.Chart,
    y: str,
    x: str,
    by: Sequence[str],
    options: Options,
    look: Look,
) -> Picture:
    """A chart of y against x, with the command that draws it."""
    words = ["plot", "--y", y, "--x", x]
    if by:
        words += ["--by", ",".join(by)]
    if chart.kind == "scatter":
        words.append("--scatter")
    if len(chart.panels) > 2:  # they would not fit a size that was meant for one
        look = replace(look, size=None)
    command = figure_command(context.book, words, options, look)
    return _picture(chart, f"{y} against {x}.", command, [*by, x, y], look)


def _picture(
    chart: charts.Chart, subject: str, command: str, columns: Sequence[str], look: Look
) -> Picture:
    charts.check_size(chart)
    caption = " ".join([subject, *chart.notes])
    return Picture(
        partial(drawing.draw, chart, look), caption, command, Behind(chart.runs, columns)
    )
