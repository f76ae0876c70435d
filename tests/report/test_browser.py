"""The report in headless Chromium: a script, added to a copy, uses it as a reader would."""

import html
import json
import math
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from notebooks import AWKWARD, Pages, decay_study

pytestmark = pytest.mark.slow

WATCH = """<script>
const faults = [];
addEventListener("error", (event) => faults.push(event.message));
addEventListener("securitypolicyviolation", (event) => faults.push(event.blockedURI));
alert = (message) => faults.push(`alert ${message}`);
</script>"""
READER = """<script>
const all = (query) => [...document.querySelectorAll(query)];
const listed = () => all(".runs tbody tr").map((row) => row.cells[0].textContent);
const button = (name) => all(".runs button").find((each) => each.textContent.startsWith(name));
const type = (text) => { filter.value = text; filter.dispatchEvent(new Event("input")); };
const click = (link) => new Promise((done) => {
  addEventListener("hashchange", done, { once: true });
  link.click();
});
addEventListener("load", async () => {
  const seen = {};
  try { STEPS } catch (error) { faults.push(String(error)); }
  for (const each of all("details")) each.open = true;
  document.body.style.width = "360px";
  seen.overflow = document.body.scrollWidth - document.body.clientWidth;
  seen.broken = all("img").filter((image) => !image.naturalWidth).length;
  document.body.textContent = JSON.stringify({ ...seen, faults });
});
</script>"""


@pytest.fixture
def browse(cli, folder):
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("needs chromium on PATH")

    def visit(steps=""):
        cli("report")
        page = Path("report.html").read_text().replace("</head>", WATCH + "</head>")
        Path("visit.html").write_text(page + READER.replace("STEPS", steps))
        flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync "
        flags += "--disable-background-networking --disable-component-update "
        flags += "--window-size=500,800 --virtual-time-budget=20000 --dump-dom"
        flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
        command = [chromium, *flags.split(), f"--user-data-dir={folder / 'profile'}"]
        command.append((folder / "visit.html").as_uri())
        dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
        seen = json.loads(html.unescape(re.search(r"<body[^>]*>(.*)</body>", dom, re.S)[1]))
        assert (seen.pop("faults"), seen.pop("overflow"), seen.pop("broken")) == ([], 0, 0)
        return seen

    return visit


def test_a_number_leads_to_its_test_and_its_runs_among_a_thousand(browse, book):
    pages = decay_study(book, seeds=100).write()
    seen = browse("""
        seen.first = listed().length;
        const cell = document.querySelector("td a.strong");
        await click(cell);
        const tests = document.querySelector(cell.hash);
        seen.opened = tests.open && tests.parentElement.open;
        await click(tests.querySelector("td a"));
        button("Show all").click();
        seen.behind = listed();
        await click(document.querySelector("#chosen a"));
        type("wd=0.10 layer=10 net.seed=7");
        seen.filtered = listed().length;
    """)
    assert (seen["first"], seen["opened"], seen["filtered"]) == (50, True, 2)
    assert set(seen["behind"]) == {run.id for run in pages.runs if run.params.get("layer") == 3}


def test_sorting_is_numeric_with_nan_and_missing_last(browse, book):
    pages = Pages(book)
    values = [-math.inf, -2.0, 1e-9, 8.00001, 8.00002, 16.0, math.inf, math.nan, None]
    runs = {}
    for index in (3, 8, 0, 7, 5, 1, 6, 4, 2):
        results = {} if values[index] is None else {"gap": values[index]}
        params = {"label": [*AWKWARD, "x" * 200][index % 6], "seed": index}
        runs[index] = pages.add("net", params, results, sweep=AWKWARD[0] + "y" * 100).id
    pages.write()
    seen = browse("""
        button("gap").click(); seen.up = listed();
        button("gap").click(); seen.down = listed();
    """)
    assert seen["up"] == [runs[index] for index in range(9)]
    assert seen["down"] == [runs[index] for index in (6, 5, 4, 3, 2, 1, 0, 7, 8)]


@pytest.mark.parametrize("count", [0, 1])
def test_a_lab_book_with_hardly_anything(browse, book, count):
    pages = Pages(book)
    ids = [pages.add("net", {}, {"a": 1.0}, curves={"loss": [2, 1]}).id for _ in range(count)]
    pages.write()
    assert browse("seen.runs = listed();") == {"runs": ids}
