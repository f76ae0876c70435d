"""Sweeps in a TOML file, which may build on each other."""

import pytest

from labbook import plugins
from labbook.registry import queries
from sweep_summaries import settings_of

STUDY = """
[[sweep]]
name = "walks"
backend = "walk"
seeds = 2
grid = { drift = [0, 1], length = 3 }

[[sweep]]
name = "longer"
backend = "walk"
from = "walks"
best = "distance"
arms = [{ length = 4, size = 16 }, { length = 6 }]

[[sweep]]
name = "leaves"
backend = "leaf"
parent = "walks"
grid = { scale = [1, 2], needs = NEEDS }
"""


def test_a_file_holds_sweeps_that_build_on_each_other(cli, folder, traced):
    (folder / "study.toml").write_text("\ufeff" + STUDY.replace("NEEDS", "3"), newline="\r\n")
    assert [each["left"] for each in cli("sweep", "study.toml", "--dry-run", "--json").json] == [
        4,
        2,
        8,
    ]
    _, longer, leaves = cli("sweep", "study.toml", "--json").json
    assert settings_of(longer, "drift", "length", "size") == [(1, 4, 16), (1, 6, 8)]
    assert leaves["done"] == 8
    cli("sweep", "study.toml")
    assert len(traced()) == 14


def test_a_bad_run_in_the_last_sweep_stops_the_first(cli, folder, book):
    (folder / "study.toml").write_text(STUDY.replace("NEEDS", "4"))
    assert "shorter than 4" in cli("sweep", "study.toml", code=2).stderr
    assert not book.path.exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('backend = "walk"\ndrift = [1]', "under [grid]"),
        ('backend = "walk"\n[grid]\ndrfit = [1]', 'Did you mean "drift"'),
        ('backend = "walk"\n[grid]\ndrift = []', "no values"),
        ('backend = "walk"\n[grid]\ndrift = true', "not a switch"),
        ('backend = "walk"\nseeds = [1, 2]', "seed = [1, 2] under [grid]"),
        ("backend = walk", "line 1"),
        ("", "backend"),
        pytest.param("a = " + "[" * 5000, "not valid TOML", id="nested"),
    ],
)
def test_a_bad_file_names_its_fault(cli, folder, text, message):
    (folder / "s.toml").write_text(text)
    assert message in cli("sweep", "s.toml", code=2).stderr


def test_a_sweep_in_a_file_waits_only_for_what_it_builds_on(cli, folder, runs):
    (folder / "s.toml").write_text("""sweep = [
        {name = "bad", backend = "walk", grid = {fault = "nan"}},
        {name = "leaves", backend = "leaf", parent = "bad"},
        {name = "other", backend = "walk"},
    ]""")
    assert "leaves must wait" in cli("sweep", "s.toml", code=1).stderr
    assert [run.sweeps for run in runs("done")] == [["other"]]


def test_a_dry_run_of_a_finished_file_has_nothing_left(cli, folder):
    (folder / "study.toml").write_text(STUDY.replace("NEEDS", "3"))
    cli("sweep", "study.toml")
    assert [each["left"] for each in cli("sweep", "study.toml", "--dry-run", "--json").json] == [
        0
    ] * 3


def test_a_file_that_picks_by_the_holdout_is_refused_before_it_trains(
    cli, folder, book, monkeypatch
):
    monkeypatch.setattr(plugins.backend("walk"), "reports", ("distance", "val_distance"))
    (folder / "study.toml").write_text(STUDY.replace("NEEDS", "3"))
    assert "--best val_distance" in cli("sweep", "study.toml", code=2).stderr
    assert not book.path.exists()


def test_a_files_sweeps_do_not_each_read_the_whole_lab_book(cli, folder, monkeypatch):
    cli("sweep", "walk", "--name", "bulk", "--length", "1", "--seeds", "30", "--skip", "company")
    read, ids = queries.runs, []

    def counting(*arguments, **options):
        ids.extend(found := read(*arguments, **options))
        return found

    sweeps = [f'{{name = "s{i}", backend = "walk", grid = {{drift = {i}}}}}' for i in range(5)]
    (folder / "s.toml").write_text(f"sweep = [{', '.join(sweeps)}]")
    bulk = cli("ls", "--json").json[0]["id"]
    monkeypatch.setattr(queries, "runs", counting)
    for _ in ("training", "finished"):
        ids.clear()
        cli("sweep", "s.toml")
        assert ids.count(bulk) == 1
