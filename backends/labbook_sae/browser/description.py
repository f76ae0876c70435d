"""An SAE in a sentence or two, for the top of its page."""

from labbook.backend import StoredRun
from labbook.formats import format_param
from labbook_sae.browser.tables import FeatureTables


def describe(tables: FeatureTables) -> str:
    """What the SAE is, where it reads, and how well it fits."""
    run, spec, grid = tables.run, tables.scan.spec, tables.scan.grid
    patches = f"{grid} × {grid} patches"
    tokens = {"cls": "CLS token", "patches": patches, "all": f"CLS token and {patches}"}
    place = f"in layer {spec.layer}'s {spec.hook}" if spec.hook else f"after layer {spec.layer}"
    model = run.parent.config.model_dump().get("model", "a ViT")
    words = (
        f"{spec.features:,} features ({spec.arch}) of the {tokens[spec.tokens]} {place} of "
        f"{model}, run {run.parent.id}."
    )
    l0, explained = run.results("l0"), run.results("explained_variance")
    if l0 and explained and explained[0][1] > 0:
        words += (
            f" On average {l0[0][1]:,.1f} fire on a token, and explain {explained[0][1]:.0%} of "
            "the variance."
        )
    return words


def differences(run: StoredRun, other: StoredRun) -> list[str]:
    """The settings in which the second SAE or its parent differs from the first."""
    found = []
    for owner, pair in {"": (run, other), "the model's ": (run.parent, other.parent)}.items():
        ours, theirs = (each.config.model_dump(exclude={"data"}) for each in pair)
        for name, value in theirs.items():
            if name in ours and value != ours[name]:
                found.append(
                    f"{owner}{name} is {format_param(value)}, not {format_param(ours[name])}"
                )
    return found
