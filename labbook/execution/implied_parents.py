"""A request that also names its parent's settings, as `run sae --model NAME`, is two requests."""

from __future__ import annotations

from typing import Any

from labbook import plugins
from labbook.errors import UsageError
from labbook.execution.settings import flag
from labbook.execution.spec import Spec


class ImpliedSpec(Spec):
    """The parents that a request implies. Its children build on these runs and on no others that
    the sweep has gathered over time."""


def with_implied_parents(specs: list[Spec]) -> list[Spec]:
    """The requests, with a sweep of parents before each that implies one."""
    return [each for spec in specs for each in _split(spec)]


def _split(spec: Spec) -> list[Spec]:
    backend = plugins.backend(spec.backend)
    if backend.parent_flags is None:
        return [spec]
    parent_backend, fields = backend.parent_flags
    grid, arms = _by_field(spec.grid), [_by_field(arm) for arm in spec.arms]
    parent_arms = arms if all(arm.keys() <= set(fields) for arm in arms) else []
    given = set(grid).union(*parent_arms)
    parents_only = [field for field in fields if field in given - backend.model_fields.keys()]
    if not parents_only:
        return [spec]
    if fields[0] not in given:
        raise UsageError(
            f"{flag(parents_only[0])} is a setting of a new parent. Add {flag(fields[0])} to "
            f"make one, or leave out {flag(parents_only[0])}."
        )
    if spec.parent:
        raise UsageError(f"{flag(fields[0])} makes a parent, and --parent names one. Give either.")
    parent = ImpliedSpec(
        backend=parent_backend,
        name=f"{spec.name or spec.backend}-parents"[-200:].strip(),
        grid={field: values for field, values in grid.items() if field in fields},
        arms=parent_arms,
    )
    own = {
        "parent": parent.name,
        "grid": {field: values for field, values in grid.items() if field not in fields},
        "arms": [] if parent_arms else spec.arms,
    }
    return [parent, spec.model_copy(update=own)]


def _by_field(settings: dict[str, Any]) -> dict[str, Any]:
    return {name.removeprefix("--").replace("-", "_"): each for name, each in settings.items()}
