"""`labbook.sweep`: the command of that name, from Python."""

from __future__ import annotations

import inspect
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

import labbook
from labbook import plugins
from labbook.errors import UsageError
from labbook.execution import sweep as sweeps
from labbook.execution.dispatch import make_executor
from labbook.execution.progress import ProgressListener
from labbook.execution.signals import Stopped, stop
from labbook.execution.spec import Spec, default_name, read_specs
from labbook.file_plugins import FilePoint, is_target
from labbook.registry.database import Database
from labbook.registry.script_books import collect
from labbook.tracking.function import source_of
from labbook.tracking.namesakes import name_in
from labbook.tracking.not_kept import say

if TYPE_CHECKING:
    import pandas as pd

Target = str | Path | Callable[..., Any]
_OF_THE_SWEEP = Spec.model_fields.keys() - {"backend", "grid"}


def sweep(
    backend: Target,
    grid: Mapping[str, Any] | None = None,
    *,
    jobs: int = 1,
    device: str = "auto",
    slurm: Mapping[str, Any] | None = None,
    db: str | Path | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Train what is missing of a sweep, and return its runs as `LabBook.frame` does.

        labbook.sweep(train, lr=[0.1, 0.01], seeds=5)

    `backend` is a function, a `Backend` class, "train.py:train", an installed backend's name, or
    a TOML file. Each setting, as a keyword or in `grid`, takes a value, a list or a range such as
    "log:1e-4:1e-2". The other keywords are a sweep file's keys, with `base` for `from`. `slurm`
    sends the runs to Slurm, with its `partition`, `minutes`, `gpus`, `cpus` and so on.

    A wrong request raises `UsageError` before anything trains. A run that fails raises nothing:
    it has its `status` in the frame, and there is a warning.
    """
    collect(db)
    book = Database.find(db)
    if isinstance(backend, str | Path) and str(backend).lower().endswith(".toml"):
        if grid or settings:
            raise UsageError("A sweep file takes no other settings. Put them in the file.")
        specs = with_files(read_specs(Path(backend)), Path(backend).parent, book.path)
    else:
        name = _register(backend, for_other_processes=jobs > 1 or slurm is not None)
        specs = [_spec(name_in(book, name), grid or {}, settings)]
    executor = make_executor("local" if slurm is None else "slurm", jobs, **(slurm or {}))
    in_main_thread = threading.current_thread() is threading.main_thread()
    try:
        with stop.listening() if in_main_thread else nullcontext():
            outcomes = sweeps.run_sweeps(
                book, specs, executor=executor, device=device, listener=_Lines()
            )
    except Stopped as stopped:
        say("Stopped. The same call resumes the sweep.")
        if stopped.number == signal.SIGINT:
            raise KeyboardInterrupt from None
        raise SystemExit(128 + stopped.number) from None
    names = {spec.name for spec in specs}
    runs = [run for outcome in outcomes if outcome.spec.name in names for run in outcome.runs]
    if failed := [run.record.id for run in runs if run.failed]:
        message = f"{len(failed)} of {len(runs)} runs are not done. See `labbook show {failed[0]}`."
        warnings.warn(message, stacklevel=2)
    frame: pd.DataFrame = labbook.open(book.path).frame(
        sweep=[each.spec.name or "" for each in outcomes]
    )
    return frame[frame["id"].isin([run.record.id for run in runs])].reset_index(drop=True)


def with_files(specs: list[Spec], folder: Path, db: str | Path | None = None) -> list[Spec]:
    """A sweep file's specs, with each `train.py:train` in it made a backend."""
    book = Database.find(db)
    names: dict[str, str] = {}
    points = []
    for target in dict.fromkeys(spec.backend for spec in specs):
        taken = set(names.values())
        names[target] = name_in(book, plugins.resolve(target, folder), taken)
        if is_target(target) and isinstance(point := plugins.installed()[names[target]], FilePoint):
            points.append(point)
    for point in points:  # a namesake has taken its place meanwhile
        plugins.register(point)
    return [spec.model_copy(update={"backend": names[spec.backend]}) for spec in specs]


def _register(target: Target, for_other_processes: bool) -> str:
    """The backend's name."""
    if isinstance(target, str | Path):
        return plugins.resolve(str(target))
    if not (inspect.isfunction(target) or inspect.isclass(target)):
        raise UsageError(
            "labbook.sweep takes a function, a Backend class or a backend's name, and then the "
            "settings: labbook.sweep(train, lr=[0.1, 0.01], seeds=5)."
        )
    for name, point in plugins.installed().items():
        named_alike = point.dist and point.value.partition(":")[2] == target.__name__
        if named_alike and plugins.load(point) is target:
            return name
    file = source_of(target)
    importable = file is not None and target.__qualname__ == target.__name__ != "<lambda>"
    if for_other_processes and not importable:
        raise UsageError(
            f"Other processes can't import {target.__name__}. Define it at the top level of a .py "
            "file, or sweep with jobs=1."
        )
    point = FilePoint(file or Path("notebook"), target.__name__, loaded=target)
    return plugins.register(point, inherited=importable)


def _spec(backend: str, grid: Mapping[str, Any], keywords: Mapping[str, Any]) -> Spec:
    own = {name: value for name, value in keywords.items() if name in _OF_THE_SWEEP}
    settings = {name: value for name, value in keywords.items() if name not in own}
    values = {name: _values(value) for name, value in {**grid, **settings}.items()}
    own.setdefault("name", default_name(backend, own.get("parent"), values))
    try:
        return Spec(backend=backend, grid=values, **own)
    except ValidationError as error:
        fault = error.errors()[0]
        message = fault["msg"].removeprefix("Value error, ")
        raise UsageError(f"{fault['loc'][0]} can't be {fault['input']!r}: {message}.") from None


def _values(value: Any) -> Any:
    """A tuple, a range or an array as a list."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else value


class _Lines(ProgressListener):
    """A line for each run that ends, which suits a notebook as well as a log."""

    def __init__(self) -> None:
        self._count = self._total = 0

    def begin(self, runs: list[Any], finished: int) -> None:
        self._count, self._total = finished, finished + len(runs)

    def say(self, run_id: str, message: str) -> None:
        say(f"{run_id}: {message}" if run_id else message)

    def printed(self, text: str) -> None:
        print(text, end="", file=sys.stderr)

    def ended(self, run_id: str, status: str) -> None:
        self._count += 1
        say(f"{run_id} {status} ({self._count} of {self._total})")
