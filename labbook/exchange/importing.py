"""The steps of `import`: from a table or a folder to a batch of runs. Nothing is written here."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path

from labbook import logged
from labbook.errors import UsageError, unknown
from labbook.exchange import reshaping, tables
from labbook.exchange.batch import Batch, assemble, check_backend
from labbook.exchange.column_roles import Choices, lay_out, matching
from labbook.exchange.draft import Draft
from labbook.exchange.endings import mark_short_runs
from labbook.exchange.reading import read_sheet


@dataclass(frozen=True)
class Request:
    """What the user said about a source. The options of `labbook import` explain the fields."""

    backend: str | None = None
    choices: Choices = Choices()  # noqa: RUF009 - it is frozen
    wide: str | None = None
    mark: str | None = None
    encoding: str = "utf-8-sig"
    sheet: str | None = None
    keep_short: bool = False


def is_tracked(path: Path) -> bool:
    """Whether it is a folder of runs or a tracker's own file, as opposed to a table."""
    is_store = path.suffix in (".wandb", ".db", ".sqlite") or "tfevents" in path.name
    return path.is_dir() or (is_store and path.is_file())


def read_table(path: Path, request: Request) -> tuple[Batch, int]:
    """The runs in a file, and its number of rows."""
    from labbook.exchange import roundtrip

    choices = request.choices

    def is_header(names: list[str]) -> bool:
        is_from_api = {"config", "summary"} <= {name.lower() for name in names}
        return roundtrip.COLUMN in names or is_from_api or choices.is_header(names)

    sheet = read_sheet(path, is_header, request.encoding, request.sheet)
    count = len(sheet.rows)
    if roundtrip.COLUMN in sheet.header:
        batch = roundtrip.restore(sheet, request.mark)
        if request.backend or choices != Choices():
            batch.notes.append("This is labbook's export: its runs keep their backends and roles.")
        return batch, count
    sheet = reshaping.reshape(sheet)
    if request.wide:
        kept = [*choices.params, *choices.ignore, *choices.labels, *choices.unit, *choices.at]
        sheet = reshaping.stack(sheet, request.wide, choices.metrics, kept)
        choices = replace(choices, metrics=[request.wide])
    layout = lay_out(sheet, choices)
    drafts = tables.read_runs(sheet, layout, request.mark)
    backend = check_backend(request.backend)
    for draft in drafts:
        draft.project = backend
    if not request.keep_short:
        mark_short_runs([draft for draft in drafts if draft.curves], sheet.notes)
    if len(layout.metrics) > 1 and not any(each.params or each.curves for each in drafts):
        sheet.notes.append("To compare these columns with each other, import with --wide NAME.")
    batch = assemble(sheet.file, drafts, layout.unit, sheet.notes)
    batch.backend_is_stated = True
    return batch, count


def read_folder(path: Path, request: Request) -> Batch:
    from labbook.exchange.folders.tree import read_tree

    choices = request.choices
    if choices.at or choices.labels or choices.params or request.wide or request.sheet:
        raise UsageError("--at, --labels, --params, --wide and --sheet are for tables.")
    notes: list[str] = []
    drafts = read_tree(path, request.mark, request.encoding, notes)
    _leave_out(drafts, choices)
    source = _public_name(path.resolve() if path.is_dir() else path.resolve().parent)
    _name_backends(drafts, request.backend, source)
    if not request.keep_short:
        mark_short_runs(drafts, notes)
    if any(draft.named_by_path and draft.params for draft in drafts):
        notes.append(
            "Took settings from the folders' names, where the logs don't tell the runs apart."
        )
    batch = assemble(source, drafts, list(choices.unit), notes)
    batch.backend_is_stated = request.backend is not None
    batch.params_are_stated = bool(choices.ignore or choices.unit)
    return batch


def _public_name(folder: Path) -> str:
    """A home folder has its user's name, and TensorBoard's default one has the host's."""
    is_private = folder == Path.home() or re.match(
        r"[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d_", folder.name
    )
    return "runs" if is_private else folder.name


def _leave_out(drafts: list[Draft], choices: Choices) -> None:
    """Apply --metrics and --ignore."""
    results = {name for draft in drafts for name in [*draft.curves, *draft.summary]}
    params = {name for draft in drafts for name in draft.params}

    def named(patterns: list[str], names: set[str], kind: str) -> set[str]:
        for pattern in patterns:
            if not matching(pattern, names):
                raise unknown(kind, pattern, names)
        return {name for pattern in patterns for name in matching(pattern, names)}

    ignored = named(list(choices.ignore), results | params, "setting or result")
    kept = (named(list(choices.metrics), results, "result") or results) - ignored
    for draft in drafts:
        draft.params = {k: v for k, v in draft.params.items() if k not in ignored}
        draft.curves = {k: v for k, v in draft.curves.items() if k in kept}
        draft.summary = {k: v for k, v in draft.summary.items() if k in kept}


def _name_backends(drafts: list[Draft], backend: str | None, source: str) -> None:
    """The project, or else that of all the others, or else the folder's name."""
    projects = {draft.project for draft in drafts if draft.project}
    default = min(projects) if len(projects) == 1 else source
    if default == "runs":  # or messages would count "5 runs runs"
        default = "imported"
    for draft in drafts:
        if backend is None:
            draft.project = logged.backend_name(draft.project or default)
            continue
        if len(projects) > 1:  # they must stay apart under the one name
            draft.group = draft.group or draft.project
        draft.project = check_backend(backend)
