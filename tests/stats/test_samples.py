"""The step from runs to samples, and its one rule for sweeps."""

import numpy as np
import pytest

from labbook.query import metric_lookup
from labbook.query.snapshot import Snapshot
from labbook.stats.population import Options, populations
from labbook.stats.samples import Design, Sweeps, Unit, collect


def test_a_sample_is_one_unit_at_one_level_in_one_stratum(lab, book):
    dead = lab.study(seeds=3)
    broken = lab.run("vit", sweep="wd", status="diverged", wd=0.1, lr=1e-3, seed=7)
    lab.save()
    snapshot = Snapshot(book)
    metrics = metric_lookup.owners(snapshot, "dead")
    [population] = populations(snapshot, metrics, Options())
    design = Design([*metrics.values()], population.columns("wd", "--by"), Unit.OWNER, Sweeps.APART)
    [found] = collect(population, design).groups
    assert [stratum.at["layer"] for stratum in found.strata] == [3, 10]
    for stratum in found.strata:
        assert len({sample.unit for sample in stratum.samples}) == 6
        for sample in stratum.samples:
            (wd,), (seed,) = sample.levels, sample.seed
            assert sample.value == pytest.approx(np.mean(dead[wd, stratum.at["layer"]][seed]))
        [exclusion] = stratum.exclusions
        assert (exclusion.row.node.run.id, exclusion.levels) == (broken.id, (0.1,))


def test_a_sweep_inside_another_is_part_of_it_everywhere(cli, lab, folder):
    for wd in (0, 1):
        for seed in range(8):
            sweep = "pilot,whole" if seed < 4 else "whole"
            lab.run("net", {"score": wd + seed / 10}, sweep=sweep, wd=wd, seed=seed)
    lab.save()
    [test] = cli("stats", "mannwhitney", "--metric", "score", "--by", "wd", "--json").json
    assert (test["sweep"], test["n"]) == ("whole", [8, 8])
    cells = cli("table", "--metric", "score", "--rows", "wd", "--json").json
    assert [cell["n"] for cell in cells] == [8, 8]
    cli("report", "--out", "report.md")
    assert (folder / "report.md").read_text().count("score rises with wd") == 1
    asked = ["--metric", "score", "--by", "wd", "--sweep", "pilot", "--json"]
    assert cli("stats", "mannwhitney", *asked).json[0]["n"] == [4, 4]
