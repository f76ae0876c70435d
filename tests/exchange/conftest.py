from pathlib import Path

import pytest

from labbook.query.snapshot import Snapshot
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
