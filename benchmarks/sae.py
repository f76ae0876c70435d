"""The SAE's speed beside SAELens and plain loops. Each function returns seconds by contender.

    python benchmarks/sae.py LAB_BOOK VIT_RUN PEER_PYTHON

The ViT run is a ViT-Tiny, and the peer's Python has sae-lens. Imports are inside the functions,
since that Python runs this file too, and has no labbook.
"""

import contextlib
import io
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

WIDTH, FEATURES, BATCH, K = 192, 3840, 256, 32
LAYERS = (3, 5, 7, 8, 9, 10, 11)
ALL_MEASURES = "reconstruction,usage,recovery,recovery_all_tokens,gini,monosemanticity"


def timed(clock, work):
    start = clock()
    work()
    return clock() - start


def labbook(*args):
    """Call the command line in this process, quietly."""
    from labbook.cli.main import main

    output = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        try:
            main([str(arg) for arg in args])
        except SystemExit as ended:
            if ended.code:
                raise RuntimeError(output.getvalue()) from None


def step_seconds(db, vit, peer_python, clock=time.perf_counter):
    """One step at 192 → 3,840 and batch 256. labbook's is a whole run over its steps."""

    def ours(steps, *flags):
        run = ["run", "sae", "--db", db, "--parent", vit, "--again", "--skip", ALL_MEASURES]
        return timed(clock, lambda: labbook(*run, "--steps", steps, *flags)) / steps

    ours(1)  # imports, and the pass through the ViT
    peer = [peer_python, __file__, "--saelens", clock.__name__]
    theirs = subprocess.run(peer, check=True, capture_output=True, text=True).stdout
    return json.loads(theirs.splitlines()[-1]) | {
        "labbook relu": ours(1000),
        "labbook relu, float32": ours(1000, "--precision", "fp32"),
        "labbook relu, paper preset (never sparse)": ours(300, "--preset", "paper"),
        "labbook relu, paper preset, bf16": ours(300, "--preset", "paper", "--precision", "auto"),
        "labbook topk": ours(1000, "--arch", "topk", "--k", K),
    }


def saelens_step_seconds(clock, steps=60):
    """SAELens's own trainer, on activations in memory, with logging off."""
    import itertools

    import torch
    from sae_lens import StandardTrainingSAEConfig, TopKTrainingSAEConfig, TrainingSAE
    from sae_lens.config import SAETrainerConfig
    from sae_lens.training.sae_trainer import SAETrainer

    def seconds(config, autocast, steps):
        trainer = SAETrainer(
            SAETrainerConfig(steps * BATCH, BATCH, lr_end=3e-5, autocast=autocast),
            TrainingSAE.from_dict(config.to_dict()),
            itertools.cycle(torch.randn(8, BATCH, WIDTH)),
        )
        return timed(clock, trainer.fit) / steps

    sizes = {"d_in": WIDTH, "d_sae": FEATURES}
    relu, topk = StandardTrainingSAEConfig(**sizes), TopKTrainingSAEConfig(**sizes, k=K)
    settings = {
        "SAELens relu, float32": (relu, False),
        "SAELens relu, bf16 autocast": (relu, True),
        "SAELens relu, all bf16": (StandardTrainingSAEConfig(**sizes, dtype="bfloat16"), True),
        "SAELens topk, float32": (topk, False),
        "SAELens topk, bf16 autocast": (topk, True),
        "SAELens topk, sparse": (
            TopKTrainingSAEConfig(**sizes, k=K, use_sparse_activations=True),
            False,
        ),
    }
    for setting in settings.values():
        seconds(*setting, 3)
    return {name: seconds(*setting, steps) for name, setting in settings.items()}


def seven_layers_seconds(db, vit, epochs=40, clock=time.perf_counter):
    """Seven SAEs on one ViT, with dead features and both kinds of cross-entropy recovery.

    labbook starts from an empty activation cache. The plain loop is timed for one epoch a layer,
    and that part of its time is multiplied by `epochs`.
    """
    from labbook.execution.stored import open_run
    from labbook.registry.book import Book
    from labbook_vit.trained import load_images

    run = open_run(Book(Path(db)), vit)
    steps = epochs * -(-len(load_images(run).split("sae_train")) // BATCH)
    flags = ["--parent", vit, "--steps", steps, "--again", "--skip", "usage,gini,monosemanticity"]
    with (
        tempfile.TemporaryDirectory() as empty,
        mock.patch("labbook_sae.cache.folder", lambda: Path(empty)),
    ):
        ours = sum(
            timed(clock, lambda n=layer: labbook("run", "sae", "--db", db, "--layer", n, *flags))
            for layer in LAYERS
        )
    parts = [plain_sae_seconds(run, layer, clock) for layer in LAYERS]
    return {"labbook": ours, "plain loop": sum(epochs * epoch + rest for epoch, rest in parts)}


def plain_sae_seconds(run, layer, clock):
    """One epoch, and one evaluation, of the loop that a notebook would have, on timm's ViT."""
    import timm
    import torch
    from torch import nn

    from labbook_vit.trained import load_images, preprocess

    images, config = load_images(run), run.config
    sizes = {"img_size": config.image_size, "patch_size": config.patch}
    vit = timm.create_model("vit_tiny_patch16_224", num_classes=len(images.class_names), **sizes)
    vit.load_state_dict(run.weights())
    vit.eval().requires_grad_(False)
    encoder, decoder = (
        nn.Sequential(nn.Linear(WIDTH, FEATURES), nn.ReLU()),
        nn.Linear(FEATURES, WIDTH),
    )
    sae = nn.Sequential(encoder, decoder)
    adam = torch.optim.Adam(sae.parameters())

    def residuals(split):
        for chosen in torch.from_numpy(images.split(split)).split(BATCH):
            inputs = preprocess(run, torch.from_numpy(images.images[chosen.numpy()]))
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

    return timed(clock, epoch), timed(clock, evaluation)


def monosemanticity_seconds(images=1700, clock=time.perf_counter):
    """Scores for 3,840 features that all fire, from embeddings that are at hand."""
    import torch

    from labbook_sae.measures import monosemanticity

    codes, embeddings = torch.randn(images, FEATURES).relu(), torch.randn(images, 512)
    tenfold = codes.repeat(10, 1), embeddings.repeat(10, 1)

    def pair_loop():
        w = (codes - codes.amin(0)) / (codes.amax(0) - codes.amin(0))
        unit = torch.nn.functional.normalize(embeddings)
        total, weight = torch.zeros(2, FEATURES)
        for i in range(images - 1):  # each image against all later ones at once
            pairs = w[i] * w[i + 1 :]
            total += (unit[i + 1 :] @ unit[i]) @ pairs
            weight += pairs.sum(0)
        return total / weight

    return {
        "labbook": timed(clock, lambda: monosemanticity(codes, embeddings)),
        "labbook, 10 times the images": timed(clock, lambda: monosemanticity(*tenfold)),
        "pair loop": timed(clock, pair_loop),
    }


if __name__ == "__main__":
    if sys.argv[1] == "--saelens":
        print(json.dumps(saelens_step_seconds(getattr(time, sys.argv[2]))))
    else:
        db, vit, peer_python = sys.argv[1:]
        rows = {
            "step": step_seconds(db, vit, peer_python),
            "seven layers": seven_layers_seconds(db, vit),
            "monosemanticity": monosemanticity_seconds(),
        }
        print(json.dumps(rows, indent=2))
