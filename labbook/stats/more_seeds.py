"""The commands that would add seeds to the runs of a comparison, and the time that they take."""

from __future__ import annotations

import math
import shlex
import statistics
from collections.abc import Sequence
from typing import Any

from labbook.formats import format_param
from labbook.grouping import grouped
from labbook.query.columns import order
from labbook.query.snapshot import Node, differing
from labbook.stats.samples import Stratum, rows_of
from labbook.stats.sweep_groups import SweepGroup


def count_seeds(stratum: Stratum) -> int:
    """How many there are at the level with the fewest. A run without a seed is one of its own."""
    counts = []
    for samples in grouped(stratum.samples, lambda sample: sample.levels).values():
        seeds = {
            each.seed if each.seed and None not in each.seed else each.unit for each in samples
        }
        counts.append(len(seeds))
    return min(counts)


def commands(
    group: SweepGroup, strata: Sequence[Stratum], seeds: int
) -> tuple[list[str], float | None]:
    """Sweeps that bring the units to so many seeds, with the same children on each new one, and
    the seconds that the missing runs would take one after the other."""
    snapshot, depth = strata[0].population.snapshot, strata[0].depth
    rows = [row for stratum in strata for row in rows_of(stratum.samples)]
    chains = [row.node.chain[depth:] for row in rows]
    generations = [list(dict.fromkeys(nodes)) for nodes in zip(*chains, strict=True)]
    units, have = generations[0], min(map(count_seeds, strata))
    times = [node.run.wall_seconds for nodes in generations for node in nodes]
    seconds = None
    if timed := [each for each in times if each is not None]:
        seconds = statistics.fmean(timed) * len(times) / have * max(seeds - have, 0)
    parents = {node.run.parent_id for node in units}
    if seeds <= have or len(parents) > 1 or any(node.run.imported for node in units):
        return [], seconds
    # A new name keeps this sweep as it was. The runs that it has are reused, not trained again.
    factor = strata[0].design.factors[0].name
    name = free_name(
        f"{group.sweeps[0] if group.sweeps else factor}-{seeds}-seeds", snapshot.sweeps
    )
    lines = [[*_sweep(units, name, parents.pop()), *_seed_flag(units, seeds)]]
    for nodes in generations[1:]:
        child = f"{name}-{nodes[0].run.backend}"
        lines.append(_sweep(nodes, child, name))
        if "seed" in differing(nodes):
            lines[-1] += ["--seed", _listed([node.run.params["seed"] for node in nodes])]
        name = child
    return [shlex.join(command) for command in lines], seconds


def _seed_flag(units: Sequence[Node], seeds: int) -> list[str]:
    """The seeds that there are, and the lowest others."""
    have = {node.run.params.get("seed") for node in units}
    if have <= set(range(seeds)):
        return ["--seeds", str(seeds)]
    wanted = dict.fromkeys([*sorted(have, key=order), *range(seeds)])
    return ["--seed", _listed(list(wanted)[:seeds])]


def free_name(wanted: str, taken: Any) -> str:
    names = (wanted, *(f"{wanted}-{number}" for number in range(2, len(taken) + 2)))
    return next(name for name in names if name not in taken)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _sweep(nodes: Sequence[Node], name: str, parent: str | None) -> list[str]:
    """Like the first of these runs, over all their settings but the seed."""
    first = nodes[0].run
    words = ["labbook", "sweep", first.backend, "--name", name, "--from", first.id]
    if parent is not None:
        words += ["--parent", parent]
    names = [each for each in differing(nodes) if each != "seed"]
    arms = list(
        dict.fromkeys(tuple(format_param(n.run.params.get(k)) for k in names) for n in nodes)
    )
    columns = list(zip(*arms, strict=True))
    if len(arms) == math.prod(len(set(values)) for values in columns):
        for setting, values in zip(names, columns, strict=True):
            words += [flag(setting), _listed(values)]
        return words
    for arm in arms:
        words += ["--arm", shlex.join(map("=".join, zip(names, arm, strict=True)))]
    return words


def _listed(values: Sequence[Any]) -> str:
    return ",".join(dict.fromkeys(map(format_param, values)))
