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
    from labbook.cli.live import live_view
    from labbook.cli.show import print_run
    from labbook.execution.spec import Spec
    from labbook.execution.sweep import run_one
    from labbook.registry.database import Database
    from labbook.registry.records import SETTLED, Status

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
    with live_view() as view:
        outcome = run_one(book, spec, device=device, again=again, listener=view)
    record = outcome.record
    if outcome.ended_as is None and record.status in SETTLED:
        say(f"Run {record.id} has these settings already. Add --again to repeat it.")
    print_run(book, record.id, as_json, brief=True)
    if (outcome.ended_as or record.status) != Status.DONE:
        raise typer.Exit(1)


class Runs(flags.BackendGroup):
    action = run


app = typer.Typer(cls=Runs, no_args_is_help=True, subcommand_metavar="BACKEND [FLAGS]")


@app.callback()
def group() -> None:
    """Train one run, or resume it. `labbook run BACKEND --help` lists a backend's flags."""
