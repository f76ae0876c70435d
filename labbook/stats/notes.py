"""What a reader should know about a result. Programs go by a note's kind, never by its words."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple


class Kind(Enum):
    UNTESTABLE = auto()
    """Why no p could have been significant."""
    CONFOUNDED = auto()
    STRATIFIED = auto()
    DROPOUTS = auto()
    SCOPE = auto()
    """The result holds only for these seeds or parents."""
    PAIRS_EXIST = auto()
    OTHER_UNIT = auto()
    """Another --unit would give a test."""
    SKIPPED = auto()
    """Runs that are in no test, because they have nothing to be compared with."""
    OTHER = auto()


class Note(NamedTuple):
    text: str
    kind: Kind = Kind.OTHER


def texts(notes: Iterable[Note], kind: Kind | None = None) -> list[str]:
    """The words of all the notes or of one kind, each once."""
    return list(dict.fromkeys(note.text for note in notes if kind in (None, note.kind)))
