"""`labbook eval`."""

from __future__ import annotations

from collections import Counter
from typing import Annotated

import typer

from labbook.cli import completion, flags, options
from labbook.cli.live import watching
from labbook.cli.output import print_json, print_table, say
from labbook.errors import UsageError, unknown
from labbook.formats import Table
from labbook.registry import queries, stages
from labbook.registry.database import Database
from labbook.registry.records import RunRecord, Status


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
    from labbook.execution.lifecycle import Task, missing_measures
    from labbook.execution.local import Local
    from labbook.execution.peers import Peers
    from labbook.execution.stored import BookRun

    book = Database.find(db)
    runs = [BookRun(book, record) for record in _finished(book, targets)]
    known = {name for run in runs for name in run.config.measures()}
    for name in [*options.names(measures), *options.names(skip)]:
        if name not in known:
            raise unknown("measure", name, known)
    asked = frozenset(options.names(measures) or known) - {*options.names(skip)}
    task = Task(device, asked, frozenset(known) - asked, Peers())
    wanted = {run.id: missing_measures(run, task) for run in runs}
    left = [run.record for run in runs if wanted[run.id]]
    if left:
        with book.write():  # a lab book that can't take results is refused before the work
            pass
    with watching() as view:
        view.begin(left, finished=len(runs) - len(left))
        Local(jobs)(book, left, task, view)
    outcomes = _outcomes(book, {run.id: list(wanted[run.id]) for run in left})
    if as_json:
        keys = ("id", "measure", "outcome", "reason")
        print_json([dict(zip(keys, row, strict=True)) for row in outcomes])
    elif outcomes:
        counts = Counter((name, outcome) for _, name, outcome, _ in outcomes)
        print_table(Table(["measure", "outcome", "runs"], [[*k, n] for k, n in counts.items()]))
    else:
        print("Nothing is missing.")
    if any(outcome == "missing" for _, _, outcome, _ in outcomes):
        raise typer.Exit(1)


def _finished(book: Database, targets: list[str]) -> list[RunRecord]:
    with book.read() as db:
        ids = [run_id for target in targets for run_id in queries.find_runs(db, target)]
        runs = list(queries.runs(db, book.files, ids).values())
    done = [run for run in runs if run.status == Status.DONE and not run.imported]
    if not done:
        raise UsageError(
            "None of these runs was trained to its end, so there is nothing to measure."
        )
    if len(done) < len(runs):
        say(f"Leaving out {len(runs) - len(done)} runs that were not trained to their end.")
    return done


def _outcomes(
    book: Database, tried: dict[str, list[str]]
) -> list[tuple[str, str, str, str | None]]:
    with book.read() as db:
        remarks = queries.remarks(db, tried)
        completed = {run_id: stages.completed(db, run_id) for run_id in tried}
    rows = []
    for run_id, names in tried.items():
        for name in names:
            reason = remarks[run_id]["missing"].get(name)
            outcome = "not applicable" if reason else "added"
            rows.append((run_id, name, outcome if name in completed[run_id] else "missing", reason))
    return rows
