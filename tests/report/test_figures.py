"""Figures for papers: their look, and the command and runs that they carry."""

import getpass
import shlex
import socket
from pathlib import Path

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

import labbook
from labbook.backend import figure
from labbook.errors import LabbookError, UsageError
from labbook.plotting import origin
from labbook.style import new_figure
from notebooks import Pages, Painter, decay_study, install_painter


@pytest.fixture
def pages(book):
    return decay_study(book).write()


def texts(drawn):
    return {each.get_text() for each in drawn.findobj(Text) if each.get_visible()}


@pytest.mark.parametrize("y", ["dead", "dead,l0"])
def test_a_title_replaces_the_heading_and_an_empty_one_leaves_none(pages, y):
    def headings(title):
        drawn = labbook.open().plot(y, "layer", "wd", title=title)
        return {text for text in texts(drawn) if "signs" in text or text == "Mine"}

    assert headings(None) == {"data = signs (synthetic)"}
    assert headings("Mine") == {"Mine"}
    assert headings("") == set()


def test_each_result_or_panel_gets_its_label(pages):
    def labels(*given):
        drawn = labbook.open().plot("dead,l0", "wd", per="layer", y_label=given)
        return "".join(axes.get_ylabel() for axes in drawn.axes)

    assert [labels(*each) for each in ("a", "ab", "abcd")] == ["aaaa", "aabb", "abcd"]
    with pytest.raises(UsageError, match="4 panels of dead and l0"):
        labels(*"abc")


@pytest.mark.parametrize("size", [None, (5.5, 2), (3, 2)])
@pytest.mark.parametrize("levels", [2, 4])
def test_no_dot_lies_on_an_interval(book, size, levels):
    pages = Pages(book)
    for wd, layer, seed in np.ndindex(3, levels, 5):
        pages.add("net", {"wd": wd, "layer": layer, "seed": seed}, {"a": seed, "b": seed})
    pages.write()
    drawn = labbook.open().plot("a,b", "layer", "wd", size=size)
    FigureCanvasAgg(drawn).draw()
    marks = {"units": [], "caps": []}
    for line in drawn.axes[0].lines:
        if line.get_gid() in marks:
            across = line.get_transform().transform(line.get_xydata())[:, 0] * 72 / drawn.dpi
            width = line.get_markersize() / (2 if line.get_gid() == "units" else 1)
            marks[line.get_gid()] += [(x, width) for x in set(across)]
    assert len(marks["caps"]) == 3 * levels
    assert size or marks["units"]  # they give way only where there is no room
    for x, width in marks["units"]:
        assert all(abs(x - bar) > (width + caps) / 2 for bar, caps in marks["caps"])


@pytest.mark.parametrize("form", ["png", "svg", "pdf"])
def test_a_figure_s_command_draws_it_again(cli, pages, book, form):
    flags = ["--y", "dead,l0", "--x", "layer", "--by", "wd", "--where", "net.seed < 3"]
    flags += ["--title", "", "--y-label", "dé <a>", "--y-label", "it's $b", "--size", "5.5x2"]
    cli("plot", *flags, "--db", book.path, "--out", book.path.with_name(f"a.{form}"))
    command, runs = origin.read(Path(f"a.{form}"))
    assert cli("show", f"a.{form}", "--json").json == {"command": command, "runs": runs}
    assert cli("show", f"a.{form}").stdout.startswith(f"{command}\nFrom 24 runs: {runs[0]} ")
    seeds = {run.id: run.params["seed"] for run in pages.runs}
    assert set(runs) == {run.id for run in pages.runs if seeds.get(run.parent_id, 9) < 3}
    cli(*shlex.split(command)[1:], "--out", f"b.{form}")
    assert Path(f"b.{form}").read_bytes() == Path(f"a.{form}").read_bytes()


def test_a_label_finds_a_font_or_says_that_none_has_it(cli, book):
    pages = Pages(book)
    for wd, value in enumerate([1.0, 2.0, 1e200]):
        pages.add("net", {"wd": wd}, {"a": value})
    pages.write()
    # The first is in a font that matplotlib ships beside its own, and the second in none.
    said = cli("plot", "--y", "a", "--x", "wd", "--title", "\u29c9 \U000e0fff").stderr
    assert "No installed font has \U000e0fff," in said
    assert "beyond ±1e+100: 1 point" in said
    with pytest.warns(UserWarning, match="Not drawn"):
        drawn = labbook.open().plot("a", "wd", x_label="\u29c9")
    assert len(drawn.axes[0].xaxis.label.get_fontfamily()) == 2


def test_effects_and_python_figures_carry_theirs_too(cli, pages):
    flags = ["--metric", "dead", "--by", "wd", "--title", "", "--size", "4x2"]
    cli("stats", "effects", *flags, "--out", "deep/effects.svg")
    command, runs = origin.read(Path("deep/effects.svg"))
    cli(*shlex.split(command)[1:])
    assert Path("effects.svg").read_bytes() == Path("deep/effects.svg").read_bytes()
    assert set(runs) == {run.id for run in pages.runs if run.parent_id}

    labbook.open().plot(curve="loss", by="wd").savefig("mine.pdf")
    command, runs = origin.read(Path("mine.pdf"))
    assert (command, len(runs)) == ("labbook plot --curve loss --by wd", 10)


def test_a_figure_names_no_folder_host_or_user(cli, pages, book, folder):
    book.path.rename("mine.db")
    where = f"data != '{folder}/my photos' and data != {folder}/b"
    flags = ["--y", "dead", "--x", "wd", "--sweep", "decay", "--where", where]
    cli("plot", *flags, "--db", folder / "mine.db", "--out", folder / "a.svg")
    command = origin.read(Path("a.svg")).command
    assert "data != 'my photos' and data != b" in shlex.split(command)
    assert command.endswith("--db mine.db")
    for private in (str(folder), socket.gethostname(), getpass.getuser()):
        assert private not in command


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        (r"data = 'C:\Users\ann\signs'", "data = 'signs'"),
        ("data in (~/ann/a,/home/ann/b)", "data in (a,b)"),
        ("val/acc > 0 and sweep = a/b/c", "val/acc > 0 and sweep = a/b/c"),
        ("loss / step / token", "loss / step / token"),
    ],
)
def test_only_absolute_paths_are_cut(text, kept):
    assert origin.without_folders(text) == kept


def test_a_picture_counts_the_peers_that_it_shows(cli, book, monkeypatch):
    @figure
    def crowd(self, run):
        """All of them."""
        run.peers()
        return new_figure()[0]

    install_painter(monkeypatch)
    monkeypatch.setattr(Painter, "strokes", crowd)
    pages = Pages(book)
    ids = [pages.add("painter", {"seed": seed}, sweep="s").id for seed in range(3)]
    pages.write()
    assert set(cli("plot", ids[0], "--figure", "strokes", "--json").json["runs"]) == set(ids)
    cli("report", "--out", "report.md")
    assert "All of them. From 3 runs." in Path("report.md").read_text()


@pytest.mark.parametrize("form", ["png", "svg", "pdf"])
def test_another_file_is_told_from_one_of_ours(form):
    new_figure()[0].savefig(f"plain.{form}")
    Path(f"broken.{form}").write_text("no figure")
    for name, message in [("plain", "how it was"), ("broken", "how it was"), ("absent", "no file")]:
        with pytest.raises(LabbookError, match=message):
            origin.read(Path(f"{name}.{form}"))
