"""`--shard`: one machine's share of a sweep, and whether a lab book holds no more than a share."""

from __future__ import annotations

from labbook.errors import UsageError
from labbook.execution.implied_parents import ImpliedSpec
from labbook.execution.planned_runs import PlannedRun
from labbook.execution.progress import ProgressListener
from labbook.execution.spec import Spec
from labbook.registry import membership
from labbook.registry.database import Database
from labbook.registry.records import digest

Shard = tuple[int, int]
"""Which share, counted from 1, and of how many."""


def take_shard(
    book: Database,
    planned: list[PlannedRun],
    spec: Spec,
    specs: list[Spec],
    shard: Shard | None,
    listener: ProgressListener,
) -> tuple[list[PlannedRun], str | None]:
    """One machine's runs, and if there are others elsewhere, the sweep's `shard_of`."""
    # Children stay with the parents that this machine has trained.
    if parents := _lacking_whole(book, spec.parent):
        settings = spec.model_dump(mode="json")
        return planned, str(parents._replace(digest=digest([parents.digest, settings])))
    divided = {each.name for each in specs if each.name and not isinstance(each, ImpliedSpec)}
    # Implied parents are few and load quickly, so each machine makes them all.
    if shard is None or spec.parent in divided or isinstance(spec, ImpliedSpec):
        return planned, None
    index, count = shard
    identities = sorted({each.record.identity for each in planned})  # the same on every machine
    mine = set(identities[index - 1 :: count])
    listener.say("", f"Shard {index}/{count} of {spec.name} is {len(mine)} of {len(planned)} runs.")
    whole = membership.Whole(digest(identities), len(identities), spec.name or "")
    return [each for each in planned if each.record.identity in mine], str(whole)


def can_start(book: Database, spec: Spec, specs: list[Spec], listener: ProgressListener) -> bool:
    """Not from a sweep of which the lab book has only a share: its best run may be elsewhere."""
    if _lacking_whole(book, spec.base) is None:
        return True
    why = (
        f"Sweep {spec.name} starts from {spec.base}, of which this lab book has only a share. "
        "Merge the other shards first, or start from one run."
    )
    if spec.base not in {each.name for each in specs}:
        raise UsageError(why)
    listener.say("", why)  # the command is right, and goes on after the merge
    return False


def _lacking_whole(book: Database, sweep: str | None) -> membership.Whole | None:
    if sweep is None or not book.exists():
        return None
    with book.read() as db:
        marks = {each.name: each.shard_of for each in membership.sweep_records(db)}
        mark = marks.get(sweep)
        return membership.lacking_whole(db, mark) if mark else None
