"""Which code a backend's runs are trained by."""

from __future__ import annotations

from functools import cache

from labbook import plugins
from labbook.backend import Backend
from labbook.code_fingerprint import fingerprint


@cache  # also because the file may be edited while this process goes on with what it imported
def code_of(name: str, backend: type[Backend]) -> str | None:
    """The source's fingerprint. labbook's own backends have none: their `version` tells."""
    point = plugins.installed().get(name)
    if point is not None and point.dist is not None and point.dist.name == "labbook":
        return None
    file = backend.source_file()
    return fingerprint(file) if file else None
