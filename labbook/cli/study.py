"""`labbook study`."""

from __future__ import annotations

import re
import shlex
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from labbook import downloads
from labbook.cli import output
from labbook.cli.sweep import execute, executes
from labbook.errors import UsageError, unknown
from labbook.formats import Table, escape_terminal


@executes
def study(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME|FILE.toml]", help="Without it, list the studies.")
    ] = None,
    scale: Annotated[
        str | None,
        typer.Option(
            metavar="toy|small|paper",
            help="toy takes seconds. small takes hours on two cores. paper is the full design.",
        ),
    ] = None,
    data: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[SET=]DATA",
            help="A name or path to stand for the study's data. Of several sets, only those "
            "given are run: --data mnist=PATH --data fashion-mnist=PATH.",
        ),
    ] = None,
    label: Annotated[
        str, typer.Option(metavar="TEXT", help="Keep these runs apart from earlier ones.")
    ] = "",
    copy: Annotated[
        Path | None,
        typer.Option(metavar="FILE.toml", help="Write the study here, to make your own of it."),
    ] = None,
    **execution: Any,
) -> None:
    """Train what is missing of a study: sweeps that feed each other, with claims, tables and
    figures for `labbook report`."""
    from labbook.registry.database import Database
    from labbook.studies import definition, instance

    if name is None:
        if scale or data or label or copy:
            raise UsageError("Name a study first. `labbook study` lists them.")
        output.print_table(_listing(), as_json=execution["as_json"])
        return
    path = definition.find(name)
    scales = definition.read(path)
    if copy is not None:
        _copy(path, copy)
        return
    if scale is None:
        raise UsageError(f"Say at what size: --scale {' or '.join(reversed(scales))}.")
    if scale not in scales:
        raise unknown("scale", scale, scales)
    if label and not re.fullmatch(definition.WORD, label):
        raise UsageError('--label takes up to 50 letters, digits, "-" or "_".')
    chosen = instance.StudyInstance(path.stem, scale, label, scales[scale])
    book, sharded = Database.find(execution["db"]), bool(execution["shard"])
    with downloads.refused() if execution["dry_run"] else nullcontext():
        specs = instance.checked_specs(book, chosen, data or [], sharded, output.say)
    execute(specs, **execution)
    if not execution["dry_run"]:
        command = ["labbook", "report"]
        if name not in definition.built_in():
            command += ["--study", name]
        if execution["db"]:
            command += ["--db", str(execution["db"])]
        output.say(f"For the claims and figures: {shlex.join(command)}")


def _listing() -> Table:
    from labbook.studies import definition

    rows = []
    for name, path in definition.built_in().items():
        each = definition.read(path)["paper"]
        rows.append([name, ", ".join(one.default for one in each.data.values()), each.title])
    notes = ["Try one with --scale toy, or make your own of it with --copy FILE.toml."]
    return Table(["study", "data", "subject"], rows, notes=notes)


def _copy(path: Path, target: Path) -> None:
    from labbook.exchange.writing import write_file
    from labbook.studies import definition

    if target.suffix.lower() != ".toml" or target.exists():
        raise UsageError(f"--copy needs a new file whose name ends in .toml, not {target}.")
    write_file(definition.find(str(target)), path.read_bytes())
    print(escape_terminal(f"Wrote {target}. Edit it, then give it to `labbook study`."))
