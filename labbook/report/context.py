"""What every section of a report is written from."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence
from functools import cached_property

from labbook import plugins
from labbook.plotting.curves import Curves
from labbook.plotting.origin import command_line
from labbook.query.selection import select
from labbook.query.snapshot import Node, Snapshot
from labbook.registry.database import Database
from labbook.stats.population import Options


class ReportContext:
    """A lab book as it was at one moment, or some of its sweeps with their runs' ancestors."""

    def __init__(self, book: Database, sweeps: Sequence[str] = ()) -> None:
        self.book = book
        self.snapshot = Snapshot(book)
        self.only = list(sweeps)
        wanted = {each for node in select(self.snapshot, sweep=self.only) for each in node.chain}
        self.nodes: list[Node] = [n for n in reversed(self.snapshot.nodes.values()) if n in wanted]
        """Newest first."""
        self.sweeps = self.only or list(reversed(self.snapshot.sweeps))
        """Those that get a section of their own, newest first."""

    @cached_property
    def curves(self) -> Curves:
        return Curves(self.book, self.snapshot)

    def command(self, *words: str, options: Options | None = None, **flags: str | None) -> str:
        return command_line(self.book, *words, options=options, **flags)

    def offers(self, backend: str, run_id: str) -> dict[str, str]:
        """The backend's own commands for a run, each with what it gives."""
        return {
            self.command(*shlex.split(line.replace("{run}", run_id))[1:]): words
            for line, words in plugins.declared(backend).commands.items()
        }


def data_labels(nodes: Iterable[Node]) -> list[str]:
    """Each data set that these runs learnt from, once."""
    return list(dict.fromkeys(node.data_label for node in nodes if node.data_label))
