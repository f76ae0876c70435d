"""Finds plugins by their entry points, and imports one only when it is used."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from pkgutil import resolve_name
from types import FunctionType
from typing import TYPE_CHECKING, Any

from labbook import file_plugins
from labbook.errors import LabbookError, UnknownName, UsageError, unknown
from labbook.file_plugins import FilePoint

if TYPE_CHECKING:
    from labbook.backend import Backend

BACKENDS = "labbook.backends"
COMMANDS = "labbook.commands"

Point = EntryPoint | FilePoint
_registered: dict[str, FilePoint] = {}


@cache
def installed(group: str = BACKENDS) -> dict[str, Point]:
    """By name. Backends in files count too, once the user has named them."""
    points: list[Point] = list(entry_points(group=group))
    if group == BACKENDS:
        points = [*file_plugins.named(), *_registered.values(), *points]
    return {point.name: point for point in sorted(points, key=lambda point: point.name)}


def resolve(backend: str, folder: Path = Path()) -> str:
    """The name of a backend, which may be given as `train.py:train`, starting from `folder`."""
    if not file_plugins.is_target(backend):
        return backend
    return register(FilePoint.of(str(folder / Path(backend).expanduser())))


def register(point: FilePoint, inherited: bool = True) -> str:
    """Make it a backend of this process, and if `inherited`, of those that it starts."""
    if isinstance(installed().get(point.name), EntryPoint):
        raise UsageError(f'"{point.name}" is an installed backend. Rename your file or function.')
    if inherited:
        file_plugins.remember(point)
    _registered[point.name] = point
    installed.cache_clear()
    return point.name


def load(point: Point) -> Any:
    """Import a plugin. Whatever is wrong with it becomes a message, and harms no other."""
    try:
        return point.load()
    except UnknownName:
        raise
    except (Exception, SystemExit) as error:
        advice = "Repair or uninstall its package."
        if isinstance(point, FilePoint):
            advice = 'It is imported, so what starts it belongs under `if __name__ == "__main__":`.'
            if not isinstance(error, SystemExit):
                advice = f"`python {point.path.name}` shows where."
        raise LabbookError(
            f'The plugin "{point.name}" ({point.value}) can\'t be loaded: '
            f"{type(error).__name__}: {error}. {advice}"
        ) from error


def backend(name: str) -> type[Backend]:
    from labbook.backend import Backend

    if name not in installed():
        raise unknown("backend", name, installed())
    point = installed()[name]
    found = load(point)
    if isinstance(point, FilePoint) and isinstance(found, FunctionType):
        # By name, like any plugin: the backend for functions is built on the layers above this.
        found = point.loaded = resolve_name("labbook.tracking.function:as_backend")(found)
    if not (isinstance(found, type) and issubclass(found, Backend)) or found.__abstractmethods__:
        raise LabbookError(
            f'The plugin "{name}" is not a subclass of labbook.backend.Backend with a train method.'
        )
    return found


def usable(name: str) -> type[Backend] | None:
    """The backend, or None if it is absent or broken."""
    try:
        return backend(name)
    except LabbookError:
        return None


def declared(name: str) -> type[Backend]:
    """For reading `terms`, `counts` and their like. An absent backend has the defaults."""
    from labbook.backend import Backend

    return usable(name) or Backend


def by_importance(name: str, results: Iterable[str]) -> list[str]:
    """Results in the order in which their backend lists them, if it is installed."""
    first = declared(name).reports
    return sorted(
        results, key=lambda each: (first.index(each) if each in first else len(first), each)
    )
