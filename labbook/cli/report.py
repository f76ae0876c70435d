"""`labbook report`."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from labbook.cli import options, output
from labbook.errors import UsageError
from labbook.exchange.writing import write_file
from labbook.formats import counted, escape_terminal
from labbook.registry.database import Database

if TYPE_CHECKING:
    from labbook.report.build import Part
    from labbook.report.context import ReportContext
    from labbook.report.document import Report


class Pictures(StrEnum):
    NONE = "none"
    FIRST = "first"
    ALL = "all"


def report(
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="A .html file, or .md or .tex with figure files.")
    ] = Path("report.html"),
    sweep: output.Sweep = None,
    study: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE.toml", help="Your own study, for its claims and figures."),
    ] = None,
    title: Annotated[str, typer.Option(metavar="TEXT", help="The page's heading.")] = "Lab book",
    pictures: Annotated[
        Pictures,
        typer.Option(help="Each backend's pictures of its newest run. They may show the data."),
    ] = Pictures.FIRST,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Write a report that works offline: the newest runs, the studies' claims and figures, and for
    each sweep what varied, what mattered and the curves; then cost, and a list of all runs."""
    if out.suffix.lower() not in (".html", ".htm", ".md", ".tex"):
        raise UsageError(f"End the name {out} in .html, .md or .tex.")
    if study and sweep:
        raise UsageError("--sweep reports on sweeps without their claims. Leave it or --study out.")
    book = Database.find(db)
    with book.read():  # a missing lab book is worth saying before the slow imports
        pass
    from labbook.report.build import build
    from labbook.report.context import ReportContext
    from labbook.report.figures_section import portraits

    context = ReportContext(book, options.names(sweep))
    sweeps = context.sweeps
    first = [] if sweep else _studies(context, study or [], pictures != Pictures.NONE)
    gallery = partial(portraits, most=None if pictures == Pictures.ALL else 1)
    _write(build(context, title, [] if pictures == Pictures.NONE else [gallery], first), out)
    if as_json:
        output.print_json({"file": str(out), "runs": len(context.nodes), "sweeps": sweeps})
    else:
        print(escape_terminal(f"Wrote {out}, of {counted(len(context.nodes), 'run')}."))


def _studies(context: "ReportContext", own: list[str], pictures: bool) -> "list[Part]":
    """The studies' part of the report. Their sweeps then need no sections of their own."""
    from labbook.studies.definition import built_in, find, read
    from labbook.studies.instance import instances_in
    from labbook.studies.sections import study_sections

    asked = {path.stem: path for path in map(find, own)}
    instances = instances_in(context.sweeps, asked | built_in())
    for name, path in asked.items():
        if not any(instance.name == name for instance in instances):
            read(path)  # a missing file is the likelier cause
            raise UsageError(f"This lab book has no runs of {name}. Run `labbook study` on it.")
    covered = {name for instance in instances for name in instance.sweeps}
    context.sweeps = [name for name in context.sweeps if name not in covered]
    return [partial(study_sections, instances=instances, pictures=pictures)]


def _write(document: "Report", out: Path) -> None:
    from labbook.report.html import to_html
    from labbook.report.markdown_latex import Latex, Markdown

    if out.suffix.lower() in (".html", ".htm"):
        write_file(out, to_html(document).encode())
        return
    printer = Markdown(out.stem) if out.suffix.lower() == ".md" else Latex(out.stem)
    text = printer.document(document)
    for name, content in printer.files.items():
        write_file(out.parent / name, content)
    write_file(out, text.encode())
