"""The plugin interface: subclass `Backend`, and talk to the lab book through `Run`.

With labbook's `errors`, `downloads`, `formats` and `style`, this is all that a backend needs.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, Self

from pydantic import BaseModel, ConfigDict, Field

from labbook.errors import UsageError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

Scalar = bool | int | float | str
Tensors = Mapping[str, Any]
"""Torch tensors, or numpy arrays, by name."""
Preset = Mapping[str, Any] | Callable[[Mapping[str, Any]], Mapping[str, Any]]
"""Field values, or a function from the flags that the user gave to field values."""


@dataclass(frozen=True)
class Data:
    """Which data a run learns from. It holds no path, since lab books get shared."""

    name: str
    fingerprint: str
    """A hash of the content. In a run's identity it takes the place of the `data` field."""
    synthetic: bool = False


class State(Protocol):
    """All that a training loop needs to go on: weights, optimizer, random generators.

    It gets back numpy arrays if it gave only those, and otherwise torch tensors on the CPU.
    """

    def state_dict(self) -> Tensors: ...

    def load_state_dict(self, tensors: dict[str, Any], /) -> object: ...


class StoredRun(ABC):
    """A run in the lab book, to read from."""

    id: str
    data: Data | None
    """What `Backend.prepare` returned, or else the parent's data."""

    @property
    @abstractmethod
    def config(self) -> Backend:
        """The resolved config."""

    @property
    @abstractmethod
    def parent(self) -> StoredRun:
        """The run that this one was trained on, for a backend with a `parent_backend`."""

    @abstractmethod
    def peers(self, differing: Collection[str] | None = None) -> list[StoredRun]:
        """The other finished runs of this backend and data that share a sweep with this one.

        With `differing`, only those whose settings differ from this run's in no other field.
        """

    @abstractmethod
    def siblings(self, unfinished: bool = False) -> list[StoredRun]:
        """This run, and the others of its backend and parent that share a sweep with it.

        With `unfinished`, only those that are still to be trained or measured.
        """

    @abstractmethod
    def checkpoints(self) -> dict[str, str]:
        """The SHA-256 of each checkpoint by name: a key for whatever is derived from weights."""

    @abstractmethod
    def weights(self, name: str = "final", framework: Literal["pt", "np"] = "pt") -> dict[str, Any]:
        """A checkpoint's tensors, on the CPU, checked against its hash."""

    @abstractmethod
    def results(self, name: str) -> list[tuple[dict[str, Scalar], float]]:
        """The coordinates and values of one result; empty if the run lacks it."""

    @abstractmethod
    def arrays(self, prefix: str = "") -> dict[str, NDArray[Any]]:
        """The arrays stored with `Run.array` whose names start with `prefix`."""


class Run(StoredRun):
    """The run that is being trained or measured."""

    device: str
    """Where to compute: "auto", or a torch device name. It is no part of a run's identity."""
    requested: bool
    """Whether the user asked for the current measure, by `eval` or by name: it may download."""

    @abstractmethod
    def steps(self, total: int, state: State | None = None) -> Iterator[int]:
        """Count from 0 to `total` - 1 under a progress bar.

        Pass `state` to the one main loop of `train`. It is saved between steps, every so often
        and on Ctrl-C; a resumed run loads it and starts at the step after.
        """

    @abstractmethod
    def log(self, step: int, **values: float) -> None:
        """Add a point to curves. A `loss` that is not finite ends the run as `diverged`."""

    @abstractmethod
    def result(
        self, *, at: Mapping[str, Scalar] | None = None, reason: str | None = None, **values: float
    ) -> None:
        """Record what statistics read, at coordinates. `reason` says why a value is NaN."""

    @abstractmethod
    def array(self, name: str, values: ArrayLike) -> None:
        """Keep a numeric array for figures in the database itself; at most 4 MB."""

    @abstractmethod
    def save(self, tensors: Tensors, /, name: str = "final") -> None:
        """Keep a checkpoint. Measures and child runs read the one named "final"."""

    @abstractmethod
    def note(self, **facts: Scalar) -> None:
        """Record facts that are neither settings nor results, such as the precision chosen."""

    @abstractmethod
    def noted(self, name: str) -> Scalar | None:
        """A fact that `note` has recorded, also before an interruption; None if there is none."""

    @abstractmethod
    def say(self, message: str) -> None:
        """Tell the user something, on stderr."""


@dataclass(frozen=True)
class Measure:
    """When a method marked with `measure` is computed."""

    default: bool
    peers: bool


def measure[Method: Callable[..., Any]](
    *, default: bool = True, peers: bool = False
) -> Callable[[Method], Method]:
    """Mark `def name(self, run: Run)` as an evaluation that works from the run's checkpoints.

    Measures run after training, in the order written, and `labbook eval` adds missing ones.
    With `default=False` one waits for `eval` or `--measures`. With `peers=True` it compares the
    run with `run.peers()`: it runs when a sweep ends, and again when the peers have changed.
    """

    def mark(method: Method) -> Method:
        vars(method)["labbook_measure"] = Measure(default, peers)
        return method

    return mark


def figure[Method: Callable[..., Any]](method: Method) -> Method:
    """Mark `def name(self, run: StoredRun, option: int = 3) -> Figure` for `labbook plot`."""
    vars(method)["labbook_figure"] = True
    return method


