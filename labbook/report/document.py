"""What a report is made of, whatever it is rendered as. All text here is plain, never markup."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from labbook.formats import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Tone = Literal["strong", "weak", "plain", "faint", "warning"]


@dataclass(frozen=True)
class Link:
    """A cell or list item that leads to an anchor of the report."""

    text: str
    anchor: str
    tone: Tone = "plain"
    small: str = ""
    """A second, lesser line."""


@dataclass
class Heading:
    text: str
    anchor: str = ""


@dataclass
class Paragraph:
    text: str
    tone: Tone = "plain"
    commands: Sequence[str] = ()


@dataclass
class Bullets:
    items: Sequence[Link]


@dataclass
class Numbers:
    """A table, with the command that recomputes it and the runs behind each of its rows."""

    table: Table
    command: str = ""
    runs: Sequence[Sequence[str]] = ()


@dataclass
class Picture:
    """`draw` is called once, as the report is rendered, so that figures don't pile up in memory."""

    draw: Callable[[], Figure]
    caption: str
    command: str
    runs: Sequence[str]
    raster: bool = False


@dataclass
class Gallery:
    pictures: Sequence[Picture]


@dataclass
class Folded:
    """Blocks that a reader opens on demand."""

    summary: str
    blocks: Sequence[Block]
    anchor: str = ""


@dataclass
class Judgement:
    """A claim, what its paper found, what the lab book's rows say, and the verdict."""

    claim: str
    verdict: str
    paper: str
    ours: Sequence[str]
    evidence: Sequence[Block] = ()


@dataclass
class RunList:
    """Tables to sort and filter, whose first column is the run's id."""

    tables: Sequence[Table]


Block = Heading | Paragraph | Bullets | Numbers | Gallery | Folded | Judgement | RunList


@dataclass
class Section:
    anchor: str
    title: str
    blocks: list[Block] = field(default_factory=list)
    highlights: list[Link] = field(default_factory=list)
    """What the overview says of this section."""
    group: str = ""
    """Sections of a group are listed together in the contents."""


@dataclass
class Report:
    title: str
    subtitle: str
    sections: list[Section]


def run_link(run_id: str) -> Link:
    return Link(run_id, f"run-{run_id}")
