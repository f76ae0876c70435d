"""Plain-word definitions of results and settings, which their backends supply."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from labbook import plugins
from labbook.errors import LabbookError
from labbook.query.columns import Catalog
from labbook.query.snapshot import Lineage

STATISTICS = {
    "[low, high]": "A 95% interval: the values that the runs are consistent with.",
    "p": "How often chance alone would give a difference this clear. Below 0.05 is significant.",
    "Holm p": "p, raised to correct for the number of tests in its table: the more tests, the "
    "more likely that one looks significant by chance.",
    "delta, r, tau": "How consistently one group lies above the other, or two results rise "
    "together, from -1 through 0 (not at all) to 1.",
}


def of_backend(backend: str) -> dict[str, str]:
    """Its `terms`, and for the other settings their docstrings."""
    found = plugins.usable(backend)
    if found is None:
        return {}
    fields = {name: field.description for name, field in found.model_fields.items()}
    settings = {name: " ".join(words.split()) for name, words in fields.items() if words}
    return settings | dict(found.terms)


def define(lineages: Iterable[Lineage], names: Iterable[str]) -> dict[str, str]:
    """What those of the names mean that are defined for any of these lineages."""
    meanings: dict[str, str] = {}
    terms = cache(of_backend)
    catalogs = [Catalog(lineage) for lineage in dict.fromkeys(lineages)]
    for name in filter(None, names):
        for catalog in catalogs:
            with suppress(LabbookError):  # a name with two meanings
                column = catalog.find(name, "", "result")
                if column is None or column.kind == "fact":
                    continue
                # A coordinate may share its name with a setting that means something else.
                key = f"at.{column.name}" if column.kind == "coordinate" else column.name
                if words := terms(catalog.lineage.chain[column.depth].backend).get(key):
                    meanings.setdefault(name, words)
    return meanings


def backends(names: Iterable[str]) -> dict[str, str]:
    """What each kind of model is: the first line of its class's docstring."""
    classes = {name: plugins.usable(name) for name in names}
    return {
        name: found.__doc__.strip().splitlines()[0]
        for name, found in classes.items()
        if found and found.__doc__
    }
