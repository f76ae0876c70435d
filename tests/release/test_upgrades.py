"""Lab books that earlier releases wrote open whole. books/write.py makes one for a release."""

import json
import shlex
import shutil
import subprocess
import sys
from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path

import pytest

import labbook
from labbook.registry import labels, queries, schema, tables
from permissions import write_protected

BOOKS = Path(__file__).with_name("books")


@pytest.fixture(params=sorted(BOOKS.glob("*.zip")), ids=lambda path: path.stem)
def expected(request, folder):
    shutil.unpack_archive(request.param, folder)
    return json.loads((folder / "expected.json").read_text())


def within(old, new):
    """A later release may add keys, but must keep every value."""
    if isinstance(old, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return type(old) is type(new) and old == new


def test_this_release_has_a_fixture():
    assert (BOOKS / f"{version('labbook')}.zip").exists()


def test_every_run_reads_as_it_did(expected, cli):
    runs = cli("export", "--format", "json").json
    for old, new in zip(expected["runs"], runs, strict=True):
        assert within(old, new), (old, new)


def test_its_sweeps_have_nothing_left_to_do(expected, cli):
    for command in expected["commands"]:
        sweep = cli(*shlex.split(command), "--dry-run", "--json").json
        assert {run["status"] for run in sweep["runs"]} == {"done"}, command


def test_running_its_sweeps_again_changes_no_file(expected, cli, folder):
    before = files_in(folder)
    for command in expected["commands"]:
        assert "none trained now" in cli(*shlex.split(command)).stdout
    cli("gc")
    assert files_in(folder) == before


def test_its_checkpoints_and_arrays_still_serve(expected, cli):
    newest = {run["backend"]: run["id"] for run in expected["runs"]}
    for backend in ("vit", "sae", "bilinear"):
        assert list(labbook.open().load(newest[backend]).parameters())
    cli("data", "add", "images", "images.npz")
    child = cli("run", "sae", "--steps", "2", "--skip", "monosemanticity", "--json").json
    assert (child["status"], child["parent"]) == ("done", newest["vit"])
    cli("plot", newest["bilinear"], "--figure", "eigenvectors", "--out", "patterns.png")
    assert Path("patterns.png").read_bytes().startswith(b"\x89PNG")


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("read_only", [False, True])
def test_reading_and_merging_from_it_change_nothing(
    expected, cli, book, folder, tmp_path_factory, read_only
):
    before, elsewhere = files_in(folder), tmp_path_factory.mktemp("elsewhere")
    with write_protected(folder, book.path) if read_only else nullcontext():
        assert len(cli("ls", "--json").json) == len(expected["runs"])
        cli("show", expected["runs"][0]["id"])
        cli("gc", "--dry-run")
        tags = sum(len(run.get("tags", [])) for run in expected["runs"])
        assert cli("sql", "SELECT count(*) AS n FROM tag", "--json").json == [{"n": tags}]
        with book.read() as db:  # a book with tags also has a note on their sweep
            assert not labels.run_notes(db)
            assert list(labels.sweep_notes(db)) == (["wd"] if tags else [])
        cli("merge", book.path, "--db", elsewhere / "new.db")
        copied = cli("export", "--json", "--db", elsewhere / "new.db").json
        assert copied == cli("export", "--json").json
    assert files_in(folder) == before


def test_reading_it_imports_no_alembic(expected):
    call = [sys.executable, "-X", "importtime", "-m", "labbook", "ls"]
    imports = subprocess.run(call, capture_output=True, text=True, check=True).stderr
    assert "typer" in imports and "alembic" not in imports and "sqlalchemy" not in imports


def test_it_seems_to_have_every_table_of_today(expected, book):
    with book.read() as db:
        for name, table in tables.Run.metadata.tables.items():
            columns = table.columns.keys()
            db.execute(f"SELECT {schema.select_list(db, name, columns)} FROM {name}")
            assert list(schema.ADDED_TABLES.get(name, columns)) == columns


def test_a_refused_write_leaves_no_backup(expected, cli, book, folder):
    before = files_in(folder)
    with write_protected(book.path):
        assert "read-only" in cli("rm", "saes", "--yes", code=1).stderr
    assert files_in(folder) == before


def test_a_write_migrates_it_whole(expected, cli, book, folder):
    before, runs = book.path.read_bytes(), cli("export", "--json").json
    with book.read() as db:
        found = schema.revision(db, book.path)
    with book.write():
        pass
    assert cli("export", "--json").json == runs
    with book.write() as db:
        labels.add_run_note(db, runs[0]["id"], "hello", 1.0)
    with book.read() as db:
        assert schema.revision(db, book.path) == schema.CURRENT
        assert labels.run_notes(db) == {runs[0]["id"]: [(1.0, "hello")]}
        assert len(queries.runs(db, book.files)) == len(runs)
    backups = [path.read_bytes() for path in folder.glob("*.backup")]
    assert backups == ([] if found == schema.CURRENT else [before])
