"""Published values come out of the command line, from imported rows."""

import itertools

import pytest


def import_rows(cli, folder, header, rows, *flags):
    lines = [header, *(",".join(map(str, row)) for row in rows)]
    (folder / "rows.csv").write_text("\n".join(lines))
    cli("import", "rows.csv", "--backend", "paper", "--metrics", "dead", *flags)


def with_inversions(n, count):
    """A permutation of range(n) in which exactly `count` pairs are out of order."""
    rest, order = list(range(n)), []
    while rest:
        index = min(count, len(rest) - 1)
        order.append(rest.pop(index))
        count -= index
    return order


def test_u_of_265_at_32_against_32(cli, folder):
    second = [10 * i for i in range(32)]
    first = [10 * wins - 1 - i / 100 for i, wins in enumerate([9] * 9 + [8] * 23)]
    rows = [(0.0001, v) for v in first] + [(0.001, v) for v in second]
    import_rows(cli, folder, "lr,dead", rows)
    [test] = cli("stats", "mannwhitney", "--metric", "dead", "--by", "lr", "--json").json
    assert (test["statistic"], test["n"], test["method"]) == (265, [32, 32], "asymptotic")
    assert round(test["p"], 5) == 0.00093
    assert test["p_holm"] == test["p"]
    assert len(test["runs"]) == 64


@pytest.mark.parametrize(
    ("n", "inversions", "tau", "p", "method"),
    [
        (64, 718, 0.2877, 0.000779, "asymptotic"),
        (7, 4, 0.619, 0.069, "exact"),
        (7, 2, 0.8095, 0.0107, "exact"),
    ],
)
def test_kendall(cli, folder, n, inversions, tau, p, method):
    import_rows(cli, folder, "classes,dead", enumerate(with_inversions(n, inversions)))
    [test] = cli("stats", "kendall", "--x", "classes", "--y", "dead", "--json").json
    assert (round(test["statistic"], 4), test["n"], test["method"]) == (tau, n, method)
    assert float(f"{test['p']:.3g}") == p


@pytest.mark.parametrize("flags", [(), ("--unit", "model")])
def test_six_factors_on_seven_layers_make_one_family(cli, folder, flags):
    factors = ["lr", "batch", "patch", "dropout", "wd", "smoothing"]
    rows = [
        (f"m{model}", *levels, layer, (model * 37 + layer) % 101 + 200 * (levels[4] == 1))
        for model, levels in enumerate(itertools.product((1, 2), repeat=6))
        for layer in (3, 5, 7, 8, 9, 10, 11)
    ]
    import_rows(cli, folder, ",".join(["model", *factors, "layer", "dead"]), rows, *flags)
    words = ["--metric", "dead", "--by", ",".join(factors), "--json"]
    tests = cli("stats", "mannwhitney", *words).json
    assert [test["by"] for test in tests] == factors * 7
    assert {(test["family"], *test["n"]) for test in tests} == {(1, 32, 32)}
    assert [test["by"] for test in tests if test["p_holm"] < 0.05] == ["wd"] * 7
    assert min(t["p_holm"] for t in tests) == pytest.approx(42 * min(t["p"] for t in tests))
    assert not any("confounded" in note for test in tests for note in test["notes"])
    assert {test["n"] for test in cli("stats", "wilcoxon", *words).json} == {32}
