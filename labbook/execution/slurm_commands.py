"""Slurm's own commands: what they inherit, and what they tell of a site and its queue."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

from labbook.errors import LabbookError

_OF_A_JOB = ("SLURM_", "SLURMD_", "SRUN_", "SUBMITIT_", "SQUEUE_")
"""Within an allocation these describe that job, and `srun` would take them for the new job's
options. SQUEUE_PARTITION and its like would hide live jobs, and we would take those for dead."""
_OF_THE_SITE = ("SLURM_CONF", "SLURM_JWT", "SLURM_SACK_", "SLURM_UMASK")
"""How to reach the controller, and who may read the logs. SLURM_CONF_SERVER is among them."""
_VARIABLE_NAMES = {"time": "TIMELIMIT", "mem": "MEM_PER_NODE", "array": "ARRAY_INX"}
"""The options of sbatch whose SBATCH_ variable is not named after them."""


@dataclass(frozen=True)
class Site:
    cluster: str
    array_size: int
    """The most jobs in one array; 1 where arrays are switched off."""


@cache
def site(cluster: str | None = None) -> Site:
    """The configuration of a cluster, or else of the one that this machine belongs to."""
    config = _ask("scontrol", cluster, "show", "config")
    limits = re.findall(r"\b(?:MaxArraySize|max_array_tasks) *= *(\d+)", config)
    name = re.search(r"^ClusterName *= *(\S+)", config, re.MULTILINE)
    if not name or not limits:
        raise LabbookError("`scontrol show config` names no ClusterName or no MaxArraySize.")
    return Site(name[1], max(1, min(map(int, limits))))


def array_size(clusters: str) -> int:
    """The largest array that each of these clusters takes."""
    sizes = []
    for name in clusters.split(","):
        # scontrol can ask only one cluster, and naming even our own needs accounting.
        sizes.append(
            site().array_size if name in (site().cluster, "all") else site(name).array_size
        )
    return min(sizes)


def queue(clusters: str | None) -> dict[str, str]:
    """The state of each of our jobs that is not over. Many clusters have no `sacct` to ask."""
    if clusters == site().cluster:
        clusters = None
    listing = _ask("squeue", clusters, "--noheader", "--array", "--all", "--me", "--format=%i %T")
    # With --clusters there are also headings and empty lines, in spite of --noheader.
    return dict(re.findall(r"^(\d\S*) (\S+)", listing, re.MULTILINE))


@contextmanager
def clean_environment(options: Collection[str] = ()) -> Iterator[None]:
    """Hide an enclosing job's variables, and those that would override these options of sbatch.

    Other SBATCH_ variables stay: sites have their users set the account that way.
    """
    overriding = set()
    for option in options:
        overriding.add("SBATCH_" + _VARIABLE_NAMES.get(option, option).upper().replace("-", "_"))
    hidden = {}
    for name in list(os.environ):
        if name in overriding or (name.startswith(_OF_A_JOB) and not name.startswith(_OF_THE_SITE)):
            hidden[name] = os.environ.pop(name)
    try:
        yield
    finally:
        os.environ.update(hidden)


def _ask(program: str, clusters: str | None, *arguments: str) -> str:
    if not shutil.which(program):
        raise LabbookError("Some of these runs are with Slurm. Collect them on the login node.")
    command = [program, f"--clusters={clusters}"] if clusters else [program]
    with clean_environment():
        done = subprocess.run([*command, *arguments], capture_output=True, text=True)
    if done.returncode != 0:
        where = f"on a login node of {clusters}" if clusters else "later"
        raise LabbookError(
            f"{' '.join(command)} failed: {done.stderr.strip().rstrip('.')}. "
            f"Any jobs go on; try again {where}."
        )
    return done.stdout
