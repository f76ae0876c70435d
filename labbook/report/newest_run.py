"""What a report opens with where no comparison has found anything: its newest run's results."""

from __future__ import annotations

from functools import partial

from labbook.formats import describe_at, number
from labbook.plotting import curves, drawing
from labbook.plotting.request import figure_command
from labbook.plugins import by_importance, declared
from labbook.query.snapshot import Node
from labbook.registry.records import Status
from labbook.report import terms
from labbook.report.context import ReportContext
from labbook.report.document import Behind, Finding, Link, Picture, Size
from labbook.report.sweep_figures import BESIDE_A_FINDING
from labbook.stats.population import Options

MAX_RESULTS = 4


def main_results(node: Node, most: int) -> dict[str, float]:
    """Those without coordinates, the backend's headline ones first."""
    backend = node.run.backend
    plain = {result.name: result.value for result in node.results if not result.at}
    first = [name for name in declared(backend).headline if name in plain]
    others = by_importance(backend, plain.keys() - declared(backend).labels)
    names = dict.fromkeys([*first, *others])
    return {name: plain[name] for name in list(names)[:most]}


def finding(context: ReportContext) -> list[Finding]:
    finished = (node for node in context.nodes if node.run.status == Status.DONE)
    node = next((each for each in finished if main_results(each, 1)), None)
    if node is None:
        return []
    run, results, sizes = node.run, main_results(node, MAX_RESULTS), []
    for name, value in results.items():
        controls = (node.record(each, {}) for each in declared(run.backend).headline.get(name, ()))
        beside = {each.name: number(each.value) for each in controls if each}
        sizes.append(Size(name, number(value), describe_at(beside)))
    what = " on ".join(filter(None, [run.name or run.backend, node.data_label]))
    found = Finding(
        f"The newest finished run: {what}",
        [f"Note: {note.text}" for note in node.notes],
        sizes,
        Link(f"Open run {run.id}", f"run-{run.id}"),
        _curve(context, node),
        caveat="This is one run, and another seed would give other numbers.",
        terms=terms.define([node.lineage], results),
    )
    return [found]


def _curve(context: ReportContext, node: Node) -> Picture | None:
    names = sorted(context.curves.names([node]), key=lambda name: "loss" not in name)
    if not names:
        return None
    chart = curves.run_chart(context.curves, node, names[:1])
    look = drawing.Look(title="", size=BESIDE_A_FINDING)
    command = figure_command(
        context.book, ["plot", node.run.id, "--curve", names[0]], Options(), look
    )
    caption = " ".join([f"{names[0]} during training.", *chart.notes])
    return Picture(partial(drawing.draw, chart, look), caption, command, Behind(chart.runs))
