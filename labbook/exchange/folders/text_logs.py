"""Logs in CSV and JSON: those of Lightning, Keras, Ultralytics, Ray Tune and the Trainer."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from labbook import logged
from labbook.errors import LabbookError
from labbook.exchange import names, parse_values, sheets, tables
from labbook.exchange.column_roles import Choices, lay_out
from labbook.exchange.draft import Draft, numbers_in
from labbook.exchange.folders import settings_files
from labbook.exchange.reading import JSON, json_records, parse_sheet, read_text
from labbook.exchange.sheets import Sheet
from labbook.query.columns import loosely
from labbook.registry.records import Status
from labbook.stats.units import is_seed

SUFFIXES = (".csv", ".tsv", ".log", ".txt", *JSON)
_WORDS = "metrics?|results?|logs?|history|progress|scalars|stats|summary|scores|losses|all|final"
_PARTS = r"(pre_?)?train(ing)?|fine_?tun(e|ing)|(stage|phase)_?\d|val(id|idation)?|eval|test"
GENERIC = re.compile(rf"(({_WORDS}|{_PARTS}|rank_?0)[._-]?)+", re.I)
"""A file's name that says nothing about which run it is of."""
_COUNTER = re.compile(
    rf"(^|[,;\t|{{])\s*\"?({'|'.join(names.COUNTERS)})\"?\s*([,;\t|]|$)", re.I | re.M
)
_JSON_COUNTER = re.compile(rf"\"({'|'.join(names.COUNTERS)})\"\s*:", re.I)
_NUMBERS = re.compile(r"([-+.,;|\d\se]|nan?|inf)+", re.IGNORECASE)
_RAY = {"done", "pid", "timestamp", "training_iteration", "config", "should_checkpoint"}
_RAY |= {"time_this_iter_s", "time_total_s", "time_since_restore", "iterations_since_restore"}
_RAY |= {"timesteps_since_restore", "warmup_time"}
_HEAD = 2**16


def _whole_lines(path: Path, encoding: str = "utf-8-sig") -> tuple[str, str]:
    """A file's text up to its last line end, and the rest, which may have been cut off."""
    sheets.check_size(str(path), path.stat().st_size)
    whole, end, rest = read_text(path, encoding).rpartition("\n")
    return whole + end, rest


def _is_log(path: Path) -> bool:
    """By its first lines, so that data sets and printed output are not read."""
    with path.open("rb") as file:
        head = file.read(_HEAD).replace(b"\0", b"").decode("utf-8-sig", errors="ignore").lstrip()
    suffix, lines = path.suffix.lower(), head.splitlines()
    if suffix == ".json":  # else it holds one object
        is_table = head.startswith("[") or ("\n{" in head and lines[0].rstrip().endswith("}"))
        return is_table and bool(_JSON_COUNTER.search(head))
    if suffix in JSON or head.startswith('{"'):
        return bool(
            _JSON_COUNTER.search(head) or (head and suffix in JSON and GENERIC.fullmatch(path.stem))
        )
    if len(lines) < 2:
        return False
    if suffix in (".log", ".txt"):  # most are printed output, in which no row is all numbers
        return bool(_COUNTER.search(lines[0]) and _NUMBERS.fullmatch(lines[1]))
    return bool(_COUNTER.search("\n".join(lines[: sheets.HEADER_DEPTH])))


def read_log(path: Path, mark: str | None, encoding: str, notes: list[str]) -> list[Draft]:
    """The trainings in a file, or none if it is no log."""
    if not _is_log(path):
        return read_history(path) if path.name.lower().endswith("history.json") else []
    whole, rest = _whole_lines(path, encoding)
    is_header, status = Choices().is_header, None
    try:
        sheet = parse_sheet(str(path), whole + rest, is_header)
    except LabbookError:
        if not (whole and rest):
            raise
        sheet, status = parse_sheet(str(path), whole, is_header), Status.INTERRUPTED
        notes.append(f"The last line of {path} is cut off.")
    if _lists_examples(path, sheet):
        fix = f"If it is a log, call it log{path.suffix}."
        _note(notes, f"Left out {path.name}: its rows are examples, not steps. {fix}")
        return []
    if not any(loosely(name) in names.STEPS for name in sheet.header):
        if _changes(sheet, _is_set):
            notes.append(f"Left out {path}, a table of results. Import it by its name.")
            return []
        if not _changes(sheet, lambda name: loosely(name) in names.RARER_STEPS):
            _count_lines(sheet)
    drafts = tables.read_runs(sheet, lay_out(sheet, Choices()), mark, is_log=True)
    for draft in drafts:
        draft.line, draft.params = 0, logged.settings(draft.params)
        draft.started = path.stat().st_mtime
    if drafts:
        _note(notes, *sheet.notes)
        drafts[-1].status = drafts[-1].status or status
    return [draft for draft in drafts if draft.curves]


def join(logs: dict[str, Draft]) -> Draft:
    """One run from its files, by name. If train.csv and val.csv both have a loss, both stay."""
    counts = Counter(name for draft in logs.values() for name in draft.curves)
    for file, draft in logs.items():
        for name in [name for name in draft.curves if counts[name] > 1 and name != "epoch"]:
            if re.search(_PARTS, file.lower()):
                draft.curves[f"{file}/{name}"] = draft.curves.pop(name)
    run, *others = logs.values()
    for other in others:
        run.fill_from(other)
    return run


