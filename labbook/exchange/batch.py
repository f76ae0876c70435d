"""Gives drafts their ids, identities and parents. All imports pass through here."""

from __future__ import annotations

import hashlib
import math
import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from labbook import logged
from labbook.errors import UsageError
from labbook.exchange import units
from labbook.exchange.draft import Draft
from labbook.exchange.parse_values import whole
from labbook.exchange.sheets import lines
from labbook.formats import join_words
from labbook.grouping import grouped
from labbook.registry.records import (
    NO_BACKEND,
    RunRecord,
    Status,
    UserNote,
    canonical,
    digest,
    new_id,
)

BACKEND_NAME = re.compile(r"[^\W\d][\w-]*")


@dataclass
class Batch:
    """Runs by id, parents first. An id comes from the source, so it is the same each time."""

    file: str
    runs: dict[str, RunRecord] = field(default_factory=dict)
    drafts: dict[str, Draft] = field(default_factory=dict)
    user_notes: dict[str, list[UserNote]] = field(default_factory=dict)
    sweep_notes: dict[str, list[UserNote]] = field(default_factory=dict)
    unit: list[str] = field(default_factory=list)
    backend_is_stated: bool = False
    params_are_stated: bool = False
    """What the user states also applies to runs that are here already; a default does not."""
    notes: list[str] = field(default_factory=list)
    """What the user should know about how it was read."""
    now: float = field(default_factory=time.time)

    def add(
        self, backend: str, draft: Draft, parent: RunRecord | None, sample: object = None
    ) -> RunRecord:
        """Add a run. Those with equal settings and `sample` are repeats, which count once.

        A table's ids must stay as they are, or a file from an earlier release would count twice.
        """
        params, status = draft.params, draft.status or Status.DONE

        def identify(settings: Mapping[str, Any]) -> str:
            above = parent and parent.identity
            return digest(["imported", backend, _normalized(settings), above, sample])

        identity = identify(params)
        if draft.keys:
            run_id = new_id(draft.keys[0])
        else:
            parent_id = parent and parent.id
            run_id = new_id(digest([identity, parent_id, status, draft.former_id, content(draft)]))
        if sample is None and "seed" in params:  # a table keeps its column of times or job ids
            identity = identify(logged.without_stamps(params))
        data = str(params["data"]) if "data" in params else parent and parent.data_name
        run = RunRecord(
            id=run_id,
            backend=backend,
            version=NO_BACKEND,
            identity=identity,
            parent_id=parent.id if parent else None,
            status=str(status),
            data_name=data or None,
            data_fingerprint=digest(["imported", data]) if data else None,
            synthetic=False,
            created=draft.started or self.now,
            progress=float(status == Status.DONE),
            wall_seconds=draft.wall_seconds,
            name=draft.name,
            params=params,
            sweeps=_as_names([draft.group or ""]),
            tags=_as_names(draft.tags),
        )
        self.drafts[run_id] = draft
        if draft.note:
            self.user_notes[run_id] = [UserNote(run.created, draft.note)]
        return self.runs.setdefault(run_id, run)


def content(draft: Draft) -> list[str]:
    """Hashes of a run's results and curves."""
    found = [digest([r.name.lower(), _normalized(r.at), r.value + 0.0]) for r in draft.results()]
    for name, curve in draft.curves.items():
        points = hashlib.sha256(curve.steps.tobytes() + curve.values.tobytes())
        found.append(digest([name.lower(), points.hexdigest()]))
    return sorted(found)


def _normalized(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: whole(value) for name, value in values.items()}


def _as_names(texts: Sequence[str]) -> list[str]:
    return sorted(set(filter(None, map(logged.sweep_name, texts))))


def check_backend(backend: str | None) -> str:
    if backend is None or not BACKEND_NAME.fullmatch(backend) or backend == "at":
        raise UsageError(
            "Name the kind of model with --backend, as one word of your choice such as my_sae."
        )
    return backend


