"""Every command, on a lab book or a disk that is not right: one message, and nothing lost."""

import os
import random
import resource
import shlex
import shutil
import sqlite3
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from labbook.cli.main import COMMANDS, main
from labbook.registry import garbage
from permissions import write_protected

RUN, OTHER = "walk000000", "walk000001"
STUDY = """
title = "Walks"
scale.toy.differs = "Short."
sweep = [{ name = "short", backend = "walk", grid = { length = 2 } }]
"""
ADDS = [
    "run walk --seed 9",
    "sweep walk --name more --seed 8,9",
    "study mine.toml --scale toy",
    "import table.csv --backend table --metrics score",
    "merge theirs.db",
]
CHANGES = [
    f"eval {RUN}",
    f"rm {OTHER} --yes",
    "gc",
    f"note {RUN} hello",
    f"tag {RUN} good",
    f"rename {RUN} first",
]
WRITES_FILES = [
    "export --to out/runs.csv --force",
    "export --to out/runs.xlsx --force",
    f"export {RUN} --to out/model",
    "plot --y distance --x drift --out out/plot.svg",
    f"plot {RUN} --figure ends --out out/plot.svg",
    "report --out out/report.html",
]
PRINTS = [
    "ls",
    f"show {RUN}",
    f"diff {RUN} {OTHER}",
    "sql 'SELECT * FROM run JOIN param ON id = run_id'",
    "stats mannwhitney --metric distance --by drift",
    "stats kendall --x drift --y distance",
    "table --metric distance --rows drift",
    "export",
]
EVERY = [*ADDS, *CHANGES, *WRITES_FILES, *PRINTS]


def test_no_command_is_left_out():
    others = {"backends", "stop", "watch"}  # these open none, need a live run, or wait for one
    assert {line.split()[0] for line in EVERY} == COMMANDS.keys() - others