def _count_lines(sheet: Sheet) -> None:
    sheet.header.append("step")
    for number, (_, cells) in enumerate(sheet.rows):
        cells.append(number)


def _note(notes: list[str], *new: str) -> None:
    """What holds for the file in every run's folder is said once."""
    notes += [note for note in new if note not in notes]


def _lists_examples(path: Path, sheet: Sheet) -> bool:
    if GENERIC.fullmatch(path.stem):
        return False
    for index, name in enumerate(sheet.header):
        is_id = re.fullmatch(r"id|(sample|example|image|item)_?idx?", loosely(name))
        if is_id and len({cell for _, cell in sheet.column(index)}) == len(sheet.rows) > 1:
            return True
    return re.search(r"(?<![a-z])(predictions|preds|submission)", path.stem.lower()) is not None


def _is_set(name: str) -> bool:
    return is_seed(name) or (names.is_setting(name) and not names.is_rate(name))


def _changes(sheet: Sheet, is_wanted: Callable[[str], bool]) -> bool:
    """Whether one of the wanted columns changes from line to line."""
    for index, name in enumerate(sheet.header):
        if is_wanted(name) and len({cell for _, cell in sheet.column(index)} - {""}) > 1:
            return True
    return False


def read_summaries(folder: Path, files: Collection[str]) -> list[Draft]:
    """The numbers in files such as results.json, which hold one object."""
    found: dict[str, float] = {}
    for path in sorted(folder / name for name in files if name.lower().endswith(".json")):
        is_small = GENERIC.fullmatch(path.stem) and path.stat().st_size < 2**20
        if is_small and re.search(_WORDS, path.stem.lower()) and not _is_log(path):
            content = settings_files.load(path)
            found.update(numbers_in(content) if isinstance(content, dict) else {})
    params = {
        k: parse_values.whole(v) for k, v in found.items() if is_seed(k) or names.is_setting(k)
    }
    summary = {name: value for name, value in found.items() if name not in params}
    return [Draft(params, summary)] if summary else []


def add_own_file(drafts: list[Draft], path: Path) -> None:
    """A file that is named after a log holds its settings, and may hold final results too."""
    if path.suffix == ".json" and _is_log(path):
        return
    for name, value in logged.settings(settings_files.load(path)).items():
        if isinstance(value, float) and names.is_result(name):
            drafts[-1].summary[name] = value
        else:
            for draft in drafts:
                draft.params.setdefault(name, value)


def read_history(path: Path) -> list[Draft]:
    """Keras's `history.history`, as people dump it: a list for each metric."""
    content = settings_files.load(path)
    draft = Draft(started=path.stat().st_mtime)
    for name, values in content.items() if isinstance(content, dict) else ():
        for step, value in enumerate(values if isinstance(values, list) else ()):
            _add_row(draft, {name: value}, step)
    draft.order_curves()
    return [draft] if draft.curves else []


def _add_row(draft: Draft, row: dict[str, Any], step: int) -> None:
    for name, value in numbers_in(row):
        draft.curves[name].add(step, value)


def is_ray_trial(folder: Path) -> bool:
    with (folder / "result.json").open("rb") as file:
        first = file.readline(2**24)
    return not first or b'"training_iteration"' in first


def read_ray_trial(folder: Path) -> Draft:
    """result.json has all that progress.csv and the event file have, host name included."""
    path = folder / "result.json"
    whole, _ = _whole_lines(path)
    draft = Draft(group=folder.parent.name)
    for line, row in json_records(str(path), whole):
        values = {name: value for name, value in row.items() if name not in _RAY}
        _add_row(draft, values, int(row.get("training_iteration", line)))
        draft.former_id, draft.wall_seconds = row.get("trial_id"), row.get("time_total_s")
        draft.started = draft.started or row.get("timestamp")
        draft.status = Status.DONE if row.get("done") else None
    if (folder / "error.txt").exists() and draft.status is None:
        draft.status = Status.FAILED
    elif not draft.curves:
        draft.status = Status.INTERRUPTED
    draft.order_curves()
    return draft


def read_trainer(folders: list[Path]) -> Draft:
    """The Trainer's state, from the latest of its output folder and its checkpoints."""
    paths = [folder / "trainer_state.json" for folder in folders]
    states = {path: settings_files.load(path) for path in paths if path.is_file()}
    path = max(states, key=lambda each: states[each].get("global_step", 0))
    state = states[path]
    draft = Draft(started=path.stat().st_mtime, epoch=state.get("epoch"))
    for row in state.get("log_history", ()):
        _add_row(draft, {k: v for k, v in row.items() if k != "step"}, row.get("step", 0))
    draft.order_curves()
    control = state.get("stateful_callbacks", {}).get("TrainerControl", {}).get("args", {})
    reached_end = state.get("global_step", 0) >= state.get("max_steps", 0)
    has_ended = (
        reached_end or control.get("should_training_stop") or "train_runtime" in draft.curves
    )
    draft.status = Status.DONE if has_ended else Status.INTERRUPTED
    for folder in [path.parent, *folders]:
        if (arguments := folder / "training_args.bin").is_file():
            draft.params = settings_files.of_trainer(arguments)
            break
    model = [each.name for each in path.parent.glob("*config.json")]
    draft.params = settings_files.in_folder(path.parent, model) | draft.params
    draft.params |= logged.settings(state.get("trial_params"))
    return draft
