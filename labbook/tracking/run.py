"""The run that a script logs to. Its methods and attributes follow wandb's."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cached_property, partial
from types import SimpleNamespace, TracebackType
from typing import Any, Literal, Self

from labbook import logged
from labbook.errors import UsageError
from labbook.execution.recorder import Recorder
from labbook.registry import labels, live, stages, tensors
from labbook.tracking.not_kept import NOT_KEPT, NotKept, say_once
from labbook.tracking.values import Aggregate, Config, Summary, as_number, flattened

MAX_STEP = 2**63 - 1
GIVEN_STEP = "given_step"


class Run:
    """What `labbook.init` returns. With no recorder, as on ranks above 0, it keeps nothing.

    This class only records. Whoever makes it begins and ends the run: `ScriptRun`, or a sweep.
    """

    entity = url = project_url = sweep_id = None
    offline = True

    def __init__(
        self, run_id: str, project: str, config: Mapping[str, Any], recorder: Recorder | None = None
    ) -> None:
        self.id = run_id
        self.project = project
        self.group: str | None = None
        self.job_type: str | None = None
        self.path = f"{project}/{run_id}"
        self.start_time = time.time()
        self.resumed = False
        self.disabled = recorder is None
        self.finished = False
        self.forked = False
        """Whether this is a copy in a child process, which keeps nothing."""
        self.step = 0
        """Where the next `log` without a step goes."""
        self.calls = 0
        """How often `log` has been called."""
        self._config = Config(config, self._config_changed)
        self.summary = Summary(self._last_values, self._summary_changed)
        self._recorder = recorder
        self._files = recorder.book.files if recorder else None
        self._last = recorder.last_points if recorder else {}
        self._name: str | None = None
        self._tags: tuple[str, ...] = ()
        self._notes: str | None = None
        self._earlier_results: dict[str, float] = {}
        """What the summary was set to before a resume."""
        self._numbered: dict[float, int] = {}
        """The whole step that stands for each one given, once one was a fraction."""
        self._definitions: dict[str, list[str]] = {}
        self._aggregates: dict[str, Aggregate] = {}

    def __repr__(self) -> str:
        return f"<labbook run {self.id} of {self.project}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, fault: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.end(fault)

    def __getattr__(self, name: str) -> NotKept:
        if name not in NOT_KEPT:
            raise AttributeError(f"A labbook run has no attribute {name!r}.")
        return NotKept(name)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets a run that keeps nothing: only the one that began it records."""
        return Run, (self.id, self.project, dict(self.config)), {"forked": not self.disabled}

    def log(
        self,
        data: Mapping[str, Any],
        step: float | None = None,
        commit: bool | None = None,
        sync: bool | None = None,
    ) -> None:
        """Add a point to each of these curves. It never waits for the disk.

        Without `step`, each call takes the next one, unless `commit=False` keeps it open.
        """
        if step is None:
            step = self.step
            commit = commit is None or commit
        else:
            if self._numbered or step != int(step) or (self.resumed and GIVEN_STEP in self._last):
                data = {**data, GIVEN_STEP: float(step)}
                step = self._whole_step(float(step))
            step = int(step)
            if abs(step) >= MAX_STEP:
                raise UsageError(f"A step can't be as large as {step}.")
            if step > self.step:
                self.step = step
        if commit:
            self.step += 1
        self.calls += 1
        self._check()
        last = self._last
        for name, value in data.items():
            # The usual case, spelt out for speed: one more float on a known curve.
            if type(value) is float and name in last and step >= last[name][0]:
                self._add(name, step, value)
            else:
                self._add_anything({name: value}, step)

    def _whole_step(self, given: float) -> int:
        """Steps are stored as whole numbers, and rounding would put many points on one."""
        say_once(f'Steps are whole numbers, so yours are counted, and kept as "{GIVEN_STEP}".')
        highest = max((step for step, _ in self._last.values()), default=-1)
        return self._numbered.setdefault(given, highest + 1)

    def _add_anything(self, data: Mapping[Any, Any], step: int) -> None:
        for name, value in flattened(data):
            if (number := as_number(value)) is None:
                if not isinstance(value, NotKept | None) and not self.disabled:
                    say_once(f'"{name}" is not a single number, so it is not kept.')
                continue
            if name not in self._last:
                self._begin_curve(name)
            elif step < self._last[name][0] and not (self.resumed or self.disabled):
                say_once(f'The steps of "{name}" went back. A point replaces one at its step.')
            self._add(name, step, number)

    def _add(self, name: str, step: int, value: float) -> None:
        if self._recorder is None:
            self._last[name] = (step, value)
        else:
            self._recorder.add_point(name, step, value)
        if name in self._aggregates:
            self._aggregates[name].add(value)

    def leave_to_parent(self) -> None:
        """In a forked child, which must never write or end what its parent records."""
        self.finished, self.forked, self._recorder = True, True, None

    def _check(self) -> None:
        """Called before each `log`, to refuse it or to stop the run."""
        if self.forked:
            say_once("What a child process logs to its parent's run is not kept.")

    def define_metric(self, name: str, *args: Any, summary: str | None = None, **view: Any) -> None:
        """With `summary="max"`, also keep the result `NAME.max`. `name` may end in `*`."""
        if args or view.get("step_metric"):
            say_once("step_metric is not kept: curves go by `step`.")
        kinds = [each.strip().lower() for each in (summary or "").split(",")]
        if kinds := [each for each in kinds if each in Aggregate.KINDS]:
            self._definitions[name] = sorted({*self._definitions.get(name, ()), *kinds})
            for curve in self._last:
                if fnmatchcase(curve, name):
                    self._begin_curve(curve)

    def _begin_curve(self, name: str) -> None:
        kinds = []
        for pattern, own in self._definitions.items():
            if name == pattern or fnmatchcase(name, pattern):
                kinds += own
        if not kinds:
            return
        self._aggregates[name] = Aggregate(kinds)
        if self._recorder and name in self._last:  # it has points already, as after a resume
            self._recorder.flush()
            with self._recorder.book.read() as db:
                points = live.points_after(db, self._recorder.run_id, {name: -MAX_STEP})
            for _, value in points[name]:
                self._aggregates[name].add(value)

    def save(self, weights: Any = None, /, name: str = "final", **of_files: Any) -> None:
        """Keep a checkpoint: a module, or a dict of tensors or arrays. Files are not kept."""
        if hasattr(weights, "state_dict"):
            weights = weights.state_dict()
        if not isinstance(weights, Mapping):
            say_once("Files are not kept. For a checkpoint, call run.save(model).")
        elif name == stages.RESUME_STATE:
            raise UsageError(f'The checkpoint name "{name}" is labbook\'s own.')
        elif self._recorder and not self.finished:
            self._recorder.add_checkpoint(name, tensors.dump_tensors(dict(flattened(weights))))

    def weights(self, name: str = "final", framework: Literal["pt", "np"] = "pt") -> dict[str, Any]:
        """A checkpoint of this run, such as one from before it was resumed."""
        from labbook.execution.stored import open_run

        if self._recorder is None:
            raise UsageError("Only the process that records a run can read its checkpoints.")
        if not self.finished:
            self._recorder.flush()
        return open_run(self._recorder.book, self._recorder.run_id).weights(name, framework)

    def set_progress(self, share: float) -> None:
        """Tell `labbook watch` how far training has come, from 0 to 1."""
        if self._recorder:
            self._recorder.set_progress(min(1.0, max(0.0, float(share))))

    @cached_property
    def dir(self) -> str:
        """A folder for the script's own files, beside the checkpoints."""
        if self._recorder is None or self._files is None:
            return tempfile.mkdtemp()
        return str(self._files.make("runs", self._recorder.run_id))

    def project_name(self) -> str:
        return self.project

    @property
    def settings(self) -> SimpleNamespace:
        """Those of wandb's settings that scripts read."""
        mode = "disabled" if self.disabled else "offline"
        return SimpleNamespace(mode=mode, project=self.project, run_id=self.id, run_name=self.name)

    def get_url(self) -> None:
        """There is no server."""

    @property
    def config(self) -> Config:
        return self._config

    @config.setter
    def config(self, values: Any) -> None:
        self._config.update(values)

    @property
    def name(self) -> str:
        return self._name or self.id

    @name.setter
    def name(self, name: str | None) -> None:
        self._name = None if name is None else str(name)
        self._edit(lambda db, run_id: labels.set_name(db, run_id, self._name))

    @property
    def tags(self) -> tuple[str, ...]:
        return self._tags

    @tags.setter
    def tags(self, tags: Iterable[str]) -> None:
        before, after = self._tags, tuple(map(str, [tags] if isinstance(tags, str) else tags))
        self._tags = after
        self._edit(lambda db, run_id: labels.remove_tags(db, [run_id], before))
        self._edit(lambda db, run_id: labels.add_tags(db, [run_id], after))

    @property
    def notes(self) -> str | None:
        return self._notes

    @notes.setter
    def notes(self, text: str | None) -> None:
        if text and text != self._notes:
            self._edit(partial(labels.add_run_note, text=str(text), written=time.time()))
        self._notes = text

    def _edit(self, edit: Callable[[Any, str], None]) -> None:
        if recorder := self._recorder:
            recorder.add_edit(lambda db: edit(db, recorder.run_id))

    def finish(self, exit_code: int | None = None, quiet: bool | None = None) -> None:
        """End the run. An exit code other than 0, or an exception under way, makes it `failed`."""
        self.end(None)

    def end(self, fault: BaseException | None) -> None:
        """End the run as this exception, or none, implies."""
        self.finished = self.disabled

    def write_results(self) -> None:
        """Record each curve's last value, and the summary, as the run's results."""
        if self._recorder:
            for name, value in logged.results(self._last_values(), self._summary_numbers()).items():
                self._recorder.add_result(name, value)

    def _last_values(self) -> dict[str, float]:
        values = {name: value for name, (_, value) in self._last.items()}
        values |= self._earlier_results
        for name, aggregate in self._aggregates.items():
            values |= aggregate.results(name)
        return values

    def _summary_numbers(self) -> dict[str, float]:
        numbers = {name: as_number(value) for name, value in self.summary.assigned().items()}
        return {name: value for name, value in numbers.items() if value is not None}

    def _summary_changed(self, values: Mapping[str, Any]) -> None:
        """Write at once, so that a kill loses none of it. Text is a fact, not a result."""
        if self._recorder is None:
            return
        if self.finished:
            say_once(f"Run {self.id} has finished, so its summary no longer changes.")
            return
        for name, value in flattened(values):
            if (number := as_number(value)) is not None:
                self._recorder.add_result(name, number)
            elif isinstance(value, str):
                self._recorder.add_facts({name: logged.without_private(value)})
            elif not isinstance(value, NotKept | None):
                say_once(f'"{name}" is not a single number, so it is not kept.')

    def _config_changed(self, values: Mapping[str, Any]) -> None:
        """A swept function's settings are its arguments, so only a script's are recorded."""
