"""Frozen models and their SAEs, against each library's own model and preprocessing."""

import pytest
import torch
from torch.nn import functional as F

import labbook
from labbook_sae.eval_context import open_context
from labbook_vision.data import load_originals
from labbook_vision.geometry import effective_rank, singular_values
from labbook_vision.kernels import FastKernels

REGISTERS = "vit_small_patch14_reg4_dinov2.lvd142m"
MODELS = [  # the name, an image size, the CLS token's place if any, and the first patch's
    ("vit_small_patch14_dinov2.lvd142m", 28, [0], 1),
    (REGISTERS, 28, [0], 5),
    ("vit_base_patch16_siglip_224.v2_webli", 32, [], 0),
    ("deit3_small_patch16_224.fb_in1k", 32, [0], 1),
    ("eva02_tiny_patch14_224.mim_in22k", 28, [0], 1),  # rotary positions
    ("tiny-clip", 32, [0], 1),
]


def holdout(made):
    images = load_originals(made.run.data)
    indices = images.split("holdout")
    inputs = torch.stack([made.transform(images.image(index)) for index in indices])
    return inputs, torch.from_numpy(images.labels[indices])


@torch.no_grad()
def hooked(made, inputs, module, places, replace):
    """The embeddings with some tokens of a module's output replaced, and those tokens."""
    blocks = (
        made.model.blocks if hasattr(made.model, "blocks") else made.model.transformer.resblocks
    )
    seen = []

    def hook(_, args, output):
        x = output[0] if isinstance(output, tuple) else output
        seen.append(x[:, places])
        new = x.index_copy(1, torch.tensor(places), replace(x[:, places]))
        return (new, *output[1:]) if isinstance(output, tuple) else new

    with blocks.get_submodule(module).register_forward_hook(hook):
        return made.model(inputs), seen[0]


@pytest.mark.parametrize(("name", "size", "cls", "first"), MODELS)
def test_an_sae_reads_and_splices_what_the_library_computes(run_on, name, size, cls, first):
    made = run_on("sae", name, size, "--tokens", "all")
    inputs, labels = holdout(made)
    sae, head = labbook.open().load(made.run.id), labbook.open().load(made.run.parent.id).head
    places = [*cls, *range(first, first + 4)]
    for result, replace in {
        "ce_clean": torch.clone,
        "recon_ce": sae,
        "ce_zero": torch.zeros_like,
    }.items():
        embeddings, x = hooked(made, inputs, "1", places, replace)
        expected = F.cross_entropy(head(embeddings), labels).item()
        assert made.values[result] == pytest.approx(expected, rel=1e-3, abs=1e-5), result
    assert made.values["input_norm"] == pytest.approx(x.norm(dim=2).mean().item(), rel=1e-4)
    vectors = x[:, 0] if cls else x.mean(1)
    ranks = {at["layer"]: value for at, value in made.run.parent.results("effective_rank")}
    assert ranks[1] == pytest.approx(effective_rank(singular_values(vectors)), rel=1e-3)
    assert made.run.parent.results("accuracy")[0][1] == 1


@pytest.mark.parametrize(
    ("name", "size", "first", "layer", "hook"),
    [(REGISTERS, 28, 5, 0, "mlp.act"), ("tiny-clip", 32, 1, 1, "attn")],
)
def test_without_labels_recovery_compares_embeddings(run_on, name, size, first, layer, hook):
    made = run_on("sae", name, size, "--layer", layer, "--hook", hook, data="flat")
    inputs, sae = holdout(made)[0], labbook.open().load(made.run.id)
    clean, spliced, zero = (
        hooked(made, inputs, f"{layer}.{hook}", list(range(first, first + 4)), replace)[0]
        for replace in (torch.clone, sae, torch.zeros_like)
    )
    for result, other in {"embedding_cosine": spliced, "embedding_cosine_zero": zero}.items():
        expected = F.cosine_similarity(clean, other).mean().item()
        assert made.values[result] == pytest.approx(expected, abs=1e-5)
    assert not {"ce_recovered", "probe_accuracy"} & made.values.keys()


def test_patch_codes_of_any_image_skip_the_registers(run_on, cli, folder):
    made = run_on("sae", REGISTERS, 28, "--measures", "ablation", "--views", 1)
    context = open_context(made.run, torch.device("cpu"))
    image = load_originals(made.run.data).image(0).rotate(90, expand=True)
    x = hooked(made, made.transform(image)[None], "1", [5, 6, 7, 8], torch.clone)[1]
    found = context.patch_codes(context.activations.images.fit(image)[None])
    torch.testing.assert_close(found.flatten(1, 2), context.sae.encode(x)[0], atol=1e-3, rtol=1e-3)
    cli("plot", made.run.id, "--figure", "top_images", "--out", "top.png")
    assert (folder / "top.png").stat().st_size > 10_000


def test_the_loaded_model_takes_any_images(run_on):
    made = run_on("pretrained", "tiny-clip", 32, data="flat")
    model, image = labbook.open().load(made.run.id), load_originals(made.run.data).image(3)
    expected = made.model(made.transform(image)[None]).detach()
    torch.testing.assert_close(model(model.preprocess(model.pixels([image]))), expected)


def test_a_model_without_cls_refuses_it(run_on, cli):
    run_on("pretrained", "vit_base_patch16_siglip_224.v2_webli", 32)
    assert "no CLS token" in cli("run", "sae", "--tokens", "cls", code=2).stderr


@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"scale": 1.0}, {"dropout_p": 0.0}])
def test_the_fast_kernels_give_torchs_attention(options):
    q, k, v = torch.randn(3, 2, 2, 9, 16, generator=torch.Generator().manual_seed(0))
    expected = F.scaled_dot_product_attention(q, k, v, **options)
    with FastKernels():
        found = F.scaled_dot_product_attention(q.bfloat16(), k.bfloat16(), v.bfloat16(), **options)
    torch.testing.assert_close(found.float(), expected, atol=0.06, rtol=0)
