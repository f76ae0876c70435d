"""Runs that a script does not finish: a caught crash, or just its habit."""

import pytest

BEGIN = """
from sys import exit as leave
import labbook as wandb

def train(seed, crash=None, finish=False):
    wandb.init(project="p", config={"seed": seed})
    wandb.log({"acc": 0.1})
    if seed == crash:
        raise RuntimeError("out of memory")
    if finish:
        wandb.finish()
"""
LOOP = "for seed in range(3):\n"
CAUGHT = LOOP + "    try: train(seed, {}, {})\n    except RuntimeError: continue\n"


@pytest.mark.parametrize(
    ("rest", "statuses"),
    [
        (CAUGHT.format(0, True), "failed done done"),
        (CAUGHT.format(1, True), "done failed done"),
        (CAUGHT.format(2, True) + "leave(0)", "done done failed"),
        (CAUGHT.format(0, False) + "    wandb.finish()", "failed done done"),
        ("try: train(0, 0)\nexcept Exception: pass\ntrain(1)\nwandb.finish()", "failed done"),
        (LOOP + "    train(seed)", "done done done"),
        (LOOP + "    train(seed)\nwandb.finish()", "done done done"),
        (LOOP + "    wandb.finish()\n    train(seed)", "done done done"),
        ("train(0)\ntrain(1)\nwandb.finish()", "done done"),
    ],
)
def test_a_run_left_open_is_done_only_if_that_is_the_scripts_way(script, shown, rest, statuses):
    assert "open" in script(BEGIN + rest)
    assert [run["status"] for run in shown()] == statuses.split()


def test_an_exit_imported_before_init_fails_the_run(script, shown):
    script(BEGIN + "train(0)\nleave(1)", code=1)
    assert shown()[0]["status"] == "failed"
