"""From what a user typed to a backend's typed config."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from labbook.backend import Backend
from labbook.errors import LabbookError, UsageError, unknown
from labbook.registry.records import RunRecord


def flag(field: str) -> str:
    return "--" + field.replace("_", "-")


def alternatives(annotation: Any) -> Iterator[Any]:
    """The types and literal values that an annotation allows."""
    if get_origin(annotation) in (Union, UnionType):
        for member in get_args(annotation):
            yield from alternatives(member)
    elif get_origin(annotation) is Annotated:
        yield from alternatives(get_args(annotation)[0])
    elif get_origin(annotation) is Literal:
        yield from get_args(annotation)
    else:
        yield annotation


def field_name(backend: type[Backend], name: str) -> str:
    """A field from its name or its flag."""
    field = name.removeprefix("--").replace("-", "_")
    if field not in backend.model_fields:
        raise unknown("setting", name, backend.model_fields)
    return field


def defaults(backend: type[Backend]) -> dict[str, Any]:
    """Today's defaults, as a run's parameters."""
    return {
        name: _as_param(field, field.get_default(call_default_factory=True))
        for name, field in backend.model_fields.items()
        if not field.is_required()
    }


def added(backend: type[Backend]) -> dict[str, Any]:
    """`Backend.added`, as a run's parameters."""
    values = {}
    for name, value in backend.added.items():
        if name not in backend.model_fields and name not in backend.removed:
            error = unknown("field", name, backend.model_fields)
            raise LabbookError(f"Mend {backend.__name__}.added. {error}")
        values[name] = to_jsonable_python(value)
        # The earlier value may be one that the field no longer allows.
        with suppress(KeyError, ValidationError):
            values[name] = _as_param(backend.model_fields[name], value)
    return values


def _as_param(field: FieldInfo, value: Any) -> Any:
    """Through the type, so that a float field's 0 is 0.0, as in a config."""
    return to_jsonable_python(TypeAdapter(field.rebuild_annotation()).validate_python(value))


def for_today(backend: type[Backend], run: RunRecord) -> dict[str, Any]:
    """A run's settings as values of the fields that its backend has now."""
    for name, value in backend.removed.items():
        if run.params.get(name, value) != to_jsonable_python(value):
            raise LabbookError(
                f"Run {run.id} has {flag(name)} {run.params[name]}, which the installed "
                f"{run.backend} backend no longer offers. Install the version that trained it."
            )
    values = {**backend.added, **run.params}
    return {name: value for name, value in values.items() if name in backend.model_fields}


def configure(
    backend: type[Backend], given: Mapping[str, Any], preset: str | None, base: Mapping[str, Any]
) -> Backend:
    """The config: defaults, overridden by `base`, then by the preset, then by `given`."""
    typed = {name: _typed(backend, name, value) for name, value in given.items()}
    chosen = {**_preset(backend, preset, {**base, **typed}), **typed}
    changed = {name for name, value in chosen.items() if base.get(name) != value}
    kept = {name: value for name, value in base.items() if backend.follows.get(name) not in changed}
    return validate(backend, kept | chosen)


def validate(backend: type[Backend], values: Mapping[str, Any]) -> Backend:
    try:
        return backend.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        if fault["type"] == "missing":
            raise UsageError(f"{flag(str(fault['loc'][0]))} has no default. Give it.") from None
        message = fault["msg"].removeprefix("Value error, ").rstrip(".")
        if fault["loc"]:
            message = message.replace("Input should", "it should")
            message = f"{flag(str(fault['loc'][0]))} can't be {fault['input']}: {message}"
        hint = ""
        if fault["type"].endswith("_parsing") and "," in str(fault["input"]):
            hint = " Write decimals with a point; for several values, use `labbook sweep`."
        raise UsageError(f"{message}.{hint}") from None


def _typed(backend: type[Backend], name: str, value: Any) -> Any:
    """Pydantic reads numbers and booleans from text, but neither None nor a literal number."""
    allowed = list(alternatives(backend.model_fields[name].annotation))
    if isinstance(value, bool) and bool not in allowed and not any(v is value for v in allowed):
        raise UsageError(f"{flag(name)} can't be {str(value).lower()}: it is not a switch.")
    if not isinstance(value, str):
        return value
    spellings: dict[str, Any] = {"none": None} if NoneType in allowed else {}
    for choice in allowed:
        if isinstance(choice, str | int):
            spellings[str(choice).lower()] = choice
    return spellings.get(value.strip().lower(), value)


def _preset(
    backend: type[Backend], name: str | None, given: Mapping[str, Any]
) -> Mapping[str, Any]:
    if name is None:
        return {}
    if name not in backend.presets:
        raise unknown("preset", name, backend.presets)
    preset = backend.presets[name]
    return preset(given) if callable(preset) else preset
