"""Backends that need no package: a function or a class in a file, named as `train.py:train`.

Only what the user names is ever imported. A lab book holds a backend's name, never its path.
"""

from __future__ import annotations

import os
import re
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from labbook.errors import UsageError, unknown

VARIABLE = "LABBOOK_BACKENDS"
"""Lists them between semicolons, each perhaps after `NAME=`. Workers and Slurm jobs inherit it."""
_folders: set[Path] = set()
"""Those of the files imported so far."""


@dataclass
class FilePoint:
    """Stands in for an entry point."""

    path: Path
    attribute: str
    loaded: Any = None
    dist: None = None
    alias: str | None = None
    """Its name, where another file has the usual one."""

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
        return self.alias or self.usual_name

    @property
    def usual_name(self) -> str:
        """`train` for train.py:train, and `cnn_train` for cnn.py:train."""
        parts = dict.fromkeys([self.path.stem.lower(), self.attribute.lower()])
        return as_name("_".join(parts))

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


def as_name(text: str) -> str:
    name = re.sub(r"\W+", "_", text.lower()).strip("_")
    return f"_{name}" if name[:1].isdigit() else name


def is_target(text: str) -> bool:
    return re.search(r"\.py(:[^/\\]*)?$", text) is not None


def named() -> list[FilePoint]:
    """Those in the variable."""
    points = []
    for each in filter(None, os.environ.get(VARIABLE, "").split(";")):
        alias, _, target = each.partition("=")
        if target and alias.isidentifier():
            points.append(replace(FilePoint.of(target), alias=alias))
        else:
            points.append(FilePoint.of(each))
    return points


def remember(point: FilePoint) -> None:
    """Put it in the variable, in place of any of its name."""
    if ";" in point.value:
        raise UsageError(f"Move {point.path} to a path with no semicolon.")
    points = [*(each for each in named() if each.name != point.name), point]
    os.environ[VARIABLE] = ";".join(f"{each.name}={each.value}" for each in points)


def _forget_namesakes_modules(path: Path) -> None:
    """So that `import model` in exp2/train.py does not get the one that exp1/train.py imported."""
    for folder in _folders - {path.parent}:
        for name, module in sys.modules.copy().items():
            top = name.partition(".")[0]
            if (path.parent / f"{top}.py").is_file() or (path.parent / top).is_dir():
                file = Path(getattr(module, "__file__", None) or "")
                if file == folder / f"{top}.py" or file.is_relative_to(folder / top):
                    del sys.modules[name]
    _folders.add(path.parent)


def _import(path: Path) -> ModuleType:
    """As `python FILE` would run it, but that its `__name__` is not "__main__"."""
    _forget_namesakes_modules(path)
    name = path.stem
    if getattr(sys.modules.get(name), "__file__", str(path)) != str(path) or "." in name:
        name = "labbook_file_" + name.replace(".", "_")
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    sys.path[:] = [str(path.parent), *(each for each in sys.path if each != str(path.parent))]
    # Not through importlib, whose bytecode cache can miss an edit made within a second.
    code = compile(path.read_bytes(), str(path), "exec", dont_inherit=True)
    with redirect_stdout(sys.stderr):
        exec(code, vars(module))
    return module
