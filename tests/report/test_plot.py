"""`labbook plot`: the numbers that it draws, and the files that it writes."""

import math
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from scipy import stats

from labbook import style
from labbook.execution.stored import open_run
from labbook.plotting import backend_figures, drawing, files, results
from labbook.query.snapshot import Snapshot
from labbook.stats.population import Options
from notebooks import AWKWARD, Pages, decay_study, install_painter


def lines(drawn, panel=0):
    return {series["label"]: series for series in drawn["panels"][panel]["series"]}


def t_interval(values):
    return stats.t.interval(0.95, len(values) - 1, np.mean(values), stats.sem(values))


def children_by_net(pages, wd, layer):
    nets = [run for run in pages.runs if run.params.get("wd") == wd]
    return [
        [run.id for run in pages.runs if run.parent_id == net.id and run.params["layer"] == layer]
        for net in nets
    ]


@pytest.fixture
def plot(cli):
    return lambda *args: cli("plot", *args, "--out", "plot.svg", "--json").json


def test_intervals_count_parents_and_not_their_children(plot, book):
    pages = decay_study(book).write()
    drawn = plot("--y", "dead", "--x", "layer", "--by", "wd")
    nets = [[pages.results[i][0].value for i in ids] for ids in children_by_net(pages, 0.1, 10)]
    line = lines(drawn)["0.1"]
    assert line["x"] == [3, 10]
    assert line["y"][1] == pytest.approx(np.mean(nets))
    assert (line["low"][1], line["high"][1]) == pytest.approx(t_interval(np.mean(nets, axis=1)))
    assert drawn["notes"] == ["Means with 95% intervals over 5 net runs."]
    assert drawn["panels"][0]["title"] == "data = signs (synthetic)"


def test_layers_are_kept_apart_unless_averaged_over(plot, book):
    decay_study(book).write()
    assert list(lines(plot("--metric", "dead", "--by", "wd"))) == ["3", "10"]
    assert list(lines(plot("--metric", "dead", "--by", "wd", "--over", "layer"))) == [""]
    drawn = plot("--y", "dead", "--x", "wd", "--per", "layer")
    assert [panel["title"] for panel in drawn["panels"]] == ["layer = 3", "layer = 10"]
    assert "(synthetic)" in drawn["title"]


def test_a_result_against_its_coordinate_for_one_run(plot, book):
    pages = decay_study(book).write()
    [line] = lines(plot(pages.runs[0].id, "--y", "rank", "--x", "layer")).values()
    assert line["y"] == [result.value for result in pages.results[pages.runs[0].id][1:]]


def test_a_scatter_plot_pairs_a_child_with_its_parent_at_its_layer(plot, book):
    pages = decay_study(book, seeds=2).write()
    line = lines(plot("--y", "dead", "--x", "rank"))["10"]
    coders = [run for run in pages.runs if run.params.get("layer") == 10]
    assert line["x"] == [pages.results[run.parent_id][11].value for run in coders]
    assert line["y"] == [pages.results[run.id][0].value for run in coders]


def test_curve_bands_count_parents(plot, book):
    pages = decay_study(book).write()
    line = lines(plot("--curve", "error", "--by", "wd", "--where", "layer = 3"))["0"]
    last = {run_id: value for run_id, _, step, value in pages.points if step == 4}
    nets = [np.mean([last[i] for i in ids]) for ids in children_by_net(pages, 0.0, 3)]
    assert (line["low"][4], line["high"][4]) == pytest.approx(t_interval(nets))
    assert list(lines(plot("decay", "--curve", "loss"))) == ["0", "0.1"]


def test_curves_of_unequal_length_are_averaged_where_all_have_points(plot, book):
    pages = Pages(book)
    pages.add("net", {"seed": 0}, curves={"loss": [4.0, 2.0, 0.0]})
    pages.add("net", {"seed": 1}, curves={"loss": [2.0, 2.0]})
    failed = pages.add("net", {"seed": 2}, curves={"loss": [9.0, math.nan]}, status="diverged")
    pages.write()
    drawn = plot("--curve", "loss")
    assert lines(drawn)[""]["y"] == [3.0, 2.0]
    assert drawn["notes"][1] == "Dropped out (diverged, failed, stopped or NaN): 1 of 3."
    assert "range that they share" in drawn["notes"][2]
    assert "diverged" in drawn["notes"][3]
    assert lines(plot(failed.id, "--curve", "all"))[""]["y"] == [9.0, "NaN"]


def test_a_trial_run_neither_joins_nor_shortens_a_sweep_s_curve(plot, book):
    pages = Pages(book)
    for seed in range(2):
        pages.add(
            "net", {"wd": 0, "epochs": 3, "seed": seed}, sweep="s", curves={"loss": [4, 2, 1]}
        )
    pages.add("net", {"wd": 0, "epochs": 1, "seed": 0}, curves={"loss": [9.0]})
    pages.write()
    drawn = lines(plot("--curve", "loss", "--by", "wd"))
    assert sorted(line["y"] for line in drawn.values()) == [[4, 2, 1], [9]]


