"""A callback for Hugging Face's Trainer: `Trainer(callbacks=[LabbookCallback(project="lm")])`."""

from __future__ import annotations

from typing import Any

from transformers import TrainerCallback

from labbook.tracking.run import Run
from labbook.tracking.session import init_for_framework


class LabbookCallback(TrainerCallback):  # type: ignore[misc]
    """Takes the keywords of `labbook.init`; the TrainingArguments join `config`. The run stays
    open after `train`, so that `evaluate` adds to it, and ends with the script or the next run."""

    def __init__(self, project: str | None = None, **options: Any) -> None:
        self._options = {"project": project, **options}
        self.run: Run | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        self.run = self._begin(args)

    def on_step_end(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        if self.run:
            self.run.set_progress(state.global_step / state.max_steps)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any, **objects: Any) -> None:
        self.run = self.run or self._begin(args)  # an evaluation with no training
        self.run.log(logs, state.global_step)

    def _begin(self, args: Any) -> Run:
        run = init_for_framework(self._options)
        run.config.setdefaults(args)
        return run
