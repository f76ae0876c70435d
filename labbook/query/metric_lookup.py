"""Which runs a question is about: those that own its metric."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from labbook.errors import UnknownName, UsageError
from labbook.query.columns import Ambiguous, Catalog, Column, no_such_column
from labbook.query.snapshot import Lineage, Snapshot


class NoResult(UsageError):
    """A name was given as a metric, but is no result."""


class Unrecorded(NoResult):
    """No run has a name. It may be misspelt, or belong to a backend that has no runs yet."""

    def __init__(self, name: str, error: UnknownName) -> None:
        super().__init__(str(error))
        self.name = name
        self.suggestions = error.suggestions


def owners(snapshot: Snapshot, metric: str, option: str = "--metric") -> dict[Lineage, Column]:
    """The lineages whose own runs have a result, or a cost such as `wall_seconds`."""
    catalogs = [Catalog(lineage) for lineage in snapshot.lineages]
    named = {catalog.lineage: _as_metric(catalog, metric, option) for catalog in catalogs}
    if not any(c.has(metric) for c in catalogs):
        raise Unrecorded(metric, no_such_column(metric, catalogs, "result"))
    found = {each: c for each, c in named.items() if c and c.depth == each.depth and c.measured}
    if not found:
        raise NoResult(
            f'"{metric}" is not a result, so it can\'t be the {option}. '
            "`labbook ls` shows the results."
        )
    return found


def axes_of(snapshot: Snapshot, x: str, y: str) -> dict[Lineage, tuple[Column, Column]]:
    """The lineages that own the deeper result, and can reach the other column."""
    found: dict[Lineage, Column] = {}
    problems = {}
    for name, option in ((y, "--y"), (x, "--x")):
        try:
            found |= owners(snapshot, name, option)
        except NoResult as problem:
            problems[name] = problem
    if not found:
        raise next(
            (each for each in problems.values() if isinstance(each, Unrecorded)),
            UsageError(f'Neither "{x}" nor "{y}" is a result. Make one of --x and --y a result.'),
        )
    axes, missing = {}, x
    for lineage in found:
        catalog = Catalog(lineage)
        first, second = catalog.find(x, "--x"), catalog.find(y, "--y")
        if first and second:
            axes[lineage] = (first, second)
        missing = x if first is None else y
    if not axes:
        raise out_of_reach(snapshot, missing, list(found))
    if any(first == second for first, second in axes.values()):
        raise UsageError(f'--x and --y are both "{x}". Name two columns.')
    return axes


def _as_metric(catalog: Catalog, name: str, option: str) -> Column | None:
    try:
        return catalog.find(name, option, "result")
    except Ambiguous:
        if name.partition("[")[0] in catalog.lineage.results:
            raise
        return None


def find(catalog: Catalog, name: str, option: str, prefer: str = "param") -> Column | None:
    """A column to group by. `data` then tells data sets apart by content, not by name."""
    column = catalog.find(name, option, prefer)
    if column and (column.kind, column.name) == ("fact", "data"):
        return replace(data_set(catalog.lineage), label=column.label)
    if column and (column.kind, column.name) == ("fact", "parent") and column.depth > 0:
        return Column("fact", "id", column.depth - 1, label=column.label)
    return column


def data_set(lineage: Lineage) -> Column:
    """It belongs to the first ancestor that has data."""
    owners = (level.depth for level in lineage.chain if any(node.data for node in level.nodes))
    return Column("data_set", "data", next(owners, 0), label="data")


def out_of_reach(snapshot: Snapshot, name: str, lineages: Sequence[Lineage]) -> UsageError:
    """The error for a column that these lineages lack, though another may have it."""
    backends = " or ".join(dict.fromkeys(lineage.backend for lineage in lineages))
    for other in snapshot.lineages:
        if Catalog(other).has(name):
            return UsageError(
                f'"{name}" belongs to {other.backend} runs, which are no ancestors of '
                f"{backends} runs. Name a column of {backends}, or a result of {other.backend}."
            )
    return Unrecorded(name, no_such_column(name, map(Catalog, lineages)))
