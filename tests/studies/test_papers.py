"""The built-in studies: their designs at each scale, and a toy run of all of them."""

import html
import itertools
import re
import shlex
from pathlib import Path

import pytest

from labbook.studies.definition import built_in, read

LAYERS = [3, 5, 7, 8, 9, 10, 11]
STARTS = ["raw", "normalized"]
GRID = {
    "batch": [256, 512],
    "lr": [1e-4, 1e-3],
    "smoothing": [0, 0.2],
    "dropout": [0, 0.2],
    "wd": [0, 0.1],
    "patch": [4, 8],
}
VIT = {"depth": [12], "width": [192], "image_size": [56], "epochs": [300], "warmup": [10]}
VIT |= {"augment": ["full"], "flip": [True], "init": ["prisma"], "seed": [0]}
SAE = {"expansion": [20], "l1": [1e-4], "lr": [1e-5], "batch": [256], "tokens": ["cls"]}
BILINEAR = {"hidden": [256], "seed": [42], "epochs": [20], "batch": [2048], "wd": [0.5]}
WIDTHS = {"hidden": [30, 50, 100, 300, 500, 1000], "seed": [64, 35, 42, 41, 32]}
NOISES = {"noise": [0, 0.2, 0.4, 0.6, 0.8, 1], "noise_kind": ["std", "batch-l2"]}
CIFAR = BILINEAR | {"noise": [0, 0.2, 0.4, 0.6, 1, 2, 5], "noise_prob": [1], "center": [True]}
DESIGNS = {  # typed from the papers: for each sweep, its parents and what is crossed on each
    "weight-decay": {
        "vits": (1, VIT | GRID | {"classes": [17]}),
        "vits-again": (1, VIT | GRID | {"classes": [17], "seed": [1]}),
        "saes": (64, SAE | {"layer": LAYERS, "bias_init": STARTS}),
    },
    "collapse": {
        "grid": (1, VIT | GRID),
        "vits": (1, VIT | {"wd": [0, 0.001, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1]}),
        "saes": (8, SAE | {"layer": range(12), "bias_init": STARTS}),
        "ends": (1, VIT | {"wd": [0, 0.1], "seed": range(5)}),
    },
    "equal-sparsity": {
        "relu": (30, SAE | {"layer": [10], "bias_init": STARTS}),
        "default": (30, {"arch": ["balanced"], "tokens": ["cls"], "expansion": [20], "k": [8, 24]}),
    },
    "task-complexity": {
        "vits": (1, VIT | {"classes": range(2, 9), "per_class": range(200, 1201, 200)}),
        "saes": (42, SAE | {"layer": LAYERS, "bias_init": ["raw"]}),
    },
    "bilinear": {
        f"{sweep}-{data}": (1, BILINEAR | {"noise": [0]} | grid)
        for sweep, grid in {"base": {}, "widths": WIDTHS, "noise": NOISES}.items()
        for data in ("mnist", "fashion-mnist")
    },
    "adversarial": {"seeds": (5, {"attack": ["none", "fgsm", "pgd"], "noise": [0.15]})},
    "cifar": {
        "noise-cifar10": (1, CIFAR),
        "noise-cifar100": (1, CIFAR | {"epochs": [60]}),
        "depth": (1, CIFAR | {"noise": [0, 0.4], "epochs": [20, 100], "layers": [1, 2, 3]}),
    },
}


@pytest.fixture
def plan(study, images):
    def of(name, scale):
        data = images("roomy", [1700] * 8 + [220] * 9, side=4)
        sweeps = study(name, scale, data, "--dry-run", "--json").json
        return {each["name"].rpartition("/")[2]: each["runs"] for each in sweeps}

    return of


