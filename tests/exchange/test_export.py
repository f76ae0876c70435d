"""Exports hold everything at full precision, and come back through import."""

import csv
import io
import math
import random
import struct
from pathlib import Path

import openpyxl
import pytest

from labbook.exchange import exporting
from labbook.formats import Table, plain, render
from labbook.query.snapshot import Snapshot
from labbook.registry import labels
from labbook.registry.database import Database
from notebooks import AWKWARD, Pages, decay_study, install_painter

SETTINGS = [*AWKWARD, "007", "3e563", "12", "true", "NaN", "1,234", "", "-x", "'=2", "end "]
SETTINGS += [None, True, 8, 8.0, 2**63 + 1, 1e-300, -math.inf, [1, "a"]]


def contents(path):
    """Each run with its ancestors, apart from ids. Text, so that types count and NaN is equal."""

    def own(node):
        run, results = node.run, sorted(map(repr, node.results))
        return run.backend, run.status, node.data, run.synthetic, run.sweeps, run.params, results

    nodes = Snapshot(Database(Path(path))).nodes.values()
    return sorted(repr([own(each) for each in node.chain]) for node in nodes)


@pytest.mark.parametrize("file", ["out.csv", "out.xlsx"])
def test_a_round_trip_keeps_every_value(cli, book, file):
    pages, draw = Pages(book), random.Random(0)
    numbers = [math.nan, math.inf, -math.inf, 0.1 + 0.2, 5e-324, 1.234, 1e22]
    numbers += [struct.unpack("d", draw.randbytes(8))[0] for _ in range(30)]
    for value in SETTINGS:
        results = [("score", {"k": k, "how": "007"}, number) for k, number in enumerate(numbers)]
        net = pages.add("net", {"lr": value, "status": "x"}, results, sweep=AWKWARD[0])
        results = [("lr", {}, 0.5), ("=sum", {}, 2.0), ("score", {"k": 0}, 1.0)]
        pages.add("coder", {"lr": 1, "a b": value}, results, net)
    pages.add("net", {"lr": 1}, status="failed")
    pages.write()
    cli("export", file)
    cli("import", file, "--db", "copy.db")
    assert contents("copy.db") == contents(book.path)
    assert cli("import", file, "--db", "copy.db", "--json").json["added"] == []
    assert cli("import", file, "--json").json["added"] == []


def test_a_round_trip_of_children_alone_keeps_the_statistics(cli, book):
    pages = decay_study(book)
    pages.add("coder", pages.runs[1].params, {"dead": 0.99}, pages.runs[0], "decay-coders")
    pages.write()
    cli("export", "--sweep", "decay-coders", "--to", "out.csv")
    cli("import", "out.csv", "--db", "copy.db")
    assert contents("copy.db") == contents(book.path)

    def tests(*flags):
        found = cli("stats", "mannwhitney", "--metric", "dead", "--by", "wd", "--json", *flags).json
        return [[test[key] for key in ("statistic", "p", "p_holm", "n")] for test in found]

    assert tests("--db", "copy.db") == tests() != []


def test_an_export_survives_a_spreadsheet_with_decimal_commas(cli, book):
    decay_study(book, seeds=1).write()
    header, *rows = csv.reader(io.StringIO(cli("export").stdout))
    with Path("out.csv").open("w", newline="") as file:
        resaved = ([*(cell.replace(".", ",") for cell in row[:-1]), row[-1]] for row in rows)
        csv.writer(file, delimiter=";").writerows([header, *resaved])
    cli("import", "out.csv", "--db", "copy.db")
    assert contents("copy.db") == contents(book.path)


def test_tables_have_inherited_columns(cli, book):
    pages = decay_study(book, seeds=1).write()
    rows = list(csv.DictReader(io.StringIO(cli("export", "--where", "layer = 10").stdout)))
    assert [row["net.wd"] for row in rows] == ["0.0", "0.0", "0.1", "0.1"]
    assert [float(row["dead"]) for row in rows] == [pages.results[r["id"]][0].value for r in rows]
    long = list(csv.DictReader(io.StringIO(cli("export", "--metric", "rank").stdout)))
    assert [row["layer"] for row in long] == [str(k) for k in range(12)] * 2
    points = cli("export", pages.runs[0].id, "--curves", "--json").json
    assert [tuple(point.values()) for point in points] == pages.points[:20]


def test_json_holds_curves_and_tells_nan_from_missing(cli, book):
    pages = Pages(book)
    net = pages.add("net", {"wd": 0.1}, {"accuracy": 0.9})
    pages.add("coder", {"k": None}, {"dead": math.nan}, net, curves={"loss": [1.0, math.inf]})
    pages.write()
    _, coder = cli("export", "--json").json
    assert coder["inherited"] == {"net.wd": 0.1, "net.accuracy": 0.9}
    assert coder["params"] == {"k": None}
    assert coder["results"] == [{"name": "dead", "value": "NaN", "at": {}}]
    assert coder["curves"] == {"loss": [[0, 1.0], [1, "Infinity"]]}


