"""The numbers in the findings and the README, recomputed from the shipped lab book's raw rows.

Nothing of labbook is used: only SQL, pandas and scipy.
"""

import json
import re
import sqlite3
from contextlib import closing
from functools import cache
from itertools import product
from pathlib import Path

import pandas as pd
from scipy import stats

ROOT = Path(__file__).parents[2]
BOOK = ROOT / "labbook.db"
COLLAPSED = 51
"""The highest diversity of a collapsed SAE in the weight-decay paper."""
DIGITS = ("mnist", "fashion-mnist")
# The bilinear study's own figures, in percent.
TABLES_2_AND_3 = {
    "mnist": [93.03, 96.20, 96.43, 94.99, 41.26],
    "fashion-mnist": [83.18, 85.25, 85.37, 83.41, 40.71],
}
TABLE_5 = {
    "cifar10": [49.9, 50.5, 50.4, 48.5, 44.0, 34.8],
    "cifar100": [21.3, 24.0, 25.6, 25.5, 22.4, 16.0],
}
TABLE_6 = [[24.0, 21.5, 17.2], [24.0, 22.3, 14.9], [20.6, 20.1, 18.3], [25.8, 23.4, 20.9]]
NAMES = r"\]\(.*?\)|`.*?`|CIFAR-10+|L[02]|bf16|float32|Zen \d|(Tables?|Figure) \d( and \d)?"
SETTINGS = r"(?:[Ll]ayers?|[Nn]oise|[Ss]eed|width|norm|k =|[Tt]op) [\d.]+( (and|to) [\d.]+)?"
QUOTED = r"\(paper: [^)]*\)"
"""These three match numbers that are no results of ours."""


def sql(query, *values):
    with closing(sqlite3.connect(f"{BOOK.as_uri()}?mode=ro", uri=True)) as db:
        return db.execute(query, values).fetchall()


@cache
def rows(sweep, result, *others):
    """A row for each value of `result`, with its coordinates, settings and other results."""
    found = []
    query = """SELECT id, parent_id, at, value FROM member JOIN run ON id = member.run_id
        JOIN result ON result.run_id = id WHERE sweep = ? AND name = ?"""
    for run, parent, at, value in sql(query, sweep, result):
        row = settings(parent) | settings(run) | json.loads(at)
        row["trained"] = settings(run).get("attack")  # `attack` can be the one tested against
        row["sae_k"] = settings(run).get("k")  # and `k` the number of features in a probe
        row |= {f"vit_{name}": each for name, each in settings(parent).items()}
        for name in others:
            query = "SELECT value FROM result WHERE run_id = ? AND name = ? AND at = ?"
            ((row[name],),) = sql(query, run, name, at)
        found.append(row | {result: value})
    return pd.DataFrame(found)


@cache
def settings(run):
    return dict(sql("SELECT name, value FROM param WHERE run_id = ?", run))


def values(sweep, result, where="index >= 0"):
    found = rows(sweep, result).query(where)[result]
    assert len(found), (sweep, result, where)
    return found


def mean(sweep, result, where="index >= 0"):
    return values(sweep, result, where).mean()


def sides(frame, result, by="wd"):
    """The values at the two levels of `by`, the lower first."""
    low, high = (group[result] for _, group in frame.groupby(by))
    return low, high


def p_value(low, high):
    """Mann-Whitney's, over every way to divide the runs."""
    every_way = stats.PermutationMethod(n_resamples=10_000)
    return stats.mannwhitneyu(low, high, method=every_way).pvalue


def span(numbers, spec):
    numbers = list(numbers)
    return f"{min(numbers):{spec}} to {max(numbers):{spec}}"


def holm(p_values):
    """How many stay significant."""
    ordered = sorted(p_values)
    for index, p in enumerate(ordered):
        if p * (len(ordered) - index) >= 0.05:
            return index
    return len(ordered)


def note(sweep, name):
    """What all of a sweep's runs noted under this name."""
    query = "SELECT DISTINCT json_extract(notes, ?) FROM run JOIN member ON id = run_id"
    ((noted,),) = sql(f"{query} WHERE sweep = ?", f"$.{name}", sweep)
    return noted


