"""A lab book for studying how training shapes a model's interpretability.

`labbook.open()` reads one, `labbook.init()` records a script's run, and `labbook.sweep()` trains.
Each is imported when it is first used, so `import labbook` itself costs nothing.
"""

from __future__ import annotations

import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pathlib import Path

    from labbook.api import LabBook
    from labbook.tracking.session import finish, init, log
    from labbook.tracking.sweeping import sweep

__all__ = ["finish", "init", "log", "open", "sweep"]


def open(path: str | Path | None = None) -> LabBook:
    """The lab book at `path`, else at $LABBOOK_DB, else the nearest labbook.db. It must exist."""
    from labbook.api import LabBook
    from labbook.registry.script_books import collect

    collect(path)
    return LabBook(path)


def __getattr__(name: str) -> Any:
    from labbook.tracking.wandb_names import attribute

    return attribute(name)


class _Package(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        if name == "config":  # scripts assign to it, and that must reach the run
            self.config.update(value)
        else:
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
