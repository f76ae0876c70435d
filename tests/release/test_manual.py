"""The manual's commands run as they are written, its reference is current, and its links hold."""

import re
import runpy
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

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [*ROOT.glob("*.md"), *DOCS.glob("*.md")]
SMALL = {
    "vit": "--depth 4 --width 16 --image-size 8 --patch 4 --epochs 1 --classes 3 --per-class 12",
    "sae": "--steps 10 --expansion 2 --skip monosemanticity",
}
FIRST_TUTORIAL = """```sh
labbook sweep vit --name wd --wd 0,5 --seeds 5 --jobs 2 \\
    --depth 4 --width 96 --patch 8 --epochs 4 --lr 2e-3
labbook ls --sort -accuracy
labbook table --metric accuracy --rows wd
labbook sweep sae --name wd-saes --parent wd --layer 1,3 --jobs 2 \\
    --expansion 8 --steps 400 --skip monosemanticity
labbook stats mannwhitney --metric dead --by wd
labbook eval wd-saes --measures validation
labbook table --metric val_l0,val_explained_variance --rows layer,wd
labbook table --metric dead --rows layer --columns wd --format latex > dead.tex
labbook plot --y dead --x layer --by wd --out dead.pdf
labbook report
labbook data add birds ~/photos/birds
labbook run vit --data birds --wd 0.1
labbook run sae
labbook merge ~/from-colleague/labbook.db
```"""
"""The commands in the tutorial of 0.1.0."""


def tokens(text):
    return MarkdownIt().enable("table").parse(text)


def blocks(text, language):
    return [each.content for each in tokens(text) if each.type == "fence" and each.info == language]


def section(page, heading):
    return page.read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]


def shrunk(command, backend, *flags):
    flags = [*flags, *SMALL[backend].split()]
    if "--model" in flags:
        flags += ["--image-size", "28"]
    values = dict(zip(flags[::2], flags[1::2], strict=True))
    values.pop("--jobs", None)  # starting a process takes longer than all this training
    return [command, backend, *(word for pair in values.items() for word in pair)]


def follow(text, cli, home="~"):
    """Runs the shell blocks at a small size, without their installs. Gives what labbook printed."""
    printed = []
    for line in "".join(blocks(text, "sh")).replace("\\\n", " ").splitlines():
        line, _, file = line.replace("~/", f"{home}/").partition(" > ")
        program, *words = shlex.split(line, comments=True) or [""]
        if program == "python":
            subprocess.run([sys.executable, *words], check=True)
        if program != "labbook":
            continue
        if words[0] in ("run", "sweep") and words[1] in SMALL:
            words = shrunk(*words)
        printed.append(cli(*words).stdout)
        if file:
            Path(file).write_text(printed[-1])
    return "".join(printed)


def write_photos(folder, seed):
    folder.mkdir(parents=True)
    draw = np.random.default_rng(seed)
    for number in range(30):
        pixels = draw.integers(0, 256, (10, 12, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")


@pytest.fixture
def home_folder(tmp_path_factory, cli):
    """What the tutorial takes its reader to have: photographs, and a colleague's lab book."""
    home = tmp_path_factory.mktemp("reader")
    for seed, name in enumerate(["crow", "owl", "wren"]):
        write_photos(home / "photos" / "birds" / name, seed)
    theirs = home / "from-colleague" / "labbook.db"
    cli("sweep", "vit", "--name", "theirs", *SMALL["vit"].split(), "--db", theirs)
    return home


def test_the_tutorial(cli, home_folder, folder):
    text = (DOCS / "tutorial.md").read_text()
    printed = follow(text, cli, home_folder)
    assert "dead features than wd 0" in printed or "dead by wd" in printed
    assert "val_explained_variance" in printed
    assert "\\toprule" in (folder / "dead.tex").read_text()
    assert (folder / "dead.pdf").read_bytes().startswith(b"%PDF")
    assert "birds" in (folder / "features.html").read_text()
    report = (folder / "report.html").read_text()
    assert "l0 by wd" in report and "most_common_feature by wd" not in report
    exec(*blocks(text, "python"), names := {})
    assert (len(names["saes"]), names["sae"].spec.layer) == (20, 1)
    assert len(labbook.open().frame(where="data = birds")) == 2
    assert len(labbook.open().frame(sweep="theirs")) == 1


@pytest.mark.slow
def test_the_first_releases_tutorial(cli, home_folder, folder):
    follow(FIRST_TUTORIAL, cli, home_folder)
    assert "\\toprule" in (folder / "dead.tex").read_text()
    assert list(labbook.open().frame().status) == ["done"] * 33


@pytest.mark.slow
def test_the_built_in_study_in_a_clone(cli, folder):
    shutil.copy(ROOT / "labbook.db", folder)
    text = section(ROOT / "README.md", "The built-in study")
    printed = follow(text, cli)
    (shown,) = [block for block in blocks(text, "text") if "dead features" in block]
    for line in shown.splitlines():
        assert line.strip() == "…" or line in printed
    assert "Table 4" in (folder / "report.html").read_text()


def test_the_built_in_study_in_an_empty_folder(cli, folder):
    printed = follow(section(ROOT / "README.md", "The built-in study"), cli)
    assert "Nothing to test yet" in printed and printed.count("labbook sweep") == 2
    assert labbook.open().frame().id[0] in (folder / "report.html").read_text()


def test_the_readmes_script(cli, folder):
    text = section(ROOT / "README.md", "Your own script")
    (folder / "train.py").write_text(*blocks(text, "python"))
    assert "lower loss than lr 0.01" in follow(text, cli)


@pytest.mark.slow
def test_the_readmes_frozen_model(cli, folder):
    write_photos(folder / "photos", 0)
    printed = follow(section(ROOT / "README.md", "A frozen model"), cli)
    assert "768 features over 30 images" in printed


@pytest.mark.slow
def test_the_readmes_import(cli, folder):
    pytest.importorskip("tensorboard")
    from torch.utils.tensorboard import SummaryWriter

    for lr in (0.1, 0.5):
        for seed in range(5):
            with SummaryWriter(f"runs/lr{lr}_seed{seed}") as writer:
                for step in range(3):
                    writer.add_scalar("loss", (1 + seed / 100) * lr**step, step)
    follow(section(ROOT / "README.md", "Runs that you have already"), cli)
    assert "loss rises with lr" in (folder / "report.html").read_text()


def test_the_guide_to_sweeping_a_function(cli, folder, monkeypatch):
    text = section(DOCS / "scripts.md", "Sweep a function")
    (folder / "train.py").write_text(blocks(text, "python")[0])
    monkeypatch.setenv("LABBOOK_BACKENDS", "")
    monkeypatch.setattr(plugins, "_registered", {})
    try:
        assert "lower train/loss than lr 0.01" in follow(text, cli)
    finally:
        plugins.installed.cache_clear()


def test_the_reference_of_commands_is_current():
    page = runpy.run_path(str(DOCS / "write_commands.py"))["page"]()
    assert (DOCS / "commands.md").read_text(encoding="utf-8") == page, "Run `make docs`."


def anchors(page):
    """As GitHub makes them from headings."""
    found = tokens(page.read_text())
    titles = [found[i + 1].content for i, each in enumerate(found) if each.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    inline = [child for each in tokens(page.read_text()) for child in each.children or ()]
    for link in filter(None, (each.attrGet("href") or each.attrGet("src") for each in inline)):
        if "://" not in link:
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_readme_lists_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text()))
    assert linked == {page.name for page in DOCS.glob("*.md")}
