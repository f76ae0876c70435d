"""`labbook.init`, `log` and `finish`, and which run is the current one."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from labbook import logged
from labbook.errors import UsageError, unknown
from labbook.registry import script_books
from labbook.registry.database import Database
from labbook.registry.records import RunRecord, Status, new_id
from labbook.tracking import endings, records
from labbook.tracking.not_kept import say, say_once
from labbook.tracking.records import KnownRuns, Past
from labbook.tracking.run import Run
from labbook.tracking.script import ScriptRun, script_file
from labbook.tracking.values import as_dict

MEANINGLESS_HERE = frozenset(
    "entity dir settings force anonymous save_code allow_val_change magic".split()  # noqa: SIM905
)
"""Options of wandb's `init` that concern its servers or its files."""


class _Session:
    current: Run | None = None
    swept: Run | None = None
    """The run of the function that a sweep is calling."""
    of_framework: Run | None = None
    blank = Run("", "", {})
    """Takes what is put in `labbook.config` before `init`."""


_session = _Session()


def init(
    project: str | None = None,
    *,
    config: Any = None,
    group: str | None = None,
    parent: Run | str | None = None,
    name: str | None = None,
    tags: Iterable[str] | None = None,
    notes: str | None = None,
    id: str | None = None,
    resume: bool | str | None = None,
    job_type: str | None = None,
    reinit: bool | str | None = None,
    mode: str | None = None,
    db: str | Path | None = None,
    **options: Any,
) -> Run:
    """Begin to record a run, and end the one before. Use it in `with`, or call `finish`.

    `project` is the backend's name, `group` the sweep, and `parent` the run that this one is
    trained on. The rest follow wandb. Raises `UsageError` for a parent or a run to resume that
    is not there, and `BookError` for a lab book that can't be written.
    """
    values = _config(config, job_type, options)
    run = _session.swept
    if run is None and (previous := current()):
        bare = not any([project, values, group, name, id, reinit])
        if reinit == "return_previous" or (bare and not previous.calls):
            run = previous
    if run is not None:
        run.config.setdefaults(values)
    else:
        if reinit != "create_new" and (previous := current()):
            if isinstance(previous, ScriptRun):
                endings.end_for_script(previous, previous.fault())
            else:
                previous.finish()
        project = logged.backend_name(project or os.environ.get("WANDB_PROJECT") or _script_name())
        group = logged.sweep_name(str(group or os.environ.get("WANDB_RUN_GROUP", ""))) or None
        if isinstance(resume, str) and resume and not id and resume not in records.RESUME_MODES:
            id, resume = resume, "allow"  # wandb's older spelling
        id = id or os.environ.get("WANDB_RUN_ID")
        if mode == "disabled" or rank() > 0:
            run = Run(id or new_id(), project, values)
        else:
            record = records.new_record(new_id(), project, group)
            run = _begin(Database.find(db), record, values, parent, id, _resume_mode(resume, id))
        run.group, run.job_type = group, job_type
        if reinit != "create_new":
            _session.current = run
    _label(run, name, tags, notes)
    if isinstance(run, ScriptRun) and run not in endings.open_runs():
        run.announce()
        endings.watch(run)
    return run


def _config(config: Any, job_type: str | None, options: dict[str, Any]) -> dict[str, Any]:
    values = {**_session.blank.config, **as_dict(config)}
    _session.blank.config.clear()
    if included := options.pop("config_include_keys", None):
        values = {name: value for name, value in values.items() if name in included}
    for name in options.pop("config_exclude_keys", None) or ():
        values.pop(name, None)
    if job_type:  # or an evaluation would pass for a repeat of its training
        values.setdefault("job_type", job_type)
    for name, value in options.items():
        if value and name not in MEANINGLESS_HERE:
            say_once(f"init's option {name} has no effect.")
    return values


def _resume_mode(resume: bool | str | None, given_id: str | None) -> str | None:
    resume = "auto" if resume is True else resume or os.environ.get("WANDB_RESUME") or None
    if resume is not None and resume not in records.RESUME_MODES:
        raise unknown("way to resume called", str(resume), records.RESUME_MODES)
    if resume == "must" and not given_id:
        raise UsageError('resume="must" needs the id of the run.')
    return resume


