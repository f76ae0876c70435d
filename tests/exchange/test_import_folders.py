"""Folders of text logs, and the traps in them."""

import json
import os
import pickle
import shutil
import sys
import zipfile
from pathlib import Path

import pytest


def write(files):
    for name, text in files.items():
        Path("runs", name).parent.mkdir(parents=True, exist_ok=True)
        Path("runs", name).write_text(text)


def log(*losses):
    return "epoch,loss\n" + "".join(f"{epoch},{loss}\n" for epoch, loss in enumerate(losses))


@pytest.fixture
def found(cli, runs):
    """Write files into a folder, import it, and return the lab book's runs by name."""

    def call(files, *flags):
        write(files)
        cli("import", "runs", *flags)
        return {run.name: run for run in runs()}

    return call


def test_importing_again_adds_what_is_new_and_updates_what_went_on(cli, found):
    first = found({"a/metrics.csv": log(3), "a/config.json": '{"epochs": 3}'})["a"]
    assert first.status == "interrupted"
    write({"a/metrics.csv": log(3, 2, 1), "b/metrics.csv": log(3, 2, 1)})
    again = cli("import", "runs", "--json").json
    assert (again["updated"], len(again["added"])) == ([first.id], 1)
    assert (found({})["a"].status, found({})["a"].results) == ("done", {"loss": 1})
    shutil.move("runs", "elsewhere")
    for folder in ("elsewhere", "elsewhere/b"):
        assert "0 added, 0 updated" in cli("import", folder).stdout


def test_a_folder_that_was_trained_over_keeps_its_earlier_run(found, runs):
    found({"a/metrics.csv": log(3, 2)})
    found({"a/metrics.csv": log(3, 1)})
    assert sorted(run.results["loss"] for run in runs()) == [1, 2]


def test_a_backend_can_be_named_later_and_stays(found):
    assert found({"a/log.csv": log(1)})["a"].backend == "imported"
    assert found({}, "--backend", "cnn")["a"].backend == "cnn"
    assert found({"a/log.csv": log(1, 2)})["a"].backend == "cnn"


def test_lightning_rows_nan_and_a_cut_off_run(found):
    rows = "epoch,step,train_loss,val_acc\n0,4,,.7\n0,4,.9,\n1,9,,.8\n1,9,{},\n"
    logs = [rows.format(0.6), rows.format("nan"), rows.partition("1,9")[0]]
    files = {f"version_{n}/metrics.csv": text for n, text in enumerate(logs)}
    done, nan, cut = map(
        found(files | {f"version_{n}/hparams.yaml": "{}" for n in range(3)}).get,
        ["version_0", "version_1", "version_2"],
    )
    assert done.results == {"epoch": 1, "train_loss": 0.6, "val_acc": 0.8}
    assert [done.status, nan.status, cut.status] == ["done", "diverged", "interrupted"]
    assert found({}, "--keep-short")["version_2"].status == "done"


def test_early_stopping_is_no_interruption(found):
    files = {f"{n}/log.csv": log(*range(n + 2)) for n in range(4)}
    files |= {f"{n}/args.yaml": "epochs: 50" for n in range(4)}
    assert {run.status for run in found(files).values()} == {"done"}


def test_a_last_line_that_is_cut_off(found):
    [run] = found({"a/log.jsonl": '{"step": 1, "loss": 2}\n{"step": 2, "lo'}).values()
    assert (run.status, run.results) == ("interrupted", {"loss": 2})


YAML = """\
lr: 1e-3
eps: "1e-8"
version: "1.10"
run: !!python/object/apply:os.system ["touch ran"]
loss: !!python/name:torch.nn.functional.mse_loss ''
wd: !!python/object/apply:numpy.core.multiarray.scalar
- !!python/object/apply:numpy.dtype {args: [f8, false, true], state: !!python/tuple [3, <]}
- !!binary AAAAAAAA4D8=
args: &a !!python/object:argparse.Namespace {depth: 2, itself: *a}
data: !!python/object/apply:pathlib.PosixPath [/, home, someone, mnist]
contact: someone@example.org
"""


def test_yaml_tags_are_data_and_people_stay_out(found, book):
    params = found({"a/metrics.csv": log(1), "a/hparams.yaml": YAML})["a"].params
    assert not Path("ran").exists()
    assert [params[name] for name in ("lr", "wd", "args.depth")] == [0.001, 0.5, 2]
    assert (params["eps"], params["version"]) == (1e-8, "1.10")
    assert params["loss"].endswith("mse_loss") and params["data"].startswith("mnist#")
    assert b"someone" not in book.path.read_bytes()


