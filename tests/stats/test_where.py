"""The --where language."""

import math
import sqlite3
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from labbook.errors import UsageError
from labbook.query.where import parse


@pytest.fixture
def matching(lab, cli):
    ranks = [("rank", {"layer": 3}, 50), ("rank", {"layer": 10}, 20), ("loss", {}, 0.05)]
    a = lab.run("vit", ranks, facts={"id": "a"}, sweep="s,t", wd=0.0, lr=1e-3, tag="007", flip=True)
    b = lab.run(
        "vit", {"loss": math.nan}, facts={"id": "b"}, wd=0.1, lr=1e-3, tag="3e563", flip=False
    )
    lab.run("sae", {"dead": 5}, facts={"id": "c"}, parent=a, lr=1e-4, layer=10)
    lab.run("sae", {"dead": math.inf}, facts={"id": "d"}, parent=b, lr=1e-2, layer=3)
    lab.run(
        "other",
        facts={"id": "e"},
        status="failed",
        data="fashion-mnist",
        tag=7,
        **{"my name": "x'; drop"},
    )
    lab.save()
    return lambda where: "".join(run["id"] for run in cli("ls", "--where", where, "--json").json)


def test_conditions(matching):
    expected = {
        "wd = 0.1": "bd",
        "wd==1e-1 AND backend='sae'": "d",
        "0 < wd <= 0.10": "bd",
        "vit.lr = 0.001 and sae.lr < 0.001": "c",
        "backend = vit and lr > 0": "ab",
        "lr > 0 and backend = vit": "ab",
        "layer in (3, 10)": "cd",
        "layer not in [3]": "c",
        "status != done or wd = 0 and dead > 1": "ce",
        "(status != done or wd = 0) and not backend = vit": "ce",
        "loss < 0.1": "ac",
        "not loss < 0.1": "",
        "loss != 1": "ac",
        "loss is nan": "bd",
        "loss is missing": "e",
        "dead is not null": "cd",
        "dead = inf": "d",
        "tag = 007": "ace",
        "tag = 7": "e",
        "tag = 3e563": "bd",
        "flip = true": "ac",
        "sweep = t": "a",
        "vit.sweep in (s)": "ac",
        "data = fashion-mnist": "e",
        "parent = a": "c",
        "`my name` = 'x''; drop'": "e",
        "rank > 30": "a",
        "rank > 30 and at.layer = 10": "",
        "rank[layer=3] > 30": "ac",
        "at.layer = 3": "a",
        "created > 2023-11-14T22:13:23Z": "e",
    }
    assert {where: matching(where) for where in expected} == expected


def test_mistakes(matching, cli, folder):
    for where, message in {
        "lr > 0": "--where vit.lr or --where sae.lr",
        "wdd > 0": 'Did you mean "wd"',
        "status = dnoe": 'no status "dnoe". Did you mean "done"?',
        "vit.status not in (failed, Lost)": 'Did you mean "lost"',
        "wd > lr": "holds numbers",
        "flip = yes": "holds true or false",
        "loss = nan": "is nan",
        "": "expected a column",
        "wd": "a comparison after",
        "wd >": "expected a value",
        "wd > 0 && lr > 0": "makes no sense",
        "tag = 'open": "makes no sense",
        "wd > 0 lr > 0": '"and" or "or"',
        "(" * 5000: "nested",
        "open('made', 'w')": "Can't read --where",
    }.items():
        assert message in cli("ls", "--where", where, code=2).stderr, where
    assert not (folder / "made").exists()


def test_a_text_that_no_run_has_gets_a_hint(matching, cli):
    assert matching("status = queued") == ""
    for where, nearest in {"backend = vti": "vit", "data in (mnsit)": "mnist"}.items():
        assert f'Did you mean "{nearest}"' in cli("ls", "--where", where).stderr


def test_data_matches_by_content_under_any_of_its_names(lab, cli):
    for name in ("mine", "hers"):
        lab.run("vit", data=name, facts={"data_fingerprint": "same"}, seed=name)
    lab.run("vit")
    lab.save()
    for name in ("mine", "hers"):
        assert cli("ls", "--where", f"data = {name}").stdout.startswith("2 vit runs, data = mine")


COMPARISONS = st.builds(
    "{} {}".format,
    st.sampled_from("xy"),
    st.sampled_from(["< 1", ">= 1", "= 2", "!= 0", "in (0, 2)", "not in (1)", "is null"]),
)
CONDITIONS = st.recursive(
    COMPARISONS,
    lambda inner: (
        st.builds("not {}".format, inner)
        | st.builds("({})".format, inner)
        | st.builds("{} {} {}".format, inner, st.sampled_from(["and", "or"]), inner)
    ),
    max_leaves=6,
)
VALUES = st.sampled_from([None, 0, 1, 2])


@settings(derandomize=True, database=None, deadline=None)
@given(CONDITIONS, VALUES, VALUES)
def test_logic_agrees_with_sqlite(condition, x, y):
    query = f"SELECT {condition} FROM (SELECT ? AS x, ? AS y)"
    [expected] = sqlite3.connect(":memory:").execute(query, (x, y)).fetchone()
    assert parse(condition).holds({"x": x, "y": y}.get) == expected


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.lists(st.sampled_from([*"x1=<()[],'`\"! ", " in ", " not ", " is ", " and "])).map("".join)
)
def test_any_text_is_a_condition_or_a_usage_error(source):
    with suppress(UsageError):
        assert parse(source).holds(lambda name: 1) in (True, False, None)
