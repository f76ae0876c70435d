"""Starting from a sweep's best run, with --from and --best."""

import pytest

from labbook import plugins
from sweep_summaries import settings_of


def test_the_best_run_of_a_sweep_can_be_the_base(cli):
    cli("sweep", "walk", "--name", "s", "--drift", "1,9,5")
    assert "--best" in cli("sweep", "walk", "--from", "s", code=2).stderr
    for best, drift in (("distance", 9), ("min:distance", 1)):
        summary = cli("sweep", "walk", "--from", "s", "--best", best, "--seeds", "2", "--json").json
        assert settings_of(summary, "drift", "seed") == [(drift, 0), (drift, 1)]


@pytest.mark.parametrize(
    ("name", "twin"),
    [
        ("accuracy", "val_accuracy"),
        ("test_loss", "val_loss"),
        ("test/acc", "val/acc"),
        ("acc_test", "acc_valid"),
        ("testAcc", "valAcc"),
    ],
)
def test_best_refuses_a_holdout_result_that_has_a_validation_twin(cli, monkeypatch, name, twin):
    def train(self, run):
        run.result(**{name: self.drift, twin: -self.drift, "train_loss": 0, "test_f1": 0})

    monkeypatch.setattr(plugins.backend("walk"), "train", train)
    cli("sweep", "walk", "--name", "s", "--drift", "0,1", "--skip", "spread")
    start = ("run", "walk", "--from", "s", "--json", "--best")
    assert f"--best min:{twin}" in cli(*start, f"min:{name}", code=2).stderr
    assert cli(*start, twin).json["params"]["drift"] == 0
    for other in ("train_loss", "test_f1"):
        cli(*start, other)
