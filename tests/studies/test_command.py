"""`labbook study` and its report, with a study of the user's own."""

import subprocess
import sys
from pathlib import Path

import pytest

from labbook.errors import UsageError
from labbook.studies.definition import built_in, read
from labbook.studies.instance import chosen_data
from notebooks import Pages

OWN = """
title = "Noise <b>& more</b>"
data.digits = { default = "nowhere" }

[scale.small]
differs = "Tiny."
settings.bilinear = { hidden = 4, epochs = 1 }

[[sweep]]
name = "noise"
backend = "bilinear"
data = "digits"
grid = { noise = [0, 9] }
small.grid = { noise = [0, 1] }
skip = ["robustness", "stability"]

[[claim]]
each = [{ range = [0, 1] }, { range = [2, 3] }]
text = "Accuracy is in {range}."
published = "0.5"
kind = "mean"
sweep = "noise"
metric = "accuracy"
by = "noise"
between = "{range}"

[[exhibit]]
title = "Patterns"
kind = "pictures"
sweep = "noise"
by = "noise"
where = "noise = 1"
figures = ["eigenvectors"]
options = { top = 2, classes = "0" }
"""


def test_a_study_of_one_s_own_trains_resumes_and_is_reported(cli, images, book):
    Path("mine.toml").write_text(OWN)
    command = ["study", "mine.toml", "--scale", "small", "--data", images("one", [10] * 3)]
    first = cli(*command, "--json")
    assert [run["params"]["noise"] for run in first.json["runs"]] == [0, 1]
    assert "labbook report --study mine.toml" in first.stderr
    assert "mine/small/noise: 2 runs done (none trained now)" in cli(*command).stdout

    cli("report", "--study", "mine.toml")
    page = Path("report.html").read_text()
    assert "2 claims: 1 agrees and 1 disagrees" in page
    assert "Noise &lt;b&gt;&amp; more" in page
    assert "--set top=2" in page
    assert "What mattered" not in page

    book.files.folder.rename("elsewhere")  # as in a fresh clone
    cli("report", "--study", "mine.toml")
    assert "With the defaults, since top=2" in Path("report.html").read_text()
    cli("report", "--pictures", "none")
    assert 'id="claims"' not in Path("report.html").read_text()

    command[-1] = images("other", [10] * 3)
    assert "on other data" in cli(*command, code=2).stderr
    apart = cli(*command, "--label", "b", "--dry-run", "--json").json
    assert (apart["name"], apart["left"]) == ("mine/small+b/noise", 2)


def test_listing_and_copying(cli):
    assert [each["study"] for each in cli("study", "--json").json] == list(built_in())
    cli("study", "collapse", "--copy", "mine.toml")
    assert read(Path("mine.toml")) == read(built_in()["collapse"])
    assert "new file" in cli("study", "cifar", "--copy", "mine.toml", code=2).stderr
    assert "built-in" in cli("study", "cifar", "--copy", "cifar.toml", code=2).stderr


@pytest.mark.parametrize(
    ("given", "chosen"),
    [
        ([], {"cifar10": "cifar10", "cifar100": "cifar100"}),
        (["cifar100/cifar-10-python.tar.gz"], {"cifar10": "cifar100/cifar-10-python.tar.gz"}),
        (["a/cifar100-x.npz", "cifar10=b=c"], {"cifar100": "a/cifar100-x.npz", "cifar10": "b=c"}),
    ],
)
def test_data_for_a_study_with_two_sets(given, chosen):
    assert chosen_data(read(built_in()["cifar"])["small"], given) == chosen


@pytest.mark.parametrize(
    ("given", "message"),
    [(["x.npz"], "Say which"), (["cifar1=x"], "Did you mean"), (["cifar10"] * 2, "twice")],
)
def test_unclear_data_is_refused(given, message):
    with pytest.raises(UsageError, match=message):
        chosen_data(read(built_in()["cifar"])["small"], given)


def test_a_set_that_is_not_given_is_left_out(cli, images):
    data = images("cifar10-made-up", [10] * 3)
    planned = cli("study", "cifar", "--scale", "toy", "--data", data, "--dry-run", "--json")
    names = {each["name"].rpartition("/")[2] for each in planned.json}
    assert names == {"noise-cifar10", "seeds-cifar10", "pictures-cifar10", "classes"}
    assert "Leaving out cifar100" in planned.stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('metric = "accuracy"', 'metrik = "accuracy"', "claim, 1, metrik: there is no such key"),
        ('between = "{range}"', "", "kind mean needs between"),
        ('between = "{range}"', "between = [1, 0]", "lower bound first"),
        ('sweep = "noise"', 'sweep = "nois"', 'Did you mean "noise"'),
        ('data = "digits"', 'data = "digit"', 'Did you mean "digits"'),
        ('data = "digits"', 'parent = "noise"', "no earlier sweep"),
        ("[scale.small]", "[scale.huge]", "needs [scale.paper]"),
        ("[[sweep]]", "[sweep]", "start each entry with"),
        ("small.grid = { noise = [0, 1] }", "small = 3", "start each entry with"),
        ("{ range = [0, 1] }", "3", "start each entry with"),
        ("hidden = 4", "hiden = 4", 'Did you mean "hidden"'),
        ('title = "Patterns"', 'title = "P"\npublished = "a, b\\n1"', "differ in length"),
        ("[scale.small]", "[scale.small", "not valid TOML"),
    ],
)
def test_a_faulty_study_is_refused_before_training(cli, images, book, old, new, message):
    Path("mine.toml").write_text(OWN.replace(old, new))
    data = images("one", [10] * 3)
    assert message in cli("study", "mine.toml", "--scale", "small", "--data", data, code=2).stderr
    assert not book.exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("colapse --scale toy", 'Did you mean "collapse"'),
        ("collapse", "--scale toy or small or paper"),
        ("collapse --scale smal", 'Did you mean "small"'),
        ("--scale toy", "Name a study"),
        ("absent.toml --scale toy", "no file"),
        ("collapse --scale toy --label a/b", "--label takes"),
        ("collapse --scale paper --shard 1/2 --data absent.npz", "Leave out --shard"),
    ],
)
def test_wrong_usage(cli, words, message):
    assert message in cli("study", *words.split(), code=2).stderr


def test_claims_need_only_the_database_and_no_torch(book):
    pages = Pages(book)
    for wd, seed in [(wd, seed) for wd in (0, 2.5) for seed in range(5)]:
        vit = pages.add("vit", {"wd": wd, "seed": seed}, sweep="collapse/small/ends")
        for start, slope in {"raw": 200, "normalized": -200}.items():
            settings = {"layer": 10, "bias_init": start}
            results = {"diversity": 600 + slope * wd + seed}
            pages.add("sae", settings, results, vit, "collapse/small/ends-saes")
    pages.write()
    script = "import sys; from labbook.cli.main import app; "
    script += "app('report --pictures none --out r.md'.split(), standalone_mode=False); "
    script += "assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    text = Path("r.md").read_text()
    assert (
        "diversity of features at layer 10. (raw bias: agrees; normalized bias: disagrees)" in text
    )
    assert "(raw bias). (not run)" in text
    assert "wd is 25 times the paper's" in text
    assert "Not run in this lab book: weight-decay" in text