def test_bad_files_are_named_and_nothing_is_imported(cli, book):
    laughs = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
    for name, text, said in [
        ("config.yaml", "a: [", "config.yaml"),
        ("config.yaml", laughs, "the limit"),
        ("x/trainer_state.json", "[]", "not as the Trainer writes them"),
        ("log.csv", "step,loss\n0,1,2\n1,1\n", "log.csv, line 2"),
    ]:
        write({"a/log.csv": log(1), f"a/{name}": text})
        assert said in cli("import", "runs", code=1).stderr
    Path("empty").mkdir()
    assert "no runs in empty" in cli("import", "empty", code=2).stderr
    assert not book.path.exists()


def test_a_pickle_runs_no_code(found):
    class Arguments:
        def __reduce__(self):
            return os.system, ("touch ran",), {"learning_rate": 0.1}

    state = {"global_step": 1, "max_steps": 9, "log_history": [{"step": 1, "loss": 2}]}
    write({"a/checkpoint-1/trainer_state.json": json.dumps(state)})
    with zipfile.ZipFile("runs/a/checkpoint-1/training_args.bin", "w") as archive:
        archive.writestr("x/data.pkl", pickle.dumps(Arguments()))
    [run] = found({}).values()
    assert (run.params, run.status) == ({"learning_rate": 0.1}, "interrupted")
    assert not Path("ran").exists()


def test_ultralytics(found, book):
    results = "      epoch,   train/box_loss,  metrics/mAP50(B),   lr/pg0\n"
    results += "          1,           1.5,   0.25,  0.01\n      2,   1.25,  0.5,  0.01\n"
    args = "imgsz: 640\nlr0: 0.01\nepochs: {}\npatience: 100\nname: {}\nsave_dir: /home/someone/x\n"
    files = {"train/args.yaml": args.format(2, "train"), "train2/args.yaml": args.format(9, "b")}
    runs = found(files | {"train/results.csv": results, "train2/results.csv": results})
    assert runs["train"].params == {"imgsz": 640, "lr0": 0.01, "epochs": 2, "patience": 100}
    assert runs["train"].results["metrics/mAP50(B)"] == 0.5
    assert [runs[name].status for name in ("train", "train2")] == ["done", "interrupted"]


def test_ray_tune(found, book):
    row = {"acc": 0.5, "done": False, "training_iteration": 1, "hostname": "someone", "pid": 7}
    row |= {"config": {"lr": 1}, "time_total_s": 2.5, "trial_id": "a1"}
    trial = {"result.json": json.dumps(row) + "\n", "params.json": '{"lr": 1}'}
    trial["progress.csv"] = "acc,training_iteration\n0.5,1\n"
    files = {f"tune/{name}/{file}": text for name in "ab" for file, text in trial.items()}
    runs = found(files | {"tune/b/error.txt": "Traceback"})
    assert [runs[f"tune/{name}"].status for name in "ab"] == ["done", "failed"]
    assert (runs["tune/a"].params, runs["tune/a"].results) == ({"lr": 1}, {"acc": 0.5})
    assert runs["tune/a"].sweeps == ["tune"]


def test_hydra_gives_its_settings_to_a_log_below(found):
    files = {"0/.hydra/config.yaml": "opt: {lr: 0.1}", "0/csv/version_0/metrics.csv": log(1)}
    runs = found(files | {"0/.hydra/overrides.yaml": "- opt.lr=0.1\n- model=vit\n- +k=2"})
    assert runs["0"].params == {"opt.lr": 0.1, "model": "vit", "k": 2}


def test_settings_come_from_folder_names_where_no_file_has_them(found, compare):
    cells = [(opt, seed) for opt in ("adam", "resnet18") for seed in range(3)]
    files = {f"{o}/lr1e-3_seed{s}/version_0/log.csv": log(9, s + len(o)) for o, s in cells}
    runs = found(files | {"config.yaml": "seed: 0", "data/train.csv": "x,y\n1,2\n"})
    assert runs["adam/lr1e-3_seed2/version_0"].params == {"folder": "adam", "lr": 0.001, "seed": 2}
    assert compare("loss", "folder")[0] == [3, 3]


