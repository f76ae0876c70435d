"""The report as Markdown and as LaTeX."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from labbook.plotting import origin
from notebooks import AWKWARD, Pages


@pytest.fixture(autouse=True)
def awkward_runs(book):
    pages = Pages(book)
    for index, text in enumerate([*AWKWARD, "```", r"\input{secret} | [a](b)"]):
        for seed in range(2):
            results = {"score_%": index + seed / 10}
            pages.add("net", {"kind": text, "seed": seed}, results, sweep="a_b <i> & #1")
    pages.write()


def test_markdown_has_its_figures_and_keeps_text_as_text(cli):
    cli("report", "--out", "out/my report.md", "--title", AWKWARD[0])
    page = MarkdownIt("commonmark").enable("table").render(Path("out/my report.md").read_text())
    figure, _ = re.findall('<img src="(.*?)"', page)
    assert Path("out", figure).read_bytes().startswith(b"\x89PNG")
    assert "<h1>&lt;script&gt;alert(1)&lt;/script&gt;</h1>" in page
    assert r"\input{secret} | [a](b)</td>" in page
    assert not re.search("<script|<i>|<a ", page)


def test_latex_has_its_figures_and_keeps_text_as_text(cli):
    cli("report", "--out", "report.tex")
    text = Path("report.tex").read_text()
    figure, _ = re.findall(r"includegraphics\[.*?\]\{(.*?)\}", text)
    assert Path(figure).read_bytes().startswith(b"%PDF")
    assert origin.read(Path(figure)).command.startswith("labbook plot --y score_%")
    assert r"\section{a\_b \textless{}i\textgreater{} \& \#1}" in text
    assert r"\input" not in text


@pytest.mark.slow
def test_latex_compiles(cli):
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex on PATH")
    cli("report", "--out", "report.tex")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "report.tex"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, done.stdout[-2000:]
    assert Path("report.pdf").stat().st_size > 10_000
