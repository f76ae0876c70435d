"""What a report is made of, whatever it is rendered as. All text here is plain, never markup."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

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
    links: Sequence[Link] = ()
    """They follow the text, where a page has links."""


@dataclass
class Terms:
    """Definitions. A section shows each only where it first appears."""

    terms: dict[str, str]


@dataclass(frozen=True)
class Behind:
    """The runs behind a number. A list of them starts with `columns`: the factors and the result,
    which is shown at each of the `places`."""

    runs: Sequence[str]
    columns: Sequence[str] = ()
    places: Sequence[Mapping[str, Any]] = ()


@dataclass
class Bullets:
    items: Sequence[Link]


@dataclass
class Numbers:
    """A table, with the command that recomputes it and the runs behind each of its rows."""

    table: Table
    command: str = ""
    behind: Sequence[Behind] = ()
    wordy: bool = False
    """Whether its cells are phrases, which a narrow screen sets one below the other."""


@dataclass
class Picture:
    """`draw` is called once, as the report is rendered, so that figures don't pile up in memory."""

    draw: Callable[[], Figure]
    caption: str
    command: str
    behind: Behind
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
    """What a paper found, what the lab book's rows say, and the verdict."""

    verdict: str
    paper: str
    ours: Sequence[str]
    evidence: Sequence[Block] = ()
    answer: str = ""
    """What the rows say, as a sentence."""
    sizes: Sequence[Size] = ()
    arm: str = ""
    """What tells it from the other judgements of its claim, such as "raw bias"."""


@dataclass
class JudgedClaim:
    text: str
    arms: Sequence[Judgement]
    anchor: str
    terms: dict[str, str] = field(default_factory=dict)

    @property
    def paper(self) -> str:
        """What the paper found, if that is the same for all arms."""
        return self.arms[0].paper if len({arm.paper for arm in self.arms}) == 1 else ""


@dataclass(frozen=True)
class Size:
    """How large something is, in a result's own units."""

    label: str
    value: str
    detail: str


@dataclass
class Finding:
    """One thing that was found, for a reader who knows nothing else of the lab book."""

    title: str
    about: Sequence[str]
    sizes: Sequence[Size]
    evidence: Link
    picture: Picture | None = None
    measure: str = ""
    """What the sizes are of."""
    caveat: str = ""
    terms: dict[str, str] = field(default_factory=dict)
    rank: int = 0
    """Among those of its sweep. Where there is no room for all, each sweep's first ones get it."""


@dataclass
class RunList:
    """All runs: as tables for print, and as the data that the page's script works from."""

    tables: Callable[[], Sequence[Table]]
    records: Callable[[], Iterable[Mapping[str, Any]]]


Block = (
    Heading
    | Paragraph
    | Terms
    | Bullets
    | Numbers
    | Gallery
    | Folded
    | JudgedClaim
    | Finding
    | RunList
)


@dataclass
class Section:
    anchor: str
    title: str
    blocks: list[Block] = field(default_factory=list)
    highlights: list[Finding | Link] = field(default_factory=list)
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
