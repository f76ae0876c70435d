"""When there is nothing to test: why not, and the pilot sweeps that would give a test."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, get_args

from labbook import plugins
from labbook.errors import LabbookError, unknown
from labbook.formats import format_param
from labbook.query.columns import order
from labbook.query.metric_lookup import Unrecorded
from labbook.query.snapshot import Lineage, Snapshot
from labbook.registry.records import RunRecord, Status
from labbook.stats.findings import Findings
from labbook.stats.more_seeds import flag, free_name
from labbook.stats.notes import Note
from labbook.stats.tests import WILCOXON, Layout, Test

if TYPE_CHECKING:
    from labbook.backend import Backend

    Backends = dict[str, type[Backend]]


def unrecorded(
    snapshot: Snapshot, error: Unrecorded, metric: str, factor: str, test: Test
) -> Findings:
    """No run has the metric. Say how to get it if a backend reports it; else it is misspelt."""
    backends = _backends()
    prefix, _, name = metric.rpartition(".")
    owners = [b for b, kind in backends.items() if name in kind.reports and prefix in ("", b)]
    reported = {each for kind in backends.values() for each in kind.reports}
    if not owners:
        near = get_close_matches(metric, reported) and not error.suggestions
        raise unknown("result", metric, reported) if near else error
    chains = [_chain(owner, backends) for owner in owners]
    fitting = [chain for chain in chains if _owner(chain, factor, backends) is not None] or chains
    present = {lineage.backend for lineage in snapshot.lineages}
    chain = max(fitting, key=lambda names: len(present.intersection(names)))
    fields = {field for each in chain for field in backends[each].model_fields}
    if _field(factor) not in fields | reported and get_close_matches(factor, fields):
        raise unknown("column", factor, fields)  # any other name may be a coordinate
    notes = [Note(f"Nothing to test yet: no {chain[-1]} run has {metric}.")]
    if any(run.backend == chain[-1] for run in _finished(snapshot)):
        notes.append(Note("`labbook eval RUN|SWEEP` computes measures that finished runs lack."))
        return Findings([], notes, [])
    commands = _commands(snapshot, chain, factor, test, backends)
    # A factor of the same backend might not go with these settings.
    if commands and _owner(chain, factor, backends) != chain[-1]:
        for field, value in backends[chain[-1]].pilots.get(name, {}).items():
            commands[-1] += " " + shlex.join([flag(field), format_param(value)])
    return Findings([], notes, commands)


def is_reported(metric: str) -> bool:
    """Whether an installed backend has a result of this name."""
    return any(metric in backend.reports for backend in _backends().values())


def completed(
    findings: Findings, snapshot: Snapshot, lineages: Sequence[Lineage], factor: str, test: Test
) -> Findings:
    """Add the commands, if no test has enough runs."""
    if not findings.families and not findings.notes:
        text = "No run with that result matches. Check --where and --sweep with `ls`."
        findings.notes = [Note(text)]
        return findings
    if not findings.families:
        findings.notes.insert(0, Note("Nothing to test yet."))
    if all(each.untestable and not each.outcome.constant for each in findings.tests):
        chain = [level.backend for level in lineages[-1].chain]
        trained = any(not node.run.imported for node in lineages[-1].nodes)
        if trained and set(chain) <= plugins.installed().keys():
            findings.commands = _commands(snapshot, chain, factor, test, _backends(chain))
    return findings


def _backends(names: Sequence[str] | None = None) -> Backends:
    found = {}
    for name in names or plugins.installed():
        if backend := plugins.usable(name):
            found[name] = backend
    return found


def _chain(name: str, backends: Backends) -> list[str]:
    parent = next(iter(backends[name].parent_backends()), None)
    return [*_chain(parent, backends), name] if parent and parent in backends else [name]


def _owner(chain: Sequence[str], factor: str, backends: Backends) -> str | None:
    prefix, name = factor.rpartition(".")[0], _field(factor)
    fitting = (b for b in chain if b in backends and prefix in ("", b))
    return next((each for each in fitting if name in backends[each].model_fields), None)


def _commands(
    snapshot: Snapshot, chain: list[str], factor: str, test: Test, backends: Backends
) -> list[str]:
    """A sweep of the factor's owner around its newest run, and sweeps of children on that."""
    owner = _owner(chain, factor, backends)
    done = [run for run in _finished(snapshot) if not run.imported]
    own = [run for run in done if run.backend == (owner or chain[0])]
    if owner is None:  # for a correlation, seeds alone make results vary
        owner, field, flags = chain[0], "seeds", []
        enough = test.layout == Layout.POINTS
    else:
        field = _field(factor)
        used = [run.params.get(field) for run in reversed(own)]
        levels = _levels(backends[owner], field, own[-1].params if own else {}, used)
        flags = [flag(field), ",".join(levels)]
        enough = len(levels) == 2 and field != "seed"
    if not enough:
        return []
    name = free_name(field, snapshot.sweeps)
    # A pilot that can give a test. How many seeds are worth running is for `stats power` to say.
    pilot = WILCOXON.fewest if test.layout in (Layout.POINTS, Layout.PAIRS) else test.fewest + 1
    position, present = chain.index(owner), {run.backend for run in done}
    commands = [["run", ancestor] for ancestor in chain[:position] if ancestor not in present]
    commands.append(["sweep", owner, "--name", name, *(["--from", own[-1].id] if own else [])])
    commands[-1] += flags
    seeded = len(commands) - 1
    if backends[owner].deterministic and chain[position + 1 :]:
        seeded += 1  # its own seeds would all be one model
    elif backends[owner].deterministic:
        return []
    for child in chain[position + 1 :]:
        like = [["--from", run.id] for run in done if run.backend == child] or [[]]
        commands.append(["sweep", child, "--name", f"{name}-{child}", "--parent", name, *like[-1]])
        name = f"{name}-{child}"
    commands[seeded] += ["--seeds", str(pilot)]
    return [shlex.join(["labbook", *command]) for command in commands]


def _finished(snapshot: Snapshot) -> list[RunRecord]:
    return [node.run for node in snapshot.nodes.values() if node.run.status == Status.DONE]


def _field(factor: str) -> str:
    return factor.rpartition(".")[2].replace("-", "_")


def _is_scalar(value: Any) -> bool:
    return isinstance(value, int | float | str)


def _levels(
    backend: type[Backend], field: str, config: dict[str, Any], used: Sequence[Any]
) -> list[str]:
    """Two values that the backend accepts: those in use, else the default and a neighbour."""
    info = backend.model_fields[field]
    value = config.get(field, info.default)
    candidates = [value, *used, *filter(_is_scalar, get_args(info.annotation))]
    if isinstance(value, bool):
        candidates += [not value]
    elif isinstance(value, int):
        candidates += [2 * value or 1, value // 2]
    elif isinstance(value, float):
        candidates += [0.0, float(f"{value / 10:.3g}") or 0.1]
    accepted = []
    for candidate in dict.fromkeys(filter(_is_scalar, candidates)):
        with suppress(ValueError, LabbookError):
            backend.model_validate({**config, field: candidate})
            accepted.append(candidate)
    return [format_param(each) for each in sorted(accepted[:2], key=order)]
