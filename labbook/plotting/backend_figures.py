"""A backend's own pictures of one run."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Mapping
from types import NoneType
from typing import TYPE_CHECKING, Any, get_args, get_type_hints

from annotationlib import Format
from pydantic import TypeAdapter, ValidationError

from labbook.backend import StoredRun
from labbook.errors import UsageError, unknown
from labbook.execution.stored import BookRun
from labbook.formats import format_param
from labbook.registry.database import Database
from labbook.registry.records import RunRecord

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class WatchedRun(BookRun):
    """Keeps the ids of the runs that a picture asks for, since one of a run may show its peers."""

    def __init__(self, book: Database, record: RunRecord) -> None:
        super().__init__(book, record)
        self.used = {record.id: None}

    def peers(self, differing: Collection[str] | None = None) -> list[StoredRun]:
        return self._noted(super().peers(differing))

    def siblings(self, unfinished: bool = False) -> list[StoredRun]:
        return self._noted(super().siblings(unfinished))

    def _noted(self, runs: list[StoredRun]) -> list[StoredRun]:
        self.used |= dict.fromkeys(run.id for run in runs)
        return runs


def caption(run: StoredRun, name: str) -> str:
    """The first paragraph of the picture's docstring."""
    paragraph = (inspect.getdoc(getattr(run.config, name)) or "").split("\n\n")[0]
    return " ".join(paragraph.replace("`", "").split())


def options(run: StoredRun, name: str) -> dict[str, inspect.Parameter]:
    signature = inspect.signature(getattr(run.config, name), annotation_format=Format.FORWARDREF)
    _, *others = signature.parameters.values()
    return {each.name: each for each in others}


def defaults(run: StoredRun, name: str) -> str:
    """The options as `--set` takes them."""
    return " ".join(
        f"{each.name}={'REQUIRED' if each.default is each.empty else format_param(each.default)}"
        for each in options(run, name).values()
    )


def picture(run: StoredRun, name: str, settings: Mapping[str, str]) -> Figure:
    """Draw one, with options given as text and typed by the method's signature."""
    name = name.replace("-", "_")
    if name not in run.config.figures():
        raise unknown(f"figure of run {run.id} called", name, run.config.figures())
    method, known = getattr(run.config, name), options(run, name)
    values = {}
    for key, text in settings.items():
        if (option := known.get(key.replace("-", "_"))) is None:
            raise unknown(f"option of {name} called", key, known)
        values[option.name] = _typed(option, text, method.__globals__)
    for option in known.values():
        if option.default is option.empty and option.name not in values:
            raise UsageError(f"The figure {name} needs --set {option.name}=VALUE.")
    figure: Figure = method(run, **values)
    return figure


def _typed(option: inspect.Parameter, text: str, namespace: dict[str, Any]) -> Any:
    kind = _annotation(option, namespace)
    if NoneType in get_args(kind) and text.lower() == "none":
        return None
    adapter = TypeAdapter(kind)
    # Pydantic reads numbers from text, but a list only from a list, and Literal[8] only from 8.
    readings: list[Any] = [text, text.split(","), *([int(text)] if text.isdecimal() else [])]
    faults = []
    for reading in readings:
        try:
            return adapter.validate_python(reading)
        except ValidationError as error:
            faults.append(error.errors()[0]["msg"].replace("Input should", "it should"))
    raise UsageError(f'The option {option.name} can\'t be "{text}": {faults[0]}.')


def _annotation(option: inspect.Parameter, namespace: dict[str, Any]) -> Any:
    """Resolved alone, since the method's `Figure` is usually imported only for type checkers."""
    if option.annotation is option.empty:
        return str if option.default in (None, option.empty) else type(option.default)
    holder = type("Holder", (), {"__annotations__": {"option": option.annotation}})
    return get_type_hints(holder, namespace, include_extras=True)["option"]
