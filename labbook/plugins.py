"""Finds plugins by their entry points, and imports one only when it is used."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING, Any

from labbook.errors import LabbookError, unknown

if TYPE_CHECKING:
    from labbook.backend import Backend

BACKENDS = "labbook.backends"
COMMANDS = "labbook.commands"


@cache
def installed(group: str = BACKENDS) -> dict[str, EntryPoint]:
    return {point.name: point for point in sorted(entry_points(group=group), key=lambda p: p.name)}


def load(point: EntryPoint) -> Any:
    """Import a plugin. Whatever is wrong with it becomes a message, and harms no other."""
    try:
        return point.load()
    except (Exception, SystemExit) as error:
        raise LabbookError(
            f'The plugin "{point.name}" ({point.value}) can\'t be loaded: '
            f"{type(error).__name__}: {error}. Repair or uninstall its package."
        ) from error


def backend(name: str) -> type[Backend]:
    from labbook.backend import Backend

    if name not in installed():
        raise unknown("backend", name, installed())
    found = load(installed()[name])
    if not (isinstance(found, type) and issubclass(found, Backend)) or found.__abstractmethods__:
        raise LabbookError(
            f'The plugin "{name}" is not a subclass of labbook.backend.Backend with a train method.'
        )
    return found


def labels(name: str) -> Sequence[str]:
    """The results that are no quantities, if the backend is installed to say so."""
    with suppress(LabbookError):
        return backend(name).labels
    return ()


def headline(name: str) -> Mapping[str, tuple[str, ...]]:
    """The results that matter most, with their controls, if the backend is installed to say so."""
    with suppress(LabbookError):
        return backend(name).headline
    return {}


def counts(name: str) -> Mapping[str, str]:
    """What each result counts, if the backend is installed to say so."""
    with suppress(LabbookError):
        return backend(name).counts
    return {}


def follows(name: str) -> Mapping[str, str]:
    """The fields that are filled in from another, if the backend is installed to say so."""
    with suppress(LabbookError):
        return backend(name).follows
    return {}


def by_importance(name: str, results: Iterable[str]) -> list[str]:
    """Results in the order in which their backend lists them, if it is installed."""
    first: Sequence[str] = ()
    with suppress(LabbookError):
        first = backend(name).reports
    return sorted(
        results, key=lambda each: (first.index(each) if each in first else len(first), each)
    )
