"""Which of a file's columns are parameters, coordinates and metrics, and which are bookkeeping."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from labbook.errors import LabbookError, UsageError, unknown
from labbook.exchange.sheets import Sheet
from labbook.query.columns import FACTS, loosely
from labbook.registry.records import Status

STATUSES = {
    word: status
    for status, words in {
        Status.DONE: "done finished complete completed success succeeded ok",
        Status.FAILED: "failed fail crashed error errored oom timeout",
        Status.DIVERGED: "diverged",
        Status.INTERRUPTED: "interrupted killed cancelled canceled stopped pruned preempted "
        "lost running scheduled queued waiting pending",
    }.items()
    for word in words.split()
}


@dataclass(frozen=True)
class Tracker:
    """How one program heads its export. Names are as `loosely` spells them."""

    signature: Collection[str]
    bookkeeping: Collection[str] = ()
    params: str = ""
    """What its parameters' names start with."""
    run_id: str = ""
    started: str = ""


TRACKERS = [
    Tracker(  # MLflow's "Download CSV"
        {"run_id", "source_type"},
        {"duration", "name", "source_name", "user", "version", "models", "dataset", "description"},
        run_id="run_id",
        started="start_time",
    ),
    Tracker(  # Weights & Biases
        {"name", "state", "created", "runtime"},
        {"notes", "user", "tags", "sweep", "hostname", "commit", "github", "end_time", "updated"},
        run_id="id",
        started="created",
    ),
    Tracker(
        {"id", "backend", "status", "parent"},
        FACTS.keys() - {"data"},
        run_id="id",
        started="created",
    ),  # labbook's tables
    Tracker({"number", "state", "datetime_start"}, params="params_", started="datetime_start"),
]
MLFLOW = Tracker((), params="params.", run_id="run_id", started="start_time")
PLAIN = Tracker(())


@dataclass
class Layout:
    """The position of each column, by the name that it gets in the lab book."""

    metrics: dict[str, int] = field(default_factory=dict)
    params: dict[str, int] = field(default_factory=dict)
    at: dict[str, int] = field(default_factory=dict)
    unit: list[str] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)
    status: int | None = None
    run_id: int | None = None
    started: int | None = None


@dataclass(frozen=True)
class Choices:
    """The columns that the user named."""

    metrics: Sequence[str] = ()
    at: Sequence[str] = ()
    unit: Sequence[str] = ()
    labels: Sequence[str] = ()
    ignore: Sequence[str] = ()

    def is_header(self, names: list[str]) -> bool:
        keys = {loosely(name) for name in names}
        if not self.metrics:
            return any(key.startswith("metrics.") for key in keys)
        return all({loosely(name), loosely(f"metrics.{name}")} & keys for name in self.metrics)


def lay_out(sheet: Sheet, choices: Choices) -> Layout:
    """Give each column its role. Those left out are named in the sheet's notes."""
    columns = _Columns(sheet)
    tracker = _tracker(columns.free)
    layout = Layout(labels=[columns.find(name, tracker.params) for name in choices.labels])
    for name in choices.ignore:
        columns.take(name, tracker.params, "metrics.")
    for name in choices.metrics or columns.starting("metrics."):
        layout.metrics[name.removeprefix("metrics.")] = columns.take(name, "metrics.")
    if not layout.metrics:
        raise UsageError(
            f"Say which columns hold results, with --metrics a,b. {sheet.file} has: "
            + ", ".join(filter(None, sheet.header[:30]))
        )
    for name in choices.at or columns.starting("at."):
        index = columns.take(name, "at.", tracker.params)
        layout.at[_name(sheet, index, "at.", tracker.params)] = index
    for name in choices.unit:
        index = columns.take(name, tracker.params, "tags.")
        layout.unit.append(_name(sheet, index, tracker.params, "tags."))
        layout.params[layout.unit[-1]] = index
    layout.status = _status_column(columns, required=tracker is not PLAIN)
    layout.run_id = columns.free.pop(tracker.run_id, None)
    layout.started = columns.free.pop(tracker.started, None)
    left_out = []
    for key, index in columns.free.items():
        is_bookkeeping = key in tracker.signature or key in tracker.bookkeeping or key[0] == "_"
        if (tracker is not PLAIN and is_bookkeeping) or not key.startswith(tracker.params):
            left_out.append(sheet.header[index])
        else:
            layout.params[_name(sheet, index, tracker.params)] = index
    if left_out:
        sheet.notes.append(f"Left out these columns: {', '.join(left_out)}.")
    return layout


def _tracker(keys: Collection[str]) -> Tracker:
    if any(key.startswith("params.") for key in keys) or (
        "run_id" in keys and any(key.startswith("metrics.") for key in keys)
    ):
        return MLFLOW
    return next((each for each in TRACKERS if all(key in keys for key in each.signature)), PLAIN)


def _name(sheet: Sheet, index: int, *prefixes: str) -> str:
    name = sheet.header[index].lower()
    for prefix in prefixes:
        if prefix and name.startswith(prefix):
            return name.removeprefix(prefix)
    return name


def _status_column(columns: _Columns, required: bool) -> int | None:
    """A column called status or state, unless it holds something else, such as a US state."""
    for key in ("status", "state"):
        if key in columns.free:
            words = {loosely(str(cell)) for _, cell in columns.sheet.column(columns.free[key])}
            if required or words & STATUSES.keys():
                return columns.free.pop(key)
    return None


class _Columns:
    """A sheet's columns by loose name, and those that have no role yet."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        self.every: dict[str, int] = {}
        for index, name in enumerate(sheet.header):
            key = loosely(name)
            if key in ("", "unnamed:_0"):
                self._check_nameless(index)
            elif self.every.setdefault(key, index) != index:
                raise LabbookError(
                    f"Columns {self.every[key] + 1} and {index + 1} of {sheet.file} are both "
                    f'called "{name}". Rename one.'
                )
        self.free = dict(self.every)

    def _check_nameless(self, index: int) -> None:
        filled = [(line, text) for line, c in self.sheet.column(index) if (text := str(c).strip())]
        numbers = {text for _, text in filled if text.isdigit()}
        is_row_number = index == 0 and len(numbers) == len(self.sheet.rows)  # from pandas or R
        if filled and not is_row_number:
            cause = f"column {index + 1} holds a value but has no name. Name it, or delete it."
            raise self.sheet.fault(filled[0][0], None, cause)

    def starting(self, prefix: str) -> list[str]:
        headings = (self.sheet.header[i] for key, i in self.free.items() if key.startswith(prefix))
        return [prefix + heading[len(prefix) :] for heading in headings]

    def find(self, name: str, *prefixes: str) -> int:
        for prefix in (*prefixes, ""):
            if (key := loosely(prefix + name)) in self.every:
                return self.every[key]
        names = [self.sheet.header[index] for index in self.every.values()]
        raise unknown(f"column in {self.sheet.file} called", name, names)

    def take(self, name: str, *prefixes: str) -> int:
        index = self.find(name, *prefixes)
        if self.free.pop(loosely(self.sheet.header[index]), None) is None:
            raise UsageError(f'The column "{name}" is named twice. Give it one role.')
        return index
