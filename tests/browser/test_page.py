"""The page in headless Chromium, used as a reader would, against the DataFrames."""

import re
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from labbook_sae.browser import browse
from labbook_sae.browser.page import FeatureBrowser
from labbook_sae.browser.scan import scan

pytestmark = pytest.mark.slow

VIEWS = [
    *("view=features", "feature=3", "view=classes", "class=0", "class=3", "view=images"),
    *("view=images&label=3", "image=0&patch=4", "image=199", "image=-1", "view=about"),
]
SHADES = """canvas => [...canvas.getContext("2d").getImageData(0, 0, 3, 3).data]"""


@pytest.fixture(scope="module")
def found(lab):
    return browse(lab.sae, images=lab.own, db=lab.db)


@pytest.fixture
def visit(chromium, folder):
    """Open a browser's page. No error, dialog or request for anything else may follow."""
    page, faults = chromium.new_page(viewport={"width": 1200, "height": 700}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda sent: sent.url.startswith("http") and faults.append(sent.url))

    def open_at(browser, address=""):
        page.goto(f"{browser.write(folder / 'f.html').as_uri()}#{address}")
        page.wait_for_selector("h1")
        return page

    yield open_at
    page.close()
    assert not faults


def after(page, action):
    """Do something that leads to another view, and wait for that."""
    old = page.query_selector("main")
    action()
    page.wait_for_function("old => !old.isConnected", arg=old)


def go(page, address):
    after(page, lambda: page.evaluate("address => location.hash = address", address))


def enter(page, box, text):
    page.fill(box, text)
    after(page, lambda: page.press(box, "Enter"))


def listed(page, within="main"):
    rows = page.locator(f"{within} .row")
    return rows.evaluate_all("rows => rows.map(row => Number(row.dataset.feature))")


def images_in(place):
    links = place.locator(".tile").evaluate_all("tiles => tiles.map(tile => tile.hash)")
    return [int(link.removeprefix("#image=")) for link in links]


def section(page, title):
    return page.locator("section", has=page.locator("h2", has_text=title))


def check_heat(tile, expected):
    """Black just where the feature is silent, and brightest where it is strongest."""
    colours = np.array(tile.locator("canvas").evaluate(SHADES)).reshape(9, 4)[:, :3].sum(1)
    values = expected.to_numpy().ravel()
    assert list(colours > 0) == list(values > 0)
    assert colours[values.argmax()] == colours.max()


def test_the_list_has_every_feature_sorted_as_the_table(visit, found):
    page, table = visit(found), found.features()
    expect(page.locator(".notice")).to_contain_text("200 of your images")
    for column in ("max", "images", "entropy"):
        after(page, lambda column=column: page.select_option("#sort", column))
        features = listed(page)
        after(page, page.get_by_role("link", name="Next").click)
        ordered = table.sort_values(column, ascending=False, kind="stable")
        assert features + listed(page) == list(ordered["feature"])
    after(page, lambda: page.select_option("#order", "up"))
    assert listed(page) == list(table.sort_values("entropy", kind="stable")["feature"][:30])


def test_the_filter_gives_the_rows_of_the_table_or_says_why_not(visit, found):
    page, table = visit(found, "sort=feature"), found.features()
    for typed, query in {
        "f1>0.6": "f1 > 0.6",
        " Images >= 60 AND rate<50% ": "images >= 60 and rate < 0.5",
        f"rate={table['rate'][7]}": f"images == {table['images'][7]}",
    }.items():
        enter(page, "#where", typed)
        assert listed(page) == list(table.query(query)["feature"])[:30] != []
    for typed, words in {"f1 is big": "Can't read", "constructor>1": "no column"}.items():
        enter(page, "#where", typed)
        expect(page.get_by_role("alert")).to_contain_text(words)
        assert listed(page) == []
    enter(page, "#where", "")
    after(page, lambda: page.select_option("#label", label="__proto__"))
    assert listed(page) == list(table[table["class"] == "__proto__"]["feature"])