def collapse():
    saes, vits = "collapse/small/ends-saes", "collapse/small/ends"
    for start, wd in product(("raw", "normalized"), (0, 2.5)):
        where = f"bias_init == '{start}' and wd == {wd}"
        diversity, dead, l0 = (mean(saes, each, where) for each in ("diversity", "dead", "l0"))
        yield f"| {start} | {wd} | {diversity:.0f}"
        yield f"| {dead:,.0f} | {l0:,.0f} |"
    first_sae = rows(saes, "dead").iloc[0]
    yield f"{first_sae.expansion * first_sae.width:,} features"
    yield f"just {note(saes, 'training_vectors')} vectors"
    without, decayed = sides(rows(vits, "accuracy"), "accuracy")
    yield f"from {without.mean():.1%} to {decayed.mean():.1%}"
    norms = sides(rows(vits, "residual_norm").query("layer == 10"), "residual_norm")
    yield f"norm is {norms[0].mean():.0f} without weight decay and {norms[1].mean():.0f} with it"
    first_layers = "bias_init == 'raw' and wd == 0 and layer <= 1"
    assert values("collapse/small/saes", "diversity", first_layers).min() > COLLAPSED


def by_vit(sweep, result, where="index >= 0"):
    """In the equal-sparsity study, one value for each ViT, by its weight decay and seed."""
    found = rows(f"equal-sparsity/small/{sweep}", result).query(where)
    vits = found.groupby(["wd", "seed" if sweep == "vits" else "vit_seed"])[result].mean()
    assert vits.groupby("wd").size().tolist() == [6, 3, 6]
    return vits


def listed(means, spec):
    return ", ".join(f"{each:{spec}}" for each in means)


def by_decay(sweep, result, spec, where="index >= 0"):
    return listed(by_vit(sweep, result, where).groupby("wd").mean(), spec)


def equal_sparsity():
    vits = rows("equal-sparsity/small/vits", "accuracy")
    yield f"{vits.classes[0]} largest classes"
    none, half, full = sorted(set(vits.wd))
    yield f"weight decay {none:g}, three at {half} and six at {full}"
    yield f"weight decay {none:g}, {half}, {full}"
    accuracy = by_vit("vits", "accuracy")
    difference = stats.ttest_ind(accuracy[full], accuracy[none], equal_var=False)
    assert max(map(abs, difference.confidence_interval(0.9))) < 0.01  # two one-sided tests
    yield f"within a point ({accuracy.mean():.0%})"
    first_sae = rows("equal-sparsity/small/default", "dead").iloc[0]
    yield f"{first_sae.expansion * first_sae.width} features"
    main = by_vit("default", "diversity", "sae_k == 24")
    yield f"in bold (p = {p_value(main[none], main[full]):.1g})"
    for result, spec, where in [
        ("diversity", ".0f", ""),
        ("dead", ".0f", ""),
        ("monosemanticity", ".3f", ""),
        ("probe_accuracy", ".0%", " and k == 1"),
        ("shared_features", ".0%", ""),
    ]:
        cells = [by_decay("default", result, spec, f"sae_k == {k}{where}") for k in (24, 8)]
        yield " | ".join(cells)
    yield f"chance: {by_vit('default', 'monosemanticity_baseline').mean():.3f}"
    yield f"agrees (diversity {by_decay('topk', 'diversity', '.0f')})"
    for k in (24, 8):
        gains = []
        for result in ("probe_accuracy", "probe_accuracy_random"):
            probe = by_vit("default", result, f"sae_k == {k} and k == 1")
            gains.append(probe[full].mean() - probe[none].mean())
        assert gains[1] > 0.8 * gains[0], gains
    for result in ("diversity", "monosemanticity"):
        assert by_vit("untrained-default", result).min() > by_vit("default", result).max()

    raw = "bias_init == 'raw'"
    yield f"only {by_vit('vits', 'residual_norm', 'layer == 10')[none].mean():.0f}"
    yield f"(diversity {by_decay('relu', 'diversity', '.0f', raw)})"
    yield f"{by_vit('relu', 'dead', raw)[none].mean():.0f} features die"
    yield f"({by_decay('rescaled', 'diversity', '.0f', f'{raw} and rescale == 300')})"
    assert by_vit("rescaled", "diversity", "rescale == 10").min() > COLLAPSED


