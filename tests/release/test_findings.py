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
DIGITS = {"mnist": "MNIST", "fashion-mnist": "Fashion-MNIST"}
CIFAR = {"cifar10": "CIFAR-10", "cifar100": "CIFAR-100"}
NAMES = r"\]\(.*?\)|`.*?`|CIFAR-10+|L[02]|bf16|float32|Zen \d|(Tables?|Figure) \d( and \d)?"
SETTINGS = r"(?:[Ll]ayers?|[Nn]oise|seed|width|[Tt]op) [\d.]+( (and|to) [\d.]+)?"
QUOTED = r"\(paper: [^)]*\)|\| Paper \|[ \d.|]*"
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


def collapse():
    saes, vits = "collapse/small/ends-saes", "collapse/small/ends"
    for start in ("raw", "normalized"):
        for name, wd in (("without", 0), ("with", 2.5)):
            where = f"bias_init == '{start}' and wd == {wd}"
            cells = [f"{mean(saes, each, where):,.0f}" for each in ("diversity", "dead", "l0")]
            yield f"| {start} | {name} | {' | '.join(cells)} |"
        diversity = rows(saes, "diversity").query(f"bias_init == '{start}'")
        yield f"from the {start} start (p = {p_value(*sides(diversity, 'diversity')):.2g})"
    first_sae = rows(saes, "dead").iloc[0]
    yield f"{first_sae.expansion * first_sae.width:,} features"
    ((notes,),) = sql(
        "SELECT DISTINCT json_extract(notes, '$.training_vectors') FROM run "
        "JOIN member ON id = run_id WHERE sweep = ?",
        saes,
    )
    yield f"just {notes} vectors"
    without, decayed = sides(rows(vits, "accuracy"), "accuracy")
    yield f"from {without.mean():.1%} to {decayed.mean():.1%}"
    norms = sides(rows(vits, "residual_norm").query("layer == 10"), "residual_norm")
    yield f"a norm of {norms[0].mean():.0f}, against {norms[1].mean():.0f}"
    raw = "bias_init == 'raw'"
    first = [
        mean("collapse/small/saes", "diversity", f"{raw} and wd == 0 and layer == {layer}")
        for layer in (0, 1)
    ]
    yield f"is {first[0]:.0f} and {first[1]:.0f}"
    long = rows("full-length", "diversity").set_index("bias_init")
    yield (
        f"{long.steps['raw']:,} steps gave a diversity of {long.diversity['raw']:.0f} from the raw "
        f"start and {long.diversity['normalized']:.0f} from the normalized one"
    )


def grid():
    saes, vits = "weight-decay/small/saes", "weight-decay/small/vits"
    accuracy = rows(vits, "accuracy")
    assert set(accuracy.seed) == {0}
    yield f"{len(accuracy)} narrow ViTs"
    yield f"from {span(accuracy.accuracy, '.0%')}"
    without, decayed = sides(accuracy, "accuracy")
    yield f"from {without.mean():.0%} to {decayed.mean():.0%}"

    everything = rows(saes, "dead", "diversity", "monosemanticity", "ce_recovered_all_tokens")
    raw, normalized = (everything[everything.bias_init == each] for each in ("raw", "normalized"))
    deltas = []
    for _, layer in raw.groupby("layer"):
        without, decayed = sides(layer, "dead")
        test = stats.mannwhitneyu(decayed, without)
        assert test.pvalue < 0.05 / 7
        deltas.append(2 * test.statistic / len(without) / len(decayed) - 1)
    yield f"Cliff's delta is {span(deltas, '.2f')}"
    assert not normalized.dead.any()
    yield f"any of the {len(normalized)} SAEs"
    for each in (raw, normalized):
        without, decayed = sides(each.query("layer >= 9"), "monosemanticity")
        yield f"{without.mean():.3f} against {decayed.mean():.3f}"
    yield f"baseline of {mean(saes, 'monosemanticity_baseline'):.3f}"
    falls = [sides(layer, "diversity") for _, layer in normalized.groupby("layer")]
    falls = [without.mean() - decayed.mean() for without, decayed in falls]
    yield f"by {span(falls, '.0f')} features"
    yield f"median recovery is {raw.query('layer >= 9').ce_recovered_all_tokens.median():.3f}"

    others = ["vit_lr", "vit_batch", "patch", "dropout", "smoothing"]
    matched = []
    for _, layer in raw.query("layer >= 7").groupby("layer"):
        for name in others:
            pairs = layer.sort_values([each for each in ("wd", *others) if each != name])
            low, high = sides(pairs, "dead", name)
            matched.append(stats.wilcoxon(low.to_numpy(), high.to_numpy()).pvalue)
    yield f"{holm(matched)} of {len(matched)} tests"

    top, chance = (
        [each.mean() for each in sides(rows("weight-decay/small/ablation", name), name)]
        for name in ("margin_drop", "margin_drop_random")
    )
    yield f"{top[0]:.1f} against {top[1]:.1f} logits"
    yield f"{top[0] / chance[0]:.1f} against {top[1] / chance[1]:.1f} times"


