"""Small autoencoders, and data with a known dictionary, for tests that need no ViT."""

import torch

from labbook_sae import Sae
from labbook_sae.architectures import ARCHITECTURES
from labbook_sae.autoencoder import Batch, normalize
from labbook_sae.config import PENALTIES
from labbook_sae.plain_training import squared_error
from labbook_sae.spec import Spec
from labbook_sae.training import train
from labbook_sae.vectors import InMemory

ARCHS = list(ARCHITECTURES)


class Notebook:
    """The part of a run that training writes to."""

    def __init__(self):
        self.curve, self.saved = [], {}

    def steps(self, total, state=None):
        return range(total)

    def log(self, step, **values):
        self.curve.append(values)

    def save(self, tensors, name="final"):
        self.saved[name] = tensors


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def planted(count=4000, width=24, atoms=32, active=3):
    """Sums of one to three of the rows of a dictionary, and that dictionary."""
    generator = seeded()
    dictionary = normalize(torch.randn(atoms, width, generator=generator))[0]
    dictionary = torch.nn.functional.normalize(dictionary)
    chosen = torch.rand(count, atoms, generator=generator).topk(active).indices
    sizes = 0.5 + torch.rand(count, active, generator=generator)
    sizes[:, 1:] *= torch.rand(count, active - 1, generator=generator) < 0.5
    return (dictionary[chosen] * sizes[..., None]).sum(1), dictionary


def sparsity(arch, l1, k):
    return {"arch": arch} | ({"l1": l1} if arch in PENALTIES else {"k": k})


def fitted(x, notebook=None, dtype=torch.float32, **settings):
    config = Sae(**{"expansion": 4, "batch": 128, "lr": 1e-2, "warmup_steps": 10} | settings)
    width = x.shape[1]
    spec = Spec(config.chosen_arch, width, config.expansion * width, config.k, 0, "cls", "a model")
    return train(config, spec, InMemory(x), notebook or Notebook(), dtype)


def random_sae(arch, width=12, features=60, k=5):
    """An autoencoder with no parameter at a special value, and about a tenth of it firing."""
    spec = Spec(arch, width, features, None if arch in PENALTIES else k, 1, "cls", "a model")
    sae, generator = ARCHITECTURES[arch](spec), seeded()
    for parameter in sae.parameters():
        parameter.data += 0.3 * torch.randn(parameter.shape, generator=generator)
    sae.b_enc.data -= 1.2
    return sae


def random_batch(size=20, width=12, penalty=0.7, dtype=torch.float32):
    return Batch(torch.randn(size, width, generator=seeded(1)), squared_error, penalty, dtype)
