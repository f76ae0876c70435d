"""A run's results against the ViT itself, run whole with a hook on the layer."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from labbook_sae import Sae, ablation, measures
from labbook_sae.architectures import Relu
from labbook_sae.eval_context import open_context
from labbook_sae.splicing import Splicer
from labbook_vision.activations import Activations
from labbook_vit.trained import load_images, load_model

CPU = torch.device("cpu")
TOKENS = {"cls": [0], "patches": [1, 2, 3, 4], "all": [0, 1, 2, 3, 4]}


@pytest.fixture(autouse=True)
def uneven_batches(monkeypatch):
    monkeypatch.setattr("labbook_vision.activations.CPU_TOKENS", 5 * 26)


class Hooked:
    def __init__(self, vit, layer, module=""):
        images = load_images(vit)
        holdout = images.split("holdout")
        self.model, self.layer = load_model(vit), layer
        self.inputs = self.model.preprocess(torch.from_numpy(images.images[holdout]))
        self.labels = torch.from_numpy(images.labels[holdout])
        self.module, seen = self.model.blocks[layer].get_submodule(module), []
        with self.module.register_forward_hook(lambda *call: seen.append(call[2])):
            list(self.model.residuals(self.inputs))
        (self.residual,) = seen

    def logits(self, tokens, replace):
        def hook(module, inputs, output):
            return output.index_copy(1, torch.tensor(tokens), replace(output[:, tokens]))

        with self.module.register_forward_hook(hook):
            *_, last = self.model.residuals(self.inputs)
        return self.model.head(self.model.norm(last[:, 0]))

    def loss(self, tokens, replace):
        return F.cross_entropy(self.logits(tokens, replace), self.labels).item()


@pytest.mark.parametrize(
    ("arch", "tokens", "layer", "hook"),
    [
        ("relu", "cls", 1, ""),
        ("relu", "patches", 0, ""),
        ("relu", "all", 1, ""),
        ("relu", "cls", 2, ""),
        ("balanced", "patches", 1, ""),
        ("balanced", "all", 0, "mlp.fc1"),
        ("balanced", "all", 2, "attn"),
    ],
)
def test_results_are_of_the_saes_own_tokens_in_raw_units(train_sae, vit, arch, tokens, layer, hook):
    run = train_sae("--arch", arch, "--tokens", tokens, "--layer", layer, "--hook", hook or "none")
    sae, hooked = run.config.load(run), Hooked(vit, layer, hook)
    x = hooked.residual[:, TOKENS[tokens]]
    codes = sae.encode(x)[0]
    patch_codes = sae.encode(hooked.residual[:, 1:])[0]
    expected = {
        "explained_variance": 1 - (sae(x) - x).square().sum() / (x - x.mean((0, 1))).square().sum(),
        "l0": (codes > 0).sum(2).float().mean(),
        "never_fires": (codes.amax((0, 1)) == 0).sum(),
        "dead": measures.is_dead(codes.mean(1)).sum(),
        "input_norm": x.norm(dim=2).mean(),
        "holdout_images": 60,
        "diversity": measures.usage(codes.mean(1)).diversity,
        "diversity_patches": measures.usage(patch_codes.mean(1)).diversity,
        "gini": measures.gini(patch_codes).nanmean(),
    }
    for suffix, replaced in {"": TOKENS[tokens], "_all_tokens": TOKENS["all"]}.items():
        clean, spliced, zero = (
            hooked.loss(replaced, f) for f in (torch.clone, sae, torch.zeros_like)
        )
        expected |= {f"ce_clean{suffix}": clean, f"recon_ce{suffix}": spliced}
        expected |= {f"ce_zero{suffix}": zero}
        if zero - clean > measures.NEGLIGIBLE_CE:
            expected[f"ce_recovered{suffix}"] = (zero - spliced) / (zero - clean)
    for name, value in expected.items():
        assert run.values[name] == pytest.approx(float(value), rel=1e-4, abs=1e-5), name
    assert run.results("dead")[0][0] == {}


@pytest.mark.parametrize(("tokens", "layer"), [("cls", 2), ("all", 1)])
def test_an_identity_recovers_one_and_a_zero_nothing(vit, tokens, layer):
    activations = Activations(vit, CPU)
    splicer = Splicer(activations, layer)
    clean, zero, same, nothing = (
        measures.cross_entropy(logits, activations.labels("holdout"))
        for logits in (
            splicer.clean(),
            splicer.zeroed(tokens),
            splicer.spliced(tokens, torch.clone),
            splicer.spliced(tokens, torch.zeros_like),
        )
    )
    assert measures.recovered(clean, same, zero) == pytest.approx(1, abs=1e-5)
    assert measures.recovered(clean, nothing, zero) == pytest.approx(0, abs=1e-5)


def test_recovery_of_tokens_that_the_head_never_reads_is_nan_with_a_reason(cli, train_sae):
    run = train_sae("--tokens", "patches", "--layer", 2)
    assert np.isnan(run.results("ce_recovered")[0][1])
    assert "zeroing these tokens" in " ".join(cli("show", run.id).stdout.split())


@pytest.mark.parametrize("tokens", ["cls", "all"])
def test_ablation_equals_zeroing_latents_and_decoding(train_sae, vit, tokens):
    run = train_sae("--tokens", tokens, "--measures", "ablation")
    sae, hooked = run.config.load(run), Hooked(vit, 1)
    codes, scale = sae.encode(hooked.residual[:, TOKENS[tokens]])

    def margins(z):
        logits = hooked.logits(TOKENS[tokens], lambda _: sae.decode(z, scale))
        return measures.logit_margin(logits, hooked.labels)

    (gradient,) = torch.autograd.grad(margins(codes.requires_grad_()).sum(), codes)
    codes, names = codes.detach(), load_images(vit).class_names
    for name, scores in {"margin_drop": codes, "margin_drop_attribution": codes * gradient}.items():
        assert len(run.results(name)) == 3 * len(ablation.SIZES)
        for at, value in run.results(name):
            members = hooked.labels == names.index(at["class"])
            top = scores[members].mean((0, 1)).argsort(descending=True, stable=True)[: at["k"]]
            drop = margins(codes) - margins(codes.index_fill(2, top, 0))
            assert value == pytest.approx(drop[members].mean().item(), abs=1e-4)


def test_by_default_a_feature_is_ablated_on_other_images_than_chose_it(run_sae, vit):
    run = run_sae("--steps", 30, "--measures", "ablation")
    sae, hooked = run.config.load(run), Hooked(vit, 1)
    codes, scale = sae.encode(hooked.residual[:, 1:])

    def margins(z):
        logits = hooked.logits(TOKENS["patches"], lambda _: sae.decode(z, scale))
        return measures.logit_margin(logits, hooked.labels)

    for at, value in run.results("margin_drop"):
        members, drops = (hooked.labels == int(at["class"])).nonzero()[:, 0], []
        for chose, tested in [(members[::2], members[1::2]), (members[1::2], members[::2])]:
            top = codes[chose].mean((0, 1)).argsort(descending=True, stable=True)[: at["k"]]
            drops.append((margins(codes) - margins(codes.index_fill(2, top, 0)))[tested])
        assert value == pytest.approx(torch.cat(drops).mean().item(), abs=1e-4)


def test_by_default_a_cls_autoencoder_is_not_scored_on_patches(run_sae):
    flags = ["--tokens", "cls", "--steps", 5]
    assert not {"gini", "ce_recovered_all_tokens"} & run_sae(*flags).values.keys()
    assert "gini" in run_sae(*flags, "--measures", "gini").values


def test_the_random_control_draws_from_the_features_that_fire_on_the_class(train_sae):
    context = open_context(train_sae("--arch", "topk", "--k", 2), CPU)
    one, other = (ablation.rankings(context, seed)["margin_drop_random"][0] for seed in (0, 1))
    firing = (
        context.holdout.codes[context.activations.labels("holdout") == 0]
        .any(0)
        .nonzero()[:, 0]
        .tolist()
    )
    assert sorted(one[: len(firing)].tolist()) == firing
    assert not torch.equal(one, other)


def test_skipped_measures_are_added_later_with_the_same_values(cli, train_sae):
    costly = "gini,recovery,recovery_all_tokens"
    whole, partial = train_sae(), train_sae("--skip", costly, "--again")
    assert "gini" not in partial.values
    cli("eval", partial.id, "--skip", "monosemanticity")
    added = {
        each["name"]: each["value"] for each in cli("show", partial.id, "--json").json["results"]
    }
    assert whole.values.items() < added.items()
    elsewhere = ("monosemanticity", "embedding", "shared", "matched")  # CLIP, no labels, or seeds
    assert set(added) == {name for name in Sae.reports if not name.startswith(elsewhere)}


def test_a_dictionary_that_never_fires_is_still_measured(train_sae, monkeypatch):
    monkeypatch.setattr(Relu, "activate", lambda self, pre: torch.zeros_like(pre))
    values = train_sae().values
    assert (values["gini"], values["gini_skipped"]) in [(None, 60), ("NaN", 60)]
    assert (values["dead"], values["l0"], values["diversity"]) == (64, 0, 0)
