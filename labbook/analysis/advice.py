"""When there is nothing to test: why not, and the sweeps that would give a test."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, get_args

from labbook import plugins
from labbook.analysis.findings import Findings, Test
from labbook.analysis.snapshot import Lineage, Snapshot
from labbook.analysis.subjects import Unrecorded
from labbook.errors import LabbookError, unknown
from labbook.formats import number, setting
from labbook.registry.records import Status

if TYPE_CHECKING:
    from labbook.backend import Backend

SEEDS = {"mannwhitney": 5, "kruskal": 5, "kendall": 5, "wilcoxon": 6}
"""Enough for a p below 0.05 between two levels."""
ENOUGH = {"mannwhitney": "4 v 4", "kruskal": "4 in each", "kendall": "5 or 6", "wilcoxon": "6"}


def why_hopeless(test: Test) -> list[str]:
    """A note if the values are constant, or too few for any p below 0.05."""
    if not test.hopeless:
        return []
    if not test.outcome.constant:
        sizes = " v ".join(map(str, test.n)) if isinstance(test.n, list) else test.n
        equal = test.name == "wilcoxon" and any(a == b for a, b in zip(*test.samples, strict=True))
        return [
            f"n = {sizes}{', less the equal pairs,' * equal} is too small for any p below 0.05, "
            f"which takes {ENOUGH[test.name]}."
        ]
    if len({value for sample in test.samples for value in sample}) > 1 and test.name == "wilcoxon":
        return [f"{test.metric} is constant within every pair."]
    name, sample = test.metric, test.samples[-1]
    if len(set(sample)) > 1:
        name, sample = test.by, test.samples[0]
    return [f"{name} is constant at {number(sample[0])}."]


def unrecorded(
    snapshot: Snapshot, error: Unrecorded, metric: str, factor: str, test: str
) -> Findings:
    """No run has the metric. Say how to get it if a backend reports it; else it is misspelt."""
    backends = _backends()
    prefix, _, name = metric.rpartition(".")
    owners = [b for b, kind in backends.items() if name in kind.reports and prefix in ("", b)]
    if not owners:
        if "Did you mean" in str(error) or "[" in metric:
            raise error
        reported = {each for kind in backends.values() for each in kind.reports}
        hinted = unknown("result", metric, reported)
        raise hinted if "Did you mean" in str(hinted) else error
    chains = [_chain(owner, backends) for owner in owners]
    fitting = [chain for chain in chains if _owner(chain, factor, backends) is not None] or chains
    present = {lineage.backend for lineage in snapshot.lineages}
    chain = max(fitting, key=lambda names: len(present.intersection(names)))
    fields = {field for each in chain for field in backends[each].model_fields}
    if test != "kendall" and not {factor, factor.rpartition(".")[2].replace("-", "_")} & fields:
        if factor not in ("layer", "data") and not factor.startswith("at."):
            raise unknown("column", factor, fields)
    notes = [f"Nothing to test yet: no {chain[-1]} run has {metric}."]
    if any(
        n.run.backend == chain[-1] and n.run.status == Status.DONE for n in snapshot.nodes.values()
    ):
        notes.append("`labbook eval RUN|SWEEP` computes measures that finished runs lack.")
    return Findings([], notes, _commands(snapshot, chain, factor, test, backends))


def completed(
    findings: Findings, snapshot: Snapshot, lineages: Sequence[Lineage], factor: str, test: str
) -> Findings:
    """Add the commands, if no test has enough runs."""
    if not findings.families:
        findings.notes.insert(0, "Nothing to test yet.")
    if all(each.hopeless and not each.outcome.constant for each in findings.tests):
        chain = [level.backend for level in lineages[-1].chain]
        if set(chain) <= plugins.installed().keys():
            findings.commands = _commands(snapshot, chain, factor, test, _backends(chain))
    return findings


def _backends(names: Sequence[str] | None = None) -> dict[str, type[Backend]]:
    found = {}
    for name in names or plugins.installed():
        with suppress(LabbookError):  # a broken plugin harms only itself
            found[name] = plugins.backend(name)
    return found


def _chain(name: str, backends: dict[str, type[Backend]]) -> list[str]:
    parent = backends[name].parent_backend
    return [*_chain(parent, backends), name] if parent and parent in backends else [name]


def _owner(chain: Sequence[str], factor: str, backends: dict[str, type[Backend]]) -> str | None:
    prefix, _, name = factor.replace("-", "_").rpartition(".")
    fitting = (b for b in chain if b in backends and prefix in ("", b))
    return next((each for each in fitting if name in backends[each].model_fields), None)


def _commands(
    snapshot: Snapshot, chain: list[str], factor: str, test: str, backends: dict[str, type[Backend]]
) -> list[str]:
    """A sweep of the factor's owner around its newest run, and sweeps of children on that."""
    if (owner := _owner(chain, factor, backends)) is None:
        return []
    field = factor.replace("-", "_").rpartition(".")[2]
    done = [n.run for n in snapshot.nodes.values() if n.run.status == Status.DONE and n.run.version]
    newest = {run.backend: run for run in done}
    config = newest[owner].params if owner in newest else {}
    used = sorted(
        {
            run.params[field]
            for run in done
            if run.backend == owner and _is_scalar(run.params.get(field))
        },
        key=str,
    )
    if len(levels := _levels(backends[owner], field, config, used)) < 2:
        return []
    start = chain.index(owner)
    name = next(
        n for i in range(1, 10**6) if (n := f"{field}{f'-{i}' * (i > 1)}") not in snapshot.sweeps
    )
    first = ["labbook", "sweep", owner, "--name", name]
    first += ["--from", newest[owner].id] if owner in newest else []
    first += [f"--{field.replace('_', '-')}", ",".join(levels), "--seeds", str(SEEDS[test])]
    commands = [["labbook", "run", each] for each in chain[:start] if each not in newest] + [first]
    for child in chain[start + 1 :]:
        commands.append(["labbook", "sweep", child, "--name", f"{name}-{child}", "--parent", name])
        name = f"{name}-{child}"
    return [shlex.join(command) for command in commands]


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
    return [setting(each) for each in sorted(accepted[:2])]
