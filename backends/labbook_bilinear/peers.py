"""Which runs may be compared with each other."""

from collections import defaultdict

from labbook.backend import StoredRun
from labbook_bilinear.config import config_of

MAY_DIFFER = {"seed", "hidden", "data", "test_fgsm_eps", "test_pgd_eps"}
"""Peers share their data, whatever its name, and test radii don't touch the weights."""


def comparable(run: StoredRun) -> dict[int, dict[int, StoredRun]]:
    """The run and the peers that were trained as it was, by width and seed: one of each."""
    groups: dict[int, dict[int, StoredRun]] = defaultdict(dict)
    for each in [*run.peers(differing=MAY_DIFFER), run]:
        groups[config_of(each).hidden][each.config.seed] = each
    return groups


def no_peers(run: StoredRun) -> str:
    """The message for a run that has nothing to be compared with."""
    return (
        f"Run {run.id} has not been compared with runs that differ from it only in seed and "
        f"width. Train some with: labbook sweep bilinear --from {run.id} --name seeds --seeds 5"
    )
