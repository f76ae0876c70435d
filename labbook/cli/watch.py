"""`labbook watch`."""

from __future__ import annotations

import sys
import time
from contextlib import suppress
from typing import Annotated, Any

import typer

from labbook.cli import options
from labbook.cli.output import Sweep, print_json
from labbook.display.watching import Watcher, screen
from labbook.registry.database import Database

SECONDS = 1.0


def watch(
    sweep: Sweep = None,
    curves: Annotated[
        str | None,
        typer.Option(metavar="NAMES", help="The curves to show (a,val/*). Default: losses first."),
    ] = None,
    once: Annotated[
        bool, typer.Option("--once", help="Print how things stand, as when the output is piped.")
    ] = False,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Show running runs live, with their progress and curves. Ctrl-C leaves them running."""
    book = Database.find(db)
    book.exists()  # refuses a file that is no lab book; one that is absent may yet be made
    watcher = Watcher(book, options.names(sweep), options.names(curves))
    watcher.update()
    if as_json:
        print_json([each.as_object() for each in watcher.running.values()])
    elif once or not sys.stdout.isatty():
        print("\n".join(screen(watcher, width=100, height=sys.maxsize)))
    else:
        with suppress(KeyboardInterrupt):
            _keep_drawing(watcher)


def _keep_drawing(watcher: Watcher) -> None:
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    console = Console()

    def draw() -> Any:
        lines = screen(watcher, console.width, console.height - 1)
        return Text("\n".join(lines), no_wrap=True, overflow="ellipsis")

    with Live(draw(), console=console, auto_refresh=False) as view:
        while True:
            time.sleep(SECONDS)
            watcher.update()
            view.update(draw(), refresh=True)
