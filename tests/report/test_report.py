"""What the report says, read from its HTML and from the sections behind it."""

import base64
import gzip
import html
import itertools
import math
import random
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from scipy import stats

from labbook import formats
from labbook.query.frame import by_lineage
from labbook.registry import labels
from labbook.report import sweeps
from labbook.report.build import build
from labbook.report.context import ReportContext
from labbook.report.document import Finding, Folded, Gallery, Link, Numbers, Paragraph, Section
from labbook.report.effect_screening import screen
from labbook.report.experiment import Experiment
from notebooks import AWKWARD, Pages, Painter, decay_study, install_painter


@pytest.fixture
def page(cli):
    def write(*flags):
        cli("report", *flags)
        return Path("report.html").read_text()

    return write


def runs_data(page):
    packed = re.search('<script id="data"[^>]*>(.*?)<', page)[1]
    return gzip.decompress(base64.b64decode(packed)).decode()


def words(page):
    return html.unescape(re.sub(r"<[^>]*>", " ", page))


def every_block(blocks):
    for block in blocks:
        yield block
        if isinstance(block, Folded):
            yield from every_block(block.blocks)


def questions(book, sweep):
    source = ReportContext(book)
    [nodes] = by_lineage([node for node in source.nodes if sweep in node.run.sweeps]).values()
    return {(q.metric, q.label): q for q in screen(Experiment(source, sweep, nodes))}


def test_it_opens_with_the_planted_effect_and_then_the_newest_run(page, book, folder):
    pages = decay_study(book).write()
    with book.write() as db:
        labels.add_sweep_note(db, "decay-coders", "Does decay help?")
    content = page()
    found, newest = content.split("</section>")[:2]
    overview = words(found)
    assert pages.runs[-1].id in newest
    assert "dead falls with wd" in overview
    before, after = map(float, re.search(r"([\d.]+) → ([\d.]+)", overview).groups())
    assert (before, after) == pytest.approx((0.6, 0.3), abs=0.04)
    assert "Note: Does decay help?" in overview
    assert found.count("<img") == 1
    assert "l0 falls" not in overview
    assert "Every run learnt from synthetic data" in overview
    assert all(run.id in runs_data(content) for run in pages.runs)
    assert "that backend is not installed" in content
    assert str(folder) not in content + runs_data(content)
    anchors = set(re.findall(r'id="([^"]+)"', content))
    for address in re.findall(r'(?:href|src)="([^"]*)"', content):
        assert address.startswith(("data:", "#set-", "#run-")) or address[1:] in anchors


def test_every_command_recomputes_what_stands_above_it(cli, book):
    pages = decay_study(book)
    for seed in range(8):  # loose runs, of a backend that shares names with the others
        pages.add("other", {"wd": seed / 8, "seed": seed}, {"dead": seed}, curves={"loss": [1, 0]})
    pages.write()
    checked = set()

    def again(command, *flags):
        checked.add(command.split()[1])
        return cli(*shlex.split(command)[1:], *flags)

    for section in build(ReportContext(book), "").sections:
        for block in every_block(section.blocks):
            if isinstance(block, Gallery | Finding):
                for picture in [block.picture] if isinstance(block, Finding) else block.pictures:
                    drawn = again(picture.command, "--json", "--out", "a.svg").json
                    assert drawn["runs"] == picture.behind.runs
                    assert drawn["panels"] == formats.plain(picture.draw.args[0].record())["panels"]
            elif isinstance(block, Numbers) and block.command and section.anchor != "newest":
                printed = again(block.command).stdout
                assert all(formats.text(v) in printed for row in block.table.rows for v in row)
            elif isinstance(block, Folded) and block.anchor:
                *tables, ending = block.blocks
                tests = again(ending.commands[0], "--json").json
                assert [test["runs"] for test in tests] == [
                    b.runs for t in tables for b in t.behind
                ]
                shown = [row["p"] for each in tables for row in each.table.records()]
                assert shown == [formats.p_value(test["p"]) for test in tests]
    assert checked == {"plot", "stats", "table", "sql"}


def test_among_many_metrics_chance_findings_are_only_leads(book):
    pages, draw = Pages(book), random.Random(0)
    for sweep in range(20):
        for seed in range(24):
            noise = {f"m{index}": draw.gauss(0, 1) for index in range(20)}
            results = noise | {"real": draw.gauss(4 * (seed % 2), 1)}
            pages.add(
                "net", {"wd": seed % 2, "seed": 24 * sweep + seed}, results, sweep=f"s{sweep}"
            )
    pages.write()
    found = [questions(book, f"s{sweep}") for sweep in range(20)]
    assert all(each.pop(("real", "wd")).holding for each in found)
    assert sum(any(q.leads for q in each.values()) for each in found) >= 8
    assert sum(any(q.holding for q in each.values()) for each in found) <= 3


