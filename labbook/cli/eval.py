"""`labbook eval`."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from typing import Annotated

import typer

from labbook.cli import completion, flags, options
from labbook.cli.live import live_view
from labbook.cli.output import print_json, print_table
from labbook.formats import Table
from labbook.registry.database import Database


def evaluate(
    targets: Annotated[
        list[str], typer.Argument(metavar="RUN|SWEEP...", autocompletion=completion.runs_and_sweeps)
    ],
    measures: Annotated[
        str | None, typer.Option(metavar="A,B", help="Compute only these. Default: all.")
    ] = None,
    skip: flags.Skip = None,
    jobs: flags.Jobs = 1,
    device: flags.Device = "auto",
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Compute the measures that finished runs lack, from their checkpoints.

    This may download what a measure needs, such as CLIP for monosemanticity.
    """
    from labbook.execution import evaluate as evaluation

    book = Database.find(db)
    with live_view() as view:
        outcomes = evaluation.evaluate(
            book,
            targets,
            measures=options.names(measures),
            skip=options.names(skip),
            jobs=jobs,
            device=device,
            listener=view,
        )
    if as_json:
        print_json([asdict(each) for each in outcomes])
    elif outcomes:
        counts = Counter((each.measure, each.outcome.value) for each in outcomes)
        rows = [[name, outcome, count] for (name, outcome), count in counts.items()]
        print_table(Table(["measure", "outcome", "runs"], rows))
    else:
        print("Nothing is missing.")
    if any(each.outcome == evaluation.MeasureStatus.MISSING for each in outcomes):
        raise typer.Exit(1)