def test_a_link_opens_a_feature_with_its_images_heat_maps_and_numbers(visit, found):
    row = found.features().sort_values("images").iloc[-1]
    feature = int(row["feature"])
    page, examples = visit(found, f"feature={feature}"), found.examples(feature)
    shown = images_in(section(page, "Top images")) + images_in(section(page, "rest of its range"))
    assert shown == list(examples["image"]) and len(shown) > 20
    for place, tile in enumerate(section(page, "Top images").locator(".tile").all()[:5]):
        check_heat(tile, found.heat_map(feature, shown[place]))
        number = float(tile.locator("b").inner_text())
        assert number == pytest.approx(examples["activation"][place], rel=0.01)
    for column in ("images", "max", "mean", "f1", "entropy"):
        number = float(page.inner_text(f"[data-column={column}]"))
        assert number == pytest.approx(row[column], rel=0.01, abs=0.005)
    bars = page.locator("[data-count]").evaluate_all("bars => bars.map(bar => +bar.dataset.count)")
    assert bars == [*found.histogram(feature)["images"], *found.histogram(feature)["patches"]]
    classes = section(page, "Classes").locator("td:first-child").all_text_contents()
    assert classes == list(found.feature_classes(feature)["class"])
    assert listed(page) == list(found.neighbours(feature)["neighbour"])


def test_recorded_monosemanticity_stands_beside_its_baseline(visit, lab, monkeypatch):
    found = browse(lab.sae, db=lab.db)
    scores = np.linspace(0.5, 0.97, 48, dtype=np.float16)
    scores[47] = np.nan
    monkeypatch.setattr(found.run, "arrays", lambda _: {"monosemanticity": scores})
    monkeypatch.setattr(found.run, "results", lambda _: [({}, 0.61)])
    page = visit(found, "sort=monosemanticity")
    assert listed(page) == list(range(46, 16, -1))
    go(page, "feature=46")
    assert "0.96 random images: 0.61" in page.inner_text(".scores")


def test_from_a_class_to_its_features(visit, found):
    page = visit(found, "view=classes")
    for name in found.gallery.class_names:
        after(page, page.get_by_role("link", name=name, exact=True).click)
        assert page.text_content("h1") == f"Class {name}"
        assert listed(page) == list(found.class_features(name)["feature"][:30])
        after(page, page.go_back)


def test_from_an_image_or_a_patch_to_its_features(visit, found, lab):
    page = visit(found, "view=images")
    row = found.images().query("file.str.startswith('<!--')").iloc[0]
    enter(page, "#name", row["file"].upper())
    after(page, page.locator(".tile").last.click)
    assert page.text_content("h1") == row["file"]
    features = list(found.image_features(int(row["image"]))["feature"])
    assert listed(page) == features
    maps = {feature: found.heat_map(feature, int(row["image"])) for feature in features}
    check_heat(page.locator(".here").first, maps[features[0]])
    after(page, lambda: page.click(".patches", position={"x": 290, "y": 150}))  # row 1, column 2
    there = [feature for feature in features if maps[feature].iloc[1, 2] > 0]
    assert listed(page, "#patch") == sorted(there, key=lambda each: -maps[each].iloc[1, 2])
    go(page, "view=images")
    after(page, section(page, "Your pictures").locator(".tile").click)
    assert page.text_content("h1") == lab.own.name
    assert listed(page) == list(found.image_features(-1)["feature"])
    after(page, page.locator(".row h3 a").first.click)
    assert images_in(section(page, "Your pictures")) == [-1]


