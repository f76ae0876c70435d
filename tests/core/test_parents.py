"""Several kinds of parent, parents made in the same command, siblings, and headline results."""

import pytest


def values(run):
    return {each["name"]: each["value"] for each in run["results"]}


def test_either_kind_of_parent_will_do(cli):
    assert "walk or leaf" in cli("run", "twig", code=2).stderr
    walk = cli("run", "walk", "--json").json["id"]
    leaf = cli("run", "leaf", "--json").json["id"]
    assert cli("run", "twig", "--json").json["parent"] == leaf
    assert cli("run", "twig", "--parent", walk, "--json").json["parent"] == walk


def test_one_command_makes_the_parent_once(cli, runs):
    first = cli("run", "twig", "--drift", 2, "--length", 3, "--json").json
    second = cli("run", "twig", "--drift", 2, "--length", 3, "--height", 2, "--json").json
    parent = cli("run", "walk", "--drift", 2, "--length", 3, "--json").json
    assert first["parent"] == second["parent"] == parent["id"]
    assert len(runs("done")) == 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--drift 1 --height 0", "--height can't be 0"),
        ("--length 3", "Add --drift"),
        ("--drift 1 --parent abc", "Give either"),
    ],
)
def test_a_mistake_is_refused_before_the_parent_is_made(cli, runs, flags, message):
    for command in ("run", "sweep"):
        assert message in cli(command, "twig", *flags.split(), code=2).stderr
    assert not runs()


def test_a_sweep_builds_on_the_parents_that_it_names_now(cli, runs):
    cli("sweep", "twig", "--name", "s", "--drift", "1,2", "--height", "1,2")
    later = ("sweep", "twig", "--name", "s", "--arm", "drift=3 length=2", "--height", 5)
    assert [len(each["runs"]) for each in cli(*later, "--dry-run", "--json").json] == [1, 1]
    cli(*later)
    drifts = {run.id: run.params["drift"] for run in runs("done") if "s-parents" in run.sweeps}
    made = {(drifts[run.parent_id], run.params["height"]) for run in runs() if run.parent_id}
    assert made == {(1, 1), (1, 2), (2, 1), (2, 2), (3, 5)}


def test_siblings_share_a_parent_and_a_sweep(cli, runs, traced):
    cli("run", "twig", "--drift", 1, "--height", 9)
    cli("sweep", "twig", "--drift", "1,2", "--height", "1,2,3")
    seen = [values(cli("show", run.id, "--json").json) for run in runs() if run.parent_id]
    counts = sorted((each["siblings"], each["waiting"]) for each in seen)
    assert counts == [(1, 1), (3, 1), (3, 1), (3, 2), (3, 2), (3, 3), (3, 3)]
    assert [int(left) for (left,) in traced("clean")] == [0, 2, 1, 0, 2, 1, 0]


def test_run_prints_the_headline_and_show_everything(cli, runs):
    printed = cli("run", "twig", "--drift", 1).stdout
    assert "shadow 0.25" in printed and "clutter" not in printed
    assert "clutter" in cli("show", runs()[-1].id).stdout
