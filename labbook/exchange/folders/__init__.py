"""Runs in the folders that trackers and training frameworks leave. Start at `tree.py`."""

from __future__ import annotations

import importlib
import os
from types import ModuleType

from labbook.errors import LabbookError

OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}


def library(module: str, what: str) -> ModuleType:
    """Import a tracker's own reader."""
    os.environ.update(OFFLINE)
    try:
        return importlib.import_module(module)
    except ImportError as error:
        # Not by labbook's extra: in another environment, that name fetches another project.
        package = module.partition(".")[0].replace("mlflow", "mlflow-skinny")
        raise LabbookError(
            f"Reading {what} needs {package} ({error}). Install it: pip install {package}"
        ) from None
