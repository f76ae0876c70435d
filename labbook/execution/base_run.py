"""`--from` and `--best`: the run whose settings a request starts with."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping
from typing import Any

from labbook import plugins
from labbook.backend import Backend, Data
from labbook.errors import UsageError, unknown
from labbook.execution import settings
from labbook.execution.spec import Spec
from labbook.registry import queries
from labbook.registry.database import Database
from labbook.registry.records import RunRecord, Status

_VALIDATION = {"val", "valid", "validation", "dev"}
_HOLDOUT = {"test", "holdout"}


def choose(book: Database, spec: Spec, runs: list[RunRecord], upcoming: bool) -> RunRecord:
    """The one run, or the best, among those that `--from` names. `upcoming` is whether the same
    command is to train them."""
    if spec.best and upcoming and any(run.finished is None for run in runs):
        reports = plugins.backend(spec.backend).reports  # all that can be checked before training
        if reports and (name := _result_name(spec.best)) not in reports:
            raise unknown("result", name, reports)
        _refuse_holdout(spec.best, reports)
        return runs[0]
    if spec.best:
        return _best(book, {run.id: run for run in runs}, spec.best)
    if len(runs) > 1:
        raise UsageError(
            f'"{spec.base}" has {len(runs)} runs. Say which is the best with --best RESULT, '
            "such as --best val_accuracy, or --best min:RESULT for the lowest."
        )
    return runs[0]


def starting_values(backend: type[Backend], base: RunRecord) -> dict[str, Any]:
    """The run's settings, with its data under the name that it has here."""
    values = settings.for_today(backend, base)
    if base.data_name and base.data_fingerprint and values.get("data") is not None:
        data = Data(base.data_name, base.data_fingerprint, base.synthetic)
        values["data"] = backend.find_data(data) or values["data"]
    return values


def _result_name(criterion: str) -> str:
    return criterion.removeprefix("min:").removeprefix("max:")


def _best(book: Database, runs: Mapping[str, RunRecord], criterion: str) -> RunRecord:
    name = _result_name(criterion)
    sign = -1 if criterion.startswith("min:") else 1
    with book.read() as db:
        results = queries.results(
            db, [run.id for run in runs.values() if run.status == Status.DONE]
        )
    scores, known = {}, set()
    for run_id, found in results.items():
        for result in found:
            if result.at or math.isnan(result.value):
                continue
            known.add(result.name)
            if result.name == name:
                scores[run_id] = sign * result.value
    if not scores:
        raise unknown("finished run with the result", name, known)
    _refuse_holdout(criterion, known)
    # Ties go by identity, so that every machine picks the same run.
    return runs[max(scores, key=lambda run_id: (scores[run_id], runs[run_id].identity))]


def _refuse_holdout(criterion: str, results: Collection[str]) -> None:
    """The best of many holdout scores overstates how that run does on new data."""
    name = _result_name(criterion)
    if twin := validation_twin(name, results):
        better = criterion.removesuffix(name) + twin
        raise UsageError(
            f"{name} is measured on the test data, so choosing by it would flatter the run that "
            f"wins. Choose by the validation data instead: --best {better}"
        )


def validation_twin(name: str, results: Collection[str]) -> str | None:
    """Such as val_accuracy for accuracy, val_loss for test_loss, or val/acc for test/acc."""
    if not _VALIDATION.isdisjoint(_words(name)):
        return None
    measured = [word for word in _words(name) if word not in _HOLDOUT]
    for other in sorted(results):
        rest = [word for word in _words(other) if word not in _VALIDATION]
        if rest == measured and rest != _words(other):
            return other
    return None


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
