"""`labbook data`: name local data sets, and list them."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from labbook.formats import escape_terminal
from labbook_vision.data import sources
from labbook_vision.data.names import BUILT_IN, SIGNS
from labbook_vision.data.paths import (
    LIMIT_VARIABLE,
    Location,
    cache_folder,
    cache_limit,
    cached_files,
    explaining_file_errors,
    locations,
    say,
)

app = typer.Typer(help="Name local data sets, and list them.")
AsJson = Annotated[bool, typer.Option("--json", help="Print strict JSON.")]


@app.callback(invoke_without_command=True)
def data(context: typer.Context, as_json: AsJson = False) -> None:
    """Name local data sets, and list them."""
    context.obj = as_json
    if context.invoked_subcommand is None:
        ls(context)


@app.command()
def add(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="What to give to --data from now on.")],
    path: Annotated[Path, typer.Argument(help="A folder, a table of labels or an .npz file.")],
    as_json: AsJson = False,
) -> None:
    """Check the data at PATH, and give it a name."""
    contents = sources.add(name, path)
    notes = contents.reading.notes
    if as_json or context.obj:
        print(json.dumps(describe(name, locations()[name]) | {"notes": notes}, indent=2))
    else:
        lines = [*f"Added {name}: {contents.index.summary()}".split("\n"), *notes]
        print(*map(escape_terminal, lines), f"Use it with --data {name}.", sep="\n")


@app.command()
def ls(context: typer.Context, as_json: AsJson = False) -> None:
    """List the built-in data sets and your own."""
    with explaining_file_errors():
        known = dict.fromkeys(BUILT_IN) | dict(sorted(locations().items()))
        rows = [describe(name, location) for name, location in known.items()]
    if as_json or context.obj:
        print(json.dumps(rows, indent=2))
    else:
        print_table(rows)
        if size := sum(status.st_size for status in cached_files().values()):
            say(
                f"Decoded copies take {size / 1e6:,.0f} MB in {cache_folder()}. Above "
                f"{cache_limit() / 1e9:g} GB (${LIMIT_VARIABLE}), idle ones that can be made "
                "again are deleted."
            )


def describe(name: str, location: Location | None) -> dict[str, Any]:
    """What is known of a data set without reading or fetching it."""
    from labbook_vision.data.cache import read_index
    from labbook_vision.data.signs import FINGERPRINT

    fingerprint: str | None
    if location:
        fingerprint = location.fingerprint
        status = "ready" if Path(location.path).exists() else "missing"
    else:
        fingerprint = FINGERPRINT if name == SIGNS else None
        status = "synthetic" if name == SIGNS else "not downloaded"
    index = read_index(fingerprint) if fingerprint else None
    return {
        "name": name,
        "status": status,
        "synthetic": name == SIGNS,
        "images": index and sum(index.split_sizes().values()),
        "classes": index and len(index.class_names),
        "class_names": index and index.class_names,
        "splits": index and index.split_sizes(),
        "fingerprint": fingerprint,
        "path": location and location.path,
    }


def print_table(rows: list[dict[str, Any]]) -> None:
    """Plain columns, so that a long path is never cut or wrapped."""
    keys = ("name", "status", "images", "classes", "path")
    lines = [keys, *(tuple(str(row[key] or "-") for key in keys) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