def test_the_design_chooses_the_test(book):
    pages, draw = Pages(book), random.Random(0)
    for seed in range(12):
        params = {"two": seed % 2, "three": seed % 3, "drawn": draw.random(), "seed": seed}
        net = pages.add("net", params, sweep="nets")
        for norm in ("a", "b"):
            pages.add("coder", {"norm": norm}, {"dead": draw.random()}, net, "coders")
    pages.write()
    chosen = {key[1]: q.tests[0].test.name for key, q in questions(book, "coders").items()}
    assert chosen == {
        "two": "mannwhitney",
        "three": "kruskal",
        "drawn": "kendall",
        "drawn^2": "effects",
        "norm": "wilcoxon",
    }


def factorial(book, small, sweeps, seeds):
    """`big` moves the score by ten standard deviations a level, and `small` by so many."""
    pages, draw = Pages(book), random.Random(0)
    for sweep, big, level, seed in itertools.product(range(sweeps), range(4), (0, 1), range(seeds)):
        params = {"big": big, "small": level, "seed": seed, "copy": sweep}
        score = draw.gauss(10 * big + small * level, 1)
        pages.add("net", params, {"score": score}, sweep=f"s{sweep}")
    pages.write()
    return ReportContext(book)


def screened(context):
    for sweep, ids in context.snapshot.sweeps.items():
        nodes = [context.snapshot.nodes[each] for each in ids]
        yield nodes, {q.factor.label: q for q in screen(Experiment(context, sweep, nodes))}


@pytest.mark.parametrize(("seeds", "test"), [(3, "effects"), (5, "wilcoxon"), (8, "effects")])
def test_a_small_effect_is_found_beside_a_large_one(book, seeds, test):
    held = 0
    for nodes, found in screened(factorial(book, 2, sweeps=10, seeds=seeds)):
        scores = [[n.results[0].value for n in nodes if n.run.params["small"] == k] for k in (0, 1)]
        assert stats.mannwhitneyu(*scores).pvalue > 0.05  # pooled, it is hidden
        assert found["small"].tests[0].test.name == test
        assert found["big"].holding
        held += bool(found["small"].holding) and found["small"].direction == 1
    assert held >= 9


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [3, 5])
def test_without_a_small_effect_at_most_one_sweep_in_twenty_shows_one(book, seeds):
    context = factorial(book, 0, sweeps=300, seeds=seeds)
    false = sum(bool(found["small"].holding) for _, found in screened(context))
    print(f"{false} of 300")
    assert false <= 15


def test_an_optimum_among_many_replicated_levels_is_found(book):
    pages, draw = Pages(book), random.Random(0)
    for level, seed in itertools.product(range(9), range(3)):
        score = draw.gauss(-abs(level - 4), 0.3)
        pages.add("net", {"lr": 2.0**-level, "seed": seed}, {"score": score}, sweep="s")
    pages.write()
    assert questions(book, "s")["score", "lr"].holding


def test_an_optimum_in_a_random_search_is_found(book, page):
    pages, draw = Pages(book), random.Random(0)
    for seed in range(40):
        power = -5 + (seed + draw.random()) / 10
        results = {"score": draw.gauss(-((power + 3) ** 2), 0.5)}
        pages.add("net", {"lr": 10**power, "seed": seed}, results, sweep="s")
    pages.write()
    assert [key for key, q in questions(book, "s").items() if q.holding] == [("score", "lr^2")]
    assert "<h3>score is highest at a middling lr</h3>" in page()


def test_a_backend_defines_its_words_and_offers_its_commands(page, book, monkeypatch):
    install_painter(monkeypatch)
    monkeypatch.setattr(Painter, "terms", {"gloss": "How it <shines>."})
    monkeypatch.setattr(Painter, "commands", {"labbook varnish {run}": "Varnish it."})
    pages = Pages(book)
    for faulty, seed in itertools.product((False, True), range(5)):
        pages.add("painter", {"faulty": faulty, "seed": seed}, {"gloss": faulty + seed / 9})
    pages.write()
    found, newest = page("--pictures", "none").split("</section>")[:2]
    assert found.count("How it &lt;shines&gt;.") == 1
    assert f"labbook varnish {pages.runs[-1].id}" in newest


