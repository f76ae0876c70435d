"""Logs as they are found, and joining those that are of one training."""

from __future__ import annotations

import struct
from collections import defaultdict
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from labbook import logged
from labbook.exchange.batch import content
from labbook.exchange.draft import Draft
from labbook.exchange.folders.path_settings import settings_in_path
from labbook.formats import counted, join_words
from labbook.grouping import grouped
from labbook.registry.records import Status, digest


class Kind(IntEnum):
    """Where several tools logged one training, the first one's log is the main one."""

    WANDB = 0
    MLFLOW = 1
    RAY = 2
    TRAINER = 3
    TEXT = 4
    TENSORBOARD = 5
    SUMMARY = 6


@dataclass
class Found:
    kind: Kind
    folder: Path
    """For a log whose own name tells its run, the file without its suffix."""
    draft: Draft


def one_for_each_training(members: list[Found]) -> list[Found]:
    """The logs of the tool that has the most, filled in from the others' logs of those runs."""
    by_kind = grouped(sorted(members, key=lambda each: each.kind), lambda each: each.kind)
    logs = [each for kind, each in by_kind.items() if kind != Kind.SUMMARY]
    runs = max(logs or by_kind.values(), key=len)
    apart = []
    for others in by_kind.values():
        if others is runs:
            continue
        # A file that several trainings wrote to holds the last one's values.
        free = list(runs)
        for other in reversed(others):
            fitting = [run for run in free if run.folder == other.folder]
            if len(runs) == 1 or other.kind == Kind.TRAINER:
                fitting = runs
            if fitting:
                fitting[-1].draft.fill_from(other.draft)
                free = [run for run in free if run is not fitting[-1]]
            else:
                apart.append(other)
    for run in runs:
        # The Trainer's last checkpoint can be older than its end, which other logs show.
        names = {*run.draft.curves, *run.draft.summary}
        if run.kind == Kind.TRAINER and names & {"train_runtime", "train/train_runtime"}:
            run.draft.status = Status.DONE
    return runs + apart


def with_resumed_joined(found: list[Found], notes: list[str]) -> list[Found]:
    """A tracker's id can be in several folders: the run was resumed, or copied."""

    def known_by(log: Found) -> object:
        return log.draft.keys[0] if log.draft.keys else id(log)

    kept = []
    in_order = sorted(found, key=lambda each: each.draft.started or 0)
    for alike in grouped(in_order, known_by).values():
        copies = grouped(alike, lambda each: each.draft.started).values()
        first, *others = (max(each, key=lambda copy: copy.draft.last_step()) for each in copies)
        for other in others:
            # Offline, wandb can't look up where a run had got to, and counts from 0 again.
            starts = [curve.steps[0] for curve in other.draft.curves.values()]
            if first.kind == Kind.WANDB and first.draft.curves and 0 in starts:
                other.draft.shift_steps(first.draft.last_step() + 1)
                notes.append(
                    f"{other.folder} has the id of an earlier run and starts again at step 0, so "
                    "its points were appended. If it replaces that run, move the earlier one away."
                )
            first.draft.continue_with(other.draft)
        kept.append(first)
    return kept


def identify(run: Found) -> None:
    """A text log has no id. It is known again by its values, also once it has moved or grown."""
    draft = run.draft
    if draft.sample is None:
        first = draft.first_points() or draft.summary
        draft.sample = digest([str(run.folder), draft.params, first])
        draft.keys = [digest([draft.sample, content(draft)]), *draft.keys]
        draft.opening = digest([run.folder.name, draft.params, first])


def without_doubles(runs: list[Found], notes: list[str]) -> list[Found]:
    """Two tools may have logged one training to different places. Its losses give it away."""
    by_ending = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.kind):
        for name, curve in run.draft.curves.items():
            ending = curve.values[-3:]
            is_telling = len(set(ending)) == 3 and all(abs(value) < 1e38 for value in ending)
            if is_telling and logged.is_loss(name):
                by_ending[struct.pack("3f", *ending)].append(run)
    doubles = set()
    for first, *others in by_ending.values():
        if len({run.kind for run in [first, *others]}) == len(others) + 1:
            for other in others:
                if id(other) not in doubles and id(first) not in doubles:
                    first.draft.fill_from(other.draft)
                    doubles.add(id(other))
    if doubles:
        notes.append(f"Joined {counted(len(doubles), 'log')} to another tool's log of that run.")
    return [run for run in runs if id(run) not in doubles]


def without_copies(runs: list[Found], root: Path, notes: list[str]) -> list[Found]:
    """Logs with the same settings and curves, as in a backup, are one run: the least deep one."""
    first: dict[str, Found] = {}
    copies = {}
    for run in sorted(runs, key=lambda run: len(run.folder.parts)):
        fractions = (
            {v for v in each.values[-9:] if v % 1 > 0} for each in run.draft.curves.values()
        )
        if run.kind <= Kind.MLFLOW or all(len(values) < 3 for values in fractions):
            continue  # it has an id of its own, or could equal another by chance
        place = run.folder.relative_to(root)
        stated = settings_in_path(place.parts) | {"folder": None}  # seed0/ is no copy of seed1/
        settings = run.draft.params or run.folder.name
        known = first.setdefault(digest([stated, settings, content(run.draft)]), run)
        if known is not run:
            known.draft.keys += run.draft.keys
            copies[id(run)] = str(place)
    if copies:
        notes.append(
            "Left out as copies, with the settings and curves of another run: "
            f"{join_words(list(copies.values()), 3)}. If they are not, give each its seed."
        )
    return [run for run in runs if id(run) not in copies]
