"""Names that mean something to HTML, a spreadsheet, Rich, LaTeX or SQL, in every command."""

import pytest

AWKWARD = ["<script>", "=1+1", "[red]", "a_b%", "x'; drop"]


@pytest.mark.parametrize("name", AWKWARD)
def test_an_awkward_name_stays_text(cli, folder, monkeypatch, name):
    """As a sweep, a setting, a result, a coordinate, a folder and the files in it."""
    place = folder / name
    monkeypatch.setenv("LABBOOK_DB", str(place / f"{name}.db"))
    monkeypatch.setenv("TOY_RESULT", name)
    grid = ("--name", name, "--label", f"{name},plain", "--seeds", "4")
    assert name in cli("sweep", "walk", *grid, "--dry-run").stdout
    assert name in cli("sweep", "walk", *grid).stdout
    first, second, *_ = (run["id"] for run in cli("ls", "--sweep", name, "--json").json)
    cli("eval", name, "--measures", "spread")
    cli("sweep", "leaf", "--parent", name, "--dry-run")
    for command in (
        ["ls"],
        ["show", first],
        ["diff", first, second],
        ["sql", "SELECT name FROM sweep"],
        ["stats", "mannwhitney", "--metric", name, "--by", "label"],
        ["table", "--metric", name, "--rows", "label"],
        ["plot", name, "--y", name, "--x", "label", "--out", place / f"{name}.svg"],
        ["report", "--out", place / f"{name}.html", "--pictures", "none"],
        ["export", name, "--to", place / f"{name}.csv"],
        ["export", first, "--to", place / name],
        ["import", place / f"{name}.csv", "--sweep", name, "--db", "imported.db"],
        ["merge", place / f"{name}.db", "--db", "merged.db"],
    ):
        assert name in cli(*command).stdout, command
    assert "<script><" not in (place / f"{name}.html").read_text()
    for copy in ("imported.db", "merged.db"):
        run = cli("ls", "--json", "--db", copy).json[0]
        assert (run["sweeps"], run["params"]["label"]) == ([name], name)
        assert {name: name} in [each["at"] for each in run["results"] if each["name"] == name]
    assert cli("rm", name, "--yes", "--json").json["sweeps"] == [name]
    assert cli("gc", "--json").json["files"] == 4
