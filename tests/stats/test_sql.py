"""`sql` reads, and does nothing else."""

import pytest

import labbook
from labbook.errors import LabbookError
from labbook.registry import user_sql

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "


@pytest.fixture(autouse=True)
def runs(lab):
    lab.study(seeds=2)


def test_queries(cli):
    def answer(query):
        return cli("sql", query, "--json").json

    assert answer("SELECT count(*) AS n FROM run WHERE backend = 'vit';") == [{"n": 4}]
    assert answer("SELECT DISTINCT key FROM result, json_each(at)") == [{"key": "layer"}]
    assert answer("PRAGMA table_info(point)")[0]["name"] == "run_id"
    assert answer("SELECT 1 AS a, 9e999 AS a, x'ff' AS b") == [
        {"a": 1, "a:2": "Infinity", "b": "ff"}
    ]
    assert "0.123456789" in cli("sql", "SELECT 0.123456789 AS x").stdout


def test_nothing_can_be_written(cli, book, folder):
    before = book.path.read_bytes()
    for statement in [
        "DELETE FROM run",
        "UPDATE result SET value = 0",
        "UPDATE sqlite_master SET name = 'x'",
        "WITH x AS (SELECT 1) INSERT INTO sweep SELECT 'x', 0 FROM x",
        "DROP TABLE point",
        "CREATE TEMP TABLE t (x)",
        "ATTACH 'other.db' AS other",
        "VACUUM INTO 'copy.db'",
        "PRAGMA query_only = OFF",
        "PRAGMA journal_mode = WAL",
        "PRAGMA user_version = 7",
        "COMMIT",
        "SELECT 1; DELETE FROM run",
    ]:
        assert len(cli("sql", statement, code=2).stderr.splitlines()) == 1, statement
    assert book.path.read_bytes() == before
    assert list(folder.iterdir()) == [book.path]


def test_an_endless_query_lets_go_of_the_lock(book):
    with pytest.raises(LabbookError, match="stopped after"):
        labbook.open().sql(ENDLESS + "SELECT count(*) FROM n", timeout=0.05)
    with book.write(wait=False):
        pass


def test_an_endless_answer_is_refused(cli, monkeypatch):
    monkeypatch.setattr(user_sql, "MAX_BYTES", 2**20)
    assert "LIMIT" in cli("sql", ENDLESS + "SELECT i FROM n", code=1).stderr


@pytest.mark.parametrize(
    ("query", "message"),
    [("SELECT * FROM runs", 'Did you mean "run"'), ("SELEC 1", "syntax error"), ("", "no query")],
)
def test_mistakes(cli, query, message):
    assert message in cli("sql", query, code=2).stderr