def assemble(source: str, drafts: list[Draft], unit: list[str], notes: list[str]) -> Batch:
    """The runs of these drafts, each of which names its backend as `project`."""
    batch = Batch(source, notes=notes)
    seen: Counter[str] = Counter()
    for backend, members in grouped(drafts, lambda draft: str(draft.project)).items():
        parents = _add_units(batch, backend, members, unit)
        for draft in members:
            parent, settings = parents.get(id(draft)), draft.params
            if parent:
                draft.params = {k: v for k, v in settings.items() if k not in parent.params}
            if draft.curves and not draft.keys:
                draft.opening = digest([backend, _normalized(settings), draft.first_points()])
            run = batch.add(backend, draft, parent, _sample(draft, settings, seen))
            if _diverged(draft):
                run.status = Status.DIVERGED.value
    _note_repeats(batch)
    return batch


def _sample(draft: Draft, settings: dict[str, Any], seen: Counter[str]) -> object:
    if draft.keys:
        # Folders' names may leave out what was changed, so a seed in them makes no repeat.
        own = draft.sample if draft.named_by_path else logged.sample(draft.params, draft.sample)
        return [draft.group, own]  # the group may be all that tells a baseline from its rival
    if "seed" in draft.params:
        return None
    if draft.former_id is not None:
        return draft.former_id
    # Nothing names this replicate, so its values do. Equal rows are numbered.
    values = [sorted((r.name.lower(), canonical(r.at), r.value) for r in draft.results())]
    key = canonical([settings, values])
    seen[key] += 1
    return [values, seen[key]]


def _diverged(draft: Draft) -> bool:
    if draft.curves:
        return logged.diverged(draft.last_values()) is not None
    losses = [value for name, value in draft.summary.items() if logged.is_loss(name)]
    return draft.status in (None, Status.DONE) and not all(map(math.isfinite, losses))


def _add_units(
    batch: Batch, backend: str, drafts: list[Draft], unit: list[str]
) -> dict[int, RunRecord]:
    """Each draft's parent, by the draft's `id`."""
    if not unit and (unit := units.from_seeds(drafts, backend)):
        drafts = [draft for draft in drafts if all(name in draft.params for name in unit)]
        batch.notes.append(
            f"The seeds are nested, so runs with the same {join_words(unit)} count as one model. "
            f"If that is wrong, name its columns with --unit, or add --unit {units.NO_UNIT}."
        )
    if unit in ([], [units.NO_UNIT]):
        return {}
    batch.unit = unit
    kind = unit[0]
    if unit[1:] or kind in (backend, "seed", "at") or not BACKEND_NAME.fullmatch(kind):
        kind = "unit" if backend != "unit" else "model"
    found, owned = units.divide(batch.file, drafts, unit, batch.notes)
    parents: dict[int, RunRecord] = {}
    for model, runs in found:
        parents |= dict.fromkeys(map(id, runs), batch.add(kind, model, None))
    shared = [name for name in owned if name not in unit]
    varying = list(dict.fromkeys(k for draft in drafts for k in draft.params if k not in owned))
    batch.notes.append(
        f'{len(found)} units became "{kind}" runs. Constant within each: '
        f"{join_words(shared, 12) or 'nothing'}. "
        f"Varying within them: {', '.join(varying) or 'nothing'}."
    )
    return parents


def _note_repeats(batch: Batch) -> None:
    done = [run for run in batch.runs.values() if run.status == Status.DONE]
    done = [run for run in done if logged.sample(run.params, run.id) is None]
    alike = grouped(done, lambda run: run.identity).values()
    repeats = [batch.drafts[run.id] for runs in alike for run in runs[1:]]
    if repeats:
        where = lines([draft.line for draft in repeats])
        if not repeats[0].line:
            where = join_words([draft.name or "one without a name" for draft in repeats])
        batch.notes.append(
            "These repeat the settings and seed of an earlier run, and statistics count only "
            f"the newest: {where}. If they are separate samples, add --ignore seed."
        )
