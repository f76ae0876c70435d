"""The lab book from Python: `labbook.open()`. Every call reads the file afresh."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

import pandas as pd

from labbook.errors import unknown
from labbook.formats import format_param
from labbook.query import frame, selection
from labbook.query.columns import Names, listed
from labbook.query.snapshot import Snapshot
from labbook.registry import curves, queries, user_sql
from labbook.registry.database import Database
from labbook.stats import tests
from labbook.stats.comparisons import compare
from labbook.stats.correlation import correlate
from labbook.stats.families import for_each
from labbook.stats.findings import Findings, flattened
from labbook.stats.notes import texts
from labbook.stats.population import Options
from labbook.stats.power import plan
from labbook.stats.summary import summarize

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from labbook.backend import StoredRun


class Grouping(TypedDict, total=False):
    """The keywords of tests and tables. Each means what the flag of that name does."""

    where: str | None
    sweep: Names
    per: Names
    over: Names
    unit: str | None


class LabbookWarning(UserWarning):
    """Runs were left out of an analysis, or there was nothing to analyse."""


class LabBook:
    """Runs, tests and tables as DataFrames, and trained models. Mistakes raise `LabbookError`."""

    def __init__(self, path: str | Path | None = None) -> None:
        self._book = Database.find(path)
        with self._book.read():  # fail now, not at the first query
            self.path = self._book.path

    def __repr__(self) -> str:
        return f"labbook.open({str(self.path)!r})"

    def frame(
        self, metric: Names = None, *, where: str | None = None, sweep: Names = None
    ) -> pd.DataFrame:
        """One row for each run, of any status, with its parameters, results and costs.

        A run's own columns have bare names and its ancestors' have names like `vit.wd`. A result
        with coordinates takes a column for each, like `residual_norm[layer=3]`. Name it as
        `metric` to get a row for each instead, with the coordinates as columns.
        """
        return pd.DataFrame(frame.frame(Snapshot(self._book), metric, where, sweep))

    def curves(
        self, name: Names = None, *, where: str | None = None, sweep: Names = None
    ) -> pd.DataFrame:
        """Every point of the named curves, or of all: columns `id`, `name`, `step` and `value`."""
        ids = [node.run.id for node in selection.select(Snapshot(self._book), where, sweep)]
        with self._book.read() as db:
            found = queries.curves(db, ids, listed(name) or None)
            for each in set(listed(name)).difference(*found.values()):
                known = curves.owners(db)
                if each not in known:
                    raise unknown("curve", each, known)
        rows = [
            (run_id, curve, step, value)
            for run_id in ids
            for curve, points in found.get(run_id, {}).items()
            for step, value in points
        ]
        return pd.DataFrame(rows, columns=["id", "name", "step", "value"])

    def stored(self, run: str) -> StoredRun:
        """A run as its backend reads it, given its name, its id or the start of that."""
        from labbook.execution.stored import open_run

        with self._book.read() as db:
            run_id = queries.find_run(db, run)
        return open_run(self._book, run_id)

    def load(self, run: str) -> Any:
        """The trained model of a run, given its name, its id or the start of that."""
        stored = self.stored(run)
        return stored.config.load(stored)

    def sql(self, query: str, *, timeout: float = 30) -> pd.DataFrame:
        """The answer to one read-only query, which is stopped after `timeout` seconds."""
        table = user_sql.query(self._book, query, timeout)
        return pd.DataFrame(list(table.rows), columns=list(table.columns))

    def table(
        self, metric: Names, by: Names = None, *, median: bool = False, **grouping: Unpack[Grouping]
    ) -> pd.DataFrame:
        """One row for each group: `n`, `mean` or `median`, and the 95% bounds `low` and `high`."""
        snapshot, options = Snapshot(self._book), Options(**grouping)
        summary = summarize(snapshot, metric, by, options, "median" if median else "mean")
        return _with_notes(summary.records(), summary.notes, stacklevel=3)

    def mannwhitney(
        self,
        metric: Names,
        by: Names,
        *,
        margin: float | None = None,
        pool: bool = False,
        **grouping: Unpack[Grouping],
    ) -> pd.DataFrame:
        """Each level of the factors `by` against the lowest; one row for each test."""
        return _tests(self._compare(tests.MANN_WHITNEY, metric, by, pool, grouping, margin))

    def wilcoxon(
        self,
        metric: Names,
        by: Names,
        *,
        margin: float | None = None,
        pool: bool = False,
        **grouping: Unpack[Grouping],
    ) -> pd.DataFrame:
        """As `mannwhitney`, over pairs of runs that differ in nothing but the factor."""
        return _tests(self._compare(tests.WILCOXON, metric, by, pool, grouping, margin))

    def kruskal(
        self, metric: Names, by: Names, *, pool: bool = False, **grouping: Unpack[Grouping]
    ) -> pd.DataFrame:
        """Whether any levels of each factor differ; one row for each test."""
        return _tests(self._compare(tests.KRUSKAL, metric, by, pool, grouping))

    def kendall(
        self,
        x: str,
        y: Names,
        *,
        within: Names = None,
        pool: bool = False,
        **grouping: Unpack[Grouping],
    ) -> pd.DataFrame:
        """Kendall's tau, also `within` each level of a factor; one row for each test."""
        snapshot, options = Snapshot(self._book), Options(**grouping)
        return _tests(
            for_each(
                y, lambda each: correlate(snapshot, tests.KENDALL, x, each, within, options, pool)
            )
        )

    def effects(
        self,
        metric: Names,
        by: Names,
        *,
        margin: float | None = None,
        pool: bool = False,
        **grouping: Unpack[Grouping],
    ) -> pd.DataFrame:
        """The main effects and two-way interactions of the factors `by`; one row for each term."""
        return _tests(self._compare(tests.EFFECTS, metric, by, pool, grouping, margin))

    def power(
        self,
        metric: str,
        by: str,
        difference: float,
        *,
        power: float = 0.8,
        test: str = "mannwhitney",
        pool: bool = False,
        **grouping: Unpack[Grouping],
    ) -> pd.DataFrame:
        """The `seeds` that it takes to find a difference; one row for each test."""
        snapshot, options = Snapshot(self._book), Options(**grouping)
        plans, notes = plan(snapshot, test, metric, by, difference, power, options, pool)
        return _with_notes(flattened([asdict(each) for each in plans]), notes, stacklevel=3)

    def plot(
        self,
        y: Names = None,
        x: str | None = None,
        by: Names = None,
        *,
        run: str | None = None,
        curve: Names = None,
        figure: str | None = None,
        settings: Mapping[str, object] | None = None,
        scatter: bool = False,
        median: bool = False,
        title: str | None = None,
        x_label: str | None = None,
        y_label: str | Sequence[str] | None = None,
        log_x: bool = False,
        log_y: bool = False,
        size: tuple[float, float] | None = None,
        **grouping: Unpack[Grouping],
    ) -> Figure:
        """What `labbook plot` would draw, as a matplotlib figure. `settings` stands for `--set`.

        Its `savefig` keeps the command and the runs in the file, for `labbook show FILE`.
        """
        from labbook.plotting.drawing import Look
        from labbook.plotting.request import Request, draw

        texts = {name: format_param(value) for name, value in (settings or {}).items()}
        request = Request(run, y, x, by, curve, figure, texts, scatter, median, Options(**grouping))
        drawn, facts = draw(self._book, request, Look(title, x_label, y_label, log_x, log_y, size))
        # The first note only says what the points are.
        if cautions := facts.get("notes", [])[1:]:
            warnings.warn("\n".join(cautions), LabbookWarning, stacklevel=2)
        return drawn

    def report(
        self,
        out: str | Path = "report.html",
        *,
        sweep: Names = None,
        study: Names = None,
        title: str = "Lab book",
        pictures: Literal["none", "first", "all"] = "first",
    ) -> Path:
        """Write what `labbook report` would, and return the file's path."""
        from labbook.reporting import write_report

        write_report(self._book, Path(out), listed(sweep), listed(study), title, pictures)
        return Path(out)

    def _compare(
        self,
        test: tests.Test,
        metric: Names,
        by: Names,
        pool: bool,
        grouping: Grouping,
        margin: float | None = None,
    ) -> Findings:
        snapshot, options = Snapshot(self._book), Options(**grouping)
        return for_each(
            metric, lambda each: compare(snapshot, test, each, by, options, pool), margin
        )


def _tests(findings: Findings) -> pd.DataFrame:
    return _with_notes(
        flattened(findings.records()), texts(findings.notes) + findings.commands, stacklevel=4
    )


def _with_notes(records: list[dict[str, Any]], notes: list[str], stacklevel: int) -> pd.DataFrame:
    """What the command would print below its tables is in `attrs`, and given as one warning."""
    if notes:
        warnings.warn("\n".join(notes), LabbookWarning, stacklevel)
    table = pd.DataFrame(records)
    table.attrs["notes"] = notes
    return table
