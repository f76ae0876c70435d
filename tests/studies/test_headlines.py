"""A study's headline claims, and claims with several arms."""

import itertools
import random
import re
from pathlib import Path

import pytest

from notebooks import Pages

STUDY = """
title = "Mine"
scale.small = { differs = "Smaller." }
sweep = [{ name = "a", backend = "net" }]

[[claim]]
each = [{ start = "raw" }, { start = "tidy" }]
text = "Decay raises the score."
arm = "{start} start"
published = "By 7."
kind = "mannwhitney"
sweep = "a"
metric = "score"
by = "wd"
where = "start = {start} and layer >= 1"
expect = "rises"

[claim.headline]
text = "Decay helps only from the raw start"
verdicts = ["agrees", "disagrees"]
about = "We varied both."
by = "start"

[[exhibit]]
title = "All layers"
kind = "mannwhitney"
sweep = "a"
metric = "score"
by = "wd"
where = "start = raw"
"""


@pytest.fixture
def report(cli, book):
    def write(slopes):
        pages, draw = Pages(book), random.Random(0)
        for start, wd, seed in itertools.product(slopes, (0, 1), range(6)):
            scores = [10 + slopes[start] * wd + draw.gauss(0, 0.001) for _ in range(3)]
            results = [("score", {"layer": layer}, score) for layer, score in enumerate(scores)]
            params = {"start": start, "wd": wd, "seed": seed}
            pages.add("net", params, results, sweep="mine/small/a")
        pages.write()
        Path("mine.toml").write_text(STUDY)
        cli("report", "--study", "mine.toml")
        return Path("report.html").read_text()

    return write


def test_a_headline_has_its_sizes_its_figure_and_its_evidence(report):
    page = report({"raw": 5, "tidy": -2})
    found = page.split("</section>")[0]
    assert "<h3>Decay helps only from the raw start</h3>" in found
    assert re.findall("<strong>(.*?)</strong>", found) == ["10 → 15", "10 → 15", "10 → 8", "10 → 8"]
    assert "From <a" in found
    anchor = re.search('href="#([^"]*)">The evidence', found)[1]
    [claim] = page.split('<div class="claim" ')[1:]
    assert claim.startswith(f'id="{anchor}"')
    arms = re.findall('data-verdict="(.*?)".*?<strong>(.*?)</strong>', claim)
    assert arms == [("agrees", "raw start"), ("disagrees", "tidy start")]
    assert "among these 2 tests" in claim
    assert "allows for 3 tests here" in page


def test_its_sentence_goes_when_the_verdicts_are_others(report):
    page = report({"raw": 5, "tidy": 5})
    assert "only from the raw start" not in page
    assert "Tested: Decay raises the score. (raw start: agrees; tidy start: agrees)" in page


def test_a_sentence_needs_its_verdicts(cli):
    Path("mine.toml").write_text(re.sub("verdicts = .*", "", STUDY))
    assert "text needs verdicts" in cli("study", "mine.toml", "--scale", "small", code=2).stderr
