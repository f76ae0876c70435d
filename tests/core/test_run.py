"""One run: flags, identity, how it ends, and what its row may hold."""

import errno
import getpass
import platform
import subprocess
from pathlib import Path
from unittest.mock import Mock

import pytest

from labbook import plugins
from labbook.backend import Data
from labbook.errors import DataNotFound
from labbook.execution.provenance import provenance, without_paths


def values(run):
    return {each["name"]: each["value"] for each in run["results"]}


def test_a_run_prints_one_json_object_and_nothing_else(cli):
    run = cli("run", "walk", "--drift", "0.5", "--mirror", "--size", "16", "--json").json
    assert (run["backend"], run["status"], run["parent"]) == ("walk", "done", None)
    assert run["id"][0].isalpha()
    assert run["params"] == {
        "seed": 0,
        "drift": 0.5,
        "length": 5,
        "size": 16,
        "label": None,
        "mirror": True,
        "fault": "none",
    }
    assert {"axis": 2} in [each["at"] for each in run["results"]]
    assert run["curves"]["loss"][-1] == [4, values(run)["distance"]]
    assert run["notes"] == {"unit": "metres"}
    assert run["cost"]["wall_seconds"] > 0
    assert run["cost"]["peak_memory"] > 10**7
    assert run["provenance"]["packages"]["toys"] == "1.0"
    assert cli("show", run["id"][:4], "--json").json == run


def test_spellings_of_a_number_are_one_run(cli, traced):
    ids = {cli("run", "walk", "--drift", x, "--json").json["id"] for x in ("0.1", "0.10", "1e-1")}
    assert len(ids) == len(traced()) == 1
    assert (
        cli("run", "walk", "--json").json["id"]
        == cli("run", "walk", "--drift=0", "--json").json["id"]
    )


def test_again_repeats_a_run_under_the_same_identity(cli, runs):
    cli("run", "walk")
    assert "--again" in cli("run", "walk").stderr
    cli("run", "walk", "--again")
    first, second = runs()
    assert first.identity == second.identity
    assert first.id != second.id


def test_flags_override_a_preset_which_overrides_a_base_run(cli):
    base = cli("run", "walk", "--size", "16", "--length", "2", "--json").json["id"]
    params = cli("run", "walk", "--from", base, "--preset", "long", "--drift", "3", "--json").json[
        "params"
    ]
    assert (params["size"], params["length"], params["drift"]) == (16, 7, 3.0)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["walk", "--drift", "-1"], "--drift can't be -1"),
        (["walk", "--drift", "nan"], "--drift can't be nan"),
        (["walk", "--length", "2.5"], "--length can't be 2.5"),
        (["walk", "--size", "9"], "8 or 16"),
        (["wlak"], 'Did you mean "walk"'),
        (["walk", "--preset", "lng"], 'Did you mean "long"'),
        (["walk", "--skip", "sprad"], 'Did you mean "spread"'),
        (["walk", "--skip", "odd"], 'Did you mean "oddities"'),
        (["walk", "--device", "gpu"], "--device can't be gpu"),
        (["leaf"], "labbook run walk"),
    ],
)
def test_a_mistake_gets_one_message_and_creates_nothing(cli, book, args, message):
    output = cli("run", *args, code=2)
    assert message in output.stderr
    assert output.stderr.count("\n") == 1
    assert not book.path.exists()


def test_help_shows_fields_with_their_docstrings_as_text(cli):
    text = cli("run", "walk", "--help").stdout
    assert "Added at [red]every[/red] step." in text
    assert "A random walk [with drift]." in text
    assert "--no-mirror" in text


@pytest.mark.parametrize(
    ("fault", "status", "error"),
    [
        ("raise", "failed", "FileNotFoundError"),
        ("exit", "failed", "SystemExit"),
        ("nan", "diverged", "nan"),
    ],
)
def test_a_run_that_goes_wrong_is_never_done(cli, fault, status, error):
    run = cli("run", "walk", "--fault", fault, "--json", code=1).json
    assert run["status"] == status
    assert error in cli("show", run["id"]).stdout


@pytest.mark.parametrize(
    "error",
    [MemoryError(), OSError(errno.ENOMEM, "Cannot allocate"), RuntimeError("CUDA out of memory.")],
)
@pytest.mark.parametrize("method", ["prepare", "train"])
def test_memory_that_runs_out_gets_a_next_step(cli, monkeypatch, method, error):
    monkeypatch.setattr(plugins.backend("walk"), method, Mock(side_effect=error))
    assert "Memory ran out. Free some" in cli("run", "walk", code=1).stderr


