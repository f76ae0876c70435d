"""The report in headless Chromium, used as a reader would."""

import io
import math
import random
from pathlib import Path

import pytest
from pypdf import PdfReader

from labbook.errors import UsageError
from labbook.query.selection import select
from labbook.query.snapshot import Snapshot
from labbook.registry import labels
from notebooks import AWKWARD, Pages, decay_study

pytestmark = pytest.mark.slow

FILTER = """(text) => {
  const box = document.querySelector("#runs input[type=search]");
  box.value = text;
  box.dispatchEvent(new Event("input"));
  if (box.getAttribute("aria-invalid")) return null;
  for (let more; (more = document.querySelector("#runs .runs .action")); ) more.click();
  return [...document.querySelectorAll("#runs tbody td:first-child")].map((c) => c.textContent);
}"""
CUT_OFF = """() => [...document.querySelectorAll("main *, header *, nav *")]
  .filter((each) => each.checkVisibility() && !each.closest(".scroll table"))
  .filter((each) => each.getBoundingClientRect().right > innerWidth + 1)
  .map((each) => each.outerHTML.slice(0, 80))"""


@pytest.fixture
def visit(chromium, cli):
    """Opens the report. Any error, alert or request for another file fails the test."""
    faults, tabs = [], []

    def open_report(width=1280):
        cli("report", "--pictures", "none")
        tab = chromium.new_page(viewport={"width": width, "height": 800})
        tabs.append(tab)
        tab.on("pageerror", lambda error: faults.append(error.stack))
        tab.on("console", lambda message: faults.append(message.text))
        tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        tab.goto(Path("report.html").resolve().as_uri())
        tab.wait_for_selector("body[data-ready]")
        return tab

    yield open_report
    for tab in tabs:
        assert tab.evaluate("[...document.images].every((image) => image.naturalWidth)")
        tab.close()
    assert faults == []


def listed(tab, place="#runs"):
    return tab.locator(f"{place} .runs tbody td:first-child").all_text_contents()


