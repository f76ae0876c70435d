"""Runs in the folders that trackers and training frameworks leave. Start at `tree.py`."""

from __future__ import annotations

import importlib
import os
from types import ModuleType

from labbook.errors import LabbookError

OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}


def library(module: str, what: str) -> ModuleType:
    """Import a tracker's own reader. Its extra has the package's name."""
    os.environ.update(OFFLINE)
    try:
        return importlib.import_module(module)
    except ImportError as error:
        extra = module.partition(".")[0]
        raise LabbookError(
            f"Reading {what} needs {extra} ({error}). Install it: pip install 'labbook[{extra}]'"
        ) from None
