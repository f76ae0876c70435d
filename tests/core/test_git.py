"""A lab book that is committed: stashes, branches and pulls, with real git."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FIRST_FORMAT = ROOT / "tests" / "release" / "books" / "0.1.0.zip"


def git(*args, code=0):
    done = subprocess.run(["git", *map(str, args)], capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout


def commit():
    git("add", "--all")
    git("commit", "--message", "Runs")


@pytest.fixture(autouse=True)
def repository(folder, monkeypatch):
    (folder / "gitconfig").write_text("[user]\nname = Test\nemail = test@example.invalid\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(folder / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.delenv("LABBOOK_DB")
    git("init", "--initial-branch", "main", "origin")
    monkeypatch.chdir("origin")
    for name in (".gitignore", ".gitattributes"):
        shutil.copy(ROOT / name, name)


@pytest.fixture
def walk(cli):
    return lambda drift: cli("run", "walk", "--drift", drift, "--json").json["id"]


def ids(cli):
    return {run["id"] for run in cli("ls", "--json").json}


def has_its_model(cli, run_id):
    return "file absent" not in cli("show", run_id).stdout


def test_gc_spares_what_a_stash_has_and_lets_it_come_back(cli, walk):
    walk(0)
    commit()
    stashed = walk(1)
    git("stash")
    output = cli("gc", "--json")
    assert (output.json["files"], len(output.json["unknown"])) == (0, 1)
    assert output.json["unknown"][0][:12] in output.stderr and "--unknown" in output.stderr
    git("stash", "pop")
    assert has_its_model(cli, stashed)


def test_another_branchs_models_go_only_with_a_flag_and_a_yes(cli, walk):
    kept, removed = walk(0), walk(1)
    commit()
    git("switch", "--create", "other")
    other = walk(2)
    commit()
    git("switch", "main")
    assert "`labbook gc` frees" in cli("rm", removed, "--yes").stdout
    assert cli("gc", "--json").json["files"] == 1
    assert "--yes" in cli("gc", "--unknown", code=2).stderr
    assert cli("gc", "--unknown", "--dry-run", "--json").json["files"] == 1
    git("switch", "--force", "other")
    assert has_its_model(cli, other)
    git("switch", "main")
    assert cli("gc", "--unknown", "--yes", "--json").json["files"] == 1
    assert has_its_model(cli, kept)


def test_a_removed_run_that_is_trained_again_is_no_longer_released(cli, walk):
    walk(0)
    commit()
    cli("rm", walk(1), "--yes")
    again = walk(1)
    git("stash")
    cli("gc")
    git("stash", "pop")
    assert has_its_model(cli, again)


def test_finished_work_leaves_the_file_as_it_is(cli):
    commands = [
        ("sweep", "walk", "--name", "walks", "--drift", "0,1", "--seeds", "2"),
        ("sweep", "leaf", "--parent", "walks"),
        ("run", "walk"),
        ("eval", "walks"),
        ("gc",),
    ]
    for command in commands:
        cli(*command)
    commit()
    for command in commands:
        cli(*command)
        assert git("status", "--porcelain") == "", command


@pytest.mark.parametrize("joining", ["merge", "rebase"])
def test_two_branches_that_both_add_runs_are_joined(cli, walk, joining, monkeypatch):
    cli("sweep", "walk", "--name", "s", "--seeds", "2")
    commit()
    git("switch", "--create", "other")
    cli("sweep", "walk", "--name", "s", "--drift", "1")
    theirs = ids(cli)
    commit()
    git("switch", "main")
    cli("sweep", "walk", "--name", "s", "--drift", "2")
    ours = ids(cli)
    commit()
    assert "no conflict" in cli("merge", "--git", code=2).stderr
    git(joining, "other", code=1)
    Path("below").mkdir()
    monkeypatch.chdir("below")
    advice = cli("merge", "--git").stderr.split("`")[1]
    monkeypatch.setenv("GIT_EDITOR", "true")
    git(*advice.split()[1:])
    assert git("status", "--porcelain") == ""
    assert ids(cli) == ours | theirs
    assert {tuple(run["sweeps"]) for run in cli("ls", "--json").json} == {("s",)}
    assert all(has_its_model(cli, run_id) for run_id in ours | theirs)


def test_a_stash_comes_back_after_more_runs(cli, walk):
    first = walk(0)
    commit()
    stashed = walk(1)
    git("stash")
    later = walk(2)
    git("add", "labbook.db")
    git("stash", "pop", code=1)
    cli("merge", "--git")
    assert ids(cli) == {first, stashed, later}


def test_what_one_branch_removed_stays_removed_unless_the_other_built_on_it(cli, walk):
    kept, bad, parent = walk(0), walk(1), walk(2)
    commit()
    git("switch", "--create", "other")
    child = cli("run", "leaf", "--parent", parent, "--json").json["id"]
    commit()
    git("switch", "main")
    cli("rm", bad, parent, "--yes")
    commit()
    git("merge", "other", code=1)
    assert "Left out 1 run" in cli("merge", "--git").stderr
    assert ids(cli) == {kept, parent, child}
    cli("gc")
    assert has_its_model(cli, parent)


@pytest.mark.parametrize("with_driver", [False, True])
def test_a_clone_with_a_run_of_its_own_can_pull(cli, walk, folder, monkeypatch, with_driver):
    shutil.unpack_archive(FIRST_FORMAT, folder / "release")
    shutil.copy(folder / "release" / "labbook.db", "labbook.db")
    commit()
    git("clone", ".", folder / "clone")
    walk(1)
    upstream = ids(cli)
    commit()
    monkeypatch.chdir(folder / "clone")
    own = walk(2)
    assert git("status", "--porcelain") == " M labbook.db\n"  # and not the migration's backup
    if with_driver:
        driver = f"{shlex.quote(sys.executable)} -m labbook merge --git %O %A %B"
        git("config", "merge.labbook.driver", driver)
    git("pull", "--autostash")
    if not with_driver:
        assert "git stash drop" in cli("merge", "--git").stderr
        git("stash", "drop")
    assert ids(cli) == upstream | {own}
    assert has_its_model(cli, own)
    assert (git("status", "--porcelain"), git("stash", "list")) == (" M labbook.db\n", "")
