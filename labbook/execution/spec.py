"""What a sweep asks for, from flags or a TOML file, and the settings that this spells out."""

from __future__ import annotations

import itertools
import math
import random
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from labbook.backend import Backend
from labbook.errors import UsageError, unknown
from labbook.execution.settings import alternatives, field_name, flag

MAX_RUNS = 20_000
NAME_RULE = "a name has 1 to 200 printable characters, no comma, and no space at either end"
_RANGE = re.compile(r"(uniform|log):([^:]+):([^:]+)")


class Spec(BaseModel):
    """A sweep: every arm × every draw × the grid × the seeds, on every parent."""

    model_config = ConfigDict(extra="forbid", populate_by_name=True, strict=True)

    backend: str
    name: str | None = None
    preset: str | None = None
    parent: str | None = None
    base: str | None = Field(None, alias="from")
    best: str | None = None
    seeds: int | None = Field(None, ge=1)
    draws: int | None = Field(None, ge=1)
    draw_seed: int = 0
    grid: dict[str, Any] = {}
    """For each setting: a value, a list of values, or a range to draw from."""
    arms: list[dict[str, Any]] = []
    measures: list[str] = []
    skip: list[str] = []

    @property
    def given(self) -> set[str]:
        """The fields that the grid or an arm sets."""
        names = set(self.grid).union(*self.arms)
        return {name.removeprefix("--").replace("-", "_") for name in names}

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str | None) -> str | None:
        if name is not None and not is_name(name):
            raise ValueError(NAME_RULE)
        return name


def is_name(name: str) -> bool:
    return 0 < len(name) <= 200 and name == name.strip() and name.isprintable() and "," not in name


def default_name(backend: str, parent: str | None, grid: dict[str, Any]) -> str:
    """A name for a sweep that was given none: its parent, its backend and what it varies."""
    words = [parent, backend] if parent else [backend]
    for field, values in grid.items():
        if is_range(values) or (isinstance(values, list) and len(values) > 1):
            words.append(field)
    return "-".join(words).replace(",", " ")[:200].strip()


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise UsageError(f"There is no file {path}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:  # or an endless number, or endless nesting
        raise UsageError(f"{path} is not valid TOML: {error}.") from None


def read_specs(path: Path) -> list[Spec]:
    """The file's sweep, or its [[sweep]] tables in order."""
    document = read_toml(path)
    if "sweep" in document:
        if len(document) > 1 or not (isinstance(document["sweep"], list) and document["sweep"]):
            raise UsageError(f"In {path}, start each sweep with [[sweep]], and put nothing above.")
        specs = [_spec(path, table) for table in document["sweep"]]
        if not all(spec.name for spec in specs):
            raise UsageError(f"Each [[sweep]] in {path} needs a name.")
        return specs
    return [_spec(path, {"name": path.stem, **document})]


def _spec(path: Path, table: Any) -> Spec:
    try:
        return Spec.model_validate(table)
    except ValidationError as error:
        fault = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        key = ".".join(map(str, fault["loc"]))
        if fault["type"] == "extra_forbidden":
            keys = [field.alias or name for name, field in Spec.model_fields.items()]
            hint = f"{unknown('key', key, keys)} A backend's settings go under [grid]."
            raise UsageError(f"{path}: {hint}") from None
        message = fault["msg"].removeprefix("Value error, ")
        hint = " To list seeds, write seed = [1, 2] under [grid]." if key == "seeds" else ""
        raise UsageError(f"{path}: {key}: {message}.{hint}") from None


def expand(spec: Spec, backend: type[Backend], parents: int) -> Iterator[dict[str, Any]]:
    """The settings of each run on one parent. Too many are refused before any is made."""
    grid = _by_field(backend, spec.grid)
    arms = [_by_field(backend, arm) for arm in spec.arms] or [{}]
    if spec.seeds:
        if "seed" in grid:
            raise UsageError("Give --seeds N for seeds 0 to N-1, or list them in --seed; not both.")
        grid["seed"] = range(spec.seeds)
    if twice := sorted(grid.keys() & {name for arm in arms for name in arm}):
        raise UsageError(f"{flag(twice[0])} is set both by an arm and for the whole sweep.")
    ranges = {name: each for name, each in grid.items() if is_range(each)}
    axes = {
        name: each if isinstance(each, list | range) else [each]
        for name, each in grid.items()
        if name not in ranges
    }
    if empty := [name for name, values in axes.items() if not values]:
        raise UsageError(f"{flag(empty[0])} has no values.")
    sizes = [spec.seeds or 1, *(len(v) for v in axes.values() if not isinstance(v, range))]
    if (count := math.prod([parents, len(arms), spec.draws or 1, *sizes])) > MAX_RUNS:
        raise UsageError(
            f"This sweep has {count:,} runs; the limit is {MAX_RUNS:,}. "
            "Use fewer values, or random draws with --draws."
        )
    # Seeds come last in each run's settings and first in time: stop early, and every setting
    # has been tried once.
    seeds = [{"seed": seed} for seed in axes.pop("seed", [])] or [{}]
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    parts = itertools.product(seeds, arms, _draws(spec, backend, ranges), points)
    return (arm | draw | point | seed for seed, arm, draw, point in parts)


def _by_field(backend: type[Backend], values: dict[str, Any]) -> dict[str, Any]:
    return {field_name(backend, name): value for name, value in values.items()}


def is_range(value: Any) -> bool:
    return isinstance(value, str) and _RANGE.fullmatch(value) is not None


def _draws(spec: Spec, backend: type[Backend], ranges: dict[str, str]) -> list[dict[str, Any]]:
    if bool(ranges) != bool(spec.draws):
        raise UsageError("--draws N and a range, such as --lr log:1e-4:1e-2, need each other.")
    draws = []
    for index in range(spec.draws or 1):
        draw = {}
        for name, text in ranges.items():
            # One stream per setting and draw: more draws, or another range, leave the others as is.
            generator = random.Random(f"{spec.draw_seed} {name} {index}")
            draw[name] = _draw(backend, name, text, generator)
        draws.append(draw)
    return draws


def _draw(backend: type[Backend], name: str, text: str, generator: random.Random) -> float:
    kind, *ends = text.split(":")
    try:
        low, high = map(float, ends)
    except ValueError:
        low = high = math.nan
    if not -math.inf < low < high < math.inf or (kind == "log" and low <= 0):
        raise UsageError(
            f"{flag(name)} {text} is not a range. Write uniform:LOW:HIGH, or log:LOW:HIGH with "
            "LOW above 0."
        )
    whole = int in alternatives(backend.model_fields[name].annotation)
    if whole:
        high += 1  # so that rounding down gives the upper end its fair share
    share = generator.random()
    value = low * (high / low) ** share if kind == "log" else low + share * (high - low)
    # Four digits can be typed again, and don't depend on the platform's last bit.
    return math.floor(value) if whole else min(max(float(f"{value:.4g}"), low), high)