def _label(run: Run, name: str | None, tags: Iterable[str] | None, notes: str | None) -> None:
    if name := name or os.environ.get("WANDB_NAME"):
        run.name = name
    if isinstance(tags, str):
        tags = [tags]
    if tags := list(tags or filter(None, os.environ.get("WANDB_TAGS", "").split(","))):
        run.tags = [*run.tags, *tags]
    run.notes = notes or os.environ.get("WANDB_NOTES") or run.notes


def _begin(
    main: Database,
    record: RunRecord,
    config: Mapping[str, Any],
    parent: Run | str | None,
    given_id: str | None,
    resume: str | None,
) -> ScriptRun:
    """Start the run, or resume the one that is meant. Only a name makes this read the lab book."""
    known = cache(lambda: KnownRuns(main))
    record.params = logged.settings(config)
    earlier = None
    if given_id:
        found = known().resolve(record.backend, given_id := str(given_id), resume)
        if isinstance(found, str):
            record.id, record.name = found, given_id
        else:
            earlier = found
    elif resume == "auto":
        earlier = known().unfinished(record)
    ancestors = []
    if earlier:
        ancestors = known().lineage(earlier.id)[:-1]
        record = replace(earlier, status=Status.QUEUED)
    elif isinstance(parent, ScriptRun):
        ancestors = parent.lineage
    elif parent is not None:
        name = parent.id if isinstance(parent, Run) else str(parent)
        ancestors = known().lineage(known().parent(name).id)
    record.parent_id = ancestors[-1].id if ancestors else None
    book = script_books.book_for(main, record.id)
    if earlier:
        script_books.bring(book, known().books[record.id], [*ancestors, record])
    run = ScriptRun(main, book, [*ancestors, record], given_id, config)
    if earlier:
        run.resume(Past.read(book, record.id))
    say(f"{'Resuming' if earlier else 'Recording'} run {record.id} in {main.path}.")
    return run


def init_for_framework(options: Mapping[str, Any]) -> Run:
    """The run that the script has begun, if `options` ask for no other; else a new one."""
    run = current()
    if run is None or run is _session.of_framework or any(options.values()):
        run = _session.of_framework = init(**{"reinit": True, **options})
    return run


def _script_name() -> str:
    if (file := script_file()) is None:
        return "notebook"
    return file.parent.name if file.stem == "__main__" else file.stem


def current() -> Run | None:
    """The run that `labbook.log` goes to, if one is under way."""
    run = _session.swept or _session.current
    return None if run is None or run.finished else run


def current_or_blank() -> Run:
    """The run whose config and summary `labbook` shows. A forked data loader reads them too."""
    run = _session.swept or _session.current
    if run is None or (run.finished and not run.forked):
        return _session.blank
    return run


def log(
    data: Mapping[str, Any],
    step: float | None = None,
    commit: bool | None = None,
    sync: bool | None = None,
) -> None:
    """Add a point to each of these curves of the current run; see `Run.log`."""
    run = _session.swept or _session.current
    if run is None:
        if rank() > 0:
            return
        raise UsageError("Call labbook.init() before labbook.log().")
    run.log(data, step, commit)


def finish(exit_code: int | None = None, quiet: bool | None = None) -> None:
    """End the current run, if there is one; see `Run.finish`."""
    if run := current():
        run.finish(exit_code)


@contextmanager
def sweeping(run: Run) -> Iterator[None]:
    """Within this, `init` returns `run`, so a function can be swept and also be called alone."""
    _session.swept = run
    try:
        yield
    finally:
        _session.swept = None


def _after_fork() -> None:
    for run in endings.open_runs():
        run.leave_to_parent()
    if swept := _session.swept:
        swept.leave_to_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def rank() -> int:
    """This process's place in a distributed training, which only rank 0 records."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    # Not SLURM_PROCID: the tasks of one `srun` may well be separate runs.
    for variable in ("RANK", "LOCAL_RANK", "NODE_RANK"):
        if (text := os.environ.get(variable, "")).isdecimal() and int(text):
            return int(text)
    return 0
