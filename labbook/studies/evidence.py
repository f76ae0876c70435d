"""A study's queries, answered by labbook.stats and laid out with their runs and commands."""

from __future__ import annotations

from functools import partial

from labbook.display.pivot import pivot
from labbook.errors import Unavailable
from labbook.grouping import grouped
from labbook.query.columns import listed
from labbook.query.snapshot import Node
from labbook.report import behind, stats_tables, terms
from labbook.report.context import ReportContext
from labbook.report.document import Block, Numbers, Paragraph
from labbook.stats.comparisons import compare
from labbook.stats.correlation import correlate
from labbook.stats.families import for_each
from labbook.stats.findings import Findings
from labbook.stats.notes import texts
from labbook.stats.population import Options
from labbook.stats.summary import Summary, summarize
from labbook.stats.tests import TESTS, Layout
from labbook.studies.definition import Query
from labbook.studies.instance import StudyInstance


class Evidence:
    """One query on one instance. A question that the rows can't answer raises a `LabbookError`."""

    def __init__(self, context: ReportContext, instance: StudyInstance, query: Query) -> None:
        self.context, self.instance, self.query = context, instance, query
        self.sweep = instance.sweep(query.sweep)
        if self.sweep not in context.snapshot.sweeps:
            raise Unavailable(f"The sweep {self.sweep} has not been started.")
        self.nodes: list[Node] = [
            context.snapshot.nodes[run_id] for run_id in context.snapshot.sweeps[self.sweep]
        ]
        self.options = Options(query.where, [self.sweep], over=listed(query.over))

    def of(self, metric: str) -> Evidence:
        """The same question about another result."""
        query = self.query.model_copy(update={"metric": metric})
        return Evidence(self.context, self.instance, query)

    def tests(self, kind: str, margin: float | None = None) -> tuple[Findings, list[Block]]:
        query, snapshot = self.query, self.context.snapshot
        flags: dict[str, str | None]
        test = TESTS[kind]
        if test.layout == Layout.POINTS:
            ask = partial(
                correlate, snapshot, test, query.by, within=query.within, options=self.options
            )
            flags = {"x": query.by, "y": query.metric, "within": query.within}
        else:
            ask = partial(compare, snapshot, test, by=query.by, options=self.options)
            flags = {
                "metric": query.metric,
                "by": query.by,
                "margin": (margin and f"{margin:g}") or None,
            }
        found = for_each(query.metric, ask, margin)
        if not found.tests:
            raise self._nothing(texts(found.notes))
        command = self.context.command("stats", kind, "--full", options=self.options, **flags)
        ending = Paragraph(" ".join(texts(found.notes)), "faint", [command])
        return found, [*stats_tables.blocks(found), ending]

    def means(self, columns: str = "") -> tuple[Summary, list[Block]]:
        query, across = self.query, listed(columns)
        by = [*listed(query.by), *across]
        summary = summarize(self.context.snapshot, query.metric, by, self.options)
        if not summary.groups:
            raise self._nothing(summary.notes)
        down = [name for name in [*summary.splits, *summary.by] if name not in across]
        rows = grouped(summary.groups, lambda group: tuple(map(group.at.get, down)))
        runs = [behind.means(summary, groups) for groups in rows.values()]
        command = self.context.command(
            "table", metric=query.metric, rows=query.by, columns=columns, options=self.options
        )
        return summary, [Numbers(pivot(summary, across), command, runs)]

    def terms(self, *others: str) -> dict[str, str]:
        """What the query's results and factors mean."""
        names = [*listed(self.query.metric), *listed(self.query.by), *others]
        return terms.define((node.lineage for node in self.nodes), names)

    def _nothing(self, notes: list[str]) -> Unavailable:
        return Unavailable(" ".join(notes[:2]) or f"No run that matches has {self.query.metric}.")
