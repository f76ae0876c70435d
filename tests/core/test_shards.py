"""What builds on a sweep that was divided among machines equals what one machine would give."""

import pytest

from labbook.registry.database import Database

WALKS = ("sweep", "walk", "--name", "walks", "--drift", "0,1,2,3", "--skip", "company")
FROM_BEST = ("sweep", "walk", "--name", "next", "--from", "walks", "--best", "distance")


def in_two_shards(cli, *command):
    return [cli(*command, "--shard", f"{index}/2", "--db", f"{index}.db") for index in (1, 2)]


@pytest.mark.parametrize("merged_first", [False, True])
def test_each_child_is_trained_once_whichever_parents_a_machine_has(
    cli, book, folder, contents, traced, merged_first
):
    leaves = ("sweep", "leaf", "--name", "leaves", "--parent", "walks", "--scale", "1,2")
    in_two_shards(cli, *WALKS)
    if merged_first:
        cli("merge", "1.db", "--db", "2.db")
        cli("merge", "2.db", "--db", "1.db")
    in_two_shards(cli, *leaves)
    assert len(traced()) == 4 + 8
    cli("merge", "1.db", "2.db")
    for command in (WALKS, leaves):
        cli(*command)
        assert len(traced()) == 4 + 8
    for command in (WALKS, leaves):
        cli(*command, "--db", "whole.db")
    assert contents(book) == contents(Database(folder / "whole.db"))


def test_the_best_of_a_share_is_not_taken_for_the_best(cli, runs):
    in_two_shards(cli, *WALKS)
    for name in ("1.db", "2.db"):
        assert "only a share" in cli(*FROM_BEST, "--db", name, code=2).stderr
    cli("merge", "1.db", "2.db")
    cli(*FROM_BEST, "--length", "6")
    assert [run.params["drift"] for run in runs() if "next" in run.sweeps] == [3]


def test_nor_is_the_best_child_of_a_share(cli):
    in_two_shards(cli, *WALKS)
    cli("sweep", "leaf", "--name", "leaves", "--parent", "walks", "--db", "1.db")
    best = ("sweep", "leaf", "--from", "leaves", "--best", "scaled", "--db", "1.db")
    assert "only a share" in cli(*best, code=2).stderr


def test_in_a_file_what_starts_from_the_best_waits_for_the_merge(cli, folder, runs):
    (folder / "s.toml").write_text("""sweep = [
        {name = "walks", backend = "walk", grid = {drift = [0, 1, 2, 3]}},
        {name = "next", backend = "walk", from = "walks", best = "distance", grid = {length = 6}},
    ]""")
    assert all("only a share" in each.stderr for each in in_two_shards(cli, "sweep", "s.toml"))
    cli("merge", "1.db", "2.db")
    assert len(runs("done")) == 4
    cli("sweep", "s.toml")
    assert [run.params["drift"] for run in runs() if "next" in run.sweeps] == [3]


def test_the_children_of_one_implied_parent_are_divided(cli, folder, runs):
    in_two_shards(cli, "sweep", "twig", "--drift", "1", "--height", "1,2,3,4")
    shares = [runs(other=Database(folder / name)) for name in ("1.db", "2.db")]
    for share in shares:
        assert sorted(run.backend for run in share) == ["twig", "twig", "walk"]
    assert len({run.identity for share in shares for run in share}) == 5


def test_a_renamed_sweep_is_a_share_until_the_merge_and_whole_after_it(cli, runs):
    from_best = ("sweep", "walk", "--from", "drifts", "--best", "distance", "--length", "6")
    in_two_shards(cli, *WALKS)
    cli("merge", "1.db", "2.db")
    cli("rename", "walks", "drifts")
    cli("rename", "walks", "drifts", "--db", "1.db")
    assert "only a share" in cli(*from_best, "--db", "1.db", code=2).stderr
    cli(*from_best, "--name", "next")
    assert [run.params["drift"] for run in runs() if "next" in run.sweeps] == [3]


def test_a_merged_sweep_stays_whole_when_a_run_is_removed(cli, runs):
    in_two_shards(cli, *WALKS)
    cli("merge", "1.db", "2.db")
    [best] = [run for run in runs() if run.params["drift"] == 3]
    cli("rm", "-y", best.id)
    cli(*FROM_BEST, "--length", "6")
    assert [run.params["drift"] for run in runs() if "next" in run.sweeps] == [2]


def test_a_sweep_that_a_merge_renames_is_counted_by_its_own_runs(cli, runs):
    from_best = ("sweep", "walk", "--from", "walks~2", "--best", "distance", "--name", "next")
    cli("sweep", "walk", "--name", "walks", "--length", "9", "--seeds", "4")
    in_two_shards(cli, *WALKS)
    cli("merge", "1.db")
    assert "only a share" in cli(*from_best, code=2).stderr
    cli("merge", "2.db")
    cli(*from_best, "--length", "6")
    assert [run.params["drift"] for run in runs() if "next" in run.sweeps] == [3]
