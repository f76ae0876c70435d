"""Backends that need no package: a function or a class in a file, named as `train.py:train`.

Only what the user names is ever imported. A lab book holds a backend's name, never its path.
"""

from __future__ import annotations

import os
import re
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from labbook.errors import UsageError, unknown

VARIABLE = "LABBOOK_BACKENDS"
"""Lists them, between semicolons. Workers and Slurm jobs inherit it."""


@dataclass
class FilePoint:
    """Stands in for an entry point."""

    path: Path
    attribute: str
    loaded: Any = None
    dist: None = None

    @classmethod
    def of(cls, target: str) -> FilePoint:
        file, _, attribute = target.rpartition(":")
        if not file.endswith(".py") or not attribute.isidentifier():
            raise UsageError(
                f"Name a function or a Backend class in the file, as in {target.rstrip(':')}:train."
            )
        path = Path(file).expanduser().absolute()
        if not path.is_file():
            raise UsageError(f"There is no file {file}.")
        return cls(path, attribute)

    @property
    def name(self) -> str:
        """`train` for train.py:train, and `cnn_train` for cnn.py:train."""
        parts = dict.fromkeys([self.path.stem.lower(), self.attribute.lower()])
        name = re.sub(r"\W+", "_", "_".join(parts)).strip("_")
        return f"_{name}" if name[:1].isdigit() else name

    @property
    def value(self) -> str:
        return f"{self.path}:{self.attribute}"

    def load(self) -> Any:
        if self.loaded is None:
            members = vars(_import(self.path))
            if self.attribute not in members:
                own = [name for name, each in members.items() if callable(each)]
                raise unknown(f"function or class in {self.path.name} called", self.attribute, own)
            self.loaded = members[self.attribute]
        return self.loaded


def is_target(text: str) -> bool:
    return re.search(r"\.py(:[^/\\]*)?$", text) is not None


def named() -> list[FilePoint]:
    """Those in the variable."""
    return [FilePoint.of(each) for each in os.environ.get(VARIABLE, "").split(";") if each]


def remember(point: FilePoint) -> None:
    """Put it in the variable, in place of any of its name."""
    if ";" in point.value:
        raise UsageError(f"Move {point.path} to a path with no semicolon.")
    others = [each.value for each in named() if each.name != point.name]
    os.environ[VARIABLE] = ";".join([*others, point.value])


def _import(path: Path) -> ModuleType:
    """As `python FILE` would run it, but that its `__name__` is not "__main__"."""
    name = path.stem
    if getattr(sys.modules.get(name), "__file__", str(path)) != str(path) or "." in name:
        name = "labbook_file_" + name.replace(".", "_")
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    # Not through importlib, whose bytecode cache can miss an edit made within a second.
    code = compile(path.read_bytes(), str(path), "exec", dont_inherit=True)
    with redirect_stdout(sys.stderr):
        exec(code, vars(module))
    return module
