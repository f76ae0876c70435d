"""A study's TOML file: its data, scales, sweeps, claims, and tables and figures."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from labbook.errors import UsageError, unknown
from labbook.execution.spec import Spec, read_toml
from labbook.stats.tests import TESTS, Layout

PAPERS = Path(__file__).with_name("papers")
SCALES = ("paper", "small", "toy")
WORD = r"\w[\w.-]{0,49}"
"""A study's name, a label, or a sweep's name within a study."""
_LISTS = ("sweep", "claim", "exhibit")
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_EXHIBITS = ("table", "plot", "pictures", "design", "cost", "text")


class Entry(BaseModel):
    model_config = ConfigDict(extra="forbid")


class DataSet(Entry):
    default: str
    fingerprint: str = ""
    """Of the paper's own data. Without it, data counts as the paper's if it is named `default`."""


class Scale(Entry):
    differs: str
    """How this scale departs from the paper."""
    needs: str = ""
    exact: bool = False
    """Whether its numbers can be compared with the paper's, given the paper's data."""
    data: str | None = None
    """Takes the place of every data set's default."""
    settings: dict[str, dict[str, Any]] = {}
    """For each backend, the settings of all its sweeps."""


class Sweep(Spec):
    name: str = Field(pattern=f"^{WORD}$")
    data: str | None = None
    """One of the study's data sets."""


class Query(Entry):
    """A question to one sweep. Each key means what the flag of that name does."""

    sweep: str = ""
    metric: str = ""
    by: str = ""
    where: str | None = None
    over: str | None = None
    within: str | None = None
    note: str = ""


class Headline(Entry):
    """Puts a claim at the top of the report, with its size and a figure."""

    text: str = ""
    """The finding in plain words. It is shown only if the claim's arms get these `verdicts`."""
    verdicts: list[Literal["agrees", "disagrees", "inconclusive", "can't be tested"]] = []
    about: str = ""
    """What a reader needs to know first. It must hold whichever way the claim falls."""
    measure: str = ""
    """The metric in plain words."""
    percent: bool = False
    limits: str = ""
    x: str = ""
    by: str = ""
    where: str | None = None
    over: str | None = None
    """These draw the figure. Left out, `x`, `where` and `over` are the claim's `by` and so on."""
    x_label: str | None = None
    y_label: str | None = None
    log_x: bool = False

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.text and not self.verdicts:
            raise ValueError("text needs verdicts: those of the claim's arms for which it is true")
        return self


class Claim(Query):
    text: str
    published: str
    """What the paper found, in its own units."""
    kind: str
    """"mean", or a test whose effect has a direction."""
    expect: Literal["rises", "falls", "same"] | None = None
    margin: float | None = Field(None, gt=0, lt=1)
    shift_margin: float | None = Field(None, gt=0)
    """The smallest effect that counts, in the metric's own units, in place of `margin`."""
    between: tuple[float, float] | None = None
    half_width: str = ""
    """For a mean of values that aren't independent: the result that holds its interval's half."""
    control: str = ""
    """A result that should not show the effect. If it does, the claim gets no verdict."""
    ceiling: float | None = None
    """If the metric's median reaches this, the claim gets no verdict."""
    exact: bool = False
    """Whether it is about a number that only the paper's own design and data can give."""
    arm: str = ""
    """Claims with the same text that follow each other are set side by side, under these."""
    headline: Headline | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        signed = [name for name, test in TESTS.items() if test.layout != Layout.ALL_LEVELS]
        _known("kind", self.kind, [*signed, "mean"])
        needed = ["between"] if self.kind == "mean" else ["by", "expect"]
        _require(self, ["sweep", "metric", *needed])
        if self.shift_margin and (self.kind == "mean" or TESTS[self.kind].layout == Layout.POINTS):
            raise ValueError(f"kind {self.kind} has no shift, and so takes no shift_margin")
        if self.kind == "effects" and self.expect == "same":
            _require(self, ["shift_margin"])
        if self.control and (self.kind == "mean" or self.expect == "same"):
            raise ValueError("control is for a claim that a result rises or falls")
        if self.ceiling is not None and self.kind != "kendall":
            raise ValueError("ceiling is for kind kendall")
        if self.half_width and self.kind != "mean":
            raise ValueError("half_width is for kind mean")
        if self.between and not self.between[0] <= self.between[1]:
            raise ValueError("between takes the lower bound first")
        return self


