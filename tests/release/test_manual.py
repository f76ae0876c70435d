"""The README's and the tutorial's commands run as they are written, and the docs' links hold."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from PIL import Image

import labbook
from labbook import plugins
from labbook.cli.main import COMMANDS

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
SMALL = {
    "vit": "--depth 4 --width 16 --image-size 8 --patch 4 --epochs 1 --classes 3 --per-class 12",
    "sae": "--steps 10 --expansion 2 --skip monosemanticity",
}


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def blocks(page, language):
    return [each.content for each in tokens(page) if each.type == "fence" and each.info == language]


def shrunk(command, backend, *flags):
    flags = [*flags, *SMALL[backend].split()]
    values = dict(zip(flags[::2], flags[1::2], strict=True))
    values.pop("--jobs", None)  # starting a process takes longer than all this training
    return [command, backend, *(word for pair in values.items() for word in pair)]


def follow(page, cli, home):
    """Runs each `labbook` line of the page's shell blocks at a small size. Gives their output."""
    printed = []
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        line, _, file = line.replace("~/", f"{home}/").partition(" > ")
        program, *words = shlex.split(line, comments=True) or [""]
        if program != "labbook":
            continue
        if words[0] in ("run", "sweep") and words[1] in SMALL:
            words = shrunk(*words)
        printed.append(cli(*words).stdout)
        if file:
            Path(file).write_text(printed[-1])
    return "".join(printed)


@pytest.fixture
def home_folder(tmp_path_factory, cli):
    """What the tutorial takes its reader to have: photographs, and a colleague's lab book."""
    home, draw = tmp_path_factory.mktemp("reader"), np.random.default_rng(0)
    for name in ("crow", "owl", "wren"):
        (folder := home / "photos" / "birds" / name).mkdir(parents=True)
        for number in range(30):
            pixels = draw.integers(0, 256, (10, 12, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(folder / f"{number}.png")
    theirs = home / "from-colleague" / "labbook.db"
    cli("sweep", "vit", "--name", "theirs", *SMALL["vit"].split(), "--db", theirs)
    return home


def test_the_tutorial(cli, home_folder, folder, monkeypatch):
    page = ROOT / "docs" / "tutorial.md"
    analysis, script = blocks(page, "python")
    (folder / "train.py").write_text(script)
    monkeypatch.setenv("LABBOOK_BACKENDS", "")
    monkeypatch.setattr(plugins, "_registered", {})
    try:
        printed = follow(page, cli, home_folder)
    finally:
        plugins.installed.cache_clear()
    assert "dead features than wd 0" in printed or "dead by wd" in printed
    assert "lower train/loss than lr 0.01" in printed
    assert "\\toprule" in (folder / "dead.tex").read_text()
    assert (folder / "dead.pdf").read_bytes().startswith(b"%PDF")
    report = (folder / "report.html").read_text()
    assert "l0 by wd" in report and "most_common_feature by wd" not in report
    names = {}
    exec(analysis, names)
    assert (len(names["saes"]), names["sae"].spec.layer) == (20, 1)
    assert len(labbook.open().frame(where="data = birds")) == 2
    assert len(labbook.open().frame(sweep="theirs")) == 1
    subprocess.run([sys.executable, "train.py"], check=True)
    assert list(labbook.open().frame(where="backend = toy").status) == ["done"]


@pytest.mark.slow
def test_the_readme_in_a_clone(cli, folder):
    shutil.copy(ROOT / "labbook.db", folder)
    printed = follow(ROOT / "README.md", cli, folder)
    (shown,) = [block for block in blocks(ROOT / "README.md", "text") if "dead features" in block]
    for line in shown.splitlines():
        assert line.strip() == "…" or line in printed
    assert "Table 4" in (folder / "report.html").read_text()


def test_the_page_of_commands_has_them_all():
    listed = re.findall(r"`labbook ([a-z]+)", (ROOT / "docs" / "commands.md").read_text())
    assert set(listed) == {*COMMANDS, "data", "browse"}


def anchors(page):
    """As GitHub makes them from headings."""
    found = tokens(page)
    titles = [found[i + 1].content for i, each in enumerate(found) if each.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    inline = [child for each in tokens(page) for child in each.children or ()]
    for link in filter(None, (each.attrGet("href") or each.attrGet("src") for each in inline)):
        if "://" not in link:
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_readme_lists_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text()))
    assert linked == {page.name for page in ROOT.glob("docs/*.md")}
