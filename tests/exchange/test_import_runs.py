"""Which runs the rows of a file become."""

import pytest

from labbook.query.snapshot import Snapshot
from labbook.registry import recording


def runs(book):
    return [node.run for node in Snapshot(book).nodes.values()]


def test_replicates_are_samples_and_importing_twice_adds_nothing(bring, book):
    rows = ["0,0.5\n", "0,0.5\n", "0,0.7\n", "0.1,0.2\n"]
    bring("wd,dead\n" + "".join(rows[:3]))
    assert len(bring("wd,dead\n" + "".join(rows[::-1]), "--json").json["added"]) == 1
    assert bring("wd,dead\n" + "".join(rows), "--json").json["added"] == []
    assert len({run.identity for run in runs(book)}) == 4


def test_a_corrected_value_repeats_the_run_with_its_seed(bring, book):
    bring("seed,dead\n0,0.5\n")
    bring("seed,dead\n0,0.6\n")
    first, second = runs(book)
    assert first.identity == second.identity
    assert "--ignore seed" in bring("seed,dead\n0,0.5\n0,0.6\n").stderr


def test_rows_that_a_corrected_file_dropped_are_pointed_out(bring):
    [old] = bring("wd,dead\n0,0.5\n", "--json").json["added"]
    assert f"labbook rm {old}" in bring("wd,dead\n0,0.6\n").stderr


def test_a_unit_is_a_parent_that_owns_what_is_constant_within_it(bring, book, cli):
    rows = "".join(f"{m},{m % 2},{layer},0.{m}{layer}\n" for m in range(4) for layer in (3, 5))
    bring("Model,wd,layer,dead\n" + rows, "--unit", "model", "--sweep", "theirs")
    snapshot = Snapshot(book)
    children = [node for node in snapshot.nodes.values() if node.run.backend == "ext"]
    assert [[each.run.params for each in node.chain] for node in children] == [
        [{"model": str(m), "wd": m % 2}, {"layer": layer}] for m in range(4) for layer in (3, 5)
    ]
    assert len(snapshot.sweeps["theirs"]) == len(snapshot.nodes) == 12
    [test] = cli("stats", "mannwhitney", "--metric=dead", "--by=wd", "--over=layer", "--json").json
    assert test["n"] == [2, 2]


def test_a_unit_can_take_several_columns(bring, book):
    bring("wd,seed,layer,dead\n0,0,3,1\n0,0,5,2\n1,0,3,3\n", "--unit", "wd,seed")
    units = [run.params for run in runs(book) if run.backend == "unit"]
    assert units == [{"wd": 0, "seed": 0}, {"wd": 1, "seed": 0}]
    assert "names no unit" in bring("m,dead\na,1\n,2\n", "--unit", "m", code=1).stderr


UNITS = "m,wd,layer,dead\na,0,3,1\na,0,5,2\nb,1,3,3\nb,1,5,4\nc,1,3,5\nc,{},5,6\n"


@pytest.mark.parametrize("gap", ["", "NA", "NaN"])
def test_an_empty_cell_does_not_move_a_parameter_from_the_unit_to_its_rows(bring, book, gap):
    said = bring(UNITS.format(gap), "--unit", "m", code=1).stderr
    assert 'line 7, column "wd": the value is missing' in said
    assert not book.path.exists()


def test_two_spellings_do_not_make_two_units(bring):
    table = "m,layer,dead\nnet,3,1\nNet,5,2\n"
    assert '"Net" is spelt "net"' in bring(table, "--unit", "m", code=1).stderr
    assert "2 units" in bring(table, "--unit", "m", "--labels", "m").stderr


def test_a_parameter_that_varies_within_few_units_is_pointed_out(bring):
    assert "but not on lines 6, 7" in bring(UNITS.format("none"), "--unit", "m").stderr
    assert "most units" not in bring(UNITS.format(1), "--unit", "m", "--dry-run").stderr


def test_a_setting_of_only_some_rows_may_be_empty_in_the_others(bring):
    table = "m,arch,k,dead\na,relu,,1\na,topk,32,2\nb,relu,,3\nb,topk,32,4\n"
    assert "Varying within them: arch, k." in bring(table, "--unit", "m").stderr


