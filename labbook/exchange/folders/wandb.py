"""The run folders of Weights & Biases, online and offline."""

from __future__ import annotations

import json
import re
import struct
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from labbook import logged
from labbook.errors import LabbookError
from labbook.exchange.draft import Draft, numbers_in
from labbook.exchange.folders import library, settings_files
from labbook.exchange.parse_values import moment
from labbook.exchange.reading import json_records, read_text
from labbook.registry.records import Status

FOLDER = re.compile(r"(?:offline-|dry)?run-\d{8}_\d{6}-(?P<id>.+)")
_MAGIC, _BLOCK = b":W&B", 32768
_HEADER = struct.Struct("<IHB")
"""Of a fragment: its checksum, length and kind."""
_WHOLE, _LAST = 1, 4
_EXITS = {0: Status.DONE, 255: Status.INTERRUPTED}
"""255 is Ctrl-C."""


def read_folder(folder: Path, notes: list[str]) -> Draft | None:
    """The run in its .wandb file or, where that was not kept, in the files beside it."""
    named = FOLDER.fullmatch(folder.name)
    draft = Draft(former_id=named["id"] if named else folder.name)
    logs = [path for path in sorted(folder.glob("*.wandb")) if path.stat().st_size]
    if logs:
        _read_log(logs[0], draft, notes)
    else:
        _read_files(folder / "files" if (folder / "files").is_dir() else folder, draft)
    if not (draft.params or draft.curves or draft.summary or draft.project):
        return None
    draft.order_curves()
    draft.name = draft.name or draft.former_id
    # Users choose ids such as "baseline", which recur in other projects.
    is_random = re.fullmatch(r"[a-z0-9]{8}", draft.former_id or "") is not None
    draft.sample = f"wandb {draft.former_id} {'' if is_random else draft.project}"
    draft.keys = [draft.sample]
    return draft


def _records(path: Path, notes: list[str]) -> Iterator[bytes]:
    """The file is a LevelDB log. The wandb package has its messages, but no longer a reader."""
    with path.open("rb") as file:
        block, at, record = file.read(_BLOCK), _HEADER.size, b""
        if not block.startswith(_MAGIC):
            raise LabbookError(f"{path} is not a wandb log. If it is in Git LFS, fetch it first.")
        while block:
            while at + _HEADER.size <= len(block):
                checksum, length, kind = _HEADER.unpack_from(block, at)
                at += _HEADER.size + length
                fragment = block[at - length : at]
                if zlib.crc32(fragment, zlib.crc32(bytes([kind]))) != checksum:
                    notes.append(f"{path} is cut off or damaged. It was read up to there.")
                    return
                record += fragment
                if kind in (_WHOLE, _LAST):
                    yield record
                    record = b""
            block, at = file.read(_BLOCK), 0


def _read_log(path: Path, draft: Draft, notes: list[str]) -> None:
    parse = library("wandb.proto.wandb_internal_pb2", "wandb's runs").Record.FromString
    config: dict[str, Any] = {}
    draft.status = Status.INTERRUPTED  # until it has an exit code
    for record in map(parse, _records(path, notes)):
        match record.WhichOneof("record_type"):
            case "history":
                row = _nested(record.history.item)
                _add_row(draft, row, row.get("_step", record.history.step.num))
            case "summary":
                draft.summary.update(numbers_in(_nested(record.summary.update)))
                for item in record.summary.remove:
                    draft.summary.pop(item.key or ".".join(item.nested_key), None)
            case "config":
                _nested(record.config.update, config)
            case "run":
                _nested(record.run.config.update, config)
                _describe(draft, record.run)
            case "exit":
                draft.status = _EXITS.get(record.exit.exit_code, Status.FAILED)
    config.pop("_wandb", None)
    draft.params |= logged.settings(config)


def _nested(items: Iterable[Any], into: dict[str, Any] | None = None) -> dict[str, Any]:
    found = {} if into is None else into
    for item in items:
        *path, last = item.nested_key or [item.key]
        level = found
        for key in path:
            if not isinstance(level.get(key), dict):
                level[key] = {}
            level = level[key]
        level[last] = json.loads(item.value_json or "null")
    return found


def _add_row(draft: Draft, row: dict[str, Any], step: int) -> None:
    draft.wall_seconds = row.get("_runtime", draft.wall_seconds)
    for name, value in numbers_in(row):
        draft.curves[name].add(int(step), value)
        draft.summary.pop(name, None)


def _describe(draft: Draft, run: Any) -> None:
    draft.former_id = run.run_id or draft.former_id
    draft.project = run.project or draft.project
    draft.group = run.run_group or run.sweep_id or draft.group
    draft.name = run.display_name or draft.name
    draft.note = run.notes or draft.note
    draft.tags = list(run.tags)
    if run.job_type:  # or an evaluation would pass for a repeat of its training
        draft.params["job_type"] = run.job_type
    draft.commit = run.git.commit or draft.commit
    draft.started = draft.started or run.start_time.ToMicroseconds() / 1e6


def _read_files(folder: Path, draft: Draft) -> None:
    def read(name: str) -> dict[str, Any]:
        content = settings_files.load(folder / name) if (folder / name).is_file() else None
        return content if isinstance(content, dict) else {}

    config = read("config.yaml")
    config.pop("_wandb", None)
    values = {name: each.get("value") for name, each in config.items() if isinstance(each, dict)}
    draft.params = logged.settings(values)
    if (history := folder / "wandb-history.jsonl").is_file():
        for line, row in json_records(str(history), read_text(history, "utf-8-sig")):
            _add_row(draft, row, row.get("_step", line - 1))
    summary, metadata = read("wandb-summary.json"), read("wandb-metadata.json")
    draft.summary = dict(numbers_in(summary))
    draft.wall_seconds = summary.get("_runtime")
    draft.started = moment(metadata.get("startedAt"))
    draft.commit = (metadata.get("git") or {}).get("commit")
