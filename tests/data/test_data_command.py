import shutil

import pytest

from labbook_vision.data import identify
from labbook_vision.data.paths import cache_folder


def test_bare_data_lists_without_drawing_or_downloading(cli, folder):
    rows = cli("data", "--json").json
    assert rows == cli("data", "ls", "--json").json
    assert {row["name"]: row["status"] for row in rows} == {"signs": "synthetic"} | dict.fromkeys(
        ("mnist", "fashion-mnist", "cifar10", "cifar100", "gtsrb"), "not downloaded"
    )
    assert cli("data").stdout == cli("data", "ls").stdout
    assert not cache_folder().exists()
    assert not list(folder.iterdir())


@pytest.mark.parametrize("name", ["pets", "cifar10"])
def test_an_added_name_works_from_any_folder(cli, folder, class_folders, monkeypatch, name):
    root = class_folders(folder / "[red] photos")
    added = cli("data", "add", name, root.name, "--json").json
    assert (added["images"], added["classes"], sum(added["splits"].values())) == (12, 2, 12)
    monkeypatch.chdir(root / "cat")
    assert identify(name).data == identify(str(root)).data
    assert identify(name).data.fingerprint == added["fingerprint"]
    listed = cli("data")
    assert str(root) in listed.stdout
    assert str(cache_folder()) in listed.stderr


def test_a_name_can_be_pointed_elsewhere(cli, folder, class_folders):
    assert "--data pets" in cli("data", "add", "pets", class_folders(folder / "old")).stdout
    shutil.rmtree("old")
    assert cli("data", "--json").json[-1]["status"] == "missing"
    cli("data", "add", "pets", class_folders(folder / "new", ("ant", "bee")))
    assert identify("pets").class_names == ["ant", "bee"]


@pytest.mark.parametrize(
    ("name", "path", "message"),
    [
        ("signs", ".", "can't name"),
        ("a/b", ".", "can't name"),
        ("a,b", ".", "can't name"),
        ("pets", "nowhere", "no file or folder"),
        ("pets", ".", "holds no data set"),
    ],
)
def test_a_wrong_add_changes_nothing(cli, name, path, message):
    assert message in " ".join(cli("data", "add", name, path, code=2).stderr.split())
    assert len(cli("data", "--json").json) == 6