def test_folder_names_tell_apart_runs_whose_settings_files_do_not(found):
    files = {f"{task}/log.csv": log(len(task)) for task in ("sst2", "mnli-m")}
    runs = found(files | {f"{task}/args.json": '{"seed": 42}' for task in ("sst2", "mnli-m")})
    assert runs["sst2"].params == {"folder": "sst2", "seed": 42}


def test_numbered_folders_are_replicates_but_sizes_are_not(found):
    names = ("PPO_1", "PPO_2", "width_64", "mlp_64", "mlp_128")
    runs = found({f"{name}/log.csv": log(1) for name in names})
    assert [runs[name].params for name in names] == [
        *({"folder": "PPO"}, {"folder": "PPO"}, {"width": 64}),
        *({"folder": "mlp_64"}, {"folder": "mlp_128"}),
    ]


def test_which_files_in_a_folder_are_one_run(found):
    files = {"a/train.csv": log(2), "a/val.csv": log(3), "a/results.json": '{"test": {"acc": 0.5}}'}
    files |= {"b/adam.csv": log(1), "b/sgd.csv": log(2), "c/history.json": '{"loss": [2, 1]}'}
    files["results.jsonl"] = '{"seed": 0, "acc": 0.5}\n{"seed": 1, "acc": 0.6}\n'
    runs = found(files | {"d/metrics.jsonl": '{"loss": 2}\n{"loss": 1}\n'})
    assert sorted(runs) == ["a", "b/adam", "b/sgd", "c", "d"]
    assert runs["a"].results == {"train/loss": 2, "val/loss": 3, "test.acc": 0.5}
    assert runs["c"].curves == runs["d"].curves == {"loss": [(0, 2), (1, 1)]}


def test_printed_output_is_no_log_but_json_lines_in_a_text_file_are(found):
    files = {"a/out.log": "INFO, step, 3\nmore text\n", "a/log.txt": '{"epoch": 0, "loss": 2}\n'}
    assert [run.results for run in found(files).values()] == [{"loss": 2}]


def test_a_resumed_log_drops_the_points_that_it_went_back_over(found):
    runs = found({"a/log.csv": "step,loss\n1,9\n2,8\n3,7\n4,6\n2,5\n3,4\n"})
    assert runs["a"].curves == {"loss": [(1, 9), (2, 5), (3, 4)]}


def test_nested_seeds_in_a_folder_that_grows(found, runs, compare):
    for count in (1, 3):
        for name, (wd, vit, sae) in enumerate(
            (wd, vit, sae) for sae in range(count) for wd in (0, 1) for vit in range(3)
        ):
            settings = json.dumps({"wd": wd, "vit_seed": vit, "sae_seed": sae})
            write({f"{name}/config.json": settings, f"{name}/log.csv": log(name)})
        found({})
    assert len(runs()) == 6 + 18
    assert compare("loss", "wd")[0] == [3, 3]


def test_a_wandb_run_without_its_log(found, book):
    folder = "wandb/run-20260101_100000-abcd1234/files"
    config = "wandb_version: 1\n_wandb: {value: {e: someone}}\nepochs: {value: 50}\nacc: {value: x}"
    summary = '{"acc": 0.5, "epoch": 2, "loss": 1, "_step": 2, "i": {"_type": "image", "size": 3}}'
    write({f"{folder}/config.yaml": config, f"{folder}/wandb-summary.json": summary})
    Path("runs/wandb/latest-run").symlink_to("run-20260101_100000-abcd1234")
    [run] = found({f"{folder}/wandb-metadata.json": '{"email": "someone@example.org"}'}).values()
    assert (run.params, run.status) == ({"epochs": 50, "acc": "x"}, "interrupted")
    assert run.results == {"acc": 0.5, "epoch": 2, "loss": 1}
    assert b"someone" not in book.path.read_bytes()


def test_a_missing_reader_names_its_extra(cli, monkeypatch):
    write({"events.out.tfevents.1.host": ""})
    monkeypatch.setitem(sys.modules, "tensorboard.backend.event_processing.event_file_loader", None)
    assert "pip install tensorboard" in cli("import", "runs", code=1).stderr


def test_batches_and_rounds_are_steps(cli, found):
    files = {"a/log.csv": "epoch,batch,loss\n0,0,4\n0,1,3\n1,0,2\n1,1,1\n"}
    files["b/log.csv"] = "round,loss\n1,2\n2,1\n"
    write(files)
    assert "within each epoch" in cli("import", "runs").stderr
    assert [run.curves["loss"] for run in found({}).values()] == [
        [(0, 4), (1, 3), (2, 2), (3, 1)],
        [(1, 2), (2, 1)],
    ]


