"""`ls`, `diff`, completion, and what they cost."""

import math
import os
import sqlite3
import subprocess
import sys

import pytest

from labbook.cli import output
from labbook.errors import UsageError
from labbook.registry import queries


def test_json_has_the_public_keys(lab, cli):
    vit = lab.run("vit", [("rank", {"layer": 3}, math.nan)], wd=0.1, flip=True, sizes=[1, 2])
    lab.run("sae", parent=vit, status="running")
    lab.save()
    first, second = cli("ls", "--json").json
    assert first["params"] == {"wd": 0.1, "flip": True, "sizes": [1, 2]}
    assert first["results"] == [{"name": "rank", "value": "NaN", "at": {"layer": 3}}]
    assert (second["backend"], second["parent"], second["status"]) == ("sae", vit.id, "lost")


def test_sorting_is_numeric_with_nan_and_missing_last(lab, cli):
    for batch, loss in [(16, math.nan), (8, 2.0), (128, None), (32, -math.inf), (64, 2.0)]:
        lab.run("vit", {} if loss is None else {"loss": loss}, batch=batch)
    lab.save()

    def batches(*words):
        return [run["params"]["batch"] for run in cli("ls", *words, "--json").json]

    assert batches("--sort", "batch") == [8, 16, 32, 64, 128]
    assert batches("--sort", "loss") == [32, 8, 64, 16, 128]
    assert batches("--sort", "-loss,-batch") == [64, 8, 32, 16, 128]
    assert batches("--sort", "-batch", "--limit", "2") == [128, 64]
    assert "2 of 5" in cli("ls", "--limit", "2").stderr


def test_a_result_with_coordinates_must_be_pinned_to_sort_by(lab, cli):
    lab.study(layers=())
    assert (
        "--sort 'effective_rank[layer=0]'" in cli("ls", "--sort", "effective_rank", code=2).stderr
    )
    name = "effective_rank[layer=3]"
    ranks = [row[name] for row in cli("ls", "--sort", name, "--columns", name, "--json").json]
    assert ranks == sorted(set(ranks))
    assert len(ranks) == 10


def test_only_parameters_that_vary_are_shown_and_synthetic_data_is_named(lab, cli):
    lab.study(data="signs", sae_seeds=1)
    vits, saes = (block.splitlines() for block in cli("ls").stdout.split("\n\n"))
    assert vits[0] == "10 vit runs, data = signs (synthetic), sweep = wd"
    assert vits[1].split() == ["id", "status", "seed", "wd", "accuracy"]
    assert saes[1].split() == [
        "id",
        "status",
        "parent",
        "vit.seed",
        "vit.wd",
        "layer",
        "dead",
        "l0",
    ]


def test_a_terminal_drops_whole_columns_and_a_pipe_none(lab, cli, monkeypatch):
    for i in range(200):
        params = {f"setting_{n}": i * 1.00001 + n for n in range(12)}
        lab.run("vit", {"accuracy": i / 200}, note="long " * 30 + str(i), **params)
    lab.save()
    piped = cli("ls").stdout
    assert "long " * 30 + "199" in piped
    assert "199.00199" in piped
    assert "\x1b" not in piped
    monkeypatch.setattr(output, "terminal_width", lambda: 80)
    lines = cli("ls").stdout.splitlines()
    assert max(map(len, lines)) <= 80
    assert "accuracy" in lines[1]
    assert lines[202].startswith("No room for note")


def test_sweeps_are_listed_with_counts(lab, cli):
    for seed, status in enumerate(["done", "done", "failed", "running"]):
        lab.run("vit", sweep="s", status=status, seed=seed)
    lab.save()
    [row] = cli("ls", "--sweeps", "--json").json
    assert {k: v for k, v in row.items() if v} == {
        "sweep": "s",
        "backend": "vit",
        "runs": 4,
        "done": 2,
        "failed": 1,
        "lost": 1,
    }
    assert "queued" not in cli("ls", "--sweeps").stdout


def test_no_match_is_said_on_stderr(lab, cli):
    lab.study()
    result = cli("ls", "--where", "wd > 5", "--sort", "wd", "--json")
    assert (result.json, result.stderr) == ([], "No run matches.\n")


def test_diff_shows_inherited_parameters_and_changes(lab, cli):
    runs = [
        lab.run("sae", {"dead": dead, "l0": math.nan}, parent=lab.run("vit", wd=wd, lr=1), layer=3)
        for wd, dead in [(0.0, 900), (0.1, 20)]
    ]
    lab.save()
    rows = {row["name"]: row for row in cli("diff", runs[0].id[:5], runs[1].id, "--json").json}
    assert list(rows) == ["vit.wd", "dead", "parent", "created"]
    assert (rows["dead"]["a"], rows["dead"]["change"], rows["vit.wd"]["kind"]) == (
        900,
        -880,
        "param",
    )
    assert "vit.lr" in cli("diff", runs[0].id, runs[1].id, "--all").stdout
    assert "don't differ" in cli("diff", runs[0].id, runs[0].id).stdout
    assert "no run" in cli("diff", runs[0].id, "aaa", code=2).stderr


