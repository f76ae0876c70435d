"""SAE training and measures, beside SAELens and the loops that a notebook would have."""

import itertools
import json
import math
import tempfile
from functools import partial
from pathlib import Path

import timm
import torch
from torch import nn

from benchmarks.processor import BF16
from benchmarks.timing import Measurement, at_its_best, in_turn, labbook, ours, skipping, timed
from labbook.execution.stored import open_run
from labbook.registry.database import Database
from labbook_sae.measures import monosemanticity
from labbook_vision import cache
from labbook_vit.trained import load_images, load_model

WIDTH, FEATURES, BATCH, K = 192, 3840, 256, 32
LAYERS = (3, 5, 7, 8, 9, 10, 11)
EPOCHS = 40
DB = ("--db", "sae.db")


def labbook_step(steps, *flags):
    """A whole run, checkpoint included, over its steps."""
    run = ("run", "sae", *DB, "--again", *skipping("sae"), "--arch", "relu", *flags)
    labbook(*run, "--steps", 1)  # imports, and the pass through the ViT
    return timed(labbook, *run, "--steps", steps) / steps


def saelens_step(arch, autocast=False, dtype="float32"):
    """SAELens's own trainer, on activations in memory, with logging off."""
    from sae_lens import StandardTrainingSAEConfig, TopKTrainingSAEConfig, TrainingSAE
    from sae_lens.config import SAETrainerConfig
    from sae_lens.training.sae_trainer import SAETrainer

    kind = partial(TopKTrainingSAEConfig, k=K) if arch == "topk" else StandardTrainingSAEConfig

    def seconds(steps):
        trainer = SAETrainer(
            SAETrainerConfig(steps * BATCH, BATCH, lr_end=3e-5, autocast=autocast),
            TrainingSAE.from_dict(kind(d_in=WIDTH, d_sae=FEATURES, dtype=dtype).to_dict()),
            itertools.cycle(torch.randn(8, BATCH, WIDTH)),
        )
        return timed(trainer.fit) / steps

    seconds(3)
    return seconds(100)


def labbook_seven(vit):
    """With dead features and both kinds of cross-entropy recovery, from an empty cache."""
    images = len(load_images(open_run(Database(Path(DB[1])), vit)).split("sae_train"))
    kept = skipping("sae", "reconstruction", "recovery", "recovery_all_tokens")
    steps = EPOCHS * math.ceil(images / BATCH)
    run = ("run", "sae", *DB, "--again", "--arch", "relu", "--steps", steps, *kept)
    with tempfile.TemporaryDirectory(dir=".") as empty:
        cache.folder = lambda: Path(empty)
        return sum(timed(labbook, *run, "--layer", layer) for layer in LAYERS)


def plain_seven(vit):
    """One epoch is timed for each layer, and counted EPOCHS times."""
    run = open_run(Database(Path(DB[1])), vit)
    parts = [plain_sae_seconds(run, layer) for layer in LAYERS]
    return sum(EPOCHS * epoch + rest for epoch, rest in parts)


def plain_sae_seconds(run, layer):
    """One epoch, and one evaluation, of the loop that a notebook would have, on timm's ViT."""
    images, config = load_images(run), run.config
    sizes = {"img_size": config.image_size, "patch_size": config.patch}
    vit = timm.create_model("vit_tiny_patch16_224", num_classes=len(images.class_names), **sizes)
    vit.load_state_dict(run.weights())
    vit.eval().requires_grad_(False)
    preprocess = load_model(run).preprocess
    encoder, decoder = (
        nn.Sequential(nn.Linear(WIDTH, FEATURES), nn.ReLU()),
        nn.Linear(FEATURES, WIDTH),
    )
    sae = nn.Sequential(encoder, decoder)
    adam = torch.optim.Adam(sae.parameters())

    def residuals(split):
        for chosen in torch.from_numpy(images.split(split)).split(BATCH):
            inputs = preprocess(torch.from_numpy(images.images[chosen.numpy()]))
            x = vit.forward_intermediates(
                inputs, [layer], True, stop_early=True, output_fmt="NLC", intermediates_only=True
            )[0]
            yield torch.cat(x[::-1], 1), torch.from_numpy(images.labels[chosen.numpy()])

    def epoch():
        for x, _ in residuals("sae_train"):
            z = encoder(x[:, 0])
            adam.zero_grad()
            ((decoder(z) - x[:, 0]).square().sum(1) + z.sum(1)).mean().backward()
            adam.step()

    @torch.no_grad()
    def evaluation():
        for x, labels in residuals("holdout"):
            cls = [torch.cat([new, x[:, 1:]], 1) for new in (sae(x[:, :1]), 0 * x[:, :1])]
            encoder(x[:, 0]).any(0)
            for spliced in (x, *cls, sae(x), 0 * x):
                logits = vit.forward_head(vit.norm(vit.blocks[layer + 1 :](spliced)))
                nn.functional.cross_entropy(logits, labels)

    return timed(epoch), timed(evaluation)


def pair_loop(codes, embeddings):
    w = (codes - codes.amin(0)) / (codes.amax(0) - codes.amin(0))
    unit = nn.functional.normalize(embeddings)
    total, weight = torch.zeros(2, FEATURES)
    for i in range(len(codes) - 1):  # each image against all later ones at once
        pairs = w[i] * w[i + 1 :]
        total += (unit[i + 1 :] @ unit[i]) @ pairs
        weight += pairs.sum(0)
    return total / weight


def step_rows():
    settings = {
        "relu": {
            "ReLU": ours(labbook_step, 1000),
            "ReLU, `--preset paper` (float32, never sparse)": ours(
                labbook_step, 300, "--preset", "paper"
            ),
        },
        "topk": {"TopK": ours(labbook_step, 1000, "--arch", "topk", "--k", K)},
    }
    if BF16:
        settings["relu"]["ReLU, float32"] = ours(labbook_step, 1000, "--precision", "fp32")
    for arch, own in settings.items():
        peers = at_its_best("SAELens float32", saelens_step, arch)
        if BF16:  # emulated, it only makes the peer slower
            peers |= at_its_best("SAELens autocast", saelens_step, arch, True)
        if BF16 and arch == "relu":
            peers |= at_its_best("SAELens all bf16", saelens_step, arch, True, "bfloat16")
        timings = in_turn(own | peers)
        for name in own:
            yield Measurement(f"SAE step, {name}", timings[name], {p: timings[p] for p in peers})


def rows():
    vit = json.loads(labbook("run", "vit", "--patch", 8, "--epochs", 2, *DB, "--json"))["id"]
    yield from step_rows()
    seven = {"labbook": ours(labbook_seven, vit), "plain loop": ours(plain_seven, vit)}
    yield Measurement.of("7 SAEs on one ViT, 40 epochs, with evaluation", in_turn(seven))
    for images, others in ((1_700, {"pair loop": pair_loop}), (17_000, {})):
        inputs = torch.randn(images, FEATURES).relu(), torch.randn(images, 512)
        scorers = {"labbook": monosemanticity, **others}
        timings = in_turn({name: partial(timed, each, *inputs) for name, each in scorers.items()})
        yield Measurement.of(f"monosemanticity, {images:,} × {FEATURES:,}", timings)
