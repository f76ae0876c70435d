from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace

import pytest

from labbook.query.snapshot import Snapshot
from labbook.registry import labels, queries
from labbook.registry.database import Database


@pytest.fixture
def bring(cli):
    """Write a CSV file and import it."""

    def call(content, *flags, metrics="dead", code=0):
        Path("in.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        named = ["--metrics", metrics] if metrics else []
        return cli("import", "in.csv", "--backend", "ext", *named, *flags, code=code)

    return call


@pytest.fixture
def stored():
    """A lab book's runs, each as one dict of its parameters and results."""

    def call(path="labbook.db"):
        return [
            node.run.params | {result.name: result.value for result in node.results}
            for node in Snapshot(Database(Path(path))).nodes.values()
        ]

    return call


@pytest.fixture
def runs(book):
    """The lab book's runs, oldest first, each with its results and curves by name."""

    def call():
        with book.read() as db:
            curves, notes = queries.curves(db), labels.run_notes(db)
        return [
            SimpleNamespace(
                **asdict(node.run),
                results={result.name: result.value for result in node.results},
                curves=dict(curves[node.run.id]),
                notes=[note.text for note in notes[node.run.id]],
            )
            for node in Snapshot(book).nodes.values()
        ]

    return call


@pytest.fixture
def compare(cli):
    """The sample sizes and p of the one test that `stats` makes."""

    def call(metric, by, *flags, test="mannwhitney"):
        [found] = cli("stats", test, "--metric", metric, "--by", by, "--json", *flags).json
        return found["n"], found["p"]

    return call