def grid_of_one_seed(suffix):
    """Checks what is said in words, and gives the seed's column of the table."""
    vits, saes = (f"weight-decay/small/{each}{suffix}" for each in ("vits", "saes"))
    for _, layer in rows(vits, "condition_number").groupby("layer"):
        without, decayed = sides(layer, "condition_number")
        assert decayed.mean() > without.mean()
    results = ["dead", "diversity", "monosemanticity", "ce_recovered_all_tokens", "kl_all_tokens"]
    everything = rows(saes, *results)
    normalized = everything.query("bias_init == 'normalized'")
    assert not normalized.dead.any()
    assert stats.mannwhitneyu(*sides(normalized.query("layer == 10"), "monosemanticity"))[1] > 0.05
    for _, layer in normalized.groupby("layer"):
        without, decayed = sides(layer, "diversity")
        assert decayed.mean() < without.mean()
    early = everything.query("bias_init == 'raw' and layer <= 5")
    for (_, wd), same in early.groupby(["layer", "wd"]):
        slow, fast = sides(same, "dead", "vit_lr")
        assert (fast.mean() > slow.mean()) == (wd == 0)

    raw = everything.query("bias_init == 'raw' and layer == 10")
    varied = ["wd", "vit_lr", "vit_batch", "patch", "dropout", "smoothing"]
    shifts, p_values = {}, []
    for name in varied:
        pairs = raw.sort_values([each for each in varied if each != name])
        low, high = (each.to_numpy() for each in sides(pairs, "dead", name))
        shifts[name] = abs(high.mean() - low.mean())
        p_values.append(stats.wilcoxon(low, high).pvalue)
    assert max(shifts, key=shifts.get) == "wd" and holm(p_values) > 1
    column = [listed(raw.groupby("wd").dead.mean(), ".0f")]
    column.append(listed(raw.groupby("wd").monosemanticity.mean(), ".3f"))
    for name in ("monosemanticity", "dead"):
        tau = stats.kendalltau(raw[name], raw.ce_recovered_all_tokens).statistic
        by_kl = stats.kendalltau(raw[name], raw.kl_all_tokens)
        assert by_kl.statistic * tau < 0 and by_kl.pvalue < 0.05
        column.append(f"{tau:.2f}")
    return column


def grid():
    both = [rows(f"weight-decay/small/{each}", "accuracy") for each in ("vits", "vits-again")]
    assert [set(each.seed) for each in both] == [{0}, {1}]
    yield from (f"{len(each)} narrow ViTs" for each in both)
    yield f"of {span(pd.concat(both).accuracy, '.0%')} accuracy"
    for cells in zip(grid_of_one_seed(""), grid_of_one_seed("-again"), strict=True):
        yield " | ".join(cells)
    saes = pd.concat(rows(f"weight-decay/small/{each}", "dead") for each in ("saes", "saes-again"))
    dead = saes.query("bias_init == 'raw' and layer == 10").pivot_table("dead", "vit_lr", "wd")
    slow, fast = dead[0.0] - dead[0.5]
    yield f"removes {fast:.0f} dead features at the higher learning rate, but {slow:.0f} at"
    yield f"chance: {mean('weight-decay/small/saes', 'monosemanticity_baseline'):.3f}"
    for name in ("margin_drop", "margin_drop_random"):
        without, decayed = sides(rows("weight-decay/small/ablation", name), name)
        assert without.mean() > decayed.mean()


def task_complexity():
    vits = rows("task-complexity/small/vits", "accuracy")
    yield f"{len(vits)} ViTs"
    yield f"{span(vits.accuracy, '.0%')} accuracy"
    results = ["recon_ce_all_tokens", "ce_clean", "ce_increase_all_tokens"]
    saes = rows("task-complexity/small/saes", *results, "diversity")
    assert set(saes.bias_init) == {"raw"} and saes.diversity.median() <= COLLAPSED
    models = saes.groupby(["per_class", "classes"], as_index=False)[results].mean()
    spliced, clean, added = (stats.kendalltau(models.classes, models[each]) for each in results)
    yield f"{spliced.statistic:.2f} with the SAE and {clean.statistic:.2f} without"
    assert added.statistic > 0 and max(spliced.pvalue, clean.pvalue, added.pvalue) < 0.05
    whole, _, own = (stats.linregress(models.classes, models[each]).slope for each in results)
    yield f"{own / whole:.0%} of the slope"


def digits():
    for data, published in TABLES_2_AND_3.items():
        base = f"bilinear/small/base-{data}"
        cells = [mean(base, "truncated_accuracy", f"k == {k}") for k in (5, 10, 15)]
        cells.append(mean(base, "epoch_mean_accuracy"))
        cells.append(mean(base, "mean_spectral_mass", "order == 'positive'"))
        assert [round(100 * each, 2) for each in cells] == published
        kept = rows(f"bilinear/small/seeds-{data}", "truncated_accuracy").query("noise == 0")
        by_count = kept.groupby("k").truncated_accuracy.mean()
        yield f"they lose {100 * (by_count[256] - by_count[10]):.1f} points"
        noisy = rows(f"bilinear/small/noise-{data}", "accuracy").query("noise_kind == 'std'")
        by_noise = noisy.set_index("noise").accuracy
        assert by_noise[0.2] >= by_noise[0]
    for noise, kind in [(0, "std"), (0.2, "std"), (1, "batch-l2")]:
        where = f"noise == {noise} and noise_kind == '{kind}'"
        dark = [mean(f"bilinear/small/noise-{data}", "rare_pixel_energy", where) for data in DIGITS]
        yield f"| {dark[0]:.0%} | {dark[1]:.0%} |"
    top = "rank == 1 and sign == 'positive'"
    for result, where, by in [
        ("absolute_cosine", top, "hidden"),
        ("signed_cosine", top, "hidden"),
        ("cross_width_cosine", "hidden != other_width", ["hidden", "other_width"]),
    ]:
        widths = [rows(f"bilinear/small/widths-{data}", result).query(where) for data in DIGITS]
        yield " | ".join(span(each.groupby(by)[result].mean(), ".2f") for each in widths)