def test_rows_at_coordinates_are_one_run(bring, book):
    table = "seed,k,dead\n0,1,0.1\n0,5,0.2\n1,1,0.3\n"
    bring(table, "--at", "k")
    found = [[(r.at, r.value) for r in node.results] for node in Snapshot(book).nodes.values()]
    assert found == [[({"k": 1}, 0.1), ({"k": 5}, 0.2)], [({"k": 1}, 0.3)]]
    assert "those of line 2" in bring(table + "0,1,0.4\n", "--at", "k", code=1).stderr


MLFLOW = """\
run_id,experiment_id,status,artifact_uri,start_time,metrics.dead,params.wd,tags.mlflow.user
a1,0,FINISHED,file:///home/someone/a1,2026-03-01 10:00:00.123000+00:00,0.5,0.1,someone
b2,0,FINISHED,file:///home/someone/b2,2026-03-01 11:00:00+00:00,0.5,0.1,someone
c3,0,FAILED,file:///home/someone/c3,2026-03-01 12:00:00+00:00,,,someone
"""
MLFLOW_PAGE = """\
Start Time,Duration,Run ID,Name,Source Type,Source Name,User,Status,wd,dead
2026-03-01 10:00:00,2.1s,a1,calm-owl,LOCAL,/home/someone/t.py,someone,FINISHED,0.1,0.5
2026-03-01 11:00:00,2.0s,b2,shy-eel,LOCAL,/home/someone/t.py,someone,FINISHED,0.1,0.5
2026-03-01 12:00:00,9ms,c3,big-ox,LOCAL,/home/someone/t.py,someone,FAILED,,
"""
WANDB = """\
"Name","State","Notes","User","Tags","Created","Runtime","Sweep","wd","_wandb","dead"
"a","finished","-","someone","","2026-03-01T10:00:00.000Z","12","","0.1","","0.5"
"b","finished","-","someone","","2026-03-01T11:00:00.000Z","13","","0.1","","0.5"
"c","crashed","-","someone","","2026-03-01T12:00:00.000Z","1","","","",""
"""
OPTUNA = """\
,number,dead,datetime_start,duration,params_wd,state
0,0,0.5,2026-03-01 10:00:00.1,0 days 00:00:01,0.1,COMPLETE
1,1,0.5,2026-03-01 11:00:00.1,0 days 00:00:02,0.1,COMPLETE
2,2,,2026-03-01 12:00:00.1,0 days 00:00:03,,FAIL
"""


@pytest.mark.parametrize(
    ("table", "metrics"),
    [(MLFLOW, None), (MLFLOW, "dead"), (MLFLOW_PAGE, "dead"), (WANDB, "dead"), (OPTUNA, "dead")],
)
def test_a_trackers_bookkeeping_is_left_out(bring, book, stored, table, metrics):
    assert "Left out these columns" in bring(table, metrics=metrics).stderr
    assert stored() == [{"wd": 0.1, "dead": 0.5}, {"wd": 0.1, "dead": 0.5}, {}]
    assert [run.status for run in runs(book)] == ["done", "done", "failed"]
    assert len({run.identity for run in runs(book)}) == 3
    assert b"someone" not in book.path.read_bytes()


def test_a_failure_while_writing_leaves_nothing(bring, book, monkeypatch):
    bring("wd,dead\n0,1\n")

    def fail(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(recording, "add_results", fail)
    bring("wd,dead\n0,2\n1,3\n", code=1)
    assert len(runs(book)) == 1


def test_a_dry_run_writes_nothing(bring, book):
    assert "2 rows make 2 runs" in bring("wd,dead\n0,2\n1,3\n", "--dry-run").stdout
    assert not book.path.exists()


def test_wrong_usage(bring, cli):
    assert "--metrics a,b. in.csv has: wd, dead" in bring("wd,dead\n0,1", metrics="", code=2).stderr
    assert "named twice" in bring("wd,dead\n0,1", "--unit", "dead", code=2).stderr
    assert "--backend" in cli("import", "in.csv", "--metrics", "dead", code=2).stderr
    assert "no file" in cli("import", "gone.csv", code=2).stderr
