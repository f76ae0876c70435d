"""A plain function as a backend: its keyword arguments are the settings, its dict the results."""

from __future__ import annotations

import inspect
import random
import signal
import sys
import textwrap
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from enum import Enum
from functools import cache, partial
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from types import NoneType
from typing import Annotated, Any, ClassVar, Self

from annotationlib import Format
from pydantic import AfterValidator, create_model

from labbook import backend, plugins
from labbook.errors import LabbookError, RunStopped, UsageError
from labbook.execution.active import STOPPED, ActiveRun
from labbook.execution.recorder import Recorder
from labbook.execution.settings import alternatives
from labbook.file_plugins import FilePoint
from labbook.tracking import namesakes, private_paths, session
from labbook.tracking.not_kept import say_once
from labbook.tracking.run import Run
from labbook.tracking.values import as_number

_SPELLABLE = (bool, int, float, str, NoneType, Enum, PurePath)


class FunctionBackend(backend.Backend):
    function: ClassVar[Callable[..., Any]]

    @classmethod
    def source_file(cls) -> Path | None:
        return source_of(cls.function) or _copy_of_source(cls.function)

    def prepare(self, parent: backend.StoredRun | None) -> tuple[Self, None]:
        self._values()  # refuses a path that only `--from` has given
        return self, None

    def _values(self) -> dict[str, Any]:
        return {name: private_paths.reveal(name, value) for name, value in self}

    def train(self, run: backend.Run) -> None:
        assert isinstance(run, ActiveRun)
        function = type(self).function
        parameters = _parameters(function)
        values = self._values()
        arguments = {name: value for name, value in values.items() if name in parameters}
        point = plugins.installed()[run.record.backend]
        if isinstance(point, FilePoint) and point.path.is_file():
            run.recorder.add_facts(
                {namesakes.FACT: namesakes.source(point.path, point.attribute, run.book)}
            )
        if "device" in parameters:
            default = parameters["device"].default
            if run.device != "auto" or default is inspect.Parameter.empty:
                arguments["device"] = _device(run.device)
        _seed_everything(self.seed)
        tracked = SweptRun(run.id, run.record.backend, values, run.recorder)
        try:
            with session.sweeping(tracked), _stoppable(run.recorder):
                returned = function(**arguments)
            tracked.summary.update(_results(returned))
        finally:
            tracked.write_results()
            tracked.finished = True
        if tracked.exit_code:
            raise LabbookError(f"The function finished its run with code {tracked.exit_code}.")


class SweptRun(Run):
    """What `labbook.init` returns in a swept function. The sweep ends it, not `finish`."""

    exit_code: int | None = None

    def finish(self, exit_code: int | None = None, quiet: bool | None = None) -> None:
        self.exit_code = exit_code

    def _check(self) -> None:
        super()._check()
        if self._recorder and self._recorder.stop_asked:
            raise RunStopped(STOPPED)


def as_backend(function: Callable[..., Any]) -> type[backend.Backend]:
    """Arguments that no flag could spell, such as a class, keep their defaults."""
    fields: dict[str, Any] = {}
    file = source_of(function)
    hide = partial(private_paths.hide, folder=file.parent if file else None)
    for name, parameter in _parameters(function).items():
        if name == "device" or parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            continue
        required = parameter.default is parameter.empty
        kind = _type_of(function, parameter)
        if kind is None and required:
            raise UsageError(
                f'Give the argument "{name}" of {function.__name__} a default, or one of the '
                "types int, float, bool and str, so that a flag can set it."
            )
        if kind is None or (name == "seed" and (required or parameter.default is None)):
            continue  # every backend has a seed
        taken = hasattr(FunctionBackend, name) or name == "function"
        if name != "seed" and (taken or name.startswith("_")):
            raise UsageError(
                f'Rename the argument "{name}" of {function.__name__}, say to "my_{name}": '
                "labbook uses that name."
            )
        if any(
            isinstance(each, type) and issubclass(each, str | PurePath)
            for each in alternatives(kind)
        ):
            kind = Annotated[kind, AfterValidator(lambda value: hide(value))]
            hide(parameter.default)  # so that `--from` finds it
        fields[name] = (kind, ... if required else parameter.default)
    made = create_model(function.__name__, __base__=FunctionBackend, **fields)
    made.__doc__ = inspect.getdoc(function) or f"The function {function.__name__}."
    made.function = function
    for name in ("version", "added", "removed"):  # as in `train.version = 2`
        if hasattr(function, name):
            setattr(made, name, getattr(function, name))
    return made


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """A type that is imported only for type checkers stays a reference, and raises no error."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


def _type_of(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """The annotation, or else the default's type; None unless a flag can give such a value."""
    kind, default = parameter.annotation, parameter.default
    if isinstance(kind, str):
        try:
            kind = eval(kind, inspect.unwrap(function).__globals__)
        except NameError:  # imported only for type checkers
            return None
    if kind is parameter.empty:
        if parameter.name == "seed":
            return int
        if default is None or default is parameter.empty:
            return None
        # `wd=0` is as likely to be given 0.1 as `epochs=3` is to be given 5.
        kind = int | float if type(default) is int else type(default)
    for each in alternatives(kind):
        if not issubclass(each if isinstance(each, type) else type(each), _SPELLABLE):
            return None
    return kind | None if default is None else kind


def source_of(target: Any) -> Path | None:
    """The file that defines a function or a class. A notebook's cell has none."""
    target = inspect.unwrap(target)
    names = getattr(target, "__globals__", None) or vars(sys.modules[target.__module__])
    file = names.get("__file__")
    return Path(file).absolute() if file and Path(file).is_file() else None


@cache
def _scratch_folder() -> TemporaryDirectory[str]:
    return TemporaryDirectory()


def _copy_of_source(function: Callable[..., Any]) -> Path | None:
    """A notebook's function in a file, so that it has a fingerprint, and an edit shows."""
    try:
        source = textwrap.dedent(inspect.getsource(function))
    except OSError:  # typed at a prompt that keeps no source
        return None
    path = Path(_scratch_folder().name, "function.py")
    path.write_text(source, encoding="utf-8")
    return path


def _results(returned: Any) -> Mapping[str, Any]:
    if returned is None or isinstance(returned, Mapping):
        return returned or {}
    if (number := as_number(returned)) is not None:
        return {"result": number}
    say_once(
        f"The function returned a {type(returned).__name__}, which is not kept. Return a dict."
    )
    return {}


def _device(asked: str) -> str:
    if asked != "auto":
        return asked
    torch = sys.modules.get("torch")
    if not (torch and torch.cuda.is_available()):
        return "cpu"
    try:
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:  # such as a GPU that this torch has no kernels for
        reason = str(error).partition("\n")[0]
        say_once(f"Training on the CPU, since the GPU does not work: {reason}")
        return "cpu"
    return "cuda"


def _seed_everything(seed: int) -> None:
    """So that a run is the same whichever ran before it, even if the function takes no seed."""
    import numpy as np

    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


@contextmanager
def _stoppable(recorder: Recorder) -> Iterator[None]:
    """Let `labbook stop` reach a function that never logs, by a signal that nothing else uses."""
    main = threading.main_thread()
    if not hasattr(signal, "SIGURG") or threading.current_thread() is not main:
        yield
        return

    def handle(number: int, frame: object) -> None:
        if recorder.stop_asked:
            raise RunStopped(STOPPED)

    before = signal.signal(signal.SIGURG, handle)
    recorder.interrupt = partial(signal.pthread_kill, main.ident or 0, signal.SIGURG)
    try:
        yield
    finally:
        recorder.interrupt = None
        signal.signal(signal.SIGURG, before)