def adversarial():
    seeds = "adversarial/small/seeds"
    robust = rows(seeds, "robust_accuracy").groupby(["trained", "attack"]).robust_accuracy.mean()
    assert robust["none", "pgd"] < 0.001 and robust["fgsm", "pgd"] < 0.001
    yield f"{robust['pgd', 'pgd']:.1%} of images survive"
    yield f"scores {robust['pgd', 'fgsm']:.1%}"
    mass = rows(seeds, "mean_spectral_mass").query("order == 'magnitude'")
    mass = mass.groupby("trained").mean_spectral_mass.mean()
    yield f"{mass['pgd']:.0%} of it, against {mass['none']:.0%}"
    own_loss = mean("adversarial/small/models", "logit_fgsm_accuracy", "trained == 'pgd'")
    yield f"we get {own_loss:.1%}"


def cifar():
    for data, published in TABLE_5.items():
        table = rows(f"cifar/paper/noise-{data}", "accuracy").sort_values("noise")
        assert abs(100 * table.query("noise <= 2").accuracy - published).max() < 1
    depth = rows("cifar/paper/depth", "accuracy")
    depth = 100 * depth.pivot_table("accuracy", ["epochs", "noise"], "layers")
    assert (depth[3] < depth[1]).all()
    yield f"within {abs(depth.to_numpy() - TABLE_6).max():.1f} points"
    assert depth.loc[100, 0][1] < 100 * mean("cifar/paper/noise-cifar100", "accuracy", "noise == 0")
    length = rows("cifar/paper/length", "accuracy").groupby("epochs").accuracy.mean()
    yield f"from 60 to 100 epochs gains only {100 * (length[100] - length[60]):.1f} points"
    for result, where, spec in [
        ("accuracy", "", ".1%"),
        ("truncated_accuracy", " and k == 30", ".1%"),
        ("truncated_accuracy", " and k == 10", ".1%"),
        ("absolute_cosine", " and rank == 1 and sign == 'positive'", ".2f"),
    ]:
        cells = []
        for data, noise in product(TABLE_5, (0, 0.4)):
            cells.append(mean(f"cifar/paper/seeds-{data}", result, f"noise == {noise}{where}"))
        yield " | ".join(f"{each:{spec}}" for each in cells)
    automobile = rows("cifar/paper/classes", "class_cosine").query("`class` == 1 and noise == 0")
    frog, truck = automobile.groupby("other_class").class_cosine.mean()[[6, 9]]
    yield f"truck's (cosine {truck:.2f}), but also frog's ({frog:.2f})"


SECTIONS = [collapse, equal_sparsity, grid, task_complexity, digits, adversarial, cifar]


def text_of(page):
    return " ".join(page.replace("−", "-").replace("**", "").split())


def numbers_left(text, phrases):
    """Each phrase must be in the text. Gives the numbers that none of them accounts for."""
    assert not [phrase for phrase in phrases if phrase not in text]
    for phrase in sorted(phrases, key=len, reverse=True):
        text = text.replace(phrase, re.sub(r"\d", "", phrase))
    return re.findall(r".{0,20}\d.{0,20}", re.sub(f"{QUOTED}|{NAMES}|{SETTINGS}", "", text))


def test_every_number_in_the_findings_is_the_lab_books():
    page = text_of((ROOT / "docs" / "findings.md").read_text(encoding="utf-8"))
    assert not numbers_left(page, [phrase for section in SECTIONS for phrase in section()])


def test_every_number_in_the_readmes_findings_is_the_lab_books():
    page = (ROOT / "README.md").read_text(encoding="utf-8")
    ((runs,),) = sql("SELECT count(*) FROM run")
    assert f"holds {runs:,} real runs" in page and f"of {runs + 1} runs" in page
    raw, normalized = (
        mean("collapse/small/ends-saes", "diversity", f"wd == 0 and bias_init == '{start}'")
        for start in ("raw", "normalized")
    )
    findings = text_of(page.split("\n## Findings\n")[1].split("\n## ")[0])
    assert not numbers_left(findings, [f"the same {raw:.0f} features", f"it uses {normalized:.0f}"])
