"""The section of backends' own pictures: the only one that needs more than the database."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from labbook.errors import LabbookError
from labbook.execution.stored import BookRun
from labbook.formats import join_words
from labbook.grouping import grouped
from labbook.plotting import backend_figures
from labbook.query.snapshot import Node
from labbook.registry.records import Status
from labbook.report.context import ReportContext
from labbook.report.document import (
    Behind,
    Block,
    Folded,
    Gallery,
    Heading,
    Paragraph,
    Picture,
    Section,
)


class Failure(NamedTuple):
    """A picture that can't be drawn."""

    name: str
    reason: str
    command: str


def portraits(context: ReportContext, most: int | None) -> list[Section]:
    """Each backend's first `most` pictures of its newest finished run."""
    trained = [n for n in context.nodes if n.run.status == Status.DONE and not n.run.imported]
    newest = [nodes[0] for nodes in grouped(trained, lambda node: node.run.backend).values()]
    blocks = [block for node in newest for block in _of_run(context, node, most)]
    return [Section("pictures", "Pictures", blocks)] if blocks else []


def _of_run(context: ReportContext, node: Node, most: int | None) -> list[Block]:
    run, backend = BookRun(context.book, node.run), node.run.backend
    try:
        names = run.config.figures()
    except LabbookError:
        words = f"No pictures of {backend} runs: that backend is not installed, or has changed."
        return [Paragraph(words, "faint")]
    made = [portrait(context, node, name, {}) for name in names[:most]]
    drawn = [each for each in made if isinstance(each, Picture)]
    notes = not_drawn([each for each in made if isinstance(each, Failure)])
    if others := names[len(names[:most]) :]:
        words = f"Other pictures: {join_words(others, 12)}."
        notes.append(Paragraph(words, "faint", [context.command("plot", run.id)]))
    title = " on ".join(filter(None, [f"The newest {backend} run", node.data_label]))
    gallery = [Gallery(drawn)] if drawn else []
    return [Heading(title), *gallery, *notes] if names else []


def _reason(error: Exception) -> str:
    """A report gets shared, so a message that may hold a path stays out of it."""
    is_safe = isinstance(error, LabbookError) and not {"/", "\\"} & set(str(error))
    return str(error) if is_safe else "This command says why:"


def portrait(
    context: ReportContext, node: Node, name: str, options: Mapping[str, str]
) -> Picture | Failure:
    """One picture of a run, or why there is none."""
    run = backend_figures.WatchedRun(context.book, node.run)
    settings = [word for pair in options.items() for word in ("--set", "=".join(pair))]
    command = context.command("plot", run.id, *settings, figure=name)
    try:
        figure = backend_figures.picture(run, name, options)
        caption = backend_figures.caption(run, name)
    except Exception as error:  # a plugin's fault must not cost the user the report
        return Failure(name, _reason(error), command)
    if options:
        caption += f" Drawn for {' '.join(map('='.join, options.items()))}."
    return Picture(lambda: figure, caption, command, Behind(list(run.used)), raster=True)


def not_drawn(failures: Sequence[Failure]) -> list[Block]:
    """One line for all of them, which unfolds to the reason and the command of the first."""
    if not failures:
        return []
    first, names = failures[0], join_words(list(dict.fromkeys(each.name for each in failures)))
    what = f"The picture {names}" if len(failures) == 1 else f"{len(failures)} pictures of {names}"
    why = Paragraph(first.reason, "faint", [first.command])
    return [Folded(f"{what} can't be drawn here. Why?", [why])]


def offered(context: ReportContext, node: Node) -> list[Block]:
    """The commands that the run's backend offers for it."""
    blocks: list[Block] = []
    for command, words in context.offers(node.run.backend, node.run.id).items():
        words = f"For {node.run.backend} run {node.run.id}, or any other: {words}"
        if not BookRun(context.book, node.run).has_its_files():
            words += " This run's checkpoint is not here, so train it again first."
        blocks.append(Paragraph(words, "faint", [command]))
    return blocks
