"""The file: where it is found, its format, and checkpoints that go missing."""

import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from importlib.resources import files
from pathlib import PureWindowsPath

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import NullPool, create_engine

from labbook.registry import schema, tables
from labbook.registry.database import Database, sqlite_uri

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
    assert Database.find("flag.db").path == inner / "flag.db"
    assert Database.find().path == inner / "variable.db"
    monkeypatch.delenv("LABBOOK_DB")
    (folder / "labbook.db").touch()
    assert Database.find().path == Database.find(folder).path == folder / "labbook.db"


def test_db_works_before_the_command_and_with_an_odd_name(cli, folder):
    name = "new folder/100% é?#.db"
    cli("--db", name, "run", "walk")
    assert execute(folder / name, "SELECT status FROM run") == [("done",)]


def test_the_migrated_schema_equals_the_models(book):
    with book.write():
        pass
    with create_engine(f"sqlite:///{book.path}", poolclass=NullPool).connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.Run.metadata) == []
    for name, table in tables.Run.metadata.tables.items():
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
    with book.write():
        pass
    assert contents(book) == before
    assert execute(book.path, "SELECT * FROM alembic_version") == [("9000",)]
    (backup,) = folder.glob("labbook.db.*.backup")
    assert execute(backup, "SELECT * FROM sqlite_master") == dump


def test_a_migration_that_fails_midway_changes_nothing(cli, book, next_format):
    cli("run", "walk", "--fault", "exit", code=1)
    before = book.path.read_bytes()
    next_format("1 / 0")
    with pytest.raises(ZeroDivisionError), book.write():
        pass
    assert book.path.read_bytes() == before


def test_a_query_undoes_what_a_killed_writer_left(cli, book, folder, contents):
    cli("run", "walk")
    with closing(sqlite3.connect(book.path)) as db:
        db.execute("PRAGMA cache_size = 1")  # so that changes reach the file before the commit
        db.execute("UPDATE run SET status = 'failed', error = zeroblob(1000000)")
        for suffix in ("", "-journal"):
            shutil.copy(f"{book.path}{suffix}", f"killed.db{suffix}")
    assert (folder / "killed.db").stat().st_size > book.path.stat().st_size
    assert contents(Database(folder / "killed.db")) == contents(book)
    assert not (folder / "killed.db-journal").exists()


def test_a_query_waits_for_a_writer(cli, book, monkeypatch):
    cli("run", "walk")
    monkeypatch.setattr("labbook.registry.database.ATTEMPT", 0.01)
    with closing(sqlite3.connect(book.path, check_same_thread=False)) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        writer.execute("UPDATE run SET status = 'failed'")
        threading.Timer(0.3, writer.commit).start()
        assert cli("ls", "--json").json[0]["status"] == "failed"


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
    assert (
        cli("sweep", "leaf", "--parent", "walks", "--scale", "1,2").stderr.count("identical") == 2
    )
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


def test_a_windows_network_path_makes_a_uri_that_sqlite_takes(folder):
    assert sqlite_uri(PureWindowsPath(r"\\server\share\a b.db"), "rw") == (
        "file:////server/share/a%20b.db?mode=rw"
    )
    assert sqlite_uri(PureWindowsPath(r"C:\a#.db"), "rw") == "file:///C:/a%23.db?mode=rw"
    # Two slashes lead to the root on POSIX, so this opens a real file.
    uri = sqlite_uri(PureWindowsPath(f"/{folder}/labbook.db"), "rwc")
    with closing(sqlite3.connect(uri, uri=True)):
        assert (folder / "labbook.db").exists()


NO_LOCKS = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/fcntl.h>
#define REFUSE(name) int name(int file, int command, void *argument) { \\
    if (command == F_SETLK || command == F_SETLKW || command == F_GETLK) \\
        return errno = CODE, -1; \\
    return ((int (*)(int, int, void *)) dlsym(RTLD_NEXT, #name))(file, command, argument); }
REFUSE(fcntl) REFUSE(fcntl64)
"""


@pytest.mark.slow
@pytest.mark.parametrize("code", ["ENOSYS", "ENOLCK"])  # Lustre without flock; NFS without lockd
def test_a_file_system_without_locks_is_named(cli, start, folder, code):
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux and a C compiler")
    cli("run", "walk")
    (folder / "shim.c").write_text(NO_LOCKS)
    build = ["cc", "-shared", "-fPIC", f"-DCODE={code}", "shim.c", "-o", "shim.so", "-ldl"]
    subprocess.run(build, check=True)
    for command in (["ls"], ["run", "walk", "--db", "new.db"]):
        process = start(*command, LD_PRELOAD=folder / "shim.so")
        assert "has no file locks" in process.communicate(timeout=60)[1]