@pytest.mark.parametrize("name", DESIGNS)
def test_every_cell_is_valid_and_the_paper_scale_is_the_paper_s_design(plan, name, book):
    sweeps = plan(name, "paper")
    for sweep, (copies, grid) in DESIGNS[name].items():
        cells = [tuple(run["params"][key] for key in grid) for run in sweeps[sweep]]
        assert sorted(cells) == sorted(list(itertools.product(*grid.values())) * copies)
    assert plan(name, "small").keys() == sweeps.keys() - {"grid"}
    assert not book.exists()


def test_the_four_adversarial_models(plan):
    models = [run["params"] for run in plan("adversarial", "paper")["models"]]
    assert [(each["attack"], each["noise"], each["eps"]) for each in models] == [
        ("none", 0, 0.3),
        ("none", 0.15, 0.3),
        ("fgsm", 0.15, 0.25),
        ("pgd", 0.15, 0.3),
    ]


@pytest.mark.parametrize(
    ("name", "paper_images", "small_images"),
    [
        ("weight-decay", 20_400, 2550),
        ("collapse", 20_400, 2550),
        ("equal-sparsity", 20_220, 20_220),
        ("task-complexity", 3500, 3500),
    ],
)
def test_small_weight_decay_shrinks_as_the_paper_s_does(plan, name, paper_images, small_images):
    """The exponent is wd × lr × steps / 2. For task-complexity, the sizes are the mean cell's."""
    runs = [run["params"] for run in plan(name, "small")["vits"]]
    if runs[0]["per_class"]:
        assert sum(run["classes"] * run["per_class"] for run in runs) == small_images * len(runs)
    most = max(runs, key=lambda each: (each["wd"], each["lr"], -each["batch"]))
    steps = most["epochs"] * (most["steps_per_epoch"] or small_images // most["batch"])
    ours = most["wd"] * most["lr"] * steps
    assert ours == pytest.approx(0.1 * 1e-3 * 300 * (paper_images // 256), rel=0.08)


def test_task_complexity_checks_its_data_before_training(study, images, book):
    smaller = images("download", [1500] * 8 + [20] * 9, side=4)
    said = study("task-complexity", "paper", smaller, code=2).stderr
    assert "--per-class 1200 is not possible" in said
    assert "39,209" in said
    assert not book.exists()


@pytest.mark.parametrize(
    ("names", "tables", "figures"),
    [
        (["weight-decay", "collapse", "task-complexity"], 6, 5),
        (["bilinear", "adversarial", "cifar"], 8, 11),
    ],
)
def test_every_table_and_figure_of_a_paper_has_an_exhibit(names, tables, figures):
    titles = " ".join(e.title for name in names for e in read(built_in()[name])["paper"].exhibit)
    for word, count in {"Table": tables, "Figure": figures}.items():
        found = re.findall(rf"{word}s? (\d+)(?: and (\d+))?", titles)
        assert {int(n) for pair in found for n in pair if n} == set(range(1, count + 1))


@pytest.mark.slow
def test_every_study_runs_at_toy_size_and_fills_the_report(study, images, cli):
    data = images("tiny", [40] * 5)
    for name in built_in():
        study(name, "toy", data)
    again = re.findall(r"\((\w+) trained now\)", study("collapse", "toy", data).stdout)
    assert again == ["none"] * len(read(built_in()["collapse"])["toy"].sweep)
    cli("report")
    page = html.unescape(Path("report.html").read_text())
    claims = []
    for part in page.split('<div class="claim"')[1:]:
        text = re.search('class="title">(.*?)<', part)[1]
        claims += [(verdict, text) for verdict in re.findall('data-verdict="(.*?)"', part)]
    assert len(claims) == sum(len(read(path)["toy"].claim) for path in built_in().values())
    for verdict, claim in claims:  # the toy scale goes without CLIP
        assert verdict == ("not run" if "monosemantic" in claim else "inconclusive"), claim
    assert all("monosemanticity" in each for each in re.findall("Not shown[^<]*", page))
    assert "can't be drawn" not in page
    for command in set(re.findall("<code>labbook ((?:stats|table) .*?)</code>", page)):
        assert cli(*shlex.split(command), "--json").json, command