def mixed_book(book):
    """Shared, inherited, missing and ambiguous settings, of every type; labels; coordinates."""
    pages, draw = Pages(book), random.Random(0)
    for index in range(12):
        params = {"wd": [0.0, 0.5, 1e-5][index % 3], "lr": 0.1, "seed": 2**64 + index, "depth": 4}
        params |= {"flip": index % 2 == 0, "opt": ["Adam", "sgd", "007", "Straße"][index % 4]}
        params |= {"sizes": [1, index % 2], "constructor": "x", "batch size": 32}
        if index < 3:
            params["status"] = "mine"
        results = [("accuracy", {}, [0.5, 0.85, 0.9, math.nan, math.inf, 1.0][index % 6])]
        results += [("rank", {"layer": k}, float(draw.randrange(5))) for k in range(3)]
        results += [("drop", {"k": k, "how": h}, draw.random()) for k in (1, 5) for h in "ab"]
        status, data = ["done", "done", "failed"][index % 3], ["signs", "digits"][index % 2]
        sweep = [None, "a/b", "other"][index % 3]
        net = pages.add(
            "net", params, results[index // 11 :], None, sweep, None, status=status, data_name=data
        )
        for layer in range(index % 3):
            own = {"layer": layer, "lr": 0.01, "seed": 0, "l1": [0.1, None][layer]}
            pages.add(
                "coder", own, {"dead": float(index), "val/loss": draw.random()}, net, "coders"
            )
    pages.write()
    ids = [run.id for run in pages.runs]
    with book.write() as db:
        labels.set_name(db, ids[0], "first <try>")
        labels.add_tags(db, ids[:5], ["baseline"])
        labels.add_tags(db, ids[3:8], ["odd"])
        labels.add_run_note(db, ids[1], "Warmup was too short")
    return pages


COMPARISONS = """
wd=0.5 | wd = 0.5 | wd == 5e-1 | WD != 0 | wd <> 0.50 | 0 < wd <= 0.5 | wd in (0, 1e-5)
| wd not in [0.5] | net.wd > 0 | wd contains e-05 | depth = 4 | depth = 4.0 | backend=net
| accuracy>0.8 | accuracy is nan | accuracy is not missing | accuracy < inf
| accuracy contains .0 | net.accuracy >= 1 | seed = 0 | net.seed = 18446744073709551617
| net.seed > 18446744073709551620 | lr = 0.1 | coder.lr < 1 | flip = true | flip != False
| flip = 1 | opt = Adam | opt = adam | opt = 007 | opt > a | opt contains STRASSE
| opt not contains 'ad' | sizes = '[1,0]' | sizes contains 0 | constructor = x | toString = x
| `batch size` = 32 | batch-size = 3_2 | param.status = mine | status = failed | status != done
| status = mine | l1 is missing | l1 != 0.1 | layer = 1 | at.layer = 2 | rank > 3
| rank[layer=1] <= 2 | rank[layer=9] > 0 | drop > 0.9 | drop[k=5, how=a] > 0.5 | k = 5
| how = b | dead >= 4 | val/loss < 0.5 | tag = baseline | tags != odd | tags is missing
| net.tags = odd | name = 'first <try>' | name is missing | note contains WARMUP
| notes not contains warmup | sweep = a/b | sweep != coders | sweep contains oth
| sweep is missing | data = digits | parent is missing | synthetic = true
| created > 2027-01-15T08:00:09 | wall_seconds >= 2"""
REFUSED = ["wd = 0.5 depth = 4", "wd >", "wd = O.5", "wd > lr", "wd = nan", "wd = 0 && depth = 4"]
REFUSED += ["wdd = 0", "(wd = 0", "opt = 'Adam", "flip = yes"]


def test_the_filter_gives_the_runs_that_ls_does(visit, book, cli):
    mixed_book(book)
    tab, snapshot, draw = visit(), Snapshot(book), random.Random(0)
    simple = [each.strip() for each in COMPARISONS.split("|")]
    shapes = ["{} and {}", "{} AND {} and {}", "{} or {}", "not ({} or {}) and {}", "not {}"]
    joined = [draw.choice(shapes).format(*draw.sample(simple, 3)) for _ in range(300)]
    joined += ["backend = net and lr = 0.1", "rank > 2 and at.layer = 0", "drop > 0.7 and k = 1"]
    outcomes = []
    for where in [*simple, *REFUSED, *joined]:
        try:
            expected = sorted(node.run.id for node in select(snapshot, where))
        except UsageError:
            expected = None
        found = tab.evaluate(FILTER, where)
        assert (found and sorted(found)) == expected, where
        outcomes.append(expected)
    assert outcomes.count(None) >= len(REFUSED)
    assert len({tuple(each) for each in outcomes if each}) > 80

    tab.fill("#runs input[type=search]", "wd=0.5 and tags != odd")
    by_ls = cli("ls", "--where", "wd=0.5 and tags != odd", "--json").json
    assert sorted(listed(tab)) == sorted(run["id"] for run in by_ls)
    tab.fill("#runs input[type=search]", "wd = 0.5 depth = 4")
    assert 'expected "and" or "or"' in tab.inner_text("#runs [role=status]")
    tab.fill("#runs input[type=search]", "warmup")
    assert len(listed(tab)) == 1


def test_a_run_opens_with_all_that_is_known_of_it(visit, book):
    pages = decay_study(book, seeds=2).write()
    net, *coders = pages.runs[:5]
    with book.write() as db:
        labels.add_run_note(db, net.id, "Warmup was too short")
    tab = visit()
    tab.click(f"#runs td:first-child a:text('{coders[0].id}')")
    assert f"{pages.results[coders[0].id][0].value:.4g}" in tab.inner_text("#view")
    tab.click(f"#view .facts a:text('{net.id}')")
    assert tab.inner_text("#view h2") == f"net run {net.id}"
    assert "Warmup was too short" in tab.inner_text("#view")
    assert "wd\t0\n" in tab.inner_text("#view")
    assert sorted(listed(tab, "#view")) == sorted(run.id for run in coders)
    assert tab.get_attribute("#view svg path", "d").count("L") == 19
    tab.click("#view summary:text('12 values')")
    assert f"layer=11\t{pages.results[net.id][-1].value:.4g}" in tab.inner_text("#view")
    tab.reload()
    assert tab.inner_text("#view h2") == f"net run {net.id}"


def test_two_runs_are_compared(visit, book):
    pages = decay_study(book, seeds=1).write()
    a, b = pages.runs[1], pages.runs[6]
    tab = visit()
    for run in (a, b):
        tab.check(f"#runs [data-run='{run.id}']")
    tab.click("#picked a")
    shown = tab.inner_text("#view")
    first, second = (pages.results[run.id][0].value for run in (a, b))
    assert "net.wd\t0\t0.1" in shown
    assert "layer\t3\t3" not in shown
    assert f"dead\t{first:.4g}\t{second:.4g}\t{second - first:.4g}" in shown
    assert f"labbook diff {a.id} {b.id}" in shown
    assert tab.locator("#view svg path").count() == 2


def test_a_number_leads_to_its_runs_with_the_factor_and_the_number_first(visit, book):
    pages = decay_study(book, seeds=20).write()
    tab = visit(width=700)
    tab.click(".finding .note a")
    tab.locator("details[open] details[open] td a").first.click()
    tab.click("#view .runs .action")
    assert set(listed(tab, "#view")) == {r.id for r in pages.runs if r.params.get("layer") == 3}
    assert tab.locator("#view th").all_text_contents()[:3] == ["run", "wd", "dead"]
    tab.evaluate("document.querySelector('#view .scroll').scrollLeft = 9999")
    assert tab.evaluate("document.querySelector('#view .scroll').scrollLeft") > 0
    assert tab.locator("#view tbody td a").first.bounding_box()["x"] > 0

    tab.go_back()
    tab.evaluate("for (const each of document.querySelectorAll('details')) each.open = true")
    tab.locator("details:has(> summary:text('rank by wd')) td a").nth(4).click()
    run_id, _, rank = tab.locator("#view tbody tr").first.locator("td").all_text_contents()[:3]
    assert tab.locator("#view th").all_text_contents()[:3] == ["run", "wd", "rank[layer=4]"]
    assert float(rank) == float(f"{pages.results[run_id][5].value:.4g}")


def test_back_returns_to_the_same_place_filter_and_order(visit, book):
    decay_study(book, seeds=10).write()
    tab = visit()
    tab.click("summary:text('The tests') >> nth=0")
    tab.fill("#runs input[type=search]", "wd = 0.1 and layer is not missing")
    tab.click("#runs th button:text('l0')")
    tab.click("#runs .runs .action")
    link = tab.locator("#runs tbody td:first-child a").nth(33)
    link.scroll_into_view_if_needed()
    before = listed(tab), link.bounding_box()["y"]
    link.click()
    tab.click("#view .facts a")
    tab.click("nav a:text('All runs')")
    tab.fill("#runs input[type=search]", "wd = 0")
    for _ in range(3):
        tab.go_back()
    assert tab.input_value("#runs input[type=search]") == "wd = 0.1 and layer is not missing"
    assert (listed(tab), link.bounding_box()["y"]) == before
    assert tab.locator("#page details[open]").count() == 1
    tab.go_forward()
    assert before[0][33] in tab.inner_text("#view h2")


def test_printing_leaves_out_nothing_in_silence(visit, book):
    pages = Pages(book)
    for seed in range(60):
        results = {f"result_{index:02}": seed % 2 + seed / 99 for index in range(14)}
        pages.add("net", {"wd": seed % 2, "seed": seed}, results, sweep="s")
    pages.write()
    tab = visit()
    paper = "".join(page.extract_text() for page in PdfReader(io.BytesIO(tab.pdf())).pages)
    assert [run.id for run in pages.runs if run.id not in paper] == []
    paper = " ".join(paper.split())
    assert "6 more results (folded, and not printed)" in paper
    assert "result_13" in paper.partition("These columns don't")[2]
    assert len(listed(tab)) == 25


def test_awkward_names_stay_text_and_fit_390_pixels(visit, book):
    pages, names = Pages(book), [*AWKWARD, "__proto__", "x" * 200]
    for seed, name in enumerate(names * 4):
        results = dict.fromkeys(names[:2] + names[-2:], seed % 2 + seed / 99)
        params = {"<img src=x>": seed % 2, "__proto__": name, "seed": seed}
        curves = {"</script>": [1, math.nan, math.inf, 1e308, -1e308], names[-1]: [math.nan]}
        pages.add("net", params, results, None, AWKWARD[0] + "y" * 100, curves)
    a, b = (run.id for run in pages.write().runs[:2])
    with book.write() as db:
        labels.set_name(db, a, AWKWARD[0] + "z" * 60)
        labels.add_run_note(db, a, AWKWARD[0] + "z" * 100)
    tab = visit(width=390)
    assert len(tab.evaluate(FILTER, f"`__proto__` = '{AWKWARD[0]}'")) == 4
    for anchor in ["overview", f"run-{a}", f"compare-{a}-{b}", "set-0", "run-absent"]:
        tab.evaluate("(anchor) => { location.hash = anchor }", anchor)
        tab.evaluate("for (const each of document.querySelectorAll('details')) each.open = true")
        assert tab.evaluate(CUT_OFF) == [], anchor
        assert tab.evaluate("document.documentElement.scrollWidth") == 390, anchor
        assert (AWKWARD[0] in tab.inner_text("main")) == (anchor != "run-absent")
    tab.click("#contents")
    tab.click("nav a:text('Cost')")
    assert 0 < tab.locator("#cost h2").bounding_box()["y"] < 100
    assert tab.locator("#contents").bounding_box()["y"] == 0
    assert tab.locator(".sideways").first.is_visible()


def test_sorting_is_numeric_with_nan_and_missing_last(visit, book):
    pages, runs = Pages(book), {}
    values = [-math.inf, -2.0, 1e-9, 8.00001, 8.00002, 16.0, math.inf, math.nan, None]
    for index in (3, 8, 0, 7, 5, 1, 6, 4, 2):
        results = {} if values[index] is None else {"gap": values[index]}
        runs[index] = pages.add("net", {"seed": index}, results).id
    pages.write()
    tab = visit()
    tab.click("#runs th button:text('gap')")
    assert listed(tab) == [runs[index] for index in range(9)]
    tab.click("#runs th button:text('gap')")
    assert listed(tab) == [runs[index] for index in (6, 5, 4, 3, 2, 1, 0, 7, 8)]


@pytest.mark.parametrize("count", [0, 1])
def test_a_lab_book_with_hardly_anything(visit, book, count):
    pages = Pages(book)
    ids = [pages.add("net", {}, {"a": 1.0}, curves={"loss": [2, 1]}).id for _ in range(count)]
    pages.write()
    assert listed(visit()) == ids
