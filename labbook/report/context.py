"""What every section of a report is written from."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence
from functools import cached_property

from labbook.plotting.curves import Curves
from labbook.query.selection import select
from labbook.query.snapshot import Node, Snapshot
from labbook.registry.database import FILE_NAME, Database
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
        """A command line for the lab book's folder. It names no path, since reports get shared."""
        if options is not None:
            flags |= {"where": options.where, "unit": options.unit}
            flags |= {k: joined(getattr(options, k) or ()) for k in ("sweep", "per", "over")}
        if self.book.path.name != FILE_NAME:
            flags["db"] = self.book.path.name
        given = [word for name, value in flags.items() if value for word in (f"--{name}", value)]
        return " ".join(map(_quoted, ["labbook", *words, *given]))


def _quoted(word: str) -> str:
    """For a shell. SQL's single quotes read better inside double ones, where that is safe."""
    return f'"{word}"' if "'" in word and not set(word) & set('"$`\\!') else shlex.quote(word)


def joined(names: Iterable[str]) -> str:
    return ",".join(names)


def data_labels(nodes: Iterable[Node]) -> list[str]:
    """Each data set that these runs learnt from, once."""
    return list(dict.fromkeys(node.data_label for node in nodes if node.data_label))
