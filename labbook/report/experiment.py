"""The runs of one kind in a sweep: what varied among them, and what was measured."""

from __future__ import annotations

from collections.abc import Sequence

from labbook.plugins import by_importance, declared
from labbook.query import metric_lookup
from labbook.query.columns import LAYER, Column, Row, run_ids, split, varies
from labbook.query.snapshot import Node
from labbook.report.context import ReportContext
from labbook.stats.population import Options, populations

MAX_PLACES = 16
"""A result at more coordinates than this is drawn, not tested at each of them."""


class Experiment:
    """`sweep` is None for the runs that are in none."""

    def __init__(self, context: ReportContext, sweep: str | None, nodes: Sequence[Node]) -> None:
        self.context, self.sweep, self.nodes = context, sweep, nodes
        self.lineage = lineage = nodes[0].lineage
        self.backend = lineage.backend
        self.options = Options(sweep=[sweep]) if sweep else Options(where="sweep is missing")
        [self.population] = populations(context.snapshot, [lineage], self.options)
        self.rows: list[Row] = self.population.rows()[0]
        """One for each run that counts: finished, and not repeated by a newer one."""
        self.runs = run_ids(self.rows)
        self.factors = self.population.varying(self.rows, self.population.depths)
        self.places: dict[str, dict[int, dict[str, object]]] = {}
        """The coordinates at which each result occurs."""
        for row in self.rows:
            for result in row.node.results:
                self.places.setdefault(result.name, {})[id(result.at)] = result.at
        quantities = self.places.keys() - declared(self.backend).labels
        self.metrics = by_importance(self.backend, quantities)

    def column(self, result: str) -> Column:
        return Column("result", result, self.lineage.depth, label=self.name(result))

    def name(self, result: str) -> str:
        """A result's name in commands: with the backend, if another has such a column too."""
        rivals = (each for each in self.context.snapshot.lineages if each.backend != self.backend)
        column = Column("result", result, self.lineage.depth)
        if any(result in each.results or result in each.params for each in rivals):
            return self.population.catalog.full_name(column)
        return self.population.catalog.labelled(column).label

    @property
    def questioned(self) -> list[Column]:
        """Nearly every result differs by layer, which would bury the effects of other factors."""
        settings = [factor for factor in self.factors if factor.kind == "param"]
        return [factor for factor in settings if factor.name != LAYER] or settings

    @property
    def testable(self) -> list[str]:
        return [name for name in self.metrics if len(self.places[name]) <= MAX_PLACES]

    def coordinates(self, result: str) -> list[str]:
        return sorted({key for at in self.places[result].values() for key in at})

    def levels(self, factor: Column) -> dict[object, list[Row]]:
        return {key: rows for (key,), rows in split(self.rows, [factor]).items()}

    def varied(self) -> list[Column]:
        """The factors, with the data and seeds if they vary too."""
        own = self.population.settings(self.population.depths)
        seeds = [c for c in own if c.name == "seed" and varies(c, self.rows)]
        data = metric_lookup.data_set(self.lineage)
        return [data, *self.factors, *seeds] if varies(data, self.rows) else self.factors + seeds