def test_curves_that_share_no_step_are_refused(cli, book):
    pages = Pages(book)
    early = pages.add("net", {"seed": 0}, curves={"loss": [4.0, 2.0]})
    pages.points.append((pages.add("net", {"seed": 1}).id, "loss", 7, 1.0))
    pages.write()
    assert f"Run {early.id}'s curve ends" in cli("plot", "--curve", "loss", code=2).stderr


def test_many_levels_of_a_number_get_lighter_in_order(book):
    pages = Pages(book)
    for wd in (10, 0, 0.5, 2, 0.01):
        pages.add("net", {"wd": wd}, [("rank", {"layer": layer}, 1.0) for layer in range(12)])
    pages.write()
    chart = results.means_chart(Snapshot(book), "layer", "rank", "wd", Options())
    handles = drawing.draw(chart, drawing.Look()).legends[0].legend_handles
    greens = [matplotlib.colors.to_rgb(each.get_color())[1] for each in handles]
    assert chart.labels == ["0", "0.01", "0.5", "2", "10"]
    assert (np.diff(greens) > 0).all()


def test_values_that_cannot_be_drawn_are_counted(plot, book):
    pages = Pages(book)
    for wd, value in enumerate([1.0, 2.0, math.nan, math.inf]):
        pages.add("net", {"wd": wd}, {"gap": value})
    pages.write()
    for flags in ([], ["--scatter"]):
        drawn = plot("--y", "gap", "--x", "wd", *flags)
        assert lines(drawn)[""]["y"] == [1.0, 2.0]
        assert all(word in " ".join(drawn["notes"]) for word in ("NaN", "finite"))


@pytest.mark.parametrize(
    ("form", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")]
)
def test_files_take_awkward_names_and_leave_no_settings_behind(cli, book, form, start):
    pages = Pages(book)
    for label in AWKWARD:
        pages.add("net", {"$x^$": label, "$c_$": label}, {"$\\y$": 1.0})
    pages.write()
    before = dict(dict.items(matplotlib.rcParams))  # reading by key would choose a backend
    flags = ["--y", "$\\y$", "--x", "$x^$", "--by", "$c_$", "--title", "$t^$", "--log-y"]
    cli("plot", *flags, "--out", f"new/a.{form}")
    assert Path(f"new/a.{form}").read_bytes().startswith(start)
    assert dict(dict.items(matplotlib.rcParams)) == before


def test_dollar_signs_are_text_but_powers_of_ten_are_typeset():
    figure, axes = style.new_figure()
    axes[0, 0].bar(["$a$"], [100], log=True)
    axes[0, 0].set_title("$5 or $6")
    page = files.encode(figure, "svg", live_text=True).decode()
    assert ">$a$<" in page
    assert ">$5 or $6<" in page
    assert ">$\\mathdefault" not in page


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--y deadd --x wd", 'Did you mean "dead"'),
        ("--y dead --x wdd", 'Did you mean "wd"'),
        ("--y dead", "against"),
        ("--curve los", 'Did you mean "loss"'),
        ("--y dead --x wd --log-x", "can't show 0"),
        ("--y dead --x wd --out a.jpg", ".png, .svg or .pdf"),
        ("--y dead --x wd --size 900x2", "inches"),
        ("--y dead --x wd --by id", "a figure holds 24"),
        ("--y dead --curve loss", "one of"),
        ("--figure spectra", "labbook plot RUN"),
        ("", "Say what to draw"),
    ],
)
def test_wrong_usage(cli, book, folder, flags, message):
    decay_study(book).write()
    assert message in cli("plot", *flags.split(), code=2).stderr
    assert list(folder.iterdir()) == [book.path]


@pytest.fixture
def painted(book, monkeypatch):
    install_painter(monkeypatch)
    pages = Pages(book)
    pages.add("painter", {}, curves={"loss": [1.0]})
    return pages.write().runs[0].id


def test_a_runs_pictures_and_curves_are_listed(cli, painted):
    said = cli("plot", painted).stdout
    assert "strokes (count=2 width=1 only=none bold=false): Some count strokes." in said
    assert "Curves: loss." in said


def test_a_pictures_options_are_typed_by_its_signature(cli, book, painted):
    def title(**settings):
        return (
            backend_figures.picture(open_run(book, painted), "strokes", settings)
            .axes[0]
            .get_title()
        )

    assert title(count="5", width="3", only="1,2", bold="true") == "(5, 3, [1, 2], True)"
    assert title(only="none") == "(2, 1, None, False)"
    cli("plot", painted, "--figure", "strokes", "--set", "count=1")
    assert Path(f"{painted}-strokes.png").exists()
    for setting, message in [("count=x", "integer"), ("cont=1", '"count"'), ("count", "OPTION=")]:
        assert (
            message in cli("plot", painted, "--figure", "strokes", "--set", setting, code=2).stderr
        )
    assert '"strokes"' in cli("plot", painted, "--figure", "stroke", code=2).stderr
