"""`labbook rm` and `labbook gc`."""

import sys
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

from labbook.cli import completion, options
from labbook.cli.output import print_json, say
from labbook.errors import UsageError
from labbook.execution import slurm
from labbook.execution.progress import ProgressListener
from labbook.formats import counted, join_words
from labbook.registry import garbage, membership, queries, removal
from labbook.registry.database import Database
from labbook.registry.records import RunRecord

MAX_LISTED = 20
WORTH_COMPACTING = 0.05
"""The share of the database that must be free space before `gc` rewrites it."""

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Don't ask.")]


def rm(
    targets: Annotated[
        list[str], typer.Argument(metavar="RUN|SWEEP...", autocompletion=completion.runs_and_sweeps)
    ],
    children: Annotated[
        bool, typer.Option("--children", help="Also remove the runs that were trained on these.")
    ] = False,
    yes: Yes = False,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Remove runs, or sweeps with their runs. A sweep's run stays if another sweep has it, or if
    it was there before the sweep."""
    book = Database.find(db)
    with book.read() as connection:
        runs, members = queries.runs(connection, book.files), queries.sweeps(connection)
        named = [queries.find_runs(connection, each)[0] for each in targets if each not in members]
        sweeps = {each for each in targets if each in members}
        own = [run.id for run in runs.values() if run.sweeps and sweeps.issuperset(run.sweeps)]
        spared = membership.standalone(connection, own).difference(named)
    ids = list(dict.fromkeys([*named, *(run_id for run_id in own if run_id not in spared)]))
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
    _confirm(f"remove {what}", yes)
    with book.write() as connection:
        released = removal.remove(book, connection, ids, sweeps)
    if as_json:
        print_json({"runs": ids, "sweeps": sorted(sweeps)})
        return
    line = f"Removed {what}."
    if kept := sorted(spared.difference(ids)):
        line += f" Kept {counted(len(kept), 'run')} from before the sweep: {join_words(kept)}."
    if released:
        line += f" `labbook gc` frees {decimal(released)} of checkpoints."
    print(line)


def gc(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    unknown: Annotated[
        bool,
        typer.Option(
            "--unknown",
            help="Also delete checkpoints that this lab book doesn't know, though another git "
            "branch or a stash may. Asks first.",
        ),
    ] = False,
    yes: Yes = False,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Delete the checkpoints that `rm` has released, and shrink the database."""
    book = Database.find(db)
    book.verify()  # rows lost to damage would make their files look unused
    with book.read() as connection:
        ids = queries.run_ids(connection)
    if not dry_run and (left := slurm.collect(book, ids, ProgressListener())):
        say(f"Keeping the files of {counted(len(left), 'run')} that Slurm still has.")
    also = garbage.collect(book, dry_run=True).unknown if unknown else []
    if also and not dry_run:
        _confirm(f"delete {_list_unknown(also)} for good", yes)
    collected = garbage.collect(book, dry_run, also)
    if as_json:
        names = [path.name for path in collected.unknown]
        print_json({"files": collected.files, "bytes": collected.size, "unknown": names})
    else:
        verb = "Would delete" if dry_run else "Deleted"
        print(f"{verb} {counted(collected.files, 'file')}, {decimal(collected.size)}.")
    if collected.unknown:
        say(
            f"Kept {_list_unknown(collected.unknown)}. Another git branch or a stash may have "
            "their runs. If none does, delete them with `labbook gc --unknown`."
        )
    if not dry_run:  # last, because it needs free space, and the rest does not
        # A change to the file's bytes would stand in the way of `git stash pop`, so it must pay.
        book.compact(least=WORTH_COMPACTING)


def _list_unknown(paths: list[Path]) -> str:
    """Print these checkpoints, newest first. Returns words for them all."""
    newest_first = sorted(paths, key=lambda path: -path.stat().st_mtime)
    for path in newest_first[:MAX_LISTED]:
        written = datetime.fromtimestamp(path.stat().st_mtime)
        say(f"{written:%Y-%m-%d %H:%M}  {decimal(path.stat().st_size):>9}  {path.stem[:12]}")
    size = decimal(sum(path.stat().st_size for path in paths))
    return f"{counted(len(paths), 'checkpoint')} ({size}) that this lab book doesn't know"


def _confirm(action: str, yes: bool) -> None:
    if not yes and not sys.stdin.isatty():
        raise UsageError(f"This would {action}. Add --yes to confirm.")
    if not yes:
        typer.confirm(f"{action[0].upper()}{action[1:]}?", abort=True, err=True)


def _counted(runs: list[RunRecord]) -> str:
    counts = Counter(run.backend for run in runs)
    return ", ".join(counted(n, f"{name} run") for name, n in counts.items()) or "no runs"