class Exhibit(Query):
    title: str
    kind: str
    x: str = ""
    columns: str = ""
    figures: list[str] = []
    options: dict[str, str | int | float] = {}
    folded: bool = False
    published: str = ""
    """The paper's own table: a line for each row, with commas between cells."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        _known("kind", self.kind, [*TESTS, *_EXHIBITS])
        needs = {"table": ["metric"], "plot": ["metric", "x"], "pictures": ["figures"]}
        needs |= {test: ["metric", "by"] for test in TESTS}
        if self.kind not in ("cost", "text"):
            _require(self, ["sweep", *needs.get(self.kind, [])])
        if self.kind == "pictures" and self.columns and (self.by or self.figures[1:]):
            raise ValueError("pictures side by side in columns take one figure, and no by")
        if len({len(row) for row in self.published_rows()}) > 1:
            raise ValueError("the rows of published differ in length")
        return self

    def published_rows(self) -> list[list[str]]:
        lines = filter(str.strip, self.published.splitlines())
        return [[cell.strip() for cell in line.split(",")] for line in lines]


def _require(query: Claim | Exhibit, keys: list[str]) -> None:
    if absent := [key for key in keys if not getattr(query, key)]:
        raise ValueError(f"kind {query.kind} needs {absent[0]}")


class Study(Entry):
    """A study at one of its scales."""

    title: str
    source: str = ""
    data: dict[str, DataSet] = {}
    scale: Scale
    sweep: list[Sweep] = Field(min_length=1)
    claim: list[Claim] = []
    exhibit: list[Exhibit] = []

    @model_validator(mode="after")
    def _names_exist(self) -> Self:
        names: list[str] = []
        for sweep in self.sweep:
            if sweep.name in names:
                raise ValueError(f'two sweeps are called "{sweep.name}"')
            for earlier in filter(None, [sweep.parent, sweep.base]):
                _known("earlier sweep", earlier, names)
            if sweep.data is not None:
                _known("data set", sweep.data, list(self.data))
            names.append(sweep.name)
        for query in [*self.claim, *self.exhibit]:
            if query.sweep:
                _known("sweep", query.sweep, names)
        return self

    def data_of(self, name: str) -> str | None:
        """The data set of a sweep, or of the one that it builds on."""
        sweep = next(each for each in self.sweep if each.name == name)
        earlier = sweep.parent or sweep.base
        return sweep.data or (self.data_of(earlier) if earlier else None)


def _known(kind: str, name: str, known: list[str]) -> None:
    if name not in known:
        raise ValueError(str(unknown(kind, name, known)))


def built_in() -> dict[str, Path]:
    """In the order of the papers."""
    first = ["weight-decay", "collapse", "equal-sparsity", "task-complexity"]
    second = ["bilinear", "adversarial", "cifar"]
    return {name: PAPERS / f"{name}.toml" for name in [*first, *second]}


def find(name_or_path: str) -> Path:
    """A study's file. Its stem is the study's name."""
    if name_or_path in built_in():
        return built_in()[name_or_path]
    path = Path(name_or_path)
    if path.suffix.lower() != ".toml":
        raise UsageError(f"{unknown('study', name_or_path, built_in())} Or give a FILE.toml.")
    if path.stem in built_in():
        raise UsageError(f"{path} has the name of a built-in study. Rename it.")
    if not re.fullmatch(WORD, path.stem):
        raise UsageError(f'Rename {path}: a study\'s name is up to 50 letters, digits, "-" or "_".')
    return path


def read(path: Path) -> dict[str, Study]:
    """The study at each of its scales."""
    document = read_toml(path)
    scales = document.get("scale")
    if not (isinstance(scales, dict) and scales and scales.keys() <= set(SCALES)):
        raise UsageError(f"{path} needs [scale.paper], [scale.small] or [scale.toy], and no other.")
    return {scale: _at_scale(path, document, scale) for scale in SCALES if scale in scales}


def _at_scale(path: Path, document: dict[str, Any], scale: str) -> Study:
    try:
        lists = {
            key: [made for table in document.get(key, []) for made in _spelt_out(table, scale)]
            for key in _LISTS
        }
    except (TypeError, AttributeError):
        raise UsageError(
            f"In {path}, start each entry with [[sweep]], [[claim]] or [[exhibit]]. In one, "
            "`each` is a list of tables, `scales` a list, and `grid` or a scale's name a table."
        ) from None
    try:
        return Study.model_validate(document | lists | {"scale": document["scale"][scale]})
    except ValidationError as error:
        fault = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        place = [str(part + 1) if isinstance(part, int) else part for part in fault["loc"]]
        message = fault["msg"].removeprefix("Value error, ").rstrip(".")
        message = "there is no such key" if fault["type"] == "extra_forbidden" else message
        raise UsageError(
            f"{', '.join([str(path), f'scale {scale}', *place])}: {message}."
        ) from None


def _spelt_out(table: dict[str, Any], scale: str) -> Iterator[dict[str, Any]]:
    """An entry with this scale's own keys laid over it, once for each table in its `each`."""
    override = table.get(scale, {})
    merged = {key: value for key, value in (table | override).items() if key not in SCALES}
    for key in {"grid", "headline"} & override.keys():
        merged[key] = table.get(key, {}) | override[key]
    if scale in merged.pop("scales", SCALES):
        for values in merged.pop("each", [{}]):
            yield {key: _filled(value, {} | values) for key, value in merged.items()}


def _filled(value: Any, values: dict[str, Any]) -> Any:
    """With each {name} replaced. A text that is nothing else takes the value's type."""
    if isinstance(value, dict):
        return {key: _filled(each, values) for key, each in value.items()}
    if isinstance(value, list):
        return [_filled(each, values) for each in value]
    if not isinstance(value, str):
        return value
    if whole := _PLACEHOLDER.fullmatch(value):
        return values.get(whole[1], value)
    return _PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), value)
