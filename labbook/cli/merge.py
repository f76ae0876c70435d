"""`labbook merge`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from labbook.cli import git_conflict, options
from labbook.cli.output import print_json, say
from labbook.errors import UsageError
from labbook.execution.known_runs import amend_after_merge
from labbook.formats import counted, escape_terminal
from labbook.registry import merge as merging
from labbook.registry import removal
from labbook.registry.database import Database


def merge(
    others: Annotated[list[Path] | None, typer.Argument(metavar="LABBOOK...")] = None,
    git: Annotated[
        bool,
        typer.Option(
            "--git",
            help="Resolve git's conflict over the lab book, keeping what both sides did. "
            "With three files, be git's merge driver.",
        ),
    ] = False,
    join_sweeps: Annotated[
        bool,
        typer.Option(
            "--join-sweeps", help="Join sweeps of one name even if their settings differ."
        ),
    ] = False,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Bring other lab books into this one, with their lineage, sweeps and checkpoints.

    Nothing finished is overwritten, and merging twice equals merging once.
    """
    if git and others:
        if len(others) != 3:
            raise UsageError("--git takes no file, or as git's merge driver three: %O %A %B.")
        base, ours, theirs = (Database(path) for path in others)
        with git_conflict.as_driver(ours.path) as book:
            sources = [("git's other version", theirs)]
            outcomes = _merge_all(book, sources, join_sweeps, as_json, with_files=False)
            _keep_removed(book, base, [ours, theirs])
    elif git:
        book = Database.find(db)
        with git_conflict.versions_in_conflict(book) as (sides, base):
            outcomes = _merge_all(book, list(sides.items()), join_sweeps, as_json, with_files=False)
            _keep_removed(book, base, list(sides.values()))
        say(f"The conflict over {book.path.name} is resolved. {git_conflict.mark_resolved(book)}")
    elif others:
        sources = [(str(path), Database(path)) for path in others]
        outcomes = _merge_all(Database.find(db), sources, join_sweeps, as_json, with_files=True)
    else:
        raise UsageError("Name a lab book to merge, or add --git to resolve git's conflict.")
    if as_json:
        print_json(outcomes)


def _keep_removed(book: Database, base: Database, sides: list[Database]) -> None:
    if base.exists() and (ids := removal.repeat_removals(book, base, sides)):
        say(f"Left out {counted(len(ids), 'run')} that one side had removed.")


def _merge_all(
    book: Database,
    sources: list[tuple[str, Database]],
    join_sweeps: bool,
    quiet: bool,
    with_files: bool,
) -> list[dict[str, Any]]:
    """`with_files` is whether the sources can have checkpoints of their own, unlike git's."""
    for _, other in sources:
        if not other.exists():
            raise UsageError(f"There is no lab book at {other.path}. Nothing was merged.")
        other.verify()
    outcomes = []
    for label, other in sources:
        merged = merging.merge(book, other, join_sweeps=join_sweeps)
        outcomes.append({"file": label, **asdict(merged)})
        line = (
            f"{escape_terminal(label)}: {counted(len(merged.added), 'run')} added, "
            f"{len(merged.updated)} updated, {len(merged.unchanged)} already here"
        )
        if with_files:
            line += f"; {counted(merged.files, 'checkpoint')} copied"
        if not quiet:
            print(f"{line}.")
        for each in merged.kept_apart:
            say(
                f"Both lab books have a sweep {each.sweep}, but they differ in {each.differs_in}, "
                f"so the other one is {each.renamed} here. --join-sweeps makes them one."
            )
        if merged.absent and with_files:
            say(
                f"Absent: {counted(merged.absent, 'checkpoint')}. Queries need none; for `eval` "
                f"and child runs, put {other.files.folder.name} beside {label} and merge again."
            )
    for notice in amend_after_merge(book):
        say(notice)
    return outcomes
