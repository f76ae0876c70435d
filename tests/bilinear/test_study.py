"""The reproducibility study's tables, on the real data."""

import pytest

pytestmark = pytest.mark.slow

# Percent. The study's "full model" is the mean over epochs; `final` is its last epoch.
MNIST = {
    "masses": [35.96, 59.65, 54.76, 41.04, 35.30, 46.80, 34.48, 60.25, 16.41, 27.94],
    "mean_mass": 41.26,
    "truncated": {5: 93.03, 10: 96.20, 15: 96.43},
    "full_model": 94.99,
    "final": 96.50,
}
FASHION_MNIST = {
    "masses": [46.97, 27.24, 37.40, 39.64, 21.78, 66.09, 56.17, 39.24, 31.57, 41.02],
    "mean_mass": 40.71,
    "truncated": {5: 83.18, 10: 85.25, 15: 85.37},
    "full_model": 83.41,
    "final": 85.46,
}


@pytest.fixture
def paper(cli):
    return lambda *flags: cli("run", "bilinear", "--preset", "paper", *flags, "--json").json


@pytest.mark.parametrize("name", ["mnist", "fashion-mnist"])
def test_tables_2_and_3(paper, value, request, name):
    if name == "mnist":
        path, table = request.getfixturevalue("shared_data") / "mnist", MNIST
    else:
        path, table = request.getfixturevalue("fashion_mnist"), FASHION_MNIST
    run = paper("--data", path, "--precision", "fp32", "--skip", "robustness")

    def percent(result, **at):
        return 100 * value(run, result, **at)

    masses = [percent("spectral_mass", order="positive", **{"class": c}) for c in range(10)]
    assert masses == pytest.approx(table["masses"], abs=0.5)
    assert percent("mean_spectral_mass", order="positive") == pytest.approx(
        table["mean_mass"], abs=0.5
    )
    truncated = {k: percent("truncated_accuracy", k=k) for k in table["truncated"]}
    assert truncated == pytest.approx(table["truncated"], abs=0.1)
    assert percent("epoch_mean_accuracy") == pytest.approx(table["full_model"], abs=0.1)
    assert percent("accuracy") == pytest.approx(table["final"], abs=0.1)
    assert percent("truncated_accuracy", k=256) == pytest.approx(percent("accuracy"), abs=0.011)


def test_default_precision_keeps_the_accuracy_and_is_defenceless(paper, value, shared_data, stored):
    run = paper("--data", shared_data / "mnist", "--measures", "masks")
    at = {"space": "hidden", "pixels": "all", "std": 0.3}
    mask, control = (value(run, "mask_target_rate", mask=m, **at) for m in ("dual", "permuted"))
    assert mask > 5 * control
    assert 100 * value(run, "accuracy") == pytest.approx(MNIST["final"], abs=0.3)
    assert all(value(run, "robust_accuracy", attack=name) < 0.005 for name in ("fgsm", "pgd"))
    assert sum(each.nbytes for each in stored(run).arrays().values()) < 20_000


def test_fgsm_training_resists_only_fgsm(paper, value, shared_data):
    run = paper("--data", shared_data / "mnist", "--attack", "fgsm")
    assert value(run, "robust_accuracy", attack="fgsm") > 0.4
    assert value(run, "robust_accuracy", attack="pgd") < 0.01


def test_cifar_from_a_path_gets_the_studys_preprocessing(paper, value, shared_data):
    run = paper("--data", shared_data / "cifar10-sample.npz", "--noise", 0.2)
    assert [run["params"][name] for name in ("center", "noise_prob", "drop_last")] == [
        True,
        1,
        False,
    ]
    assert value(run, "accuracy") > 0.25


def test_the_bare_command_learns_signs(cli, value):
    assert value(cli("run", "bilinear", "--json").json, "accuracy") > 0.8
