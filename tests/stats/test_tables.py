"""`table`, and the same from Python."""

import math

import numpy as np
import pytest
from scipy import stats

import labbook
from labbook.api import LabbookWarning
from labbook.errors import LabbookError, UsageError
from labbook.registry import recording, tables


def test_cells_are_over_parents_with_t_intervals(lab, cli):
    dead = lab.study()
    cells = cli("table", "--metric", "dead", "--rows", "layer", "--columns", "wd", "--json").json
    assert [(cell["layer"], cell["wd"]) for cell in cells] == [(3, 0), (3, 0.1), (10, 0), (10, 0.1)]
    for cell in cells:
        values = np.mean(dead[cell["wd"], cell["layer"]], axis=1)
        expected = (5, values.mean(), *stats.ttest_1samp(values, 0).confidence_interval())
        assert (cell["n"], cell["mean"], cell["low"], cell["high"]) == pytest.approx(expected)


def test_layers_are_never_mixed_unless_asked(lab, cli):
    lab.study(data="signs")
    title, heading, *rows = cli("table", "--metric", "dead,l0", "--rows", "wd").stdout.splitlines()
    assert title == "Mean dead and l0 [95% interval]: data = signs (synthetic)"
    assert heading.split() == ["layer", "wd", "dead", "l0"]
    assert rows[4:] == ["n = 5 vit runs in each cell."]
    mixed = cli("table", "--metric", "dead", "--over", "layer", "--median", "--json")
    assert [(c["n"], c["unit"], "median" in c) for c in mixed.json] == [(5, "seed", True)]
    assert "differ in wd and layer" in mixed.stderr


def test_backends_are_never_mixed(lab, cli):
    lab.run("vit", {"accuracy": 0.9}, wd=0.1)
    lab.run("bilinear", {"accuracy": 0.5}, wd=0.1)
    lab.save()
    cells = cli("table", "--metric", "accuracy", "--rows", "wd", "--json").json
    assert [(c["backend"], c["mean"], c["low"]) for c in cells] == [
        ("bilinear", 0.5, None),
        ("vit", 0.9, None),
    ]


def test_the_frame_has_a_row_for_each_run_with_inherited_columns(lab):
    dead = lab.study()
    frame = labbook.open().frame()
    saes = frame[frame.backend == "sae"]
    assert (len(frame), frame.id.is_unique) == (50, True)
    assert (set(saes.lr), set(saes["vit.lr"])) == ({1e-4}, {1e-3})
    assert saes.wd.equals(saes["vit.wd"])
    means = saes.groupby(["vit.wd", "layer"]).dead.mean().to_dict()
    assert means == pytest.approx({key: np.mean(values) for key, values in dead.items()})
    assert len(labbook.open().frame(where="wd > 0", sweep="wd-sae")) == 20


def test_a_metrics_coordinates_become_columns(lab):
    lab.study()
    book = labbook.open()
    long = book.frame("effective_rank,accuracy", where="layer < 2")
    assert long.layer.tolist() == [0, 1] * 10
    wide = book.frame(sweep="wd")
    assert long.effective_rank[1::2].tolist() == wide["effective_rank[layer=1]"].tolist()
    assert long.accuracy[::2].tolist() == wide.accuracy.tolist()


def test_names_that_clash_all_stay_reachable(lab, cli):
    run = lab.run("m", {"k": 1.5, "wall_seconds": 9}, facts={"wall_seconds": 2.0}, k=5, id="mine")
    lab.save()
    expected = {"id": run.id, "param.id": "mine", "k": 5, "result.k": 1.5}
    expected |= {"wall_seconds": 9, "run.wall_seconds": 2}
    assert labbook.open().frame()[list(expected)].iloc[0].to_dict() == expected
    [row] = cli("ls", "--columns", ",".join(expected), "--json").json
    assert row == expected


def test_python_gives_the_numbers_of_the_commands(lab, cli):
    lab.study(seeds=6)
    book = labbook.open()
    for name in ("mannwhitney", "wilcoxon", "kruskal"):
        tests = cli("stats", name, "--metric", "dead", "--by", "wd", "--json").json
        frame = getattr(book, name)("dead", ["wd"])
        assert frame.p_holm.tolist() == [test["p_holm"] for test in tests]
        assert frame.layer.tolist() == [3, 10]
    assert book.kendall("accuracy", "dead", within="wd", where="layer = 3").n.tolist() == [6, 6]
    assert book.table("dead", ["layer", "wd"]).n.tolist() == [6] * 4
    assert book.sql("SELECT count(*) AS n FROM run").n[0] == 60


def test_python_warns_of_what_it_leaves_out(lab):
    lab.run("vit", {"accuracy": math.nan}, wd=0.1)
    lab.save()
    with pytest.warns(LabbookWarning, match="accuracy is NaN"):
        assert labbook.open().table("accuracy").empty
    with pytest.warns(LabbookWarning, match="Nothing to test"):
        assert labbook.open().mannwhitney("accuracy", "wd").empty


def test_opening_needs_a_lab_book(folder):
    with pytest.raises(LabbookError, match="no lab book"):
        labbook.open(folder / "typo.db")
    assert not list(folder.iterdir())


def test_curves(lab, book):
    run = lab.run("vit")
    lab.save()
    with book.write() as session:
        recording.put(session, tables.Point, [(run.id, "loss", step, step / 2) for step in (10, 2)])
    assert labbook.open().curves("loss").values.tolist() == [
        [run.id, "loss", 2, 1],
        [run.id, "loss", 10, 5],
    ]
    with pytest.raises(UsageError, match='Did you mean "loss"'):
        labbook.open().curves("los")
