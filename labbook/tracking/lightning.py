"""A logger for Lightning: `Trainer(logger=LabbookLogger(project="cnn", group="lr"))`."""

from __future__ import annotations

import multiprocessing
import sys
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from labbook.registry.records import new_id
from labbook.tracking.run import Run
from labbook.tracking.session import init_for_framework

# Lightning comes under two names, and a Trainer refuses the classes of the other.
_PACKAGE = "lightning.pytorch"
if "lightning" not in sys.modules and (
    "pytorch_lightning" in sys.modules or not find_spec("lightning")
):
    _PACKAGE = "pytorch_lightning"
Logger: Any = import_module(f"{_PACKAGE}.loggers").Logger


class LabbookLogger(Logger):  # type: ignore[misc]
    """Takes the keywords of `labbook.init`. The run stays open after `fit`, so that `test` adds
    to it, and ends with the script or at the next logger's first use."""

    def __init__(self, project: str | None = None, **options: Any) -> None:
        super().__init__()
        self._options = {"project": project, **options}
        self._id = options.get("id") or new_id()
        self._run: Run | None = None

    @property
    def experiment(self) -> Run:
        if not multiprocessing.parent_process():
            self._run = self._run or init_for_framework(self._options)
        elif self._run is None or self._run.finished or self._run.forked:
            # Under ddp_spawn, `fit` and `test` each have a new process, and must find one run.
            again = {**self._options, "id": self._id, "resume": "allow"}
            self._run = init_for_framework(again)
        return self._run

    @property
    def name(self) -> str:
        return self._options["project"] or "labbook"

    @property
    def version(self) -> str:
        return self.experiment.id

    def log_hyperparams(self, params: Any, *args: Any, **options: Any) -> None:
        self.experiment.config.update(params)

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.experiment.log(metrics, step)

    def finalize(self, status: str) -> None:
        fault = sys.exception()
        if status == "failed" and isinstance(fault, SystemExit):  # how it takes SIGTERM
            self.experiment.end(KeyboardInterrupt())
        elif status == "failed":  # also for Ctrl-C, which the exception tells apart
            self.experiment.finish(None if fault else 1)
        elif multiprocessing.parent_process():  # as under ddp_spawn, which ends with `fit`
            self.experiment.finish(0)
