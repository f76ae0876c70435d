"""MLflow's two local stores: mlflow.db and the mlruns folder."""

from __future__ import annotations

import logging
import math
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from labbook import logged
from labbook.errors import LabbookError
from labbook.exchange.draft import Draft
from labbook.exchange.folders import library, settings_files
from labbook.exchange.reading import read_text
from labbook.exchange.reshaping import python_value
from labbook.registry.records import Status

_STATUSES = {"FINISHED": Status.DONE, "FAILED": Status.FAILED, 3: Status.DONE, 4: Status.FAILED}
"""By name in the database, and by number in the folder. Any other run did not reach its end."""
Point = tuple[int, int, float]
"""Its time, step and value."""


def _draft(info: Mapping[str, Any], params: Mapping[str, str], tags: Mapping[str, str]) -> Draft:
    run_id = str(info.get("run_id") or info["run_uuid"])
    draft = Draft(former_id=run_id, sample=f"mlflow {run_id}", keys=[f"mlflow {run_id}"])
    draft.params = logged.settings({name: python_value(text) for name, text in params.items()})
    draft.status = _STATUSES.get(info.get("status"), Status.INTERRUPTED)
    draft.name = tags.get("mlflow.runName") or info.get("run_name") or None
    draft.note = tags.get("mlflow.note.content")
    draft.commit = tags.get("mlflow.source.git.commit")
    draft.group = tags.get("mlflow.parentRunId")
    draft.started = (info.get("start_time") or 0) / 1000
    if info.get("end_time"):
        draft.wall_seconds = info["end_time"] / 1000 - draft.started
    users = {info.get("user_id"), tags.get("mlflow.user")}
    for name, text in logged.settings(tags).items():
        if not name.startswith("mlflow.") and text not in users and text == tags[name]:
            draft.tags.append(f"{name}={text}" if text else name)
    return draft


def _add_curve(draft: Draft, name: str, points: Iterable[Point]) -> None:
    if not name.startswith("system/"):
        for _, step, value in points:
            draft.curves[name].add(step, value)


def _finish(drafts: list[Draft], experiment: str | None) -> list[Draft]:
    """Nested runs go in a sweep that has their parent's name."""
    names = {draft.former_id: draft.name for draft in drafts}
    for draft in drafts:
        draft.project = None if experiment == "Default" else experiment
        draft.group = names.get(draft.group)
        draft.order_curves()
    return drafts


def read_database(path: Path) -> list[Draft]:
    """Read a copy, since MLflow opens no database without migrating it to its own version."""
    utils = library("mlflow.store.db.utils", "MLflow's database")
    stores = library("mlflow.store.tracking.sqlalchemy_store", "MLflow's database")
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        for suffix in ("", "-wal", "-journal"):
            if Path(f"{path}{suffix}").exists():
                shutil.copyfile(f"{path}{suffix}", Path(scratch, f"copy.db{suffix}"))
        uri = f"sqlite:///{Path(scratch, 'copy.db')}"
        try:
            engine = utils.create_sqlalchemy_engine(uri)
            if utils._get_schema_version(engine) is None:
                raise ValueError("it has none of MLflow's tables")
            utils._upgrade_db(engine)
            engine.dispose()
            store = stores.SqlAlchemyStore(uri, scratch)
            drafts = list(_stored_runs(store))
            store.engine.dispose()
        except Exception as error:  # MLflow passes on those of Alembic and SQLAlchemy
            raise LabbookError(
                f"MLflow can't read {path}: {str(error).splitlines()[0]}. If a newer MLflow wrote "
                "it: pip install --upgrade mlflow-skinny. If it is a lab book: labbook merge"
            ) from None
    return drafts


def _pages(search: Any, *arguments: Any) -> Iterator[Any]:
    page = search(*arguments)
    yield from page
    while page.token:
        page = search(*arguments, page_token=page.token)
        yield from page


def _stored_runs(store: Any) -> Iterator[Draft]:
    active_only = 1
    for experiment in _pages(store.search_experiments):
        drafts = []
        for run in _pages(store.search_runs, [experiment.experiment_id], None, active_only):
            draft = _draft(dict(run.info), run.data.params, run.data.tags)
            for name in run.data.metrics:
                history = store.get_metric_history(run.info.run_id, name)
                points = [(each.timestamp, each.step, _infinite(each.value)) for each in history]
                _add_curve(draft, name, sorted(points, key=lambda point: point[:2]))
            drafts.append(draft)
        yield from _finish(drafts, experiment.name)


def _infinite(value: float) -> float:
    """The database holds an infinity as the largest float."""
    return value * math.inf if abs(value) == sys.float_info.max else value


def read_experiment(folder: Path) -> list[Draft] | None:
    """The runs of one folder in mlruns, or None if it is no experiment.

    MLflow's own reader is of no use: it refuses these folders by default, writes into them, and
    passes over any run of which git or a zip file has dropped an empty subfolder.
    """
    experiment = settings_files.load(folder / "meta.yaml")
    if not isinstance(experiment, dict) or "experiment_id" not in experiment:
        return None
    is_run = "run_uuid" in experiment or "run_id" in experiment
    drafts = []
    for path in [folder / "meta.yaml"] if is_run else sorted(folder.glob("*/meta.yaml")):
        info = settings_files.load(path)
        if not isinstance(info, dict) or not (info.get("run_id") or info.get("run_uuid")):
            continue
        if "deleted" in (info.get("lifecycle_stage"), experiment.get("lifecycle_stage")):
            continue
        run = path.parent
        info["run_id"] = run.name  # YAML would read some ids as numbers
        draft = _draft(info, dict(_texts(run / "params")), dict(_texts(run / "tags")))
        for name, text in _texts(run / "metrics"):
            _add_curve(draft, name, _points(run / "metrics" / name, text))
        drafts.append(draft)
    return _finish(drafts, None if is_run else str(experiment.get("name")))


def _texts(folder: Path) -> Iterator[tuple[str, str]]:
    """Each value is a file, and a name such as val/acc makes a subfolder."""
    for path in sorted(folder.rglob("*")):
        if path.is_file() and not path.name.startswith("."):
            yield path.relative_to(folder).as_posix(), read_text(path, "utf-8-sig")


def _points(path: Path, text: str) -> Iterator[Point]:
    for number, line in enumerate(text.splitlines(), 1):
        if line.strip():
            try:
                time, value, step, *_ = *line.split(), "0"  # the oldest have no step
                yield int(time), int(step), float(value)
            except ValueError:
                raise LabbookError(
                    f"{path}, line {number}: this is not a time, a value and a step. Delete the "
                    "line. Nothing was imported."
                ) from None
