"""The file: where it is found, its format, and what happens to files that aren't right."""

import os
import shutil
import sqlite3
from contextlib import closing
from importlib.resources import files

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlmodel import SQLModel

from labbook.registry import schema
from labbook.registry.book import Book

COMMANDS = [["ls"], ["run", "walk"], ["show", "x"], ["gc"], ["rm", "x", "--yes"], ["eval", "x"]]
MIGRATION = """
from alembic import op
revision, down_revision = "9000", "{current}"
def upgrade():
    op.execute("CREATE TABLE extra (x)")
    op.execute("UPDATE run SET status = 'done'")
    {last_line}
"""


def execute(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement).fetchall()


def test_the_book_is_the_flag_then_the_variable_then_the_nearest(folder, monkeypatch):
    inner = folder / "a" / "b"
    inner.mkdir(parents=True)
    monkeypatch.chdir(inner)
    monkeypatch.setenv("LABBOOK_DB", "variable.db")
    assert Book.find("flag.db").path == inner / "flag.db"
    assert Book.find().path == inner / "variable.db"
    monkeypatch.delenv("LABBOOK_DB")
    (folder / "labbook.db").touch()
    assert Book.find().path == folder / "labbook.db"


def test_db_works_before_the_command_and_with_an_odd_name(cli, folder):
    name = "new folder/100% é?#.db"
    cli("--db", name, "run", "walk")
    assert execute(folder / name, "SELECT status FROM run") == [("done",)]


@pytest.mark.parametrize("command", COMMANDS[2:])
def test_only_training_creates_a_book(cli, folder, command):
    assert "no lab book" in cli(*command, code=1).stderr
    assert list(folder.iterdir()) == []


def test_the_migrated_schema_equals_the_models(book):
    with book.write() as session:
        assert (
            compare_metadata(MigrationContext.configure(session.connection()), SQLModel.metadata)
            == []
        )
    for name, table in SQLModel.metadata.tables.items():
        columns = execute(book.path, f"SELECT name, pk > 0 FROM pragma_table_info('{name}')")
        assert columns == [(column.name, column.primary_key) for column in table.columns]
    assert ScriptDirectory(str(files("labbook.migrations"))).get_current_head() == schema.CURRENT
    assert execute(book.path, "PRAGMA journal_mode") == [("delete",)]


@pytest.fixture
def next_format(folder, monkeypatch):
    def install(last_line):
        scripts = shutil.copytree(str(files("labbook.migrations")), folder / "migrations")
        text = MIGRATION.format(current=schema.CURRENT, last_line=last_line)
        (scripts / "versions" / "9000_next.py").write_text(text)
        monkeypatch.setattr(schema, "files", lambda _: scripts)
        monkeypatch.setattr(schema, "CURRENT", "9000")

    return install


def test_a_migration_keeps_every_row_and_leaves_a_backup(cli, book, contents, next_format, folder):
    cli("run", "walk")
    before, dump = contents(book), execute(book.path, "SELECT * FROM sqlite_master")
    next_format("")
    assert contents(book) == before
    assert execute(book.path, "SELECT * FROM alembic_version") == [("9000",)]
    (backup,) = folder.glob("labbook.db.*.backup")
    assert execute(backup, "SELECT * FROM sqlite_master") == dump


def test_a_migration_that_fails_midway_changes_nothing(cli, book, next_format):
    cli("run", "walk", "--fault", "exit", code=1)
    before = book.path.read_bytes()
    next_format("1 / 0")
    with pytest.raises(ZeroDivisionError), book.read():
        pass
    assert book.path.read_bytes() == before


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("kind", ["newer", "foreign", "text", "truncated"])
def test_a_file_that_is_not_ours_is_refused_and_untouched(cli, book, kind, command):
    if kind in ("newer", "truncated"):
        with book.write():
            pass
    if kind == "newer":
        execute(book.path, "UPDATE alembic_version SET version_num = '9999'")
    elif kind == "foreign":
        execute(book.path, "CREATE TABLE alembic_version (version_num)")
    elif kind == "text":
        book.path.write_text("wd,accuracy\n" * 100)
    else:
        os.truncate(book.path, 6000)
    before = book.path.read_bytes()
    message = {
        "newer": "newer",
        "foreign": "another program",
        "text": "not a lab",
        "truncated": "damaged",
    }
    assert message[kind] in cli(*command, code=1).stderr
    assert book.path.read_bytes() == before


def test_a_read_only_book_answers_queries_and_refuses_training(cli, book, monkeypatch):
    run = cli("run", "walk", "--json").json["id"]
    connect = Book._connect  # file modes don't bind root, so open it as SQLite would have to
    monkeypatch.setattr(Book, "_connect", lambda self, _, timeout: connect(self, "ro", timeout))
    assert cli("show", run, "--json").json["status"] == "done"
    assert "read-only" in cli("run", "walk", "--seed", "1", code=1).stderr


def test_a_moved_folder_keeps_its_checkpoints(cli, folder):
    cli("run", "walk", "--db", "old/labbook.db")
    (folder / "old").rename(folder / "new")
    assert "Retraining" not in cli("run", "leaf", "--db", "new/labbook.db").stderr


def test_a_damaged_checkpoint_is_caught_by_its_hash(cli, book):
    cli("run", "walk")
    (path,) = book.files.folder.glob("checkpoints/*")
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    assert "damaged" in cli("run", "leaf", code=1).stderr
    path.unlink()
    cli("run", "leaf")


def test_an_absent_parent_is_retrained_only_when_a_child_needs_it(cli, book, runs, traced):
    cli("sweep", "walk", "--name", "walks", "--seeds", "2")
    cli("sweep", "leaf", "--parent", "walks")
    shutil.rmtree(book.files.folder)
    cli("sweep", "walk", "--name", "walks", "--seeds", "2")
    cli("sweep", "leaf", "--parent", "walks")
    assert "file absent" in cli("show", runs()[0].id).stdout
    assert len(traced()) == 4
    assert "identical" in cli("sweep", "leaf", "--parent", "walks", "--scale", "1,2").stderr
    assert [run.backend for run in runs("done")] == ["walk"] * 2 + ["leaf"] * 4
    assert len(runs()) == 6


def test_a_parent_that_retrains_differently_is_a_new_run(cli, book, runs, monkeypatch, traced):
    cli("sweep", "walk", "--name", "walks")
    cli("sweep", "leaf", "--parent", "walks")
    shutil.rmtree(book.files.folder)
    monkeypatch.setenv("TOY_ROUNDING", "1e-9")
    cli("sweep", "leaf", "--parent", "walks", "--scale", "1,2")
    old, new = (run for run in runs("done") if run.backend == "walk")
    assert (new.identity, new.sweeps) == (old.identity, ["walks"])
    assert [run.parent_id for run in runs("done") if run.backend == "leaf"] == [old.id, new.id]
    assert cli("run", "leaf", "--parent", old.id, "--scale", "3", "--json").json["parent"] == new.id
    assert len(traced()) == 5
