"""Which of a file's columns are parameters, coordinates and metrics, and which are bookkeeping."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from labbook.errors import LabbookError, UsageError, unknown
from labbook.exchange.names import COUNTERS
from labbook.exchange.reshaping import CHART_RUN
from labbook.exchange.sheets import Sheet
from labbook.exchange.units import NO_UNIT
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
    facts: Mapping[str, str] = field(default_factory=dict)
    """Its names for a run's id, name, tags, note and start."""


_WANDB_FACTS = {"id": "id", "started": "created", "name": "name", "tags": "tags", "note": "notes"}
_WANDB = {"name", "state", "created", "runtime", "notes", "user", "tags", "sweep", "hostname"}
_WANDB |= {"id", "commit", "github", "end_time", "updated", "description"}
TRACKERS = [
    Tracker(  # MLflow's "Download CSV"
        {"run_id", "source_type"},
        {"duration", "source_name", "user", "version", "models", "dataset"},
        facts={"id": "run_id", "started": "start_time", "name": "name", "note": "description"},
    ),
    Tracker(  # labbook's tables
        {"id", "backend", "status", "parent"},
        FACTS.keys() - {"data"},
        facts={"id": "id", "started": "created"},
    ),
    # Weights & Biases exports the columns that are shown, and users hide some.
    Tracker({"name", "created", "runtime"}, _WANDB, facts=_WANDB_FACTS),
    Tracker({"name", "created", "id"}, _WANDB, facts=_WANDB_FACTS),
    Tracker({"name", "notes", "tags", "sweep"}, _WANDB, facts=_WANDB_FACTS),
    Tracker({"name", "state", "runtime", "user"}, _WANDB, facts=_WANDB_FACTS),
    Tracker({loosely(CHART_RUN)}, facts={"name": loosely(CHART_RUN)}),
    Tracker(  # Optuna
        {"number", "state", "datetime_start"}, params="params_", facts={"started": "datetime_start"}
    ),
]
PREFIXED = Tracker(  # MLflow's `search_runs`, and wandb's API once it is reshaped
    (),
    params="params.",
    facts={
        "id": "run_id",
        "started": "start_time",
        "name": "tags.mlflow.runname name",
        "note": "tags.mlflow.note.content",
    },
)
PLAIN = Tracker(())


@dataclass
class Layout:
    """The position of each column, by the name that it gets in the lab book."""

    metrics: dict[str, int] = field(default_factory=dict)
    params: dict[str, int] = field(default_factory=dict)
    stated: set[str] = field(default_factory=set)
    """The parameters that the user or a tracker calls so. Others may turn out to be results."""
    at: dict[str, int] = field(default_factory=dict)
    unit: list[str] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)
    facts: dict[str, int] = field(default_factory=dict)
    """The status, and those of `Tracker.facts`."""


@dataclass(frozen=True)
class Choices:
    """The columns that the user named. Metrics, params and ignored ones can be patterns."""

    metrics: Sequence[str] = ()
    at: Sequence[str] = ()
    unit: Sequence[str] = ()
    labels: Sequence[str] = ()
    ignore: Sequence[str] = ()
    params: Sequence[str] = ()

    def is_header(self, names: list[str]) -> bool:
        keys = {loosely(name) for name in names}
        if not self.metrics:
            return any(key.startswith("metrics.") or key in COUNTERS for key in keys)
        return all(matching(name, keys, "metrics.") for name in self.metrics)


def matching(pattern: str, names: Iterable[str], *prefixes: str) -> list[str]:
    """The names that a user means by `pattern`, in which only * is special."""
    parts = map(re.escape, re.split(r"\*+", loosely(pattern)))
    start = "|".join(map(re.escape, [*prefixes, ""]))
    wanted = re.compile(f"({start}){'.*'.join(parts)}")
    return [name for name in names if wanted.fullmatch(loosely(name))]


def lay_out(sheet: Sheet, choices: Choices) -> Layout:
    """Give each column its role. Those left out are named in the sheet's notes."""
    tracker = _tracker([loosely(name) for name in sheet.header])
    columns = _Columns(sheet, tracker)
    layout = Layout(labels=[columns.find(name, tracker.params) for name in choices.labels])
    for name in columns.spelt_out(choices.ignore):
        columns.take(name, tracker.params, "metrics.")
    has_unit = list(choices.unit) != [NO_UNIT]
    for name in columns.spelt_out([*(choices.unit if has_unit else ()), *choices.params]):
        index = columns.take(name, tracker.params, "tags.")
        layout.params[_name(sheet, index, tracker.params, "tags.")] = index
    layout.unit = list(layout.params)[: len(choices.unit)] if has_unit else [NO_UNIT]
    layout.stated = set(layout.params)
    for name in columns.spelt_out(choices.metrics) or columns.starting("metrics."):
        layout.metrics[name.removeprefix("metrics.")] = columns.take(name, "metrics.")
    for name in choices.at or columns.starting("at."):
        index = columns.take(name, "at.", tracker.params)
        layout.at[_name(sheet, index, "at.", tracker.params)] = index
    if (status := _status_column(columns, required=tracker is not PLAIN)) is not None:
        layout.facts["status"] = status
    for fact, keys in tracker.facts.items():
        for key in keys.split():
            if key in columns.free:
                layout.facts[fact] = columns.free.pop(key)
    _take_params(columns, tracker, layout)
    return layout


def _take_params(columns: _Columns, tracker: Tracker, layout: Layout) -> None:
    sheet, left_out = columns.sheet, []
    for key, index in columns.free.items():
        is_bookkeeping = key in tracker.signature or key in tracker.bookkeeping or key[0] == "_"
        if (tracker is not PLAIN and is_bookkeeping) or not key.startswith(tracker.params):
            left_out.append(sheet.header[index])
            continue
        name = _name(sheet, index, tracker.params)
        layout.params[name] = index
        if tracker.params or index in layout.labels:
            layout.stated.add(name)
    # In the file's order, as a row is read.
    layout.params = dict(sorted(layout.params.items(), key=lambda item: item[1]))
    if left_out:
        sheet.notes.append(f"Left out these columns: {', '.join(left_out)}.")


def _tracker(keys: Collection[str]) -> Tracker:
    if any(key.startswith("params.") for key in keys) or (
        "run_id" in keys and any(key.startswith("metrics.") for key in keys)
    ):
        return PREFIXED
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

    def __init__(self, sheet: Sheet, tracker: Tracker) -> None:
        self.sheet = sheet
        self.every: dict[str, int] = {}
        for index, name in enumerate(sheet.header):
            key = loosely(name)
            if key in self.every and key in tracker.bookkeeping:
                key = f"config.{key}"  # the tracker's own "Name" comes before a setting "name"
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

    def spelt_out(self, names: Sequence[str]) -> list[str]:
        """The names, with each pattern replaced by the free columns that it matches."""
        found = []
        for name in names:
            headings = [self.sheet.header[index] for index in self.free.values()]
            matches = matching(name, headings, "metrics.", "params.") if "*" in name else []
            found += matches or [name]
        return list(dict.fromkeys(found))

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