def execute(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


@pytest.fixture(scope="session")
def template(tmp_path_factory):
    return tmp_path_factory.mktemp("template") / "lab"


@pytest.fixture
def lab(cli, folder, book, template, runs, monkeypatch):
    """A folder with a lab book of four runs, a stray checkpoint, and the commands' inputs."""
    monkeypatch.delenv("TOY_TRACE")
    if template.exists():
        shutil.copytree(template, folder, dirs_exist_ok=True)
        return
    with pytest.MonkeyPatch.context() as patch:
        ids = (f"walk{index:06}" for index in range(4))
        patch.setattr("labbook.execution.matching.new_id", lambda: next(ids))
        cli("sweep", "walk", "--name", "walks", "--drift", "0,1", "--seeds", "2")
    book.files.checkpoint("stray").write_text("left by a removed run")
    with book.read() as db:
        garbage.release(book.files, db, ["stray"])
    cli("run", "walk", "--seed", "7", "--length", "2000", "--db", "theirs.db")
    (folder / "mine.toml").write_text(STUDY)
    (folder / "table.csv").write_text("k,score\n" + "".join(f"{k},1\n" for k in range(100)))
    (folder / "out").mkdir()
    for name in ("runs.csv", "runs.xlsx", "plot.svg", "report.html"):
        (folder / "out" / name).write_text("an earlier file")
    cli("plot", "--y", "distance", "--x", "drift")  # so that matplotlib has its font cache
    shutil.copytree(folder, template)


@pytest.fixture
def call(capsys):
    """A command's exit code and what it said. Any other exception fails the test."""

    def run(line):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main(shlex.split(line))
        said = capsys.readouterr().err.replace("a backend's own chatter\n", "")
        return ended.value.code or 0, said.replace("Scale toy. Short.\n", "")

    return run


@pytest.fixture
def refused(call, folder):
    """Check that a command ends with one line that has these words, and changes no file."""

    def files():
        paths = [path for path in folder.rglob("*") if path.is_file()]
        content = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
        return {name: each for name, each in content.items() if each}  # locks are empty

    def check(line, *words, code=1):
        before = files()
        ended, said = call(line)
        assert (ended, said.count("\n")) == (code, 1), said
        assert said.startswith("Error: ") and all(word in said for word in words), said
        assert files() == before

    return check


@pytest.mark.parametrize("line", EVERY)
@pytest.mark.parametrize("state", ["absent", "no bytes"])
def test_without_a_lab_book_only_adding_runs_makes_one(lab, book, call, refused, runs, state, line):
    book.path.unlink()
    if state == "no bytes":
        book.path.touch()
    if line in ADDS:
        assert call(line)[0] == 0
        assert runs("done")
    else:
        refused(line, "no lab book")
        assert book.path.exists() == (state == "no bytes")


@pytest.mark.parametrize("line", EVERY)
def test_a_lab_book_with_no_runs(lab, cli, call, refused, line):
    cli("rm", "walks", "--yes")
    if RUN in line or OTHER in line:
        refused(line, "There is no run", code=2)
    elif "distance" in line:
        code, said = call(line)
        assert code == 0 or (said.count("Error: "), code) in ((1, 1), (1, 2))
    else:
        assert call(line)[0] == 0


def cut(at):
    return lambda path: os.truncate(path, at % path.stat().st_size)


def scribble(path):
    """Garbage in place of every page but the first and the format's."""
    with closing(sqlite3.connect(path)) as db:
        query = "SELECT rootpage FROM sqlite_master WHERE tbl_name != 'alembic_version'"
        pages = [page for (page,) in db.execute(query) if page]
    with path.open("r+b") as file:
        for page in pages:
            file.seek((page - 1) * 4096)
            file.write(random.Random(page).randbytes(4096))


def foreign(path):
    path.unlink()
    execute(path, "CREATE TABLE alembic_version (version_num)")


HARMS = {
    "cut in the header": (cut(50), "damaged"),
    "cut in a page": (cut(6000), "damaged"),
    "cut by a page": (cut(-4096), "damaged"),
    "cut by a byte": (cut(-1), "damaged"),
    "garbage": (scribble, "damaged"),
    "no format": (lambda path: execute(path, "DELETE FROM alembic_version"), "damaged"),
    "newer": (lambda path: execute(path, "UPDATE alembic_version SET version_num = 9999"), "newer"),
    "foreign": (foreign, "another program"),
    "text": (lambda path: path.write_text("wd,accuracy\n" * 100), "not a lab book"),
}


@pytest.mark.parametrize("line", EVERY)
@pytest.mark.parametrize("harm", HARMS)
def test_a_file_that_is_not_right_is_refused_and_untouched(lab, book, refused, harm, line):
    do, words = HARMS[harm]
    do(book.path)
    refused(line, words, "labbook.db")


@pytest.mark.parametrize("harm", HARMS)
def test_nothing_is_merged_from_such_a_file(lab, folder, refused, harm):
    shutil.copy("theirs.db", "bad.db")
    do, words = HARMS[harm]
    do(folder / "bad.db")
    refused("merge theirs.db bad.db", words, "bad.db")


@pytest.mark.parametrize("line", [*ADDS, *CHANGES])
def test_nothing_is_written_to_a_file_with_damage_in_another_table(lab, book, refused, line):
    with book.read() as db:
        [(page,)] = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'array'")
    with book.path.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(bytes(100))
    refused(line, "damaged")


@pytest.mark.parametrize("old", [b"drift", b'{"unit"', b"walk000000drift"])
def test_damage_within_a_value_is_called_so(lab, book, refused, old):
    new = {b"drift": b"dr\xfff\xff", b'{"unit"': b'{"unit\0'}.get(old, b"walk00000\0drift")
    book.path.write_bytes(book.path.read_bytes().replace(old, new))
    refused("ls" if old.startswith(b"walk") else f"show {RUN}", "damaged")


@pytest.mark.parametrize("path", ["out", "/", "~no-such-user/a.db", "loop"])
def test_a_path_that_cannot_be_a_lab_book(lab, folder, refused, path):
    (folder / "loop").symlink_to("loop")
    refused(f"run walk --db {path}", path, code=2)


@pytest.mark.parametrize("line", EVERY)
@pytest.mark.parametrize("what", ["file", "folder"])
def test_a_read_only_lab_book_only_answers(lab, book, folder, call, refused, what, line):
    with write_protected(*([book.path] if what == "file" else [folder, *folder.rglob("*")])):
        if line in PRINTS or (line in (*WRITES_FILES, "gc") and what == "file"):
            assert call(line)[0] == 0
        else:
            refused(line, "out/" if line in WRITES_FILES else "labbook.db")


@pytest.fixture
def full_disk(monkeypatch):
    """Within this, no file can grow past a size."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Python would leave cut .pyc files
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    @contextmanager
    def limit(size):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return limit


@pytest.mark.parametrize("line", EVERY)
def test_a_full_disk_still_answers_and_can_be_cleared(lab, book, call, refused, full_disk, line):
    with full_disk(10):
        if line in (*PRINTS, "gc"):
            assert call(line)[0] == 0
        else:
            refused(line, "space")
    assert book.files.checkpoint("stray").exists() == (line != "gc")


@pytest.mark.parametrize(
    "line",
    [
        "run walk --length 2000",
        "sweep walk --length 2000 --seeds 3",
        "sweep walk --length 2000 --seeds 3 --jobs 2",
        *ADDS[-2:],
    ],
)
def test_a_disk_that_fills_midway_leaves_earlier_runs_whole(
    lab, book, call, contents, full_disk, runs, line
):
    before = contents(book)
    with full_disk(book.path.stat().st_size):
        code, said = call(line)
    assert (code, said.count("\n")) == (1, 1), said
    assert "labbook.db" in said and "space" in said
    book.verify()
    assert [each for each in contents(book) if each[1] == "done"] == before
    assert call(line)[0] == 0
    assert len(runs("done")) == len(runs()) > len(before)


def test_a_checkpoint_that_does_not_fit_stops_the_sweep(lab, call, full_disk, runs, monkeypatch):
    with monkeypatch.context() as patch, full_disk(2**20):
        patch.setattr("labbook.registry.tensors.dump_tensors", lambda *_: bytes(2**21))
        code, said = call("sweep walk --seed 7,8")
    assert (code, said.count("\n")) == (1, 1) and "space" in said
    assert [run.status for run in runs()[4:]] == ["interrupted", "queued"]
    assert call("sweep walk --seed 7,8")[0] == 0


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's /dev/full")
@pytest.mark.parametrize("line", [*PRINTS, "backends", "--help"])
def test_output_that_does_not_fit_is_a_failure(lab, refused, monkeypatch, line):
    with Path("/dev/full").open("w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        refused(line, "No space left")


@pytest.mark.parametrize("line", [*EVERY, f"run leaf --parent {RUN}"])
@pytest.mark.parametrize("harm", ["absent", "damaged"])
def test_only_what_needs_a_bad_checkpoint_fails(lab, cli, book, call, runs, harm, line):
    if line.startswith("eval"):
        execute(book.path, "DELETE FROM stage WHERE name = 'spread'")
    path = book.files.checkpoint(cli("show", RUN, "--json").json["checkpoints"][0]["sha256"])
    path.unlink() if harm == "absent" else path.write_bytes(path.read_bytes()[:-1])
    code, said = call(line)
    needs_it = RUN in line and line.split()[0] in ("eval", "export", "plot", "run")
    if needs_it and not (harm == "absent" and "leaf" in line):  # an absent parent is retrained
        assert (code, said.count("\n")) == (1, 1), said
        assert "checkpoint" in said and "again" in said
    else:
        assert code == 0, said
    assert runs()[0].status == "done"


def test_an_error_spells_out_control_characters(lab, refused):
    refused("show '\x1b[2J'", r"\x1b[2J", code=2)
    refused("run walk --label 'caf\udce9'", "can't be written", code=2)