def test_a_state_that_cannot_be_saved_is_refused_after_one_step(cli, monkeypatch):
    monkeypatch.setattr("toys.Position.state_dict", lambda _: {"rng": {"state": 1}})
    output = cli("run", "walk", "--json", code=1)
    assert 'can\'t save "rng" (dict)' in output.stderr
    assert len(output.json["curves"]["loss"]) == 1


def test_a_base_run_whose_data_has_another_name_here_points_to_the_flag(cli, monkeypatch):
    walk = plugins.backend("walk")
    monkeypatch.setattr(walk, "prepare", lambda self, _: (self, Data("birds", "1234")))
    base = cli("run", "walk", "--json").json["id"]
    for absent in ("birds", "fish"):
        monkeypatch.setattr(walk, "prepare", Mock(side_effect=DataNotFound("Not here.", absent)))
        said = cli("run", "walk", "--from", base, code=2).stderr
        assert ("give that as --data" in said) == (absent == "birds")


def test_a_traceback_is_kept_without_paths_or_names(cli, book, folder):
    run = cli("run", "walk", "--fault", "raise", "--json", code=1).json
    assert "toys.py" in run["error"]
    assert "in _misbehave" in run["error"]
    content = book.path.read_bytes().decode("latin-1")
    for private in (
        folder,
        Path(__file__).parent,
        f"{Path.home()}/",
        "private folder",
        f"/{getpass.getuser()}",
    ):
        assert str(private) not in content


def test_paths_lose_their_folders_and_other_text_stays():
    assert without_paths("no /home/ann/data/x.png here") == "no x.png here"
    assert without_paths(r"no C:\Users\ann\x.png here") == "no x.png here"
    assert without_paths("no '/home/ann lee/x y.png' here") == "no 'x y.png' here"
    for start in ("file:///home", "path:/scratch", "//nas"):
        assert "ann" not in without_paths(f"no {start}/ann/x.png")
    for text in ("0 / 0", "a/b/c", "https://example.org/a/b", "timm/vit_tiny"):
        assert without_paths(text) == text
    if len(platform.node()) > 3:
        assert without_paths(f"on {platform.node()}.") == "on <host>."


def test_nan_and_the_infinities_stay_distinct(cli):
    run = cli("run", "walk", "--measures", "oddities", "--json").json
    assert [values(run)[name] for name in ("undefined", "huge", "tiny")] == [
        "NaN",
        "Infinity",
        "-Infinity",
    ]
    assert "undefined is NaN: 0 / 0" in cli("show", run["id"]).stdout


@pytest.mark.parametrize(
    "label", ["<script>", "=1+1", "[red]", "a_b%", "x'; drop", "007", "3e563", "1,2"]
)
def test_a_label_stays_text(cli, label):
    run = cli("run", "walk", "--label", label, "--json").json
    assert run["params"]["label"] == label
    assert label in " ".join(cli("show", run["id"]).stdout.split())


def test_a_child_takes_the_newest_parent_that_suits_it(cli):
    long = cli("run", "walk", "--length", "9", "--json").json["id"]
    short = cli("run", "walk", "--json").json["id"]
    output = cli("run", "leaf", "--json")
    assert output.json["parent"] == short
    assert short in output.stderr
    assert cli("run", "leaf", "--needs", "6", "--json").json["parent"] == long
    assert "shorter" in cli("run", "leaf", "--needs", "10", code=2).stderr


def test_a_broken_plugin_harms_only_itself(cli):
    listed = {each["name"]: each["usable"] for each in cli("backends", "--json").json}
    assert (listed["broken"], listed["walk"]) == (False, True)
    assert "no_such_module" in cli("run", "broken", code=1).stderr
    assert "walk" in cli("run", "--help").stdout
    assert "no_such_module" in cli("broken", code=1).stderr
    assert "can't be loaded" in cli("--help").stdout


def test_the_lab_book_does_not_make_a_checkout_dirty(cli, book, folder):
    def git(*args):
        subprocess.run(
            ["git", "-c", "user.name=a", "-c", "user.email=a@example.org", *args], check=True
        )

    def dirty(seed):
        provenance.cache_clear()
        return cli("run", "walk", "--seed", seed, "--json").json["provenance"]["git"]["dirty"]

    cli("run", "walk")
    (folder / "code.py").write_text("")
    git("init", "-q")
    git("add", "code.py", "labbook.db")
    git("commit", "-qm", "Start")
    assert not dirty(1)
    (folder / "code.py").write_text("changed = True")
    assert dirty(2)


def test_a_named_parent_gets_its_own_child_not_that_of_a_repeat(cli):
    cli("run", "walk")
    cli("run", "leaf")
    repeat = cli("run", "walk", "--again", "--json").json["id"]
    assert cli("run", "leaf", "--parent", repeat, "--json").json["parent"] == repeat
