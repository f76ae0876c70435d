"""Measures: left out, unavailable, added later, and never computed twice."""

import pytest

from labbook import plugins
from labbook.backend import measure
from labbook.errors import Unavailable
from labbook.registry import queries


def results(cli, run_id):
    return {each["name"]: each["value"] for each in cli("show", run_id, "--json").json["results"]}


def test_eval_adds_only_what_is_missing(cli, traced):
    run = cli("run", "walk", "--skip", "spread", "--json").json["id"]
    cli("run", "walk")
    assert "spread" not in results(cli, run)
    cli("eval", run, "--measures", "spread")
    assert "spread" in results(cli, run)
    assert "huge" not in results(cli, run)
    added = {each["measure"] for each in cli("eval", run, "--json").json}
    assert added == {"oddities", "company"}
    assert "Nothing is missing" in cli("eval", run).stdout
    assert len(traced("spread")) == len(traced("train")) == 1


def test_an_unavailable_measure_is_named_and_the_rest_is_kept(cli, monkeypatch):
    monkeypatch.setenv("TOY_OFFLINE", "1")
    output = cli("run", "walk", "--json")
    run = output.json["id"]
    assert "The ruler is not here." in output.stderr
    assert output.json["status"] == "done"
    cli("eval", run, code=1)
    monkeypatch.delenv("TOY_OFFLINE")
    cli("eval", run)
    assert cli("show", run, "--json").json["missing"] == {}
    assert {"spread", "distance"} <= results(cli, run).keys()


def test_a_bug_in_a_measure_never_costs_the_training(cli, monkeypatch, traced):
    finished = cli("run", "walk", "--seed", "1", "--skip", "spread", "--json").json["id"]
    monkeypatch.setenv("TOY_BUG", "1")
    cli("run", "walk", code=1)
    assert "a bug" in cli("eval", finished, code=1).stderr
    assert cli("show", finished, "--json").json["status"] == "done"
    monkeypatch.delenv("TOY_BUG")
    cli("run", "walk")
    assert len(traced("train")) == 2


def test_a_run_whose_backend_is_not_installed_says_so(cli):
    run = cli("run", "walk", "--json").json["id"]
    del plugins.installed()["walk"]
    assert 'needs the backend "walk". Install' in cli("eval", run, code=1).stderr


def test_a_comparison_is_redone_when_the_sweep_grows(cli, runs):
    cli("sweep", "walk", "--name", "s", "--seeds", "2")
    assert results(cli, runs()[0].id)["peers"] == 1
    cli("sweep", "walk", "--name", "s", "--seeds", "4")
    assert [results(cli, run.id)["peers"] for run in runs()] == [3] * 4


def test_peers_share_a_sweep_and_repeats_count_once(cli, runs):
    cli("sweep", "walk", "--name", "a", "--drift", "0,1", "--seeds", "2")
    cli("run", "walk", "--drift", "1", "--again")
    cli("sweep", "walk", "--name", "a", "--drift", "1")
    cli("sweep", "walk", "--name", "b", "--seed", "0,5")
    cli("eval", "a", "b", "--measures", "company")
    for run in runs():
        peers = [p for p in runs() if {*p.sweeps} & {*run.sweeps} and p.identity != run.identity]
        alike = [p for p in peers if p.params["drift"] == run.params["drift"]]
        found = results(cli, run.id)
        assert found["peers"] == len({p.identity for p in peers})
        assert found["replicates"] == len({p.identity for p in alike})


def test_comparing_reads_each_run_a_fixed_number_of_times(cli, monkeypatch):
    read, counts = queries.runs, []

    def counting(*arguments, **options):
        counts[-1] += len(found := read(*arguments, **options))
        return found

    monkeypatch.setattr(queries, "runs", counting)
    for seeds in (3, 12):
        counts.append(0)
        cli("sweep", "walk", "--seeds", seeds, "--db", f"{seeds}.db")
    assert counts[1] == 4 * counts[0]


@pytest.mark.parametrize(
    ("fault", "code"), [(KeyboardInterrupt, 130), (ValueError, 1), (Unavailable, 1)]
)
def test_a_measure_that_is_cut_short_leaves_nothing(cli, book, monkeypatch, fault, code):
    run_id = cli("run", "walk", "--skip", "spread", "--json").json["id"]
    seen = []

    @measure()
    def spread(self, run):
        run.result(at={"k": 1}, spread=1.0)
        run.array("half", [1.0])
        seen.append((run.results("spread"), list(run.arrays("h"))))
        run.recorder.flush()  # as the heartbeat does, before a kill
        with book.read() as db:
            seen.append(queries.results(db, names=["spread"]))
        raise fault

    monkeypatch.setattr(plugins.backend("walk"), "spread", spread)
    cli("eval", run_id, "--measures", "spread", code=code)
    assert seen == [([({"k": 1}, 1.0)], ["half"]), {}]
    assert "spread" not in results(cli, run_id)
