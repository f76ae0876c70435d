"""A swept function's absolute paths: the lab book gets a stand-in, and the function the path.

The paths are kept in the environment, which workers and Slurm jobs inherit.
"""

from __future__ import annotations

import os
import re
from pathlib import Path, PurePath
from typing import Any

from labbook.errors import UsageError
from labbook.execution.settings import flag
from labbook.registry.records import digest

_STAND_IN = re.compile(r"[^/]*#([0-9a-f]{12})")
_VARIABLE = "LABBOOK_PATH_"


def hide(value: Any, folder: Path | None) -> Any:
    """`/data/d.txt` as `d.txt#HASH`. A path within `folder` keeps its hash if that is moved."""
    if not (type(value) is str or isinstance(value, PurePath)) or not PurePath(value).is_absolute():
        return value
    path = PurePath(value)
    if folder and path.is_relative_to(folder) and ".." not in path.parts:
        key = digest(path.relative_to(folder).as_posix())[:12]
    else:
        key = digest(path.as_posix())[:12]
    os.environ[_VARIABLE + key] = str(value)
    name = "" if path == Path.home() else path.name
    return type(value)(f"{name}#{key}")


def reveal(setting: str, value: Any) -> Any:
    """The path that a stand-in is for. Any other value stays as it is."""
    if not isinstance(value, str | PurePath) or not (match := _STAND_IN.fullmatch(str(value))):
        return value
    if (path := os.environ.get(_VARIABLE + match[1])) is None:
        raise UsageError(
            f"The lab book keeps no absolute path, only {value}. Give {flag(setting)} again."
        )
    return type(value)(path)
