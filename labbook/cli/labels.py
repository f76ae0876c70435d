"""`labbook note`, `labbook tag` and `labbook rename`."""

from typing import Annotated

import typer

from labbook.cli import completion, options
from labbook.cli.output import print_json
from labbook.cli.show import local_time
from labbook.errors import UsageError
from labbook.formats import counted, escape_terminal, join_words
from labbook.registry import labels, queries
from labbook.registry.database import Database

Target = Annotated[
    str, typer.Argument(metavar="RUN|SWEEP", autocompletion=completion.runs_and_sweeps)
]
MAX_LABEL = 200


def note(
    target: Target,
    words: Annotated[list[str] | None, typer.Argument(metavar="[TEXT]")] = None,
    remove: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Remove the note of this number.")
    ] = None,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Add a dated note to a run or a sweep, and list its notes."""
    book, text = Database.find(db), " ".join(words or []).strip()
    if words and not text:
        raise UsageError("The note is empty. To list the notes, give no text.")
    with book.read() as connection:
        is_sweep = target in queries.sweep_names(connection)
        owner = target if is_sweep else queries.find_runs(connection, target)[0]
    read = labels.sweep_notes if is_sweep else labels.run_notes
    with book.write() if text or remove else book.read() as connection:
        if remove:
            notes = read(connection, [owner])[owner]
            if remove > len(notes):
                raise UsageError(f"{owner} has {counted(len(notes), 'note')}, so no note {remove}.")
            labels.remove_note(connection, owner, notes[remove - 1], is_sweep)
        if text:
            add = labels.add_sweep_note if is_sweep else labels.add_run_note
            add(connection, owner, text)
        notes = read(connection, [owner])[owner]
    kind = "sweep" if is_sweep else "run"
    if as_json:
        print_json({kind: owner, "user_notes": [each._asdict() for each in notes]})
        return
    print(escape_terminal(f"{kind.capitalize()} {owner} has {counted(len(notes), 'note')}."))
    for number, each in enumerate(notes, 1):
        lines = f"{number}. {local_time(each.written)}: {each.text}".splitlines()
        print("\n   ".join(map(escape_terminal, lines)))


def tag(
    target: Target,
    words: Annotated[list[str], typer.Argument(metavar="TAG...")],
    remove: Annotated[bool, typer.Option("--remove", help="Take these tags off.")] = False,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Tag a run, or each run of a sweep. `--where 'tag = NAME'` then selects them."""
    tags = [_checked(each, "tag") for each in options.names(",".join(words))]
    if not tags:
        raise UsageError("Give a tag, as in `labbook tag RUN baseline`.")
    book = Database.find(db)
    with book.read() as connection:
        ids = queries.find_runs(connection, target)
    with book.write() as connection:
        change = labels.remove_tags if remove else labels.add_tags
        change(connection, ids, tags)
        runs = queries.runs(connection, book.files, ids).values()
    if as_json:
        print_json([{"id": run.id, "tags": run.tags} for run in runs])
        return
    what = f"run {ids[0]}" if len(ids) == 1 else counted(len(ids), "run")
    listed = join_words(tags, len(tags))
    print(escape_terminal(f"Took {listed} off {what}." if remove else f"Tagged {what}: {listed}."))


def rename(
    target: Target,
    name: Annotated[str, typer.Argument(metavar="NAME")],
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Name a run, or rename a sweep. A run keeps its id, and "" takes its name away."""
    book, name = Database.find(db), _checked(name.strip(), "name")
    with book.read() as connection:
        sweeps = queries.sweep_names(connection)
        owner = target if target in sweeps else queries.find_runs(connection, target)[0]
    if target in sweeps:
        if not name or "," in name:
            raise UsageError("A sweep needs a name, with no comma in it.")
        with book.write() as connection:
            labels.rename_sweep(connection, owner, name)
        answer = {"sweep": name, "was": owner}
        line = f"Sweep {owner} is now {name}. To add to it, sweep under that --name."
    else:
        with book.write() as connection:
            labels.set_name(connection, owner, name or None)
        answer = {"id": owner, "name": name}
        line = f"Run {owner} is called {name}." if name else f"Run {owner} has no name now."
    if as_json:
        print_json({key: value or None for key, value in answer.items()})
    else:
        print(escape_terminal(line))


def _checked(label: str, kind: str) -> str:
    if len(label) > MAX_LABEL or not label.isprintable():
        raise UsageError(f"A {kind} has at most {MAX_LABEL} printable characters. Use a note.")
    return label
