"""TensorBoard's event files."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from labbook import logged
from labbook.exchange.draft import Draft
from labbook.exchange.folders import library
from labbook.exchange.reshaping import python_value
from labbook.registry.records import Status, digest

FILE = re.compile(r".*tfevents\.(?:\d+\.(?P<host>.+?)(?:\.\d+\.\d+(?:\.v2)?)?|.*)")
_SPLITS = ("train", "training", "val", "valid", "validation", "eval", "test")
_FRAMING = 16
"""The bytes around each record: its length and two checksums."""


def read_file(path: Path, notes: list[str]) -> tuple[Path, list[Draft]]:
    """The folder of the run that this file is part of, and the trainings in the file."""
    what = "TensorBoard's event files"
    loader = library("tensorboard.backend.event_processing.event_file_loader", what)
    parse = library("tensorboard.compat.proto.event_pb2", what).Event.FromString
    draft, kinds = Draft(), dict[str, str]()
    size, read, now = path.stat().st_size, 0, 0.0
    for record in loader.RawEventFileLoader(str(path)).Load():
        event = parse(record)
        read += len(record) + _FRAMING
        now = event.wall_time
        draft.started = draft.started or now
        for value in event.summary.value:
            if value.HasField("simple_value"):
                draft.curves[value.tag].add(event.step, value.simple_value)
            else:
                _take_tensor(draft, event.step, value, kinds)
    if read < size:
        draft.status = Status.INTERRUPTED
        notes.append(f"{path} is cut off or damaged after {read:,} of {size:,} bytes.")
    placeholder = draft.curves.get("hp_metric")
    if placeholder and placeholder.values[0] == -1:
        del placeholder.steps[0], placeholder.values[0]
    draft.curves = {name: curve for name, curve in draft.curves.items() if curve.steps}
    if draft.params and all(list(curve.steps) == [0] for curve in draft.curves.values()):
        draft.summary, draft.curves = draft.last_values(), {}  # as `add_hparams` writes results
    draft.wall_seconds = now - (draft.started or now) or None
    draft.sample = digest(["tensorboard", path.name, draft.started])
    folder = _run_folder(path.parent, draft)
    trainings = draft.trainings()
    for number, training in enumerate(trainings):
        training.keys = [digest([draft.sample, number])]
    return folder, trainings


def _take_tensor(draft: Draft, step: int, value: Any, kinds: dict[str, str]) -> None:
    # Only a tag's first value need say which plugin it is for.
    kind = kinds.setdefault(value.tag, value.metadata.plugin_data.plugin_name)
    tensor = value.tensor
    if kind == "hparams":
        plugin = library("tensorboard.plugins.hparams.plugin_data_pb2", "TensorBoard's settings")
        data = plugin.HParamsPluginData.FromString(value.metadata.plugin_data.content)
        for name, each in data.session_start_info.hparams.items():
            setting = getattr(each, each.WhichOneof("kind") or "string_value")
            if isinstance(setting, float) and setting.is_integer():
                setting = int(setting)  # all its numbers are floats
            if isinstance(setting, str):
                setting = python_value(setting)
            draft.params |= logged.settings({name: setting})
    elif kind == "text" and value.tag == "args/text_summary":  # the Hugging Face Trainer's
        draft.params |= logged.settings(python_value(tensor.string_val[0].decode(errors="replace")))
    elif kind in ("scalars", "") and value.HasField("tensor") and not tensor.string_val:
        numbers = tensor.float_val or tensor.double_val
        if not numbers:
            numbers = (
                library("tensorboard.util.tensor_util", "tensors").make_ndarray(tensor).ravel()
            )
        if len(numbers) == 1:
            draft.curves[value.tag].add(step, float(numbers[0]))


def _run_folder(folder: Path, draft: Draft) -> Path:
    """Some writers put a part of a run in a folder of its own. Its name then joins the curves'."""
    if draft.params and re.fullmatch(r"\d{9,}\.\d+", folder.name):  # `add_hparams`
        return folder.parent
    if folder.name in _SPLITS:  # Keras
        draft.curves = {f"{folder.name}/{name}": curve for name, curve in draft.curves.items()}
        return folder.parent
    if len(draft.curves) == 1:  # `add_scalars`
        [(tag, curve)] = draft.curves.items()
        start = f"{tag.replace('/', '_')}_"
        if folder.name.startswith(start) and any(folder.parent.glob("*tfevents*")):
            draft.curves = {f"{tag}/{folder.name.removeprefix(start)}": curve}
            return folder.parent
    return folder


def join(parts: Iterable[Draft]) -> list[Draft]:
    """The trainings in one folder's files. A later file resumes the last, or starts over."""
    trainings: list[Draft] = []
    for part in sorted(parts, key=lambda part: part.started or 0):
        if not (part.curves or part.summary or part.params):
            continue
        if trainings and not _starts_over(trainings[-1], part):
            run = trainings[-1]
            cut_off = run.status if run.last_step() >= part.last_step() else None
            run.continue_with(part)
            run.status = part.status or cut_off
            run.wall_seconds = (run.wall_seconds or 0) + (part.wall_seconds or 0) or None
        else:
            trainings.append(part)
    return [each for each in trainings if each.curves or each.summary]


def _starts_over(run: Draft, part: Draft) -> bool:
    if run.summary.keys() & part.summary.keys():
        return True
    shared = run.curves.keys() & part.curves.keys()
    if not shared:
        # Other settings open the next training, though it has no curves yet.
        return any(run.params.get(name, value) != value for name, value in part.params.items())
    first = min(run.curves[name].steps[0] for name in shared)
    is_only_a_test = first == run.last_step() > min(c.steps[0] for c in run.curves.values())
    return min(part.curves[name].steps[0] for name in shared) <= first and not is_only_a_test
