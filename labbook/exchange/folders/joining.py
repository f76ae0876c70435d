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
from labbook.formats import counted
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
        # A file that several trainings wrote to holds the last one's values.
        free = [] if others is runs else list(runs)
        for other in [] if others is runs else reversed(others):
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
        if {"train_runtime", "train/train_runtime"} & {*run.draft.curves, *run.draft.summary}:
            run.draft.status = Status.DONE if run.kind == Kind.TRAINER else run.draft.status
    return runs + apart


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
