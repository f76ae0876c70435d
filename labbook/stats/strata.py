"""The columns whose values must never be mixed in one test or mean."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from labbook.query import metric_lookup
from labbook.query.columns import LAYER, Column, Row, varies
from labbook.stats.population import Population
from labbook.stats.units import unit_of


def splitting_columns(
    population: Population, rows: Sequence[Row], unit: int, given: Collection[Column]
) -> list[Column]:
    """Data, layer and coordinates; and where they vary, versions and settings below the unit.

    Those in --per are added. Those in --over and those `given` are left out.
    """
    catalog, depths = population.catalog, population.depths
    layers = [column for column in population.settings(depths) if column.name == LAYER]
    found = [metric_lookup.data_set(population.lineage), *layers]
    for name in sorted({name for row in rows for name in row.at}):
        if name != LAYER or not any(_repeats_coordinate(layer, rows) for layer in layers):
            found.append(catalog.labelled(Column("coordinate", name, population.lineage.depth)))
    for depth in depths:
        version = catalog.labelled(Column("fact", "version", depth))
        if varies(version, rows):
            found.append(version)
    for column in population.varying(rows, depths[unit + 1 :]):
        if not _drawn_for_each_unit(column, rows, unit):
            found.append(column)
    wanted = [column for column in found if column not in population.over] + population.per
    return [column for column in dict.fromkeys(wanted) if column not in given]


def unasked_settings(population: Population, columns: Iterable[Column]) -> list[str]:
    """The labels of the splitting columns that are settings, and that --per did not name."""
    return [
        column.label
        for column in columns
        if column.kind == "param" and column.name != LAYER and column not in population.per
    ]


def _repeats_coordinate(layer: Column, rows: Sequence[Row]) -> bool:
    return all(layer.value(row) == row.at.get(LAYER) for row in rows)


def _drawn_for_each_unit(column: Column, rows: Sequence[Row], unit: int) -> bool:
    """Whether no two of several units share a value, as with random draws: splitting by such a
    setting would leave nothing to compare."""
    pairs = {(column.value(row), unit_of(row, unit)) for row in rows}
    values, units = zip(*pairs, strict=True)
    return len(set(units)) > 1 and len(set(values)) == len(pairs)
