"""The lab book's tables. Changing one needs a migration; see docs/architecture.md."""

from typing import Any

from sqlalchemy import JSON
from sqlalchemy.types import UserDefinedType
from sqlmodel import Field, SQLModel

CLUSTERED = {"sqlite_with_rowid": False}
"""Stores rows in primary-key order, so that one run's rows lie together and need no index."""


class Untyped(UserDefinedType[Any]):
    """A column that keeps each value's own type: BLOB affinity never turns "007" into 7."""

    cache_ok = True

    def get_col_spec(self, **kw: Any) -> str:
        return "BLOB"


class Run(SQLModel, table=True):
    """One training run. Times are seconds since 1970."""

    id: str = Field(primary_key=True)
    backend: str
    version: int
    identity: str = Field(index=True)
    """Hash of backend, version, config, data and the parent's identity; repeats share it."""
    parent_id: str | None = Field(default=None, foreign_key="run.id", index=True)
    status: str
    data_name: str | None = None
    data_fingerprint: str | None = None
    synthetic: bool = False
    created: float
    finished: float | None = None
    heartbeat: float | None = None
    progress: float = 0.0
    error: str | None = None
    notes: dict[str, Any] = Field(default_factory=dict, sa_type=JSON)
    """Facts that the backend or the importer recorded. What users write is in `RunNote`."""
    provenance: dict[str, Any] = Field(default_factory=dict, sa_type=JSON)
    """Git commit and dirty flag, package versions, hardware."""
    wall_seconds: float | None = None
    cpu_seconds: float | None = None
    peak_memory: int | None = None
    energy_kwh: float | None = None
    co2e_kg: float | None = None
    energy_kind: str | None = None
    """"measured" or "estimated"."""
    code: str | None = None
    """A fingerprint of the source that trained it, where one was taken."""
    display_name: str | None = None
    """The user's name for it. Not `name`, which would be ambiguous in users' joins."""
    standalone: bool | None = None
    """Whether it was there before any sweep asked for it, so that removing a sweep spares it."""


class OfRun(SQLModel):
    """A row that belongs to a run, and goes when the run does."""

    __table_args__ = CLUSTERED

    run_id: str = Field(primary_key=True, foreign_key="run.id", ondelete="CASCADE")
    name: str = Field(primary_key=True)


class Param(OfRun, table=True):
    """One field of a run's resolved config."""

    value: Any = Field(default=None, sa_type=Untyped, nullable=True)
    is_json: bool = False
    """Whether `value` is JSON text: for booleans, lists and the like, which SQLite lacks."""


class Tag(OfRun, table=True):
    """A word that the user has put on a run."""


class Point(OfRun, table=True):
    """One point of a curve. NULL stands for NaN, which SQLite can't store."""

    step: int = Field(primary_key=True)
    value: float | None


class Result(OfRun, table=True):
    """One number for statistics. NULL stands for NaN; a missing result has no row."""

    at: str = Field(primary_key=True)
    """Coordinates, as a JSON object with sorted keys."""
    value: float | None
    reason: str | None = None


class Stage(OfRun, table=True):
    """How far a run has come: a row for "train", and for each measure that was tried."""

    missing: str | None = None
    """Why the measure gave no results."""
    final: bool = True
    """False while `eval` should try again."""
    key: str = ""
    """For a measure that compares runs, a hash of the peers that it saw."""


class Checkpoint(OfRun, table=True):
    """A safetensors file beside the database, named by its hash."""

    sha256: str
    size: int


class Array(OfRun, table=True):
    """A small array for figures, in numpy's .npy format, compressed with zlib."""

    __table_args__ = {"sqlite_with_rowid": True}

    content: bytes


class Sweep(SQLModel, table=True):
    """A named set of runs."""

    name: str = Field(primary_key=True)
    created: float
    shard_of: str | None = None
    """After `--shard`, "HASH SIZE NAME": what all the shards share, by which `merge` knows them,
    and how many runs the sweep NAME has once they are merged."""


class Member(SQLModel, table=True):
    """A run's place in a sweep. A run can be in many."""

    __table_args__ = CLUSTERED

    sweep: str = Field(primary_key=True, foreign_key="sweep.name", ondelete="CASCADE")
    run_id: str = Field(primary_key=True, foreign_key="run.id", ondelete="CASCADE", index=True)


class RunNote(SQLModel, table=True):
    """What a user wrote about a run. The whole row is its key, so a merge never doubles it."""

    __tablename__ = "run_note"
    __table_args__ = CLUSTERED

    run_id: str = Field(primary_key=True, foreign_key="run.id", ondelete="CASCADE")
    written: float = Field(primary_key=True)
    text: str = Field(primary_key=True)


class SweepNote(SQLModel, table=True):
    """What a user wrote about a sweep."""

    __tablename__ = "sweep_note"
    __table_args__ = CLUSTERED

    sweep: str = Field(primary_key=True, foreign_key="sweep.name", ondelete="CASCADE")
    written: float = Field(primary_key=True)
    text: str = Field(primary_key=True)
