"""`labbook report` as a function: the report with the studies' sections, written to a file."""

import gc
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from labbook.errors import UsageError, unknown
from labbook.exchange.writing import write_file
from labbook.registry.database import Database
from labbook.report.build import Part, build
from labbook.report.context import ReportContext
from labbook.report.document import Report
from labbook.report.figures_section import portraits
from labbook.report.html import to_html
from labbook.report.markdown_latex import Latex, Markdown
from labbook.studies.definition import built_in, find, read
from labbook.studies.instance import instances_in
from labbook.studies.sections import study_sections

PICTURES = {"none": 0, "first": 1, "all": None}
"""How many of each backend's own figures to draw."""


def write_report(
    book: Database,
    out: Path,
    sweeps: Sequence[str],
    studies: Sequence[str],
    title: str,
    pictures: str,
) -> tuple[int, list[str]]:
    """Returns the number of runs in it, and its sweeps."""
    if out.suffix.lower() not in (".html", ".htm", ".md", ".tex"):
        raise UsageError(f"End the name {out} in .html, .md or .tex.")
    if studies and sweeps:
        raise UsageError("--sweep reports on sweeps without their claims. Leave it or --study out.")
    if pictures not in PICTURES:
        raise unknown("choice of pictures", pictures, PICTURES)
    context = ReportContext(book, sweeps)
    covered, most = context.sweeps, PICTURES[pictures]
    first = [] if sweeps else _studies(context, studies, most != 0)
    extra: list[Part] = [] if most == 0 else [partial(portraits, most=most)]
    document = build(context, title, extra, first)
    gc.freeze()  # figures leave cycles, and each collection of them would rescan every run
    try:
        _write(document, out)
    finally:
        gc.unfreeze()
    return len(context.nodes), covered


def _studies(context: ReportContext, own: Sequence[str], pictures: bool) -> list[Part]:
    """The studies' part of the report. Their sweeps then need no sections of their own."""
    asked = {path.stem: path for path in map(find, own)}
    instances = instances_in(context.sweeps, asked | built_in())
    for name, path in asked.items():
        if not any(instance.name == name for instance in instances):
            read(path)  # a missing file is the likelier cause
            raise UsageError(f"This lab book has no runs of {name}. Run `labbook study` on it.")
    covered = {name for instance in instances for name in instance.sweeps}
    context.sweeps = [name for name in context.sweeps if name not in covered]
    return [partial(study_sections, instances=instances, pictures=pictures)]


def _write(document: Report, out: Path) -> None:
    if out.suffix.lower() in (".html", ".htm"):
        write_file(out, to_html(document).encode())
        return
    printer = Markdown(out.stem) if out.suffix.lower() == ".md" else Latex(out.stem)
    text = printer.document(document)
    for name, content in printer.files.items():
        write_file(out.parent / name, content)
    write_file(out, text.encode())