class Backend(BaseModel):
    """A frozen config that can train itself. Each field becomes a flag, its docstring the help."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        validate_default=True,
    )

    version: ClassVar[int] = 1
    """Raise it when a fix changes results, so that older runs no longer count as done."""
    added: ClassVar[Mapping[str, Any]] = {}
    """For a field that was added later, the value that the runs from before it had. It is written
    into them before newer runs join them, so that queries see it without the backend."""
    removed: ClassVar[Mapping[str, Any]] = {}
    """For a field that is gone, the value that all runs have now."""
    parent_backend: ClassVar[str | tuple[str, ...] | None] = None
    """The backend whose runs this one is trained on, or several that all will do."""
    parent_flags: ClassVar[tuple[str, tuple[str, ...]] | None] = None
    """A parent backend, and fields of it that this one's commands also take as flags. Given the
    first of them, a command makes that parent before its own runs. A sweep's parents are the sweep
    NAME-parents."""
    presets: ClassVar[Mapping[str, Preset]] = {}
    """Named settings, for `--preset`."""
    follows: ClassVar[Mapping[str, str]] = {}
    """Fields that `prepare` fills in from another. `--from` drops them when that one changes."""
    prepare_ignores: ClassVar[tuple[str, ...]] = ()
    """Fields that `prepare` neither reads nor changes. One call then serves all their values."""
    reports: ClassVar[tuple[str, ...]] = ()
    """The names of its results, headline ones first, for listings and for `stats`' advice."""
    pilots: ClassVar[Mapping[str, Mapping[str, Scalar]]] = {}
    """For a result that the defaults leave constant, settings under which it varies. The first
    sweep that `stats` suggests for that result has them: {"dead": {"arch": "relu"}}."""
    headline: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """If given, the only results that `labbook run` prints, each with the controls beside it."""
    deterministic: ClassVar[bool] = False
    """Whether every seed gives the same model. Comparing such runs then counts their children."""
    labels: ClassVar[tuple[str, ...]] = ()
    """Results that name something, as an index does. The report neither tests nor averages them."""
    counts: ClassVar[Mapping[str, str]] = {}
    """What a result counts, in the plural, for sentences: {"dead": "dead features"}."""
    terms: ClassVar[Mapping[str, str]] = {}
    """What a result or setting means, in plain words, for `stats` and the report. A setting that
    is not here is explained by its docstring. Name a coordinate as "at.k"."""
    commands: ClassVar[Mapping[str, str]] = {}
    """Command lines that the report offers for a run, each with what it gives. `{run}` stands for
    the run's id."""

    seed: int = Field(0, ge=0, lt=2**32)
    """Seed of every random draw in the run."""

    def prepare(self, parent: StoredRun | None) -> tuple[Self, Data | None]:
        """Check the config against its data and parent, and return it resolved, with its data.

        This runs for every run of a sweep before any trains, so use only the parent's `config` and
        `data`. Turn a path into a name here, since lab books get shared. Raise `UsageError` to
        refuse, or `DataNotFound` if a name leads to no data.
        """
        return self, None

    @abstractmethod
    def train(self, run: Run) -> None:
        """Train, and record through `run`."""

    def fetch(self, run: StoredRun, asked: Collection[str]) -> None:
        """Download what the run will need, before it is sent to a node that may have no network.

        `asked` are the measures that it has still to compute. After `Unavailable` the job goes
        without; any other `LabbookError` stops the submission.
        """

    def clean_up(self, run: StoredRun) -> None:
        """Delete scratch files, once a run's state has been recorded after work on it."""

    def load(self, run: StoredRun) -> Any:
        """The trained model, for `labbook.open().load(run)`."""
        raise UsageError(f"The backend of run {run.id} has no model to load.")

    def export(self, run: StoredRun, folder: Path) -> None:
        """Write the model into an empty folder, in the format that its field uses."""
        raise UsageError(f"The backend of run {run.id} has no model to export.")

    @classmethod
    def gpus(cls) -> list[str]:
        """The GPUs that work, such as ["cuda:0", "cuda:1"], for `--jobs` to spread over."""
        return []

    @classmethod
    def find_data(cls, data: Data) -> str | None:
        """What this user gives to --data to get `data`, which a colleague may call otherwise."""
        return None

    @classmethod
    def source_file(cls) -> Path | None:
        """The file that a run's `code` is a fingerprint of, with the modules that it imports."""
        file = getattr(sys.modules.get(cls.__module__), "__file__", None)
        return Path(file) if file else None

    @classmethod
    def parent_backends(cls) -> tuple[str, ...]:
        """The names in `parent_backend`."""
        if isinstance(cls.parent_backend, str):
            return (cls.parent_backend,)
        return cls.parent_backend or ()

    @classmethod
    def measures(cls) -> dict[str, Measure]:
        """The methods marked with `measure`, in the order written."""
        return cls._marked("labbook_measure")

    @classmethod
    def figures(cls) -> list[str]:
        """The names of the methods marked with `figure`."""
        return list(cls._marked("labbook_figure"))

    @classmethod
    def _marked(cls, mark: str) -> dict[str, Any]:
        members: dict[str, Any] = {}
        for base in reversed(cls.__mro__):
            members |= vars(base)
        return {
            name: vars(each)[mark]
            for name, each in members.items()
            if callable(each) and mark in getattr(each, "__dict__", ())
        }
