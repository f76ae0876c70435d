"""Names, tags and notes in `ls`, `--where` and the report; and plots and reports from Python."""

import itertools

import pytest

import labbook
from labbook.registry import labels

TEST = ["stats", "mannwhitney", "--metric", "val/acc", "--by", "wd", "--json"]


@pytest.fixture
def ids(lab):
    cells = itertools.product((0, 1), range(4))
    runs = [lab.run("net", {"val/acc": wd + s / 9}, sweep="s", wd=wd, seed=s) for wd, s in cells]
    lab.save()
    return [run.id for run in runs]


def label(book, ids):
    with book.write() as db:
        labels.set_name(db, ids[0], "first <try>")
        labels.add_tags(db, ids[:4], ["baseline"])
        labels.add_tags(db, ids[:1], ["odd"])
        labels.add_run_note(db, ids[1], "Warmup was too short")
        labels.add_sweep_note(db, "s", "Does decay help?")


@pytest.mark.parametrize(
    ("where", "chosen"),
    [
        ("tag = baseline", range(4)),
        ("tags = baseline and tag != odd", range(1, 4)),
        ("tag != baseline", range(4, 8)),
        ("tags is missing", range(4, 8)),
        ("name = 'first <try>'", [0]),
        ("note contains WARMUP", [1]),
        ("notes not contains warmup", [0, *range(2, 8)]),
    ],
)
def test_labels_choose_runs(cli, book, ids, where, chosen):
    label(book, ids)
    assert [run["id"] for run in cli("ls", "--where", where, "--json").json] == [
        ids[i] for i in chosen
    ]


def test_labels_show_and_change_no_test(cli, book, ids, folder):
    before = cli(*TEST).json
    label(book, ids)
    assert cli(*TEST).json == before
    assert "Does decay help?" in cli("ls", "--sweeps").stdout
    page = labbook.open().report(folder / "report.html").read_text()
    assert "Does decay help?" in page
    printed = labbook.open().report(folder / "report.md").read_text()
    assert r"first \<try\>" in printed
    for shown in (cli("ls").stdout, printed):
        assert "baseline,odd" in shown
        assert "Warmup was too short" in shown


def test_python_draws_what_the_command_does(cli, ids):
    figure = labbook.open().plot("val/acc", "wd", title="Decay")
    drawn = cli("plot", "--y", "val/acc", "--x", "wd", "--json").json["panels"][0]["series"][0]
    assert list(figure.axes[0].lines[-1].get_ydata()) == drawn["y"]
    assert figure.get_suptitle() == "Decay"
