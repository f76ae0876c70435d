"""Users' text stays text, and numbers stay themselves, in every format."""

import csv
import io
import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from labbook import formats
from labbook.formats import Table, render

AWKWARD = ["<script>", "=1+1", "[red]", "a_b%", "x'; drop", "a|b", "\x1b[2J", "007"]


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (0.93456, "0.9346"),
        (1644.0, "1644"),
        (123456.7, "123457"),
        (9999.7, "10000"),
        (1e-5, "1e-05"),
        (2.5e12, "2.5e+12"),
        (-0.0, "0"),
        (math.nan, "NaN"),
        (-math.inf, "-inf"),
    ],
)
def test_number(value, words):
    assert formats.number(value) == words


def test_a_small_p_never_reads_as_zero_nor_a_significant_one_as_the_threshold():
    assert [formats.p_value(p) for p in (7.4e-12, 0.00093, 0.04999)] == [
        "7.4e-12",
        "0.00093",
        "0.04999",
    ]


def test_json_keeps_nan_the_infinities_and_missing_apart():
    values = [math.nan, math.inf, -math.inf, None, 0.1 + 0.2]
    expected = ["NaN", "Infinity", "-Infinity", None, 0.1 + 0.2]
    assert json.loads(formats.to_json([{"v": values}])) == [{"v": expected}]
    assert json.loads(formats.to_json({"v": values})) == {"v": expected}


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("=+-@'\t\r\n ,\"aé"), st.floats(allow_nan=False))
def test_csv_reads_back_and_holds_no_formula(words, value):
    written = render(Table(["a", "b"], [[words, value]]), "csv")
    _, (cell, figure) = csv.reader(io.StringIO(written, newline=""))
    assert not cell.lstrip().startswith(tuple("=+-@"))
    assert (formats.unescape_formula(cell), float(figure)) == (words, value)


def test_markup_is_escaped():
    table = Table(["a_b"], [["<i>|[x](y) *_z_"], ["50% & \\input{x}"]], title="#\nnext")
    assert render(table, "markdown").splitlines()[4] == r"| \<i\>\|\[x\](y) \*\_z\_ |"
    latex = render(table, "latex").splitlines()
    assert (latex[0], latex[3]) == (r"% #\nnext", r"a\_b \\")
    assert latex[6] == r"50\% \& \textbackslash{}input\{x\} \\"


def test_wide_characters_line_up_and_narrow_terminals_cut_nothing():
    table = Table(["key", "a", "b"], [["模型", "x" * 10, "y" * 10], ["m", "x", "y"]])
    assert render(table, "table").splitlines()[1:] == [
        "模型  xxxxxxxxxx  yyyyyyyyyy",
        "m     x           y",
    ]
    assert render(table, "table", 20).split("\n\n")[1].splitlines()[1] == "模型  yyyyyyyyyy"


def test_awkward_names_stay_text_in_every_command(lab, cli):
    for seed in range(4):
        for name in AWKWARD:
            lab.run("m", {"[b]<i>": seed}, sweep="[red]<b>", seed=seed, **{"=tag%": name})
    lab.save()
    grouping = ["--metric", "[b]<i>", "--by", "=tag%"]
    for command in (["ls"], ["table", *grouping], ["stats", "mannwhitney", *grouping]):
        shown = cli(*command).stdout
        assert all(name.replace("\x1b", r"\x1b") in shown for name in AWKWARD)
        assert "<script>" not in cli(*command, "--format", "markdown").stdout
        assert r"a\_b\%" in cli(*command, "--format", "latex").stdout
        rows = csv.reader(io.StringIO(cli(*command, "--format", "csv").stdout))
        assert not any(cell.startswith("=") for row in rows for cell in row)
    assert [run["params"]["=tag%"] for run in cli("ls", "--json").json[:8]] == AWKWARD
