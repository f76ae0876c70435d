"""`labbook run BACKEND`."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from labbook.cli import flags, options
from labbook.cli.output import say


def run(
    backend: str,
    given: dict[str, Any],
    preset: flags.Preset = None,
    parent: flags.Parent = None,
    base: flags.Base = None,
    best: flags.Best = None,
    again: Annotated[
        bool, typer.Option("--again", help="Train even if the same run is already done.")
    ] = False,
    measures: flags.Measures = None,
    skip: flags.Skip = None,
    device: flags.Device = "auto",
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Trains one run. The same command resumes it if it was cut off."""
    from labbook.cli.live import watching
    from labbook.cli.show import print_run
    from labbook.errors import UsageError
    from labbook.execution.lifecycle import Task
    from labbook.execution.local import Local
    from labbook.execution.planned_runs import make_cells
    from labbook.execution.spec import Spec
    from labbook.execution.sweep import carry_out
    from labbook.registry.database import Database
    from labbook.registry.records import Status

    book = Database.find(db)
    spec = Spec(
        backend=backend,
        preset=preset,
        parent=parent,
        base=base,
        best=best,
        grid={name: [value] for name, value in given.items()},
        measures=options.names(measures),
        skip=options.names(skip),
    )
    with watching() as view:
        cells = make_cells(book, spec, view)
        if len(cells) > 1:
            raise UsageError(
                f'"{parent}" is a sweep. Use `labbook sweep`, or name one of its runs.'
            )
        (record,) = carry_out(book, cells, None, Task.of(spec, device), Local(), view, again)
    if not view.statuses and record.status in (Status.DONE, Status.DIVERGED):
        say(f"Run {record.id} has these settings already. Add --again to repeat it.")
    print_run(book, record.id, as_json, brief=True)
    if view.statuses.get(record.id, record.status) != Status.DONE:
        raise typer.Exit(1)


class Runs(flags.BackendGroup):
    action = run


app = typer.Typer(cls=Runs, no_args_is_help=True, subcommand_metavar="BACKEND [FLAGS]")


@app.callback()
def group() -> None:
    """Train one run, or resume it. `labbook run BACKEND --help` lists a backend's flags."""
