"""SAE runs from the command line: settings, the parent, the shared pass and resuming."""

import os
import signal
import subprocess
import sys

import pytest
import torch

from labbook.errors import UsageError
from labbook.execution.stored import all_runs
from labbook_sae import Sae, config, training
from labbook_sae.balanced import BalancedTrainer
from labbook_sae.plain_training import PlainTrainer
from labbook_sae.vectors import sampled
from labbook_vision import cache
from labbook_vision.activations import Activations
from labbook_vision.stream import Tap
from labbook_vit.trained import TrainedVit, load_images

CPU = torch.device("cpu")


def test_defaults_follow_the_parent(train_sae, vit):
    run = train_sae()
    assert (run.parent.id, run.config.layer, run.config.data) == (vit.id, 1, vit.data.name)
    spec = run.config.load(run).spec
    assert (spec.model, spec.layer, spec.tokens) == (vit.checkpoints()["final"], 1, "cls")
    assert "wd" not in Sae.model_fields


def test_naming_a_default_is_the_same_run(train_sae, vit, vit_flags):
    assert train_sae().id == train_sae("--layer", 1, "--l1", 1, "--data", vit_flags[1]).id
    assert train_sae("--arch", "topk").id == train_sae("--arch", "topk", "--k", 4).id


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--layer 3", "Use --layer 0 to 2"),
        ("--l1 1 --k 4", "--arch relu has no use for --k"),
        ("--arch balanced --bias-init raw", "--arch balanced has no --bias-init raw"),
        ("--dict-size 8 --expansion 2", "Give either"),
        ("--hook mpl", 'Did you mean "mlp"'),
        ("--arch topk --l1 0.1", "--arch topk has no use for --l1"),
        ("--arch topk --k 999", "more than the 320 features"),
        ("--batch 1", "--batch can't be 1"),
        ("--data other.npz", "an SAE uses its parent's data"),
        ("--data missing", "missing"),
    ],
)
def test_mistakes_are_refused_before_training(cli, vit, other_data, flags, message):
    refused = cli("run", "sae", "--parent", vit.id, *flags.split(), code=2)
    assert message in " ".join(refused.stderr.split())
    assert list(all_runs(vit.book)) == [vit.id]


@pytest.mark.parametrize("limit", ["MAX_WEIGHTS", "MAX_CODES"])
def test_a_dictionary_just_past_a_limit_is_refused(vit, monkeypatch, limit):
    monkeypatch.setattr(config, limit, 320 * 16)  # features × width, and features × batch
    Sae(expansion=20, batch=16).prepare(vit)
    with pytest.raises(UsageError, match="Lower --expansion to 20"):
        Sae(expansion=21, batch=16).prepare(vit)


def test_the_parent_is_the_newest_vit_that_fits(cli, train_sae, vit, vit_flags):
    flags = [*vit_flags, "--depth", 1, "--epochs", 1, "--json"]
    shallow = cli("run", "vit", *flags).json["id"]
    run = train_sae()
    assert (run.parent.id, run.config.layer) == (shallow, 0)
    assert train_sae("--layer", 2).parent.id == vit.id


def test_prepare_needs_no_weights_and_is_stable(vit):
    vit.book.files.checkpoint(vit.checkpoints()["final"]).unlink()
    resolved, data = Sae(arch="matryoshka").prepare(vit)
    assert resolved.prepare(vit) == (resolved, data)
    assert data == vit.data


def test_the_paper_preset_keeps_five_checkpoints_with_any_architecture(train_sae):
    run = train_sae("--preset", "paper")
    assert (run.config.l1, run.config.bias_init, len(run.checkpoints())) == (1e-4, "raw", 5)
    assert train_sae("--preset", "paper", "--arch", "topk").config.l1 is None


def test_one_pass_serves_a_sweep_and_later_saes(cli, train_sae, vit, vit_passes, monkeypatch):
    monkeypatch.setattr(cache, "SPARE_SHARE", 0)
    flags = "--layer 0,2 --hook none,mlp --tokens cls,patches --steps 2 --measures ablation"
    cli("sweep", "sae", *flags.split())
    train_sae("--arch", "topk", "--split", "train", "--layer", 0)
    assert sum(vit_passes) == len(load_images(vit).labels)


def test_a_pass_keeps_the_layers_on_its_way(train_sae, vit, vit_passes):
    images = load_images(vit)
    for layer in (2, 0, 1):
        train_sae("--layer", layer)
    assert sum(vit_passes) == len(images.split("sae_train")) + len(images.split("holdout"))


def test_a_pass_stops_at_the_deepest_layer_of_its_sweep(cli, vit, monkeypatch):
    reached, run_to = set(), TrainedVit.run_to
    monkeypatch.setattr(TrainedVit, "run_to", lambda *a: reached.add(a[2]) or run_to(*a))
    cli("sweep", "sae", "--layer", "0,1", "--steps", 2, "--skip", ",".join(Sae.measures()))
    assert reached == {1}


def test_activations_too_large_to_keep_last_as_long_as_their_sweep(
    cli, vit, vit_passes, monkeypatch, folder
):
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "0")
    said = cli("sweep", "sae", "--layer", "0,1", "--k", "1,2", "--steps", 2).stderr
    assert "153.6 kB of disk" in " ".join(said.split())  # 300 images, 4 patches, 16 wide, twice
    assert sum(vit_passes) == len(load_images(vit).labels)
    assert {path.suffix for path in (folder / "activations").iterdir()} <= {".lock"}


