"""Four trainers of one TopK autoencoder, on activations in a file. Each returns its scores.

The peers get input that is centred and scaled, and a rate that falls over the second half of the
run, as both help them. Neither that scaling nor any import is timed.
"""

import os
import sys
import time
from unittest.mock import Mock

import torch

FEATURES, K, BATCH, STEPS = 3072, 32, 512, 500
WARMUP = 10


def scores(encode_and_decode, x, seconds):
    with torch.no_grad():
        error, fired = 0.0, torch.zeros(FEATURES)
        for part in x.split(2048):
            codes, rebuilt = encode_and_decode(part)
            error += (rebuilt - part).square().sum().item()
            fired += codes.count_nonzero(0)
    return {
        "seconds": seconds,
        "explained": 1 - error / (x - x.mean(0)).square().sum().item(),
        "dead": (fired == 0).float().mean().item(),
    }


def peer_data(path, scored_on):
    torch.manual_seed(0)
    stored = torch.load(path)
    x = stored["train"].float()
    mean, unit = x.mean(0), (x - x.mean(0)).square().mean().sqrt()
    order = torch.cat([torch.randperm(len(x)) for _ in range(STEPS * BATCH // len(x) + 1)])
    batches = ((x - mean) / unit)[order[: STEPS * BATCH]].split(BATCH)
    return batches, (stored[scored_on].float() - mean) / unit


def schedule(optimizer):
    return torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(1, (step + 1) / WARMUP, 2 * (1 - step / STEPS))
    )


def labbook_trainer(path, scored_on, steps):
    """All that a run does once its activations are on disk, the initial weights included."""
    from types import SimpleNamespace

    from labbook_sae import Sae
    from labbook_sae.config import BALANCED_TRAINING
    from labbook_sae.spec import Spec
    from labbook_sae.training import train
    from labbook_sae.vectors import Shuffled
    from labbook_vision.hardware import pick_device, pick_dtype

    stored, dtype = torch.load(path), pick_dtype("auto", pick_device("cpu"))
    chunks = stored["train"].split(2048)
    spec = Spec("balanced", chunks[0].shape[1], FEATURES, K, 0, "patches", "")
    run = SimpleNamespace(steps=lambda n, _: range(n), log=lambda *_, **__: 0, save=lambda _: 0)
    torch.optim.Adam([torch.zeros(1)])  # the first one imports torch's compiler
    start = time.perf_counter()
    vectors = Shuffled(chunks.__getitem__, [len(each) for each in chunks], 10**6, seed=0)
    sae = train(Sae(k=K, steps=steps, **BALANCED_TRAINING), spec, vectors, run, dtype)
    return scores(sae.codes_and_output, stored[scored_on].float(), time.perf_counter() - start)


def saelens(path, scored_on, lr, autocast):
    from sae_lens import TopKTrainingSAEConfig, TrainingSAE
    from sae_lens.config import SAETrainerConfig
    from sae_lens.training.sae_trainer import SAETrainer

    batches, x = peer_data(path, scored_on)
    sae = TrainingSAE.from_dict(TopKTrainingSAEConfig(x.shape[1], FEATURES, k=K).to_dict())
    rates = {"lr": lr, "lr_end": lr, "lr_warm_up_steps": WARMUP, "lr_decay_steps": STEPS // 2}
    config = SAETrainerConfig(STEPS * BATCH, BATCH, autocast=autocast, **rates)
    trainer = SAETrainer(config, sae, iter(batches))
    start = time.perf_counter()
    trainer.fit()
    seconds = time.perf_counter() - start
    return scores(lambda part: (z := sae.encode(part), sae.decode(z)), x, seconds)


def overcomplete(path, scored_on, lr, autocast):
    sys.modules["overcomplete.visualization"] = Mock()  # it fails on today's matplotlib
    from overcomplete.sae import TopKSAE, train_sae

    batches, x = peer_data(path, scored_on)
    sae = TopKSAE(x.shape[1], FEATURES, top_k=K)
    # Its own mixed-precision loop is for CUDA.
    sae.forward = torch.autocast("cpu", torch.bfloat16, enabled=autocast)(sae.forward)
    optimizer = torch.optim.Adam(sae.parameters(), lr, fused=True)

    def loss(x, x_hat, *_):
        return (x - x_hat).square().mean()

    start = time.perf_counter()
    train_sae(sae, batches, loss, optimizer, schedule(optimizer), nb_epochs=1, monitoring=0)
    seconds = time.perf_counter() - start
    return scores(lambda part: sae.eval()(part)[1:], x, seconds)


def sparsify(path, scored_on, lr, optimizer_name):
    """Its trainer takes only a transformers model, so this is that trainer's step on vectors."""
    os.environ["SPARSIFY_DISABLE_TRITON"] = "1"
    from schedulefree import ScheduleFreeWrapper
    from sparsify import SparseCoder, SparseCoderConfig
    from sparsify.sign_sgd import SignSGD

    batches, x = peer_data(path, scored_on)
    sae = SparseCoder(x.shape[1], SparseCoderConfig(num_latents=FEATURES, k=K))
    if optimizer_name == "signum":  # its default
        optimizer, rates = ScheduleFreeWrapper(SignSGD(sae.parameters(), lr), momentum=0.95), None
        optimizer.train()
    else:
        optimizer = torch.optim.Adam(sae.parameters(), lr, fused=True)
        rates = schedule(optimizer)
    start = time.perf_counter()
    for batch in batches:
        sae.set_decoder_norm_to_unit_norm()
        sae(batch).fvu.backward()
        sae.remove_gradient_parallel_to_decoder_directions()
        optimizer.step()
        optimizer.zero_grad()
        if rates:
            rates.step()
    seconds = time.perf_counter() - start
    if not rates:
        optimizer.eval()

    def encode_and_decode(part):
        found = sae(part)
        codes = torch.zeros(len(part), FEATURES)
        return codes.scatter_(1, found.latent_indices, found.latent_acts), found.sae_out

    return scores(encode_and_decode, x, seconds)