@pytest.mark.parametrize("path", ["a/rank{}/log.csv", "a/log_rank{}.csv"])
def test_only_rank_0_is_a_run(cli, runs, path):
    write({path.format(n): log(9, n) for n in range(4)} | {"a/config.json": '{"lr": 1}'})
    assert "only rank 0" in cli("import", "runs").stderr
    assert [(run.params, run.results) for run in runs()] == [({"lr": 1}, {"loss": 0})]


def test_ranks_that_were_swept_are_runs(found):
    assert len(found({f"rank{n}/log.csv": log(n) for n in (0, 1, 2, 4)})) == 4


def test_a_copy_is_no_sample(cli, found):
    files = {f"{name}/log.csv": log(0.9, 0.7, 0.4) for name in ("b", "a_backup/b", "c")}
    files |= {f"{name}/args.json": '{"lr": 1}' for name in ("b", "a_backup/b")}
    write(files | {"c/args.json": '{"lr": 2}'})
    assert "copies" in cli("import", "runs").stderr
    unset = {f"{name}/log.csv": log(0.8, 0.7, 0.4) for name in ("adam", "sgd", "old/sgd")}
    assert sorted(found(unset)) == ["adam", "b", "c", "sgd"]


def test_settings_above_or_beside_several_logs(cli, found):
    files = {f"a/fold{n}/log.csv": log(n) for n in range(2)} | {"a/config.yaml": "wd: 1"}
    files |= {"b/pretrain.csv": log(2), "b/finetune.csv": log(1), "b/config.json": '{"wd": 2}'}
    files |= {"c/x.csv": log(1), "c/x.json": '{"wd": 3, "test_acc": 0.5}'}
    files |= {"c/y.csv": log(1), "c/y_config.yaml": "wd: 4"}
    write(files | {"d/log.csv": log(1), "config.yaml": "wd: 5"})
    said = " ".join(cli("import", "runs").stderr.split())
    assert "above several logs" in said and "Left out the settings" in said
    assert {name: run.params for name, run in found({}).items()} == {
        "a/fold0": {"wd": 1, "fold": 0},
        "a/fold1": {"wd": 1, "fold": 1},
        "b": {"wd": 2},
        "c/x": {"wd": 3},
        "c/y": {"wd": 4},
        "d": {"folder": "d"},
    }
    assert found({})["b"].results == {"pretrain/loss": 2, "finetune/loss": 1}


@pytest.mark.parametrize("name", ["predictions.csv", "outputs.csv"])
def test_predictions_are_no_log(cli, runs, name):
    write({"a/log.csv": log(1), "a/args.yaml": "lr: 1", f"a/{name}": "id,step,p\n0,0,.5\n1,1,.6\n"})
    assert f"Left out {name}" in cli("import", "runs").stderr
    assert [run.results for run in runs()] == [{"loss": 1}]


@pytest.mark.parametrize(("start", "losses"), [(0, [9, 8, 7, 6]), (1, [9, 7, 6])])
def test_a_resumed_wandb_run_keeps_its_first_part(found, start, losses):
    files = {}
    for top, day, first, values in [
        ("w", 1, 0, (9, 8)),
        *((top, 2, start, (7, 6)) for top in "wx"),
    ]:
        folder = f"{top}/offline-run-2026010{day}_100000-abcd1234"
        rows = [json.dumps({"_step": n, "loss": v}) for n, v in enumerate(values, first)]
        files[f"{folder}/wandb-history.jsonl"] = "\n".join(rows)
        files[f"{folder}/wandb-metadata.json"] = json.dumps({"startedAt": f"2026-01-0{day}"})
    [run] = found(files).values()
    assert run.curves == {"loss": list(enumerate(losses))}


def test_show_names_the_commit_that_a_tracker_recorded(cli, found):
    folder = "wandb/run-20260101_120000-abcd1234/files"
    files = {
        f"{folder}/wandb-summary.json": '{"loss": 1.5}',
        f"{folder}/wandb-metadata.json": '{"git": {"commit": "0123456789abcdef"}}',
    }
    [run] = found(files).values()
    assert "Git: 0123456789ab\n" in cli("show", run.id).stdout