def task_complexity():
    vits = rows("task-complexity/small/vits", "accuracy")
    yield f"{len(vits)} ViTs"
    yield f"{vits.epochs[0] * vits.steps_per_epoch[0]:,} steps"
    yield f"{span(vits.classes, 'd')} classes"
    yield f"{span(vits.per_class, ',d')} images a class"
    results = {
        "with the SAE": "recon_ce_all_tokens",
        "without it": "ce_clean",
        "what the SAE adds": "ce_increase_all_tokens",
    }
    saes = rows("task-complexity/small/saes", *results.values())
    models = saes.groupby(["per_class", "classes"], as_index=False)[list(results.values())].mean()
    for name, result in results.items():
        test = stats.kendalltau(models.classes, models[result])
        taus = [stats.kendalltau(g.classes, g[result])[0] for _, g in models.groupby("per_class")]
        yield f"| {name} | {test.statistic:.2f} | {test.pvalue:.1g} | {span(taus, '.2f')} |"
    added, whole = models.ce_increase_all_tokens.mean(), models.recon_ce_all_tokens.mean()
    yield f"only {added / whole:.0%} of"
    by_classes = vits.groupby("classes").accuracy.mean()
    yield f"{by_classes[2]:.0%} with two classes, and {by_classes[8]:.0%} with eight"


def digits():
    for data, name in DIGITS.items():
        base = f"bilinear/small/base-{data}"
        cells = [mean(base, "truncated_accuracy", f"k == {k}") for k in (5, 10, 15)]
        cells += [mean(base, "epoch_mean_accuracy"), mean(base, "accuracy")]
        cells.append(mean(base, "mean_spectral_mass", "order == 'positive'"))
        yield f"| {name} | {' | '.join(f'{100 * each:.2f}' for each in cells)} |"

    def both(sweep, result, where, spec):
        found = [mean(f"bilinear/small/{sweep}-{data}", result, where) for data in DIGITS]
        return " | ".join(f"{each:{spec}}" for each in found)

    yield both("seeds", "mean_spectral_mass", "noise == 0 and order == 'magnitude'", ".0%")
    yield both("seeds", "rare_pixel_energy", "noise == 0", ".0%")
    yield both("seeds", "rare_pixel_energy", "noise == 1", ".0%")
    yield both("noise", "rare_pixel_energy", "noise == 1 and noise_kind == 'batch-l2'", ".0%")
    losses, costs = [], []
    for data in DIGITS:
        seeds = f"bilinear/small/seeds-{data}"
        few, full = (
            mean(seeds, "truncated_accuracy", f"noise == 0 and k == {k}") for k in (10, 256)
        )
        clean, noisy = sides(rows(seeds, "accuracy"), "accuracy", "noise")
        losses.append(100 * (full - few))
        costs.append(100 * (clean.mean() - noisy.mean()))
    yield f"they lose {losses[0]:.2f} and {losses[1]:.2f} points"
    yield f"costs {costs[0]:.1f} and {costs[1]:.1f} points"
    for result, where in {
        "absolute_cosine": "rank == 1 and sign == 'positive'",
        "signed_cosine": "rank == 1 and sign == 'positive'",
        "cross_width_cosine": "other_width == 300 and hidden != 300",
    }.items():
        widths = [rows(f"bilinear/small/widths-{data}", result).query(where) for data in DIGITS]
        yield " | ".join(span(each.groupby("hidden")[result].mean(), ".2f") for each in widths)


def adversarial():
    seeds = "adversarial/small/seeds"
    robust = rows(seeds, "robust_accuracy")
    for trained, name in {
        "none": "noise",
        "fgsm": "noise and FGSM",
        "pgd": "noise and PGD",
    }.items():
        own = f"attack == '{trained}'"
        yield f"| {name} | {100 * mean(seeds, 'accuracy', own):.1f}"
        for tested in ("fgsm", "pgd"):
            found = robust[(robust.trained == trained) & (robust.attack == tested)]
            yield f"| {100 * found.robust_accuracy.mean():.1f} (paper"
        mass = mean(seeds, "mean_spectral_mass", f"{own} and order == 'magnitude'")
        yield f"| {mean(seeds, 'effective_pixels', own):.0f} | {mass:.0%} |"


def cifar():
    for data, name in CIFAR.items():
        table = rows(f"cifar/paper/noise-{data}", "accuracy").sort_values("noise")
        yield f"| {name} | {' | '.join(f'{100 * each:.1f}' for each in table.accuracy)} |"
    depth = rows("cifar/paper/depth", "accuracy").pivot_table(
        "accuracy", ["epochs", "noise"], "layers"
    )
    assert (depth[3] < depth[1]).all()
    yield "After 100 epochs at noise 0.4, they reach {:.1%}, {:.1%} and {:.1%}".format(
        *depth.loc[100, 0.4]
    )
    for result, where, spec in [
        ("accuracy", "", ".1%"),
        ("truncated_accuracy", " and k == 30", ".1%"),
        ("mean_spectral_mass", " and order == 'magnitude'", ".0%"),
        ("absolute_cosine", " and rank == 1 and sign == 'positive'", ".2f"),
    ]:
        cells = []
        for data, noise in product(CIFAR, (0, 0.4)):
            cells.append(mean(f"cifar/paper/seeds-{data}", result, f"noise == {noise}{where}"))
        yield " | ".join(f"{each:{spec}}" for each in cells)
    alike = rows("cifar/paper/classes", "class_cosine").query("`class` == 1 and other_class == 9")
    clean, noisy = sides(alike, "class_cosine", "noise")
    yield f"a cosine of {clean.mean():.2f}, and of {noisy.mean():.2f}"


def cost():
    ((runs, hours),) = sql("SELECT count(*), sum(cpu_seconds) / 3600 FROM run")
    yield f"the {runs:,} runs"
    yield f"{hours:.1f} hours of CPU time"


SECTIONS = [collapse, grid, task_complexity, digits, adversarial, cifar, cost]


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