def test_a_formula_stays_text(cli, book):
    pages = Pages(book)
    pages.add("net", {"label": "=1+1"}, {"gap": -0.5})
    pages.write()
    [row] = csv.DictReader(io.StringIO(cli("export").stdout))
    assert (row["label"], row["gap"]) == ("'=1+1", "-0.5")
    cli("export", "out.xlsx")
    cells = {top.value: cell for top, cell in openpyxl.load_workbook("out.xlsx").active.columns}
    assert (cells["label"].value, cells["label"].data_type) == ("=1+1", "s")
    assert cells["gap"].value == -0.5


def test_a_file_is_replaced_only_when_asked(cli, book):
    decay_study(book, seeds=1).write()
    Path("out.csv").write_text("mine")
    assert "--force" in cli("export", "out.csv", code=2).stderr
    assert Path("out.csv").read_text() == "mine"
    assert "10 rows" in cli("export", "out.csv", "--force").stdout
    cli("export", "--to", book.path, "--format", "csv", "--force", code=2)


def test_a_model_goes_whole_into_a_new_or_empty_folder(cli, book, folder, monkeypatch):
    install_painter(monkeypatch)
    pages = Pages(book)
    good, faulty = (pages.add("painter", {"faulty": each}) for each in (False, True))
    pages.write()
    assert "second half" in cli("export", faulty.id, "--to", "model", code=1).stderr
    assert list(folder.iterdir()) == [book.path]
    Path("empty").mkdir()
    for target in ("deep/model", "empty"):
        cli("export", good.id[:5], "--to", target)
        assert Path(target, "weights.txt").read_text() == "1 2 3"
        assert "not an empty folder" in cli("export", good.id, "--to", target, code=2).stderr
    assert "RUN --to FOLDER" in cli("export", "--to", "other", code=2).stderr


def test_coordinates_that_a_heading_can_not_hold_come_back(cli, book):
    results = [("a", {"=1+1": "=1+1"}, 1.0), ("b[", {"k": "x,y=2"}, 2.0), ("c", {"k": "3"}, 3.0)]
    pages = Pages(book)
    pages.add("net", {}, results)
    pages.write()
    cli("export", "runs.csv")
    cli("import", "runs.csv", "--db", "other.db")
    [run] = cli("ls", "--json", "--db", "other.db").json
    assert [(each["name"], each["at"], each["value"]) for each in run["results"]] == results


@pytest.mark.parametrize("file", ["out.csv", "out.xlsx"])
def test_names_tags_and_notes_come_back(cli, book, file):
    pages = decay_study(book, seeds=1).write()
    parent, child = pages.runs[:2]
    with book.write() as db:
        for run in (parent, child):
            labels.set_name(db, run.id, f"=name of {run.backend}")
            labels.add_tags(db, [run.id], ["a b", "c"])
            labels.add_run_note(db, run.id, 'why,\n"really"')
        labels.add_sweep_note(db, "decay-coders", "for the paper")
    cli("export", "--sweep", "decay-coders", "--to", file)
    cli("import", file, "--db", "copy.db")

    def written(*flags):
        runs = cli("export", "--json", *flags).json
        return sorted(repr([run[key] for key in ("name", "tags", "user_notes")]) for run in runs)

    assert written("--db", "copy.db") == written()
    assert "for the paper" in str(written()) and "really" in str(written())


@pytest.mark.parametrize("at_once", [3, 4, 1000])
def test_curves_are_whole_however_they_are_cut_into_parts(cli, book, monkeypatch, at_once):
    monkeypatch.setattr(exporting, "POINTS_AT_ONCE", at_once)
    pages, curves = Pages(book), {'=a,"b': [0.1 * n for n in range(8)], "c": [math.inf]}
    run = pages.add("net", {}, curves=curves)
    pages.add("net", {"lr": 1})
    pages.write()
    points = [(run.id, name, *each) for name in curves for each in enumerate(curves[name])]
    table = Table(["id", "curve", "step", "value"], points)
    assert cli("export", "--curves").stdout == render(table, "csv") + "\n"
    assert cli("export", "--curves", "--json").stdout == render(table, "json") + "\n"
    cli("export", "--curves", "--to", "out.xlsx")
    assert list(openpyxl.load_workbook("out.xlsx").active.values)[1:-1] == points[:-1]
    whole = {name: list(enumerate(values)) for name, values in curves.items()}
    assert [each["curves"] for each in cli("export", "--json").json] == [plain(whole), {}]
