"""Keeps a dry run from downloading. A backend calls `check` before it fetches anything."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from labbook.errors import NeedsDownload

_refusing = ContextVar("refusing", default=False)


def check(what: str) -> None:
    """Raises `NeedsDownload` in a dry run. `what` is such as "the data set mnist"."""
    if _refusing.get():
        raise NeedsDownload([what])


@contextmanager
def refused() -> Iterator[None]:
    token = _refusing.set(True)
    try:
        yield
    finally:
        _refusing.reset(token)
