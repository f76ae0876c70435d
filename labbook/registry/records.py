"""Runs and results as plain Python values, and how they are spelt in the database."""

from __future__ import annotations

import hashlib
import json
import math
import secrets
import string
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

NO_BACKEND = 0
"""The version of an imported run, and of a script's, so that no backend takes it for its own."""
ID_LENGTH = 10
_FIRST_LETTERS = "ghkmnpqrstuvwxyz"
_LATER_CHARACTERS = string.digits + "abcdefghjkmnpqrstvwxyz"


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    DIVERGED = "diverged"
    INTERRUPTED = "interrupted"
    LOST = "lost"
    """Never stored: the row says running, but no process holds the run's lock."""


SETTLED = (Status.DONE, Status.DIVERGED)
"""Training again would give the same, so these are never resumed."""


class Product(StrEnum):
    """The kinds of row that training and measuring add to a run, and what each holds."""

    POINT = "point"
    """name, step, value"""
    RESULT = "result"
    """name, coordinates as `canonical` text, value, reason"""
    STAGE = "stage"
    """name, missing, final, key"""
    CHECKPOINT = "checkpoint"
    """name, sha256, size"""
    ARRAY = "array"
    """name, content"""


class ResultRecord(NamedTuple):
    name: str
    at: dict[str, Any]
    value: float
    reason: str | None = None

    def as_object(self) -> dict[str, Any]:
        return {"name": self.name, "value": self.value, "at": self.at}


class UserNote(NamedTuple):
    """What a user wrote about a run or a sweep, and when, in seconds since 1970."""

    written: float
    text: str


@dataclass(slots=True)
class RunRecord:
    """A run's row with its parameters, sweeps and tags. See `tables.Run` for the fields."""

    id: str
    backend: str
    version: int
    identity: str
    parent_id: str | None
    status: str
    data_name: str | None
    data_fingerprint: str | None
    synthetic: bool
    created: float
    finished: float | None = None
    heartbeat: float | None = None
    progress: float = 0.0
    wall_seconds: float | None = None
    cpu_seconds: float | None = None
    peak_memory: int | None = None
    energy_kwh: float | None = None
    co2e_kg: float | None = None
    energy_kind: str | None = None
    code: str | None = None
    name: str | None = None
    """The column `display_name`."""
    params: dict[str, Any] = field(default_factory=dict)
    sweeps: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)

    @property
    def imported(self) -> bool:
        """Whether it came from an import or a script, so that no backend can build its model."""
        return self.version == NO_BACKEND

    def repeat(self) -> RunRecord:
        """The same experiment as a new run, queued."""
        return RunRecord(
            new_id(),
            self.backend,
            self.version,
            self.identity,
            self.parent_id,
            Status.QUEUED.value,
            self.data_name,
            self.data_fingerprint,
            self.synthetic,
            created=time_after([self]),
            params=self.params,
        )


def time_after(runs: Iterable[RunRecord]) -> float:
    """Now, unless one of these runs comes from a clock that is ahead: a repeat must be newest."""
    return max(time.time(), *(run.created + 0.001 for run in runs))


def new_id(seed: str | None = None) -> str:
    """A global id, random unless derived from `seed`. A first letter keeps it from spreadsheets'
    number parsing; one past "f" keeps it from looking like a hash."""
    number = int(digest(seed), 16) if seed else secrets.randbits(64)
    characters = []
    for position in range(ID_LENGTH):
        alphabet = _FIRST_LETTERS if position == 0 else _LATER_CHARACTERS
        number, index = divmod(number, len(alphabet))
        characters.append(alphabet[index])
    return "".join(characters)


def digest(value: object) -> str:
    return hashlib.sha256(canonical(value).encode()).hexdigest()[:32]


def canonical(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def store_param(value: Any) -> tuple[Any, bool]:
    """A parameter as (value, is_json): as it is where SQLite has the type, else as JSON."""
    native = (
        value is None
        or type(value) is str
        or (type(value) is int and abs(value) < 2**63)
        or (type(value) is float and not math.isnan(value))
    )
    return (value, False) if native else (canonical(value), True)


def load_number(value: float | None) -> float:
    """SQLite stores NaN as NULL."""
    return math.nan if value is None else value


def as_object(run: RunRecord, results: Iterable[ResultRecord]) -> dict[str, Any]:
    """A run as `--json` prints it. `show` adds keys to this, and `sweep` picks some."""
    return {
        "id": run.id,
        "backend": run.backend,
        "status": run.status,
        "parent": run.parent_id,
        "data": run.data_name,
        "synthetic": run.synthetic,
        "sweeps": run.sweeps,
        "params": run.params,
        "results": [each.as_object() for each in results],
    }