def test_with_nothing_to_compare_it_opens_with_the_newest_run_s_results(page, book):
    pages = Pages(book)
    pages.add("net", {"seed": 0}, {"accuracy": 0.25})
    pages.add("net", {"seed": 1}, {"accuracy": 0.75}, curves={"loss": [2, 1]})
    pages.add("net", {"seed": 2}, {"accuracy": 0.5}, status="failed")
    pages.write()
    found = page().split("</section>")[0]
    assert re.findall("<strong>(.*?)</strong>", found) == ["0.75"]
    assert "loss during training" in found


def test_queued_runs_do_not_hide_the_one_just_trained(page, book):
    pages = Pages(book)
    trained = pages.add("net", {"seed": 0}, {"a": 1.0})
    for seed in range(1, 9):
        pages.add("net", {"seed": seed}, status="queued")
    pages.write()
    assert f"labbook show {trained.id}" in page()


@pytest.mark.parametrize("word", ["a 'b'", "it's $HOME", "'`id`'", "'\\", "\"'", "a b", "'!'"])
def test_a_command_s_words_survive_a_shell(book, word):
    Pages(book).write()
    command = ReportContext(book).command(word).replace("labbook", "printf %s", 1)
    assert subprocess.run(command, shell=True, capture_output=True, text=True).stdout == word


def test_too_few_runs_are_called_so(page, book):
    decay_study(book, seeds=2).write()
    assert "Nothing can be tested yet" in page("--sweep", "decay")


def test_one_sweep_leaves_the_others_out(page, book):
    pages = decay_study(book, seeds=1)
    secret = pages.add(
        "net", {"wd": 5.0, "unpublished_trick": 1}, {"accuracy": 0.5}, sweep="unpublished"
    )
    pages.write()
    content = page("--sweep", "decay-coders")
    content += runs_data(content)
    assert secret.id not in content
    assert "unpublished" not in content
    assert pages.runs[0].id in content


def test_older_sweeps_are_named(page, book, monkeypatch):
    decay_study(book, seeds=1).write()
    monkeypatch.setattr(sweeps, "MAX_SWEEPS", 0)
    assert "no section here: decay-coders, decay." in page()


def test_an_empty_lab_book_and_a_missing_one(page, cli, book):
    assert "no lab book" in cli("report", code=1).stderr
    assert not book.path.exists()
    Pages(book).write()
    assert "has no runs yet" in page()
    assert ".html" in cli("report", "--out", "labbook.db", code=2).stderr


def test_users_text_stays_text(page, book):
    pages = Pages(book)
    for seed, label in enumerate(AWKWARD * 3):
        results = {AWKWARD[0]: seed, "nan": math.nan, "inf": math.inf, "huge": 1e308 / (seed + 1)}
        params = {"<b>": label, "seed": seed}
        pages.add("net", params, results, None, AWKWARD[0], {"</script>": [1, math.nan]})
    pages.write()
    content = page("--title", "</title><i>")
    assert content.count("<script") == content.count("</script>") == 2
    assert not re.search("<[bi]>", content)
    assert AWKWARD[0] in words(content)


@pytest.mark.parametrize("faulty", [False, True])
def test_a_backends_picture_is_drawn_or_its_absence_told(page, book, monkeypatch, faulty):
    install_painter(monkeypatch)
    pages = Pages(book)
    pages.add("painter", {"faulty": faulty})
    pages.write()
    assert ("data:image/png" in page()) != faulty
    assert ("strokes can't be drawn here" in words(page())) == faulty
    assert "strokes" not in page("--pictures", "none")


def test_a_further_part_adds_its_sections_and_highlights(book):
    decay_study(book, seeds=1).write()
    claim = Link("The claim holds", "claims")
    report = build(
        ReportContext(book), "", [lambda _: [Section("claims", "", [Paragraph("")], [claim])]]
    )
    assert "claims" in [section.anchor for section in report.sections]
    assert any(claim in getattr(block, "items", ()) for block in report.sections[0].blocks)


def test_no_torch_is_imported(book):
    pages = Pages(book)
    vit = pages.add("vit", {"wd": 0.1}, {"accuracy": 0.9})
    pages.add("sae", {"layer": 3}, {"dead": 0.5}, vit)
    pages.write()
    script = (
        "import atexit, sys; from labbook.cli.main import main;"
        "atexit.register(lambda: print({'torch', 'matplotlib.pyplot'} & set(sys.modules)));"
        "main(['report', '--pictures', 'none'])"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.splitlines()[-1] == "set()"
