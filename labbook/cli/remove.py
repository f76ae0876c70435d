"""`labbook rm` and `labbook gc`."""

import sys
from collections import Counter
from typing import Annotated

import typer
from rich.filesize import decimal

from labbook.cli import completion, options
from labbook.cli.output import print_json, say
from labbook.errors import UsageError
from labbook.execution import slurm
from labbook.execution.progress import ProgressListener
from labbook.formats import counted
from labbook.registry import queries, removal
from labbook.registry.database import Database
from labbook.registry.records import RunRecord


def rm(
    targets: Annotated[
        list[str], typer.Argument(metavar="RUN|SWEEP...", autocompletion=completion.runs_and_sweeps)
    ],
    children: Annotated[
        bool, typer.Option("--children", help="Also remove the runs that were trained on these.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Don't ask.")] = False,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Remove runs, or sweeps with the runs that no other sweep has. `gc` then frees the disk."""
    book = Database.find(db)
    with book.read() as connection:
        runs, members = queries.runs(connection, book.files), queries.sweeps(connection)
        named = [queries.find_runs(connection, each)[0] for each in targets if each not in members]
    sweeps = {each for each in targets if each in members}
    own = [run.id for run in runs.values() if run.sweeps and sweeps.issuperset(run.sweeps)]
    ids = list(dict.fromkeys([*named, *own]))
    below = removal.descendants(runs, ids)
    if below and not children:
        raise UsageError(
            f"{_counted([runs[each] for each in below])}, such as {below[0]}, were trained on "
            "what you named. Add --children to remove them too."
        )
    ids += below
    what = _counted([runs[each] for each in ids])
    if sweeps:
        what += f" and {counted(len(sweeps), 'sweep')}"
    if ids:
        shown = ids if len(ids) <= 5 else [*ids[:5], "..."]
        what += f" ({', '.join(shown)})"
    if not yes and not sys.stdin.isatty():
        raise UsageError(f"This would remove {what}. Add --yes to confirm.")
    if not yes:
        typer.confirm(f"Remove {what}, with their results?", abort=True, err=True)
    with book.write() as connection:
        removal.remove(book, connection, ids, sweeps)
    if as_json:
        print_json({"runs": ids, "sweeps": sorted(sweeps)})
    else:
        print(f"Removed {what}. `labbook gc` frees their checkpoints.")


def gc(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Delete files that no run refers to, and shrink the database. Live runs are safe."""
    book = Database.find(db)
    with book.read() as connection:
        ids = list(queries.runs(connection, book.files))
    if not dry_run and (left := slurm.collect(book, ids, ProgressListener())):
        say(f"{len(left)} runs are with Slurm; their files stay.")
    files, size = removal.collect_garbage(book, dry_run)
    if as_json:
        print_json({"files": files, "bytes": size})
    else:
        verb = "Would delete" if dry_run else "Deleted"
        print(f"{verb} {counted(files, 'file')}, {decimal(size)}.")
    if not dry_run:  # last, because it needs free space, and the rest does not
        book.compact()


def _counted(runs: list[RunRecord]) -> str:
    counts = Counter(run.backend for run in runs)
    return ", ".join(counted(n, f"{name} run") for name, n in counts.items()) or "no runs"