@pytest.mark.parametrize(
    "words", ["ls", "ls --json", "stats mannwhitney --metric dead --by wd", "table --metric dead"]
)
def test_the_number_of_queries_does_not_grow(lab, cli, monkeypatch, words):
    statements, connect = [], sqlite3.connect

    def traced(*args, **options):
        db = connect(*args, **options)
        db.set_trace_callback(statements.append)
        return db

    monkeypatch.setattr(sqlite3, "connect", traced)
    counts = []
    for seeds in (4, 40):
        lab.study(seeds=seeds, sweep=f"s{seeds}", depth=seeds)
        statements.clear()
        cli(*words.split())
        counts.append(len(statements))
    assert 0 < counts[0] == counts[1]


def test_queries_import_only_what_they_need(lab):
    lab.study()
    script = """
import contextlib, sys, labbook
from labbook.cli.main import main

def imported(words):
    with contextlib.suppress(SystemExit):
        main(words.split())
    return {"torch", "pandas", "sqlmodel", "scipy", "numpy"} & sys.modules.keys()

for words in ["--help", "stats --help", "stats kendall --help", "ls", "ls --where wd>0 --json"]:
    assert not imported(words), words
assert imported("stats mannwhitney --metric dead --by wd") == {"scipy", "numpy"}
assert imported("stats mannwhitney --metric gini --by wd") == {"scipy", "numpy"}
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ls --sweep wd-", "wd-sae"),
        ("stats kruskal --by wd,vit.l", "wd,vit.lr"),
        ("diff ab", "abc"),
    ],
)
def test_shell_completion(lab, typed, offered):
    lab.run("vit", facts={"id": "abc"})
    lab.study()
    variables = {
        "_LABBOOK_COMPLETE": "complete_bash",
        "COMP_WORDS": f"labbook {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    command = [sys.executable, "-m", "labbook"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.stdout.split() == [offered], done.stderr


def test_a_short_name_that_is_no_sweep_is_not_taken_for_an_id(lab, book):
    lab.run("vit", facts={"id": "v2abcdefgh"}, sweep="v1")
    lab.save()
    with book.read() as db:
        assert queries.find_runs(db, "v1") == queries.find_runs(db, "v2ab") == ["v2abcdefgh"]
        with pytest.raises(UsageError, match="at least 4"):
            queries.find_runs(db, "v2")
        with pytest.raises(UsageError, match="is a sweep"):
            queries.find_run(db, "v1")


def test_a_long_queue_does_not_push_the_results_off_the_screen(lab, cli, monkeypatch):
    for seed in range(50):
        done = seed < 3
        lab.run(
            "vit", {"accuracy": 0.9} if done else {}, status="done" if done else "queued", seed=seed
        )
    lab.save()
    assert len(cli("ls").stdout.splitlines()) == 52
    monkeypatch.setattr(output, "terminal_width", lambda: 80)
    title, heading, *rows, note = cli("ls").stdout.splitlines()
    assert title.startswith("50 vit runs (3 done, 47 queued)")
    assert (heading.split(), len(rows)) == (["id", "status", "seed", "accuracy"], 3)
    assert note == "Not shown: 47 queued runs. Add --where 'status = queued'."
    assert len(cli("ls", "--where", "status = queued").stdout.splitlines()) == 49


def test_a_limit_keeps_the_columns_of_the_whole_list(lab, cli):
    lab.study(layers=())
    title, heading, *rows, _ = cli("ls", "--limit", "2").stdout.splitlines()
    assert (title.startswith("10 vit runs"), "wd" in heading, len(rows)) == (True, True, 2)


def test_one_long_text_does_not_widen_every_row(lab, cli):
    for seed in range(100):
        lab.run("vit", note="x" * (100_000 if seed == 0 else 1), seed=seed)
    lab.save()
    assert 100_000 < len(cli("ls").stdout) < 130_000


def test_a_result_called_id_leaves_the_runs_id_in_the_list(lab, cli):
    run = lab.run("net", {"id": 7.0, "status": 1.0})
    lab.save()
    _, heading, row = cli("ls").stdout.splitlines()
    assert dict(zip(heading.split(), row.split(), strict=True)) == {
        "id": run.id,
        "status": "done",
        "result.id": "7",
        "result.status": "1",
    }