def test_another_vit_is_not_served_from_the_cache(cli, train_sae, vit_flags):
    first = train_sae()
    cli("run", "vit", *vit_flags, "--seed", 1)
    assert train_sae().values["ce_clean"] != first.values["ce_clean"]


@pytest.mark.parametrize("arch", ["relu", "balanced"])
def test_results_are_the_same_with_and_without_the_cache(train_sae, monkeypatch, folder, arch):
    monkeypatch.setattr("labbook_vision.activations.CPU_TOKENS", 100)
    flags = ["--arch", arch, "--tokens", "all", "--views", 1, "--again"]
    cold, warm = train_sae(*flags), train_sae(*flags)
    monkeypatch.setattr(cache, "FREE_BYTES", 2**62)
    monkeypatch.setattr(cache, "folder", lambda: folder / "empty")
    streamed = train_sae(*flags)
    assert "don't fit" in streamed.said
    assert len({cold.id, warm.id, streamed.id}) == 3
    assert cold.checkpoints() == warm.checkpoints() == streamed.checkpoints()
    assert cold.values == warm.values == streamed.values


@pytest.mark.parametrize(
    ("tokens", "places"), [("cls", [0]), ("patches", [1, 2, 3, 4]), ("all", [0, 1, 2, 3, 4])]
)
def test_training_sees_the_saes_own_layer_and_tokens(train_sae, vit, monkeypatch, tokens, places):
    seen, train = [], training.train
    monkeypatch.setattr(training, "train", lambda *args: seen.append(args[2]) or train(*args))
    train_sae("--tokens", tokens, "--layer", 0)
    model, images = vit.config.load(vit), load_images(vit)
    pixels = torch.from_numpy(images.images[images.split("sae_train")])
    expected = next(model.residuals(model.preprocess(pixels)))[:, places].flatten(0, 1)
    torch.testing.assert_close(seen[0].vectors.sort(0).values, expected.sort(0).values)


def test_views_add_differently_augmented_vectors(vit):
    activations = Activations(vit, CPU)
    vectors = sampled(activations, Tap(1, None, "cls"), 1, views=2, buffer=10**6, seed=0).vectors
    total = 3 * len(activations.indices("sae_train"))
    assert len(vectors) == total
    assert len(vectors.unique(dim=0)) > 0.8 * total  # a crop of so few pixels is often the whole


def test_a_large_set_is_sampled_within_its_bound_from_all_images(vit, monkeypatch):
    monkeypatch.setattr("labbook_vision.activations.CPU_TOKENS", 25)
    activations = Activations(vit, CPU)
    tap = Tap(1, None, "patches")
    every = torch.cat(list(activations.read("sae_train", tap))).flatten(0, 1)
    vectors = sampled(activations, tap, 4, views=0, buffer=50, seed=0).vectors
    places = (vectors[:, None] == every).all(2).nonzero()[:, 1]
    assert len(places.unique()) == 50
    assert places.min() < 20 and places.max() > len(every) - 25


@pytest.mark.parametrize("arch", ["balanced", "relu", "jumprelu", "matryoshka"])
def test_interrupted_and_resumed_equals_uninterrupted(cli, vit, train_sae, monkeypatch, arch):
    monkeypatch.setattr("labbook_sae.architectures.IDLE_VECTORS", 64)
    flags = ["run", "sae", "--arch", arch, "--steps", 30, "--checkpoints", 3, "--json"]
    trainer = BalancedTrainer if arch == "balanced" else PlainTrainer
    step, updates = trainer.step, []

    def interrupting(*args):
        updates.append(step(*args))
        if len(updates) == 17:
            os.kill(os.getpid(), signal.SIGINT)
        return updates[-1]

    monkeypatch.setattr(trainer, "step", interrupting)
    cli(*flags, code=130)
    resumed = cli(*flags).json
    assert len(updates) == 30
    whole = cli(*flags, "--again").json
    assert whole["id"] != resumed["id"]
    assert whole["results"] == resumed["results"]
    first, second = (type(vit)(vit.book, all_runs(vit.book)[r["id"]]) for r in (whole, resumed))
    assert first.checkpoints() == second.checkpoints()


def test_importing_the_backend_imports_no_torch():
    code = "import sys, labbook_sae; assert not {'torch', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.gpu
@pytest.mark.parametrize("arch", ["balanced", "relu", "batchtopk"])
def test_a_run_on_a_gpu(train_sae, gpu, arch):
    run = train_sae("--device", gpu, "--arch", arch, "--measures", "ablation")
    assert run.values["explained_variance"] > 0.5


def test_another_architecture_does_not_inherit_the_base_runs_sparsity(train_sae, run_sae):
    base = train_sae("--l1", 2).id
    assert run_sae("--from", base, "--seed", 1).config.l1 == 2
    assert run_sae("--from", base, "--dict-size", 10).config.expansion is None
    assert train_sae("--from", base, "--arch", "jumprelu").config.l1 == 0.1
    assert train_sae("--from", base, "--arch", "topk").config.l1 is None