def test_back_returns_to_the_same_filter_and_place(visit, found):
    page = visit(found, "sort=max")
    enter(page, "#where", "images>5")
    features = listed(page)
    link = page.locator(".row h3 a").nth(12)
    link.scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    after(page, link.click)
    assert (page.text_content("h1"), page.evaluate("scrollY")) == (f"Feature {features[12]}", 0)
    after(page, lambda: page.keyboard.press("ArrowRight"))
    assert page.text_content("h1") == f"Feature {features[13]}"
    after(page, page.go_back)
    after(page, page.go_back)
    assert page.evaluate("scrollY") == place > 500
    assert (page.input_value("#where"), listed(page)) == ("images>5", features)
    page.reload()
    expect(page.locator("#where")).to_have_value("images>5")


def test_a_number_or_a_dot_leads_to_its_feature(visit, found):
    page = visit(found)
    box = page.locator(".map").bounding_box()
    after(page, lambda: page.mouse.click(box["x"] + box["width"] - 2, box["y"] + 2))
    feature = int(page.text_content("h1").split()[1])
    assert found.features()["patch_rate"].rank(pct=True)[feature] > 0.5
    enter(page, "#goto", "47")
    assert page.text_content("h1") == "Feature 47"
    for address in ("feature=48", "image=999", "class=<b>", "class=4"):
        go(page, address)
        assert f"has no {address.replace('=', ' ')}" in page.text_content("main")


@pytest.mark.parametrize(
    ("other", "words"), [("other_seed", "seed is 1"), ("other_model", "wd is 5")]
)
def test_each_feature_stands_beside_its_match(visit, lab, other, words):
    found = browse(lab.sae, against=getattr(lab, other), db=lab.db)
    page, table = visit(found), found.features()
    expect(page.locator("#matching")).to_contain_text(words)
    feature, match = table.loc[table["similarity"].idxmax(), ["feature", "match"]]
    ours, theirs = found.examples(feature)["image"], found.other.examples(match)["image"]
    assert images_in(page.locator(".row").first) == [*ours[:4], *theirs[:4]]
    go(page, f"feature={feature}")
    beside = section(page, f"Best match: feature {match} ")
    assert images_in(beside) == [*ours[:8], *ours[:8], *theirs[:8]]
    check_heat(beside.locator(".tile").nth(8), found.other.heat_map(match, ours[0]))


def test_a_cls_sae_hides_its_heat_maps_and_says_why(visit, lab):
    found = browse(lab.cls, db=lab.db)
    page, silent = visit(found), found.features().query("images == 0")["feature"]
    expect(page.locator(".warning")).to_contain_text("never saw")
    expect(page.locator(".tile canvas").first).to_be_hidden()
    page.select_option("#heat", "below")
    expect(page.locator(".tile canvas").first).to_be_visible()
    after(page, page.get_by_role("link", name=f"{len(silent)} features fire on none").click)
    assert listed(page) == list(silent[:30])
    after(page, page.locator(".row h3 a").first.click)
    assert "fires on none of the 200 images" in page.text_content("main")


@pytest.mark.parametrize("kind", ["against", "cls", "unlabelled", "silent"])
def test_nothing_is_cut_off_or_broken_at_390_pixels(visit, lab, kind):
    run = lab.cls if kind == "cls" else lab.sae
    against = lab.other_model if kind in ("against", "silent") else None
    found = browse(run, against=against, images=lab.own, db=lab.db)
    if kind == "unlabelled":
        unlabelled = replace(found.gallery, labels=np.full(200, -1), class_names=[])
        found = FeatureBrowser(found.run, found.scan, unlabelled)
    if kind == "silent":
        found.scan.context.sae.b_enc.fill_(-1e9)
        [silent] = scan([found.scan.context], found.gallery)
        found = FeatureBrowser(found.run, silent, found.gallery, found.other)
    page = visit(found)
    page.set_viewport_size({"width": 390, "height": 700})
    for address in VIEWS:
        go(page, address)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, address
        page.evaluate("Promise.all([...document.images].map(image => image.decode()))")
        assert not re.search(r"NaN|undefined|null|false|\[object", page.inner_text("body")), address
        assert page.locator("main img:not([src^='data:image/webp']), main script").count() == 0
