"""Tables in which a row is not simply a run, and columns whose role nobody stated."""

import json
import random
from itertools import product
from pathlib import Path

import pytest
from scipy.stats import mannwhitneyu


def table(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n"


def epochs(seeds=2, count=4):
    for opt, seed, epoch in product(("adam", "sgd"), range(seeds), range(1, count + 1)):
        yield opt, seed, epoch, 1.5 / epoch + seed / 7, (opt == "adam") + seed / 8 + epoch / 64


LOG = "opt,seed,epoch,train_loss,dead"


@pytest.mark.parametrize("flags", [(), ("--at", "epoch")])
def test_a_log_of_epochs_has_a_run_for_each_training(bring, runs, compare, flags):
    assert 'Read as a log by "epoch": 4 runs' in bring(table(LOG, epochs()), *flags).stderr
    assert [run.params for run in runs()][1] == {"opt": "adam", "seed": 1}
    assert runs()[0].curves["train_loss"] == [(epoch, 1.5 / epoch) for epoch in (1, 2, 3, 4)]
    assert runs()[0].results["dead"] == 1 + 4 / 64
    assert compare("dead", "opt") == ([2, 2], pytest.approx(1 / 3))


@pytest.mark.parametrize("seed", range(6))
def test_runs_are_found_in_any_order_and_beside_a_schedule(bring, runs, seed):
    draw, rows, last = random.Random(seed), [], {}
    for knob, replicate in product((0.5, 2.5), range(draw.randint(1, 3))):
        for step in range(0, 100 * draw.randint(4, 8), 100):
            last[knob, replicate] = draw.random()
            rows.append((knob, replicate, step, knob / (1 + step), last[knob, replicate]))
    rows.sort(key=[lambda row: 0, lambda row: row[2], lambda row: -row[2]][seed % 3])
    bring(table("knob,seed,step,lr,dead", rows))
    assert {tuple(run.params.values()): run.results["dead"] for run in runs()} == last


def test_replicates_without_a_seed_are_told_apart_where_their_steps_start_over(bring, runs):
    bring(table("opt,epoch,dead", [(row[0], row[2], row[4]) for row in epochs()]))
    assert len({run.identity for run in runs()}) == 4
    mixed = sorted((row[2], row[0], row[4]) for row in epochs())
    assert "Add a seed column" in bring(table("epoch,opt,dead", mixed), code=1).stderr


def test_a_log_that_has_grown_updates_its_runs(bring, runs):
    first = bring(table(LOG, epochs()), "--json").json
    again = bring(table(LOG, epochs(count=6)), "--json").json
    assert (again["added"], again["updated"]) == ([], first["added"])
    assert bring(table(LOG, epochs()), "--json").json["updated"] == []
    assert [len(run.curves["dead"]) for run in runs()] == [6] * 4


@pytest.mark.parametrize(
    "content",
    [
        "wd,epoch,dead\n0,17,.1\n0,23,.2\n0,29,.3\n.1,31,.4\n.1,40,.5\n.1,57,.6\n",
        "wd,epoch,dead\n0,17,.1\n0,23,.2\n0,19,.3\n1,31,.4\n1,12,.5\n1,27,.6\n",
        "wd,seed,epoch,dead\n0,0,10,.1\n0,1,10,.2\n0,2,10,.3\n.1,0,20,.4\n.1,1,20,.5\n.1,2,20,.6\n",
    ],
)
def test_the_epoch_at_which_a_run_stopped_makes_no_log(bring, runs, content):
    bring(content)
    assert [run.curves for run in runs()] == [{}] * 6


@pytest.mark.parametrize(
    "row", ["Total,2,20,9.5,9", "adam.,0,5,0.5,1", ",,(n),(nats),", ",-,-,-,-", "sgd,,5,1,1"]
)
def test_a_stray_row_in_a_log_is_named(bring, row):
    assert "line 18" in bring(table(LOG, epochs()) + row, code=1).stderr


def test_a_seed_that_stops_before_the_others_is_interrupted(bring, runs):
    assert "--keep-short" in bring(table(LOG, list(epochs())[:-2])).stderr
    assert [run.status for run in runs()] == ["done", "done", "done", "interrupted"]


def test_the_user_can_keep_epochs_as_settings_or_coordinates(bring):
    content = table("opt,seed,epoch,dead", [(*row[:3], row[4]) for row in epochs()])
    assert "16 runs" in bring(content, "--params", "epoch", "--dry-run").stdout
    assert "log" not in bring(content, "--at", "epoch").stderr


def test_iterations_without_a_trend_are_asked_about(bring):
    assert "--ignore iter" in bring("iter,dead\n0,.5\n1,.3\n2,.6\n3,.4\n", code=2).stderr
    assert "1 run" in bring("iter,dead\n0,.6\n1,.5\n2,.4\n3,.3\n").stdout


@pytest.mark.parametrize(
    ("content", "results"),
    [
        (
            "epoch,step,a_loss,acc\n0,9,,.7\n0,9,.9,\n1,19,,.8\n1,19,.6,\n",
            {"a_loss": 0.6, "acc": 0.8},
        ),
        ("epoch,step,loss\n0,0,.9\n0,1,.8\n1,0,.7\n1,1,.6\n", {"loss": 0.6}),
        ("step,phase,loss\n0,train,.9\n0,val,.8\n1,train,.7\n1,val,.6\n", {"val/loss": 0.6}),
        ("step,tag,value\n0,a,.9\n0,b,.8\n1,a,.7\n1,b,.6\n", {"a": 0.7, "b": 0.6}),
    ],
)
def test_one_training_spread_over_rows(bring, runs, content, results):
    bring(content, metrics=None)
    [run] = runs()
    assert results.items() <= run.results.items()


@pytest.mark.parametrize("name", ["loss", "train_nll", "J"])
def test_a_loss_that_ends_non_finite_is_a_diverged_run(bring, runs, name):
    bring(f"seed,step,{name}\n0,0,1\n0,1,nan\n1,0,inf\n1,1,.5\n", metrics=name)
    assert [run.status for run in runs()] == ["diverged", "done"]


@pytest.mark.parametrize("name", ["loss", "l0"])
def test_a_result_that_is_not_listed_does_not_break_pairs(bring, compare, name):
    draw = random.Random(0)
    rows = [(wd, s, 0.5, s + wd * (1 + s), draw.random()) for wd in (0, 1) for s in range(6)]
    assert f"results: {name}." in bring(table(f"wd,seed,loss_weight,dead,{name}", rows)).stderr
    assert compare("dead", "wd", test="wilcoxon")[1] == 2 / 2**6


def test_the_settings_of_a_random_search_stay_settings(bring):
    draw = random.Random(0)
    rows = [(seed, draw.random(), draw.random(), 16, draw.random()) for seed in range(8)]
    found = bring(table("seed,lr,knob,precision,dead", rows), "--json").json
    assert found["params"] == ["seed", "lr", "knob", "precision"]


def test_a_setting_that_is_named_like_a_loss_stays_one(bring):
    rows = [(kl, seed, 0.5, kl + seed) for kl in (0.1, 0.5) for seed in range(2)]
    assert bring(table("kl_loss,seed,max_time,dead", rows), "--json").json["metrics"] == ["dead"]


def test_metrics_can_be_patterns(bring):
    found = bring("wd,sae/l0,sae/dead,n\n0,1,2,3\n", "--json", metrics="sae/*").json
    assert (found["metrics"], found["params"]) == (["sae/l0", "sae/dead"], ["wd", "n"])


def test_a_wandb_table_without_state_counts_a_seed_once(bring, runs, compare):
    cells = product((0, 1), (0, 1, 1))
    rows = [(f"r{n}", f"2026-01-0{n + 1}", 9, n, "-", "", *cell, n) for n, cell in enumerate(cells)]
    bring(table("Name,Created,Runtime,ID,Notes,Tags,wd,seed,dead", rows))
    assert compare("dead", "wd")[0] == [2, 2]
    assert (runs()[0].name, runs()[0].notes) == ("r0", [])
    content = table("Name,Created,Runtime,ID,Notes,Tags,wd,seed,dead", rows)
    assert "a sum" in bring(content + "Total,,54,,,,3,4,15", code=1).stderr


def test_a_wandb_table_keeps_labels_and_a_setting_called_name(bring, runs):
    bring('Name,State,Notes,Tags,Created,Runtime,name,dead\na,finished,why,"x, y",,1,vit,2\n')
    [run] = runs()
    assert (run.name, run.notes, run.tags) == ("a", ["why"], ["x", "y"])
    assert run.params == {"name": "vit"}


def test_a_wandb_chart(bring, runs):
    header = "Step,a - b - acc,a - b - acc__MIN,c - acc,c - acc__MIN\n"
    bring(header + "0,.5,.5,.4,.4\n1,.7,.7,,\n", metrics=None)
    assert [(run.name, run.results["acc"]) for run in runs()] == [("a - b", 0.7), ("c", 0.4)]
    assert "mean over runs" in bring(header + "0,.5,.3,.4,.4\n", metrics=None, code=1).stderr


def test_the_table_from_the_wandb_api(bring, runs):
    row = """0,"{'dead': 0.9, 'f1': nan, '_step': 9}","{'opt': {'wd': 0.1}}",a-1"""
    bring(f",summary,config,name\n{row}\n")
    [run] = runs()
    assert (run.name, run.params, run.results) == ("a-1", {"opt.wd": 0.1}, {"dead": 0.9})


def test_json_lines(cli, stored):
    records = [{"opt": {"wd": wd}, "on": True, "acc": wd + 0.5} for wd in (0, 1)]
    Path("in.jsonl").write_text("\n\n".join(map(json.dumps, records)))
    cli("import", "in.jsonl", "--backend", "r")
    assert stored() == [{"opt.wd": wd, "on": True, "acc": wd + 0.5} for wd in (0, 1)]
    Path("in.jsonl").write_text('{"acc": 1}\n{"acc": ')
    assert "line 2" in cli("import", "in.jsonl", "--backend", "r", code=1).stderr


def test_a_column_for_each_method(bring, compare):
    first, second = [3.1, 2.9, 3.3, 4.2], [4.3, 4.6, 4.1, 4.4]
    content = table(",alpha,beta", zip(range(4), first, second, strict=True))
    assert "--wide" in bring(content, metrics=None, code=2).stderr
    bring(content, "--wide", "score", metrics=None)
    assert compare("score", "method") == ([4, 4], pytest.approx(mannwhitneyu(first, second)[1]))


def test_float32_levels_and_printed_tensors(bring, stored):
    bring("lr,dead\n0.001,tensor(0.912)\n0.0010000000474974513,\"tensor(0.5, device='cuda:0')\"\n")
    assert stored() == [{"lr": 0.001, "dead": 0.912}, {"lr": 0.001, "dead": 0.5}]


@pytest.mark.parametrize("fresh_seeds", [False, True])
def test_nested_seeds_find_their_unit(bring, compare, fresh_seeds):
    cells = enumerate(product((0, 1), range(3), range(5)))
    rows = [(wd, vit + 3 * wd * fresh_seeds, sae, n) for n, (wd, vit, sae) in cells]
    assert "seeds are nested" in bring(table("wd,vit_seed,sae_seed,dead", rows)).stderr
    assert compare("dead", "wd") == ([3, 3], pytest.approx(0.1))


def test_seeds_that_could_be_nested_either_way_are_asked_about(bring):
    content = table("wd,a_seed,b_seed,dead", [(*each, 1) for each in product((0, 1), repeat=3)])
    assert "--unit wd,a_seed" in bring(content, code=2).stderr
    assert "8 runs" in bring(content, "--unit", "none").stdout
    assert "nested" not in bring("seed,data_seed,dead\n0,5,1\n1,6,1\n").stderr


def test_a_corrected_or_widened_file_adds_no_samples(bring, compare, runs):
    bring("wd,dead\n0,1\n0,2\n1,3\n1,4\n")
    bring("wd,dead\n0,1\n0,2\n1,3\n1,5\n")
    assert compare("dead", "wd")[0] == [2, 2]
    bring("wd,dead,l0\n0,1,9\n0,2,9\n1,3,9\n1,5,9\n", metrics="dead,l0")
    assert len({run.identity for run in runs()}) == 4


def test_a_model_is_not_split_between_two_files(bring):
    bring("m,wd,layer,dead\na,0,3,1\nb,1,3,2\n", "--unit", "m")
    later = "m,wd,layer,dead\na,0,5,1\nb,1,5,2\n"
    assert "would count twice" in bring(later, "--unit", "m", code=2).stderr
    bring("m,wd,layer,dead\na,2,3,1\nb,3,3,2\n", "--unit", "m")


RELEASED = [
    ("wd,dead\n0,0.5\n", (), "s1mbd8znd6"),
    ("seed,epoch,dead\n0,1,0.5\n0,2,0.6\n", ("--at", "epoch"), "nnkapjprvk"),
    ("m,wd,layer,dead\na,0,3,1\na,0,5,2\n", ("--unit", "m"), "yk7ka0pj4q"),
    ("Name,State,Created,Runtime,ID,Tags,wd,dead\na,crashed,,1,x1,t,0.1,2\n", (), "whvnpp22b0"),
]


@pytest.mark.parametrize(("content", "flags", "last_id"), RELEASED)
def test_ids_are_those_that_the_first_release_gave(bring, content, flags, last_id):
    assert bring(content, *flags, "--json").json["runs"][-1] == last_id


@pytest.mark.parametrize("inner", ["batch", "batch_idx", "step"])
@pytest.mark.parametrize("first", [0, 100])
def test_batches_within_epochs_are_steps(bring, runs, inner, first):
    cells = product((0.1, 0.2), range(2), range(3), range(first, 400, 100))
    rows = [(wd, epoch, batch, n / 8) for n, (wd, _, epoch, batch) in enumerate(cells)]
    assert "within each epoch" in bring(table(f"wd,epoch,{inner},dead", rows)).stderr
    assert [len(run.curves["dead"]) for run in runs()] == [len(rows) / 4] * 4


@pytest.mark.parametrize(
    ("name", "levels"), [("batch", (32, 64, 128)), ("layer", (0, 1, 2)), ("k", (1, 2, 3))]
)
def test_a_setting_that_recurs_in_each_epoch_is_no_step(bring, runs, name, levels):
    bring(table(f"epoch,{name},dead", [(e, n, n / (1 + e)) for e in range(4) for n in levels]))
    assert [run.params for run in runs()] == [{name: level} for level in levels]


@pytest.mark.parametrize(
    ("name", "form"), [("round", "{}"), ("ep", "{}"), ("tokens_seen", "{}000"), ("epoch", "{}/8")]
)
def test_steps_by_other_names(bring, runs, name, form):
    rows = [(opt, form.format(n), n / 8) for opt in ("adam", "sgd") for n in range(1, 9)]
    assert f'log by "{name}": 2 runs' in bring(table(f"opt,{name},dead", rows)).stderr
    assert [run.results for run in runs()] == [{"dead": 1}] * 2


@pytest.mark.parametrize(
    ("name", "levels", "is_noted"),
    [
        ("tick", (1, 2, 3), True),
        ("layer", (1, 2, 3), False),
        ("total_timesteps", (1, 5, 20), False),
    ],
)
def test_a_column_that_may_be_swept_stays_a_setting(bring, runs, name, levels, is_noted):
    rows = [(opt, n, n / 8) for opt in ("adam", "sgd") for n in levels]
    assert (f"--at {name}" in bring(table(f"opt,{name},dead", rows)).stderr) == is_noted
    assert len(runs()) == 6


@pytest.mark.parametrize("most", [3, 500])
def test_a_count_that_is_not_listed_does_not_break_pairs(bring, compare, most):
    draw = random.Random(0)
    rows = [(k, s, s + k * (1 + s), draw.randint(0, most)) for k in (0, 1) for s in range(6)]
    assert "results: unused." in bring(table("k,seed,dead,unused", rows)).stderr
    assert compare("dead", "k", test="wilcoxon")[1] == 2 / 2**6


def test_a_time_in_a_table_makes_no_new_sample(bring, compare):
    cells = enumerate(product(range(2), (0, 1), range(2)))
    rows = [(f"2026-01-01 10:0{n}:00", wd, seed, n) for n, (_, wd, seed) in cells]
    assert "only the newest" in bring(table("when,wd,seed,dead", rows)).stderr
    assert compare("dead", "wd")[0] == [2, 2]
