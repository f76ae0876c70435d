"""A study's headline claims, as the findings that the report opens with."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from labbook.errors import LabbookError
from labbook.formats import prefixed
from labbook.plotting import results
from labbook.plotting.drawing import Look
from labbook.query.columns import listed
from labbook.report import sweep_figures, terms
from labbook.report.context import ReportContext
from labbook.report.document import Finding, JudgedClaim, Link, Picture, Size
from labbook.stats.population import Options
from labbook.studies.definition import Claim, Headline
from labbook.studies.instance import StudyInstance
from labbook.studies.verdicts import Verdict

MAX_SIZES = 4


def finding(
    context: ReportContext, instance: StudyInstance, arms: Sequence[Claim], judged: JudgedClaim
) -> list[Finding]:
    """The author's sentence stands only while the verdicts are those that it was written for."""
    headline = arms[0].headline
    ran = [claim for claim, arm in zip(arms, judged.arms, strict=True) if arm.evidence]
    if headline is None or not ran or instance.scale == "toy":
        return []
    title = headline.text
    if not title or [arm.verdict for arm in judged.arms] != headline.verdicts:
        said = [prefixed(arm.arm, arm.verdict) for arm in judged.arms]
        title = f"Tested: {judged.text} ({'; '.join(said)})"
    about = [headline.about] if headline.about else []
    sizes: list[Size] = []
    for arm in judged.arms:
        if arm.verdict == Verdict.NOT_RUN:
            continue
        if len(arm.sizes) * len(ran) > MAX_SIZES or not arm.sizes:
            about.append(prefixed(arm.arm, arm.answer or " ".join(arm.ours)))
            continue
        for size in arm.sizes:
            label = ", ".join(filter(None, [arm.arm, size.label if arm.sizes[1:] else ""]))
            detail = size.detail if judged.paper else f"{size.detail}. Paper: {arm.paper}"
            sizes.append(Size(label, size.value, detail))
    paper = f"Paper: {judged.paper}" if judged.paper else ""
    caveat = " ".join(filter(None, [instance.study.source, paper, headline.limits]))
    sweeps = list(dict.fromkeys(instance.sweep(claim.sweep) for claim in ran))
    nodes = [context.snapshot.nodes[run_id] for run_id in context.snapshot.members(sweeps)]
    if any(node.run.synthetic for node in nodes):
        caveat += " Ours is on synthetic data."
    named = [arms[0].metric, headline.x or arms[0].by, *listed(headline.by)]
    found = Finding(
        title,
        about,
        sizes,
        Link("The evidence", judged.anchor),
        measure=headline.measure or arms[0].metric,
        caveat=caveat.strip(),
        terms=terms.define((node.lineage for node in nodes), named),
    )
    if arms[0].kind != "mean":
        found.terms["p"] = terms.STATISTICS["p"]
    with suppress(LabbookError):  # such as a claim of one value, with no x to draw it against
        found.picture = _figure(context, headline, ran, sweeps)
    return [found]


def _figure(
    context: ReportContext, headline: Headline, arms: Sequence[Claim], sweeps: Sequence[str]
) -> Picture:
    """One for all the arms."""
    claim, where = arms[0], headline.where
    conditions = list(dict.fromkeys(arm.where for arm in arms))
    if where is None and all(conditions):
        where = " or ".join(f"({each})" for each in conditions) if conditions[1:] else claim.where
    options = Options(where or None, sweeps, over=listed(headline.over or claim.over))
    if not (columns := listed(headline.x or claim.by)):
        raise LabbookError("There is nothing to draw it against.")
    x, y, by = columns[0], claim.metric, listed(headline.by)
    if results.is_result(context.snapshot, x, y):
        chart = results.scatter_chart(context.snapshot, x, y, by, options)
    else:
        chart = results.means_chart(context.snapshot, x, y, by, options)
    look = Look(
        "", headline.x_label, headline.y_label, headline.log_x, size=sweep_figures.BESIDE_A_FINDING
    )
    return sweep_figures.result_picture(context, chart, y, x, by, options, look)
